"""An input with `indices`: the several files of an earlier step that went into one."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from spineboard.campaign import templates
from spineboard.campaign.inputs import File, absolute
from spineboard.campaign.templates import Template
from spineboard.config.stages import Indices
from spineboard.core.errors import SetupError


class MergedInput:
    """Fills an input's templates once for each of a file's indices. `key` is for errors."""

    def __init__(self, indices: Indices, paths: Sequence[Template], folder: Path, key: str) -> None:
        if any("index" not in path.fields for path in paths):
            raise SetupError(f"{key}: `indices` needs a `path` with {{index}} in it.")
        self._indices, self._paths, self._key = indices, paths, key
        self._cycle = indices.cycle and absolute(indices.cycle, folder)

    @cached_property
    def _period(self) -> int:
        return sum(len(files) for _, _, files in os.walk(self._cycle or ""))

    def fill(self, file: File) -> list[str]:
        """Return a file's paths. If `cycle` is empty, that folder is what the file lacks."""
        index = int(templates.values(file, ["index"], self._key)["index"])
        count = self._indices.count
        if self._cycle:
            if not self._period:
                return [self._cycle]
            index %= self._period
        first = (index + self._indices.offset) * count
        return [path.fill(file, n) for path in self._paths for n in range(first, first + count)]
