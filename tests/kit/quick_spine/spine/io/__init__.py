from spine.io.core.write.hdf5 import HDF5Writer


def writer_factory(block):
    return {"hdf5": HDF5Writer}[block["name"]](**{k: v for k, v in block.items() if k != "name"})
