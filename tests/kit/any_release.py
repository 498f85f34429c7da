"""The real command line of any SPINE release, with stand-ins for its dataset and its network.

Selection, loader, driver, builders, post-processor and writer are SPINE's own. The events of
`in.root` are the letters in `in.pattern`. As with the real parsers, SPINE's objects are made where
the dataset is read, which is in a loader worker if there is one. Unless its bugs are fixed, the
network segfaults on a P and on a batch with no track, and raises an exception on a Q.
"""

import ctypes
import importlib
import inspect
import runpy
import sys
from pathlib import Path

import numpy as np
import spine.model.manager
import torch
from spine.data import IndexBatch, ObjectList, Particle, TensorBatch

from spineboard_demo import bugs, detector
from spineboard_demo.products import header

# As in a sum over no particles, a part may start at an integer and go on to a fraction.
# At these entries two values have a fraction. At the others they are integers, in type too.
FRACTIONAL = (0, 7, 13)


def first_module(*names):
    for name in names[:-1]:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError:
            pass
    return importlib.import_module(names[-1])


class Reader(first_module("spine.io.core.read.base", "spine.io.read.base").ReaderBase):
    def __init__(self, file_keys, **selection):
        self.file_paths = list(file_keys)
        self.letters = Path(*file_keys).with_suffix(".pattern").read_text()
        self.num_entries = len(self.letters)
        self.file_index, self.file_offsets = np.zeros(self.num_entries, int), np.zeros(1, int)
        self.process_entry_list(**selection)

    def get(self, idx):
        entry = int(self.entry_index[idx])
        event = header(entry, 100 + entry, entry)
        event["sum"] = event["trigger"].time_ns = entry + 0.53 if entry in FRACTIONAL else entry
        event["data"] = detector.voxels(self.letters[entry], entry)
        # A true particle comes in pixels, and SPINE's builder converts it to centimetres.
        true = Particle(id=0, position=np.full(3, 1 + entry, np.float32), units="px")
        event["particles"] = ObjectList([true], Particle())
        return {"index": entry, "file_index": 0, "file_entry_index": entry, **event}


class Dataset(torch.utils.data.Dataset):
    data_types = data_keys = overlay_methods = None

    def __init__(self, block, *_, **__):
        given = {k: v for k, v in block.items() if k != "name" and v is not None}
        self.reader = Reader(**given)

    def __len__(self):
        return len(self.reader)

    def __getitem__(self, idx):
        return self.reader.get(idx)


def collate(events):
    batch = {key: [event[key] for event in events] for key in events[0]}
    rows = [np.insert(voxels, 0, place, axis=1) for place, voxels in enumerate(batch["data"])]
    columns = {"has_batch_col": True, "coord_cols": np.arange(1, 4)}
    batch["data"] = TensorBatch(np.concatenate(rows), [len(r) for r in rows], **columns)
    return batch


class Network(torch.nn.Module):
    """An event's voxels above the threshold are its one particle."""

    def __init__(self, **_):
        super().__init__()

    def forward(self, data):
        data = data.to_numpy()
        if np.isnan(data.tensor).any() and bugs.lives(bugs.NAN_CHARGE):
            ctypes.memset(0, 0, 1)
        if (data.tensor[:, 1:4] >= detector.VOXELS_PER_SIDE).any() and bugs.lives(bugs.FAR_HIT):
            raise ValueError("a hit lies outside the detector")
        found = [
            data.edges[place] + np.flatnonzero(data[place][:, 4] >= detector.TRACK_CHARGE)
            for place in range(data.batch_size)
        ]
        counts, tracks = [int(len(t) > 0) for t in found], [t for t in found if len(t)]
        if not tracks and bugs.lives(bugs.SPARSE_BATCH):
            ctypes.string_at(0)
        arrays = {
            "shapes": np.ones(len(tracks), np.int64),
            "group_pred": np.zeros(len(tracks), np.int64),
            "start_points": data.tensor[[track[0] for track in tracks], 1:4],
            "end_points": data.tensor[[track[-1] for track in tracks], 1:4],
            "node_type_pred": np.tile(np.float32([0, 0, 5, 0, 0, 0]), (len(tracks), 1)),
            "node_primary_pred": np.tile(np.float32([0, 5]), (len(tracks), 1)),
            "node_orient_pred": np.tile(np.float32([0, 5]), (len(tracks), 1)),
        }
        result = {f"particle_{key}": TensorBatch(rows, counts) for key, rows in arrays.items()}
        spans = "spans" in inspect.signature(IndexBatch.__init__).parameters
        result["particle_clusts"] = IndexBatch(
            tracks,
            data.counts if spans else data.edges[:-1],
            counts,
            [len(track) for track in tracks],
            default=np.empty(0, np.int64),
        )
        return result


def main(arguments):
    factories = first_module("spine.io.torch.factories", "spine.io.factories")
    factories.dataset_factory = Dataset
    factories.collate_factory = lambda *_, **__: collate
    spine.model.manager.model_factory = lambda _: (Network, Network)
    sys.argv = ["spine", *arguments]
    if (script := Path(spine.__file__).parents[1] / "bin/run.py").exists():
        runpy.run_path(str(script), run_name="__main__")
    else:
        first_module("spine.bin.cli", "spine.bin.run").cli()


if __name__ == "__main__":
    main(sys.argv[1:])
