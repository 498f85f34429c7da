"""The files that a running SPINE has read once, and would not see an edit of."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


class LoadedFiles:
    """One keeper's config files, by their digests, and the other files that it has loaded."""

    def __init__(self, top: str, digest: Callable[[bytes], str], launched: float) -> None:
        self._top, self._digest, self._launched = Path(top).resolve(), digest, launched
        self.includes: dict[str, str] | None = None
        self._texts: dict[str, bytes] = {}
        self._stamps: dict[str, tuple[int, int, int] | None] = {}

    def note_includes(self, texts: Mapping[str, str]) -> None:
        """Take in what the shim saw SPINE read, less the files that only its container has."""
        for name, seen in texts.items():
            path, text = Path(name), seen.encode("latin-1")
            with contextlib.suppress(OSError):
                # Other text that is older than the launch is another file at the same path.
                same_file = path.read_bytes() == text or path.stat().st_ctime >= self._launched
                if same_file and path.resolve() != self._top:
                    self._texts[name] = text
        self.includes = {name: self._digest(text) for name, text in self._texts.items()}

    def note_files(self, paths: Iterable[str]) -> None:
        """Call it when a fresh process has loaded them: weights, tables and the user's modules."""
        # The keeper may have imported a module long before, so the first sight of each stands.
        self._stamps = {path: _stamp(path) for path in paths} | self._stamps

    @property
    def changed(self) -> bool:
        """Whether any of them may be different now."""
        try:
            if any(Path(name).read_bytes() != text for name, text in self._texts.items()):
                return True
        except OSError:
            return True
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())
