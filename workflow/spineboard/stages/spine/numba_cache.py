"""Spare each process numba's minutes of compiling, without sharing files that it writes.

Numba's cache is not safe for several writers. So every process gets a private folder on its own
node, filled from one archive that is only ever replaced whole, and has a checksum for each file.
A user's own NUMBA_CACHE_DIR is used instead, and the shim guards against damage to it.
"""

import contextlib
import shutil
import tempfile
import zipfile
from pathlib import Path

from spineboard.core import durable


class NumbaCache:
    """A cache only saves time, so no failure here stops any work."""

    def __init__(self, root: Path) -> None:
        self._archive = root / "numba-cache.zip"
        self.folder = Path(tempfile.mkdtemp(prefix="spineboard-numba-"))
        try:
            with zipfile.ZipFile(self._archive) as archive:
                archive.extractall(self.folder)
        except Exception:  # zipfile has a different error for each kind of damage
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(exist_ok=True)
        self._shared = self._files()

    def _files(self) -> dict[Path, int]:
        return {path: path.stat().st_size for path in sorted(self.folder.rglob("*.nb[ic]"))}

    def share(self) -> None:
        """Replace the archive if this process has compiled more. Call it while SPINE is idle."""
        files = self._files()
        if files.items() <= self._shared.items():
            return
        with contextlib.suppress(OSError):
            with durable.replacing(self._archive) as new, zipfile.ZipFile(new, "w") as archive:
                for path in files:
                    archive.write(path, path.relative_to(self.folder))
            self._shared = files

    def remove(self) -> None:
        """Delete the private folder."""
        shutil.rmtree(self.folder, ignore_errors=True)
