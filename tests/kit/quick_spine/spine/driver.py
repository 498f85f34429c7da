import ctypes
import glob

import h5py

from spine.io import writer_factory


class Reader:
    def __init__(self, name, file_keys, n_entry=None, n_skip=0):
        [path] = glob.glob(*file_keys)
        with h5py.File(path) as file:
            self.num_entries = len(file["events"])
        stop = self.num_entries if n_entry is None else n_skip + n_entry
        assert n_skip < stop <= self.num_entries, "the selection does not fit the file"
        self.entry_index = range(n_skip, stop)


class Driver:
    def __init__(self, cfg):
        self.cfg, self.model, self.post = cfg, None, None
        cfg["base"].setdefault("seed", 0)
        self.initialize_io(**cfg["io"])

    def initialize_io(self, loader=None, reader=None, writer=None):
        assert loader is None, "the stand-in has no loader"
        self.loader = self.post_list = None
        self.reader, self.writer = Reader(**reader), writer_factory(writer)

    def initialize_log(self):
        self.rows = []

    def process(self, entry=None, iteration=None):
        if self.reader.entry_index[entry] == self.cfg.get("crash_on"):
            ctypes.string_at(0)
        data = {"index": entry}
        self.writer(data, self.cfg)
        return data

    def log(self, data, tstamp, iteration, epoch=None):
        self.rows.append((iteration, data["index"]))
