"""The fresh folder in which a command runs."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from spineboard.config import Tool
from spineboard.stage import storage


class Folder:
    """The command starts in `work`, which is empty. Our own files lie beside that."""

    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / "work"
        # The script writes it once the set-up is over.
        self.limits = path / "limits"
        # It watches the room only when asked to, which is after a failure.
        self.gauge: storage.Gauge | None = None

    def places(self, outputs: Mapping[str, Path]) -> dict[str, Path]:
        """Return where to write each output: under its final name, since tools go by names."""
        found: dict[str, Path] = {}
        for key, output in outputs.items():
            place = self.work / output.name
            if place in found.values():
                place = self.work / key / output.name
                place.parent.mkdir()
            found[key] = place
        return found

    def size(self) -> int:
        """Return the bytes of the files in and below the working folder. Links are not followed."""
        total = 0
        for folder, _, names in os.walk(self.work):
            for name in names:
                with contextlib.suppress(OSError):
                    total += os.lstat(os.path.join(folder, name)).st_size
        return total

    def shortage(self, tool: Tool) -> str | None:
        """Say what the command ran out of, if anything. Ask before the folder is removed."""
        temporary, size_limit = storage.temporary_folders(tool), None
        with contextlib.suppress(OSError):
            blocks, _, tmpdir = os.fsdecode(self.limits.read_bytes()).partition("\n")
            size_limit = 1024 * int(blocks) if blocks.isdecimal() else None
            if tmpdir:
                temporary = [self.work / tmpdir, storage.SHARED_MEMORY]
        seen = self.gauge.shortage if self.gauge else None
        return storage.exhausted(self.path, temporary, size_limit) or seen


@contextlib.contextmanager
def fresh(parent: Path) -> Iterator[Folder]:
    """Make a folder, and remove it with all that the command leaves."""
    folder = Folder(parent / f"command-{secrets.token_hex(4)}")
    folder.work.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)
