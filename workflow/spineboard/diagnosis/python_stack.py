"""Read Python's tracebacks and faulthandler's dumps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spineboard.diagnosis.logfile import Line

_FRAME = re.compile(r'\s*File "(.+?)", line (\d+|\?+)(?:,? in (.+))?')
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?:[A-Z_]\w*|(?<=\.)\w+)(?::(?: .*)?)?$")
_IMPORT = re.compile(r"\s+(?:from \S+ )?import [\w(*]")
_CHAINED = ("During handling of the above", "The above exception was", "Original Traceback")
WRAPPER = re.compile(r"(?:^|/)spine/shim/|(?:^|/)runpy\.py$|^<frozen runpy>$")
# Frames that every call passes through, which tell no crash from another.
PLUMBING = re.compile(
    r"/torch/(?:nn/modules/(?:module|container)|autograd/function|_ops|_utils|utils/_contextlib)\.py"
    r"|/torch/utils/data/|/ctypes/|/multiprocessing/|^<frozen "
)


class Frame(NamedTuple):
    """One Python call."""

    file: str
    line: str
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"

    @property
    def module(self) -> str:
        """The file's name, which stays the same wherever it is installed."""
        folder, _, name = self.file.rpartition("/")
        return f"{folder.rpartition('/')[2]}/{name}" if name == "__init__.py" else name


@dataclass
class Traceback:
    """The first exception of a chain, with its frames, innermost first."""

    frames: list[Frame] = field(default_factory=list)
    exception: str = ""
    end: int = 0  # the offset of the chain's last exception
    importing: bool = False  # Python hides the frames of its import machinery


def _frame(text: str) -> Frame | None:
    match = _FRAME.match(text)
    return Frame(match[1], match[2], match[3] or "<module>") if match else None


def read_traceback(lines: Sequence[Line]) -> Traceback:
    """The traceback whose title is the first line. Other writers' lines may be mixed in."""
    found = Traceback()
    frames: list[Frame] = []
    after = None  # lines since the last exception, while no traceback is open
    for index, (offset, text) in enumerate(lines):
        if after is not None:
            after += 1
            if text.startswith(_CHAINED):
                frames, after = [], None
                if text.startswith("Original"):  # the loader only passed on a worker's exception
                    found.exception = ""
            elif after > 8 or text.startswith("Traceback"):
                break
        elif frame := _frame(text):
            frames.append(frame)
        elif not found.exception and _IMPORT.match(text):
            found.importing = True
        elif frames and _EXCEPTION.match(text):
            # cppyy gives the C++ prototype first, and the message on the next line.
            if text.endswith(("=>", ":")) and index + 1 < len(lines):
                text = f"{text} {lines[index + 1].text.strip()}"
            if not found.exception:
                found.frames, found.exception = frames[::-1], text
            found.end, after = offset, 0
    found.frames = found.frames or frames[::-1]
    return found


def read_dump(lines: Sequence[Line]) -> list[Frame]:
    """The frames of the thread that crashed in faulthandler's first dump, or else the main one."""
    frames: list[Frame] = []
    started = current = False
    for _, text in lines:
        if "(most recent call first)" in text:
            if current:
                break
            frames, started, current = [], True, "Current thread" in text
        elif started and text.startswith(("Traceback", "Extension modules", "Fatal Python")):
            break
        elif started and (frame := _frame(text)):
            frames.append(frame)
    return frames


def crash_site(frames: Sequence[Frame]) -> list[Frame]:
    """The innermost two functions that say where a crash happened."""
    own = [frame for frame in frames if not WRAPPER.search(frame.file)]
    telling = [frame for frame in own if not PLUMBING.search(frame.file)] or own
    distinct: dict[tuple[str, str], Frame] = {}
    for frame in telling:
        distinct.setdefault((frame.module, frame.function), frame)
    return list(distinct.values())[:2]
