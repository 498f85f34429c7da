"""Stand where SPINE's writer does: cut the escorts, and append the rest to the open part."""

from __future__ import annotations

import contextlib
import os
import time
import zlib
from typing import Any, Callable

import h5py

from . import compat, protocol
from .dtypes import fields_worked_out_once, narrow_floats, widened
from .settings import without_secrets


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cut(data: dict[str, Any], size: int, events: slice) -> dict[str, Any]:
    """Return some of the events of a batch of `size`."""

    def has_events(value: Any) -> bool:
        is_sequence = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
        return is_sequence and len(value) == size

    return {key: value[events] if has_events(value) else value for key, value in data.items()}


def new_writer(
    block: dict[str, Any], path: str, io: Any, floats: dict[str, dict[str, str]] | None = None
) -> Any:
    """Return SPINE's writer for one file, with types that hold all of its first batch.

    Given `floats`, it rounds none, and notes there the types that SPINE would have rounded to.
    """
    lite = bool(compat.parameters(block).get("lite"))

    def widen(key: str, chosen: Any, batch: Any) -> None:
        wider = widened(chosen.dtype, batch, lite, exact=floats is not None)
        if floats is not None and wider is not None:
            floats[key] = narrow_floats(chosen.dtype, wider)
        if isinstance(wider, list):
            # In place, because old writers keep this list in a second place.
            chosen.dtype[:] = wider
        elif wider is not None:
            chosen.dtype = wider

    return compat.new_writer(block, path, io, widen)


class PartWriter:
    """Takes the place of SPINE's writer, and appends each batch's kept events to the open part.

    Call `expect` before each batch. `cfg` is what the output will say made it.
    """

    def __init__(
        self, cfg: dict[str, Any], io: Any, stem: str, on_seal: Callable[[str, str], None]
    ) -> None:
        """`on_seal` gets the name and the checksum of each part that is closed and synced."""
        self._cfg, self._io, self._stem, self._on_seal = cfg, io, stem, on_seal
        self._stored_cfg = without_secrets(cfg)
        self._writer: Any = None
        self._lite = bool(compat.parameters(cfg["io"]["writer"]).get("lite"))
        self._count = self._events = self._keep = self._size = 0
        # The position that the open part starts with, and the next batch.
        self._first = self._next = 0
        self._floats: dict[str, dict[str, str]] | None = None
        self.path = ""
        self.opened_at = 0.0
        # What each call was given, escorts included, until the caller clears it.
        self.given: list[dict[str, Any]] = []

    def expect(self, keep: list[int], size: int) -> None:
        """The next batch has `size` events, and starts with those to `keep`, by position."""
        self._keep, self._size, self._next = len(keep), size, keep[0] if keep else 0

    def confirm(self, heading: dict[str, Any], events: list[dict[str, Any]]) -> None:
        """Raise unless the part has grown by just the expected events. Store their CSV rows."""
        if not self._keep:
            return
        grown = 0
        if self._writer is not None:
            with h5py.File(self.path, "r") as file:
                grown = len(file["events"]) - self._events
        if grown != self._keep:
            raise RuntimeError(f"SPINE wrote {grown} events of a batch of {self._keep}")
        first = []
        if not self._events:
            first = [dict(format=protocol.ROWS_FORMAT, floats=self._floats, **heading)]
        with open(self.path + protocol.ROWS_SUFFIX, "ab") as stream:
            stream.writelines(map(protocol.encode_row, first + events))
        self._events += grown

    def _open(self) -> None:
        self._count, self._events = self._count + 1, 0
        self.path, self.opened_at = f"{self._stem}-{self._count}.h5", time.monotonic()
        self._first, self._floats = self._next, {} if self._next else None
        self._writer = new_writer(self._cfg["io"]["writer"], self.path, self._io, self._floats)

    def _would_round(self, data: dict[str, Any]) -> bool:
        return any(
            widened(chosen.dtype, data[key], self._lite, self._floats is not None) is not None
            for key, chosen in self._writer.type_dict.items()
            if key in data
        )

    def __call__(self, data: dict[str, Any], _: Any = None) -> None:
        self.given.append(dict(data))
        if not self._keep:
            return
        if self._keep < self._size:
            data = cut(data, self._size, slice(self._keep))
        stored = self._writer.type_dict.keys() & data.keys() if self._writer is not None else ()
        with fields_worked_out_once(data[key] for key in stored):
            # A part's types are fixed, but a merge widens them. They follow its first event, and
            # the output's follow the file's, so what may be the file's first event starts a part.
            if self._writer is not None and (self._next < self._first or self._would_round(data)):
                self.seal()
            if self._writer is None:
                self._open()
            self._writer(data, self._stored_cfg)

    def seal(self) -> None:
        """Close and sync the open part, if there is one."""
        if self._writer is None:
            return
        compat.close_writer(self._writer)
        self._writer = None
        _sync(self.path)
        _sync(self.path + protocol.ROWS_SUFFIX)
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            _sync(os.path.dirname(self.path))
        checksum = 1
        with open(self.path, "rb") as stream:
            for block in iter(lambda: stream.read(1 << 22), b""):
                checksum = zlib.adler32(block, checksum)
        self._on_seal(os.path.basename(self.path), f"{checksum:08x}")
