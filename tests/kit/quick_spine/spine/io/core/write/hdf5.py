import os
import types

import h5py
import numpy as np
import yaml


class HDF5Writer:
    def __init__(self, file_name, overwrite=False):
        if os.path.isfile(file_name) and not overwrite:
            raise FileExistsError(file_name)
        self.file_name, self.type_dict = file_name, None

    def register_key(self, data, key):
        self.type_dict[key] = types.SimpleNamespace(dtype=type(data[key][0]))

    def create(self, data, cfg):
        self.type_dict = {}
        self.register_key(data, "index")
        with h5py.File(self.file_name, "w") as file:
            file.create_dataset("info", (0,), "f4").attrs["cfg"] = yaml.dump(cfg)
            dtype = self.type_dict["index"].dtype
            file.create_dataset("index", (0,), dtype, maxshape=(None,)).attrs["scalar"] = True
            file.create_dataset("events", (0,), [("index", h5py.regionref_dtype)], maxshape=(None,))

    def __call__(self, data, cfg):
        if np.isscalar(data["index"]):
            data = {"index": [data["index"]]}
        if self.type_dict is None:
            self.create(data, cfg)
        with h5py.File(self.file_name, "a") as file:
            index, events = file["index"], file["events"]
            for value in data["index"]:
                if value == cfg.get("unwritten"):
                    continue
                row = len(events)
                index.resize((row + 1,))
                index[row] = value
                events.resize((row + 1,))
                events[row] = (index.regionref[row : row + 1],)
