"""A second name for a folder whose own name LArCV or ROOT would take for syntax."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# flow2supera pastes its output's name into a LArCV config, and ROOT reads a name as a URL.
_PLAIN = re.compile(r"[A-Za-z0-9_./+-]+")


@contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """Yield the folder itself, or a temporary link to it. A container must mount its parent."""
    if _PLAIN.fullmatch(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="spineboard-") as temporary:
        link = Path(temporary, "folder")
        link.symlink_to(folder)
        yield link
