"""What `--file`, `--stage` and `--signature` choose."""

import contextlib
import os
from collections.abc import Iterable

from spineboard.campaign import names
from spineboard.campaign.file_set import FileSet
from spineboard.core.errors import SetupError
from spineboard.quarantine.listing import Row, matching
from spineboard.stages import STAGES


class Filter:
    """`file` is part of a name, a glob, or any name or path of a file's input or products."""

    def __init__(
        self,
        subject: FileSet,
        file: str | os.PathLike[str] | None,
        stage: str | None,
        signature: str | None,
    ) -> None:
        if stage is not None and stage not in (*STAGES, *subject.stages):
            known = ", ".join(subject.stages)
            raise SetupError(f"there is no stage '{stage}'. The stages are {known}.")
        file = None if file is None else os.fspath(file)
        self._file, self._stage, self._signature = file, stage, signature
        self._outputs: set[str] = set()
        if file:
            # A part of a name, or a glob, need not name just one file.
            with contextlib.suppress(SetupError):
                self._outputs = {p.output for p in subject.places(names.find(subject, file))}

    def __call__(self, rows: Iterable[Row]) -> list[Row]:
        """Return the chosen rows, in their order."""
        return [
            row
            for row in matching(rows, None, self._stage, self._signature)
            if row["output"] in self._outputs or matching([row], self._file)
        ]
