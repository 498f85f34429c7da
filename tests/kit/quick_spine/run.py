"""A stand-in for SPINE that starts in a fraction of a second, for tests with hundreds of runs.

It has only what the shim touches, reads one entry at a time, and writes each event's `index`
in SPINE's layout. The config's `crash_on` entry segfaults.
"""

import argparse
import ctypes
import sys
import types

import h5py
import spine.main
import yaml


class Writer:
    def __init__(self, block):
        self.path = block["file_name"]

    def __call__(self, data, cfg):
        with h5py.File(self.path, "a") as file:
            if "events" not in file:
                file.create_dataset("info", (0,), "f4").attrs["cfg"] = yaml.dump(cfg)
                file.create_dataset("index", (0,), "i8", maxshape=(None,)).attrs["scalar"] = True
                file.create_dataset(
                    "events", (0,), [("index", h5py.regionref_dtype)], maxshape=(None,)
                )
            index, events, row = file["index"], file["events"], len(file["events"])
            index.resize((row + 1,))
            index[row] = data["index"]
            events.resize((row + 1,))
            events[row] = (index.regionref[row : row + 1],)


class Driver:
    model = loader = post_list = None

    def __init__(self, cfg):
        self.cfg = cfg
        with h5py.File(cfg["io"]["reader"]["file_keys"][0]) as file:
            count = len(file["events"])
        self.reader = types.SimpleNamespace(entry_index=range(count), num_entries=count)

    def process(self, entry, iteration):
        if entry == self.cfg["crash_on"]:
            ctypes.string_at(0)
        self.writer({"index": entry}, self.cfg)
        return {}

    def log(self, *_):
        pass

    initialize_log = log


for name, content in {
    "spine.driver": {"Driver": Driver},
    "spine.io": {"writer_factory": Writer},
    "spine.io.write.hdf5": {"HDF5Writer": Writer},
    "spine.version": {"__version__": "stand-in"},
}.items():
    sys.modules[name] = types.SimpleNamespace(**content)

parser = argparse.ArgumentParser()
parser.add_argument("--config")
with open(parser.parse_known_args()[0].config) as stream:
    spine.main.run(yaml.safe_load(stream))
