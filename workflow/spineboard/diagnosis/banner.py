"""The live test for a process that is dead or doomed, and may hang instead of exiting."""

import re

from spineboard.diagnosis.rules import GLIBC_ABORTS

# A match ends an attempt, so this is stricter than the rules: a banner quoted as a config's
# value or in source code does not count. Progress bars leave no newline, so none is required.
_BANNERS = (
    r"\*\*\* Break \*\*\* +(?:segmentation|bus error|illegal instr|abort|floating point)",
    r"Fatal Python error: \w",
    r"DataLoader worker \(pid[\d(s), ]+\) (?:is killed by signal|exited unexpectedly)",
    r"ERROR: Unexpected [a-z -]{9,24} encountered in worker",
    r"terminate called (?:after throwing|without an active|recursively)",
    r"Terminating: fork\(\) called from a process already using GNU OpenMP",
    *map(re.escape, GLIBC_ABORTS),
)
_PATTERNS = [re.compile(banner.encode()) for banner in _BANNERS]
_QUOTED = re.compile(rb"""(?:["'`#]\s*|\w|^\s*(?:- |(?!\w*Error)[A-Za-z_]+: +))$""")
_PROGRESS_OR_COLOUR = re.compile(rb"(?:\x1b\[[\d;]*m|\d)$")


def crash_banner(text: bytes) -> bool:
    """Whether this output holds a line that a process prints only as it dies."""
    for pattern in _PATTERNS:
        for match in pattern.finditer(text):
            before = text[max(0, match.start() - 80) : match.start()].rpartition(b"\n")[2]
            if not _QUOTED.search(_PROGRESS_OR_COLOUR.sub(b" ", before)):
                return True
    return False
