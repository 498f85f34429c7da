"""The fresh folder in which a command runs."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path


class Folder:
    """The command starts in `work`, which is empty. Our own files lie beside that."""

    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / "work"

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


@contextlib.contextmanager
def fresh(parent: Path) -> Iterator[Folder]:
    """Make a folder, and remove it with all that the command leaves."""
    folder = Folder(parent / f"command-{secrets.token_hex(4)}")
    folder.work.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)
