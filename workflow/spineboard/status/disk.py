"""What a stage's files take on disk, measured on some that it has finished."""

import contextlib
import os
from typing import NamedTuple

from spineboard.campaign import sidecar
from spineboard.config import Config
from spineboard.core.fingerprint import size_of
from spineboard.core.task import companion_path
from spineboard.state.stage_status import StageStatus

# Between half this many files and this many are measured, however many there are.
_MOST_FILES = 200


class Footprint(NamedTuple):
    """The bytes that a stage writes for each file, and for each byte of the campaign's input."""

    per_file: float
    per_byte: float


def published_bytes(step: StageStatus) -> int:
    """Return the size of a product and of all that was published with it."""
    publications = step.summary["publications"] if step.summary else []
    if not publications:
        return size_of(step.paths.output)
    names = publications[-1].get("companions", {})
    companions = (companion_path(step.paths.output, name) for name in names)
    return publications[-1]["size"] + sum(map(size_of, companions))


def _record_bytes(step: StageStatus, config: Config | None) -> int:
    """Return the size of a product's sidecar, and of its journal and logs."""
    paths = []
    with contextlib.suppress(OSError):
        paths = [entry.path for entry in os.scandir(step.paths.state) if entry.is_file()]
    return sum(map(size_of, paths)) + (size_of(sidecar.path_for(step, config)) if config else 0)


class DiskSample:
    """Some of a stage's finished files, spread evenly over all that it is shown."""

    def __init__(self) -> None:
        self._files: list[tuple[StageStatus, int]] = []
        self._seen, self._stride = 0, 1

    def add(self, step: StageStatus, size: int) -> None:
        """Show it a file, whose input to the campaign has this size."""
        if self._seen % self._stride == 0:
            self._files.append((step, size))
        self._seen += 1
        if len(self._files) == _MOST_FILES:
            self._files, self._stride = self._files[::2], 2 * self._stride

    def measure(self, config: Config | None) -> Footprint | None:
        """Look at the files, if there are any."""
        size = sum(size for _, size in self._files)
        if not size:
            return None
        records = sum(_record_bytes(step, config) for step, _ in self._files)
        products = sum(published_bytes(step) for step, _ in self._files)
        return Footprint(per_file=records / len(self._files), per_byte=products / size)
