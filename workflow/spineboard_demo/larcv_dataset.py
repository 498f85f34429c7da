"""A stand-in for SPINE's LArCV dataset, which reads the stand-in converter's files without ROOT."""

from pathlib import Path
from typing import Any

import numpy as np
from spine.io.dataset import HDF5Dataset
from spine.io.read.base import ReaderBase

from spineboard_demo import larcv_file
from spineboard_demo.products import header


class LArCVReader(ReaderBase):  # type: ignore[misc]
    """Finding files and selecting entries are SPINE's own."""

    name = "larcv"

    def __init__(
        self,
        file_keys: str | list[str] | None = None,
        file_list: str | None = None,
        limit_num_files: int | None = None,
        entry_filter: str | None = None,
        **selection: Any,
    ) -> None:
        if entry_filter is not None:
            raise ValueError("The stand-in LArCV reader does not support `entry_filter`.")
        self.process_file_paths(file_keys, file_list, limit_num_files)
        files = [larcv_file.read(Path(path))[1] for path in self.file_paths]
        counts = [len(entries) for entries in files]
        self.entries = [entry for entries in files for entry in entries]
        self.num_entries = len(self.entries)
        self.file_offsets = np.cumsum([0, *counts[:-1]])
        self.file_index = np.repeat(np.arange(len(files)), counts)
        if selection.get("run_event_list") or selection.get("skip_run_event_list"):
            self.run_info = [(0, 0, entry.event) for entry in self.entries]
        self.process_run_info()
        self.process_entry_list(**selection)

    def get(self, idx: int) -> dict[str, Any]:
        index = int(self.entry_index[idx])
        entry = self.entries[index]
        file_index, file_entry_index = self.get_file_index(idx), self.get_file_entry_index(idx)
        return {
            "index": index,
            "file_index": file_index,
            "file_entry_index": file_entry_index,
            **self.get_source_provenance(file_index, file_entry_index),
            "voxels": entry.voxels.copy(),
            **header(entry.event, entry.trigger_id, entry.time_s),
        }


class LArCVDataset(HDF5Dataset):  # type: ignore[misc]
    """SPINE's LArCV parsers need LArCV's classes, so this uses its parsers for plain arrays."""

    name = "larcv"

    def _build_reader(self, _stage: None, _stage_map: Any, kwargs: dict[str, Any]) -> LArCVReader:
        return LArCVReader(**kwargs)
