"""Find the tables and libraries that a tool may pick from a folder by names of its own making."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from spineboard.core.fingerprint import size_of

# Code is found by its name, and files of events are inputs.
_TABLE = re.compile(
    r"[^.].*\.(cfg|csv|dat|db|fcl|gdml|json|np[yz]|sqlite|tsv|txt|xml|ya?ml|so(\.\d+)*)"
)
# The name of a folder that tools write to, or of a variable, a key or an option that gives one.
_FOR_SCRATCH = re.compile(
    r"(?i)(?<![a-z])(?:cache|home|log|mplconfig|out|output|scratch|te?mp)s?(?:dir)?(?![a-z])"
)
_GIVEN = re.compile(r"""([\w-]+)["']?(?: *[=:] *| +)["']?(/[^\s"';,)]*)""")
# Past this a folder is a site's installation, which every `status` would have to read.
_MOST_BYTES = 256 << 20


def pattern_of(path: Path, input_name: str) -> str | None:
    """Return a glob for files like this one, if it is named after an input."""
    name = re.escape(os.path.basename(input_name))
    pattern, count = re.subn(
        rf"(?<![^\W_]){name}(?![^\W_]).*?(?=\.\w+$|$)", "*", path.name, count=1
    )
    return pattern if count else None


def is_table(path: Path) -> bool:
    """Say whether a file has the name of a table or of a shared library."""
    return bool(_TABLE.fullmatch(path.name))


def is_for_scratch(name: str) -> bool:
    """Say whether a name, such as `TMPDIR` or `logs`, stands for a folder that holds no tables."""
    return bool(_FOR_SCRATCH.search(name))


def scratch_folders(text: str) -> Iterator[Path]:
    """Yield the paths that a text gives under such names, as in `log_dir: /a/b`."""
    for name, path in _GIVEN.findall(text):
        if is_for_scratch(name):
            yield Path(os.path.normpath(path))


def among(paths: Iterable[Path], input_name: str) -> list[Path]:
    """Return the tables among a folder's files. If some are named after the input, only those."""
    tables = list(filter(is_table, paths))
    tables = [path for path in tables if input_name and pattern_of(path, input_name)] or tables
    return tables if sum(map(size_of, tables)) <= _MOST_BYTES else []
