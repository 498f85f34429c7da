"""The fresh folder in which a command runs."""

import contextlib
import itertools
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from spineboard.config import Tool
from spineboard.process import storage


class CommandFolder:
    """A scratch folder for commands. They start in `work`, and our own files lie beside that."""

    def __init__(self, parent: Path) -> None:
        self.path = parent / f"command-{secrets.token_hex(4)}"
        self.work = self.path / "work"
        self.work.mkdir(parents=True)
        # The script writes it once the set-up is over.
        self.limits = self.path / "limits"
        # It watches the room only when asked to, which is after a failure.
        self.gauge: storage.Gauge | None = None
        # Where each output is to be written, and where they will be published.
        self.outputs: dict[str, Path] = {}
        self.destinations: list[Path] = []
        # The folders that hold each launch's copies of what it reads.
        self.copies: list[Path] = []

    def another(self) -> "CommandFolder":
        """Make a folder that is removed with this one."""
        return CommandFolder(self.path)

    def assign_outputs(self, outputs: Mapping[str, Path]) -> dict[str, Path]:
        """Return where to write each output: under its final name, since tools go by names."""
        files: dict[str, Path] = {}
        for key, output in outputs.items():
            path = self.work / output.name
            if path in files.values():
                path = self.work / key / output.name
                path.parent.mkdir()
            files[key] = path
        self.outputs, self.destinations = files, list(outputs.values())
        return files

    def size(self) -> int:
        """Return the bytes of the files that the command can write to. Links are not followed."""
        total = 0
        for folder, _, names in itertools.chain(*map(os.walk, [self.work, *self.copies])):
            for name in names:
                with contextlib.suppress(OSError):
                    total += os.lstat(os.path.join(folder, name)).st_size
        return total

    def describe_missing(self) -> str:
        """Name an output that is missing and what was written instead, as a sentence's end."""
        missing = [path.name for path in self.outputs.values() if not path.exists()]
        files = (path for path in self.work.rglob("*") if path not in self.outputs.values())
        sizes = {path: path.stat().st_size for path in files if path.is_file()}
        largest = sorted(filter(sizes.get, sizes), key=lambda path: (-sizes[path], path))
        names = ", ".join(str(path.relative_to(self.work)) for path in largest[:3])
        return f': it wrote "{names}" and no "{missing[0]}"' if names and missing else ""

    def _limits(self) -> tuple[str, str]:
        with contextlib.suppress(OSError):
            blocks, _, tmpdir = os.fsdecode(self.limits.read_bytes()).partition("\n")
            return blocks, tmpdir
        return "", ""

    def size_limit(self) -> int | None:
        """Return the most bytes that the set-up allows a file."""
        blocks = self._limits()[0]
        return 1024 * int(blocks) if blocks.isdecimal() else None

    def shortage(self, tool: Tool) -> str | None:
        """Say what the command ran out of, if anything. Ask before the folder is removed."""
        temporary = storage.temporary_folders(tool)
        if tmpdir := self._limits()[1]:
            temporary = [self.work / tmpdir, storage.SHARED_MEMORY]
        seen = self.gauge.shortage if self.gauge else None
        return storage.exhausted(self.path, temporary, self.size_limit()) or seen


@contextlib.contextmanager
def fresh_folder(parent: Path) -> Iterator[CommandFolder]:
    """Make a folder, and remove it with all that the command leaves."""
    folder = CommandFolder(parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)
