"""Stand where SPINE's writer does: cut the escorts, and append the rest to the open part."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
import time
import zlib
from typing import Any

from .settings import parameters


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class PartWriter:
    """Set `keep` and `size` before each batch. `cfg` is what the output will say made it."""

    def __init__(self, cfg: dict[str, Any], io: Any, stem: str) -> None:
        self._cfg, self._io, self._stem = cfg, io, stem
        self._writer: Any = None
        self._count = 0
        self.path = ""
        self.opened_at = 0.0
        self.keep = self.size = 0

    def _open(self) -> None:
        from spine.io import writer_factory
        from spine.io.write.hdf5 import HDF5Writer

        self._count += 1
        self.path, self.opened_at = f"{self._stem}-{self._count}.h5", time.monotonic()
        # Writers change their config, so each gets a copy.
        block = copy.deepcopy(self._cfg["io"]["writer"])
        parameters(block)["file_name"] = self.path
        if "keep_open" in inspect.signature(HDF5Writer.__init__).parameters:
            # A file that is held open does not survive a crash.
            parameters(block)["keep_open"] = False
        self._writer = writer_factory(block)
        if hasattr(self._writer, "set_post_processors") and self._io.post_list:
            self._writer.set_post_processors(self._io.post_list)

    def __call__(self, data: dict[str, Any], _: Any = None) -> None:
        if not self.keep:
            return
        if self._writer is None:
            self._open()
        if self.keep < self.size:
            data = {key: self._cut(value) for key, value in data.items()}
        self._writer(data, self._cfg)

    def _cut(self, value: Any) -> Any:
        per_event = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
        return value[: self.keep] if per_event and len(value) == self.size else value

    @property
    def is_open(self) -> bool:
        """Whether a part holds events that are not yet synced."""
        return self._writer is not None

    def seal(self) -> str:
        """Close and sync the open part, and return its checksum."""
        if hasattr(self._writer, "finalize"):
            self._writer.finalize()
            self._writer.close()
        self._writer = None
        _sync(self.path)
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            _sync(os.path.dirname(self.path))
        checksum = 1
        with open(self.path, "rb") as stream:
            for block in iter(lambda: stream.read(1 << 22), b""):
                checksum = zlib.adler32(block, checksum)
        return f"{checksum:08x}"
