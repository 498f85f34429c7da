"""Read Python's tracebacks and faulthandler's dumps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import NamedTuple

from spineboard.diagnosis.logfile import Line

_FRAME = re.compile(r'\s*File "(.+?)", line (\d+|\?+)(?:,? in (.+))?')
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?:[A-Z_]\w*|(?<=\.)\w+)(?::(?: .*)?)?$")
_IMPORT = re.compile(r"\s+(?:from \S+ )?import [\w(*]")
_CHAINED = ("During handling of the above", "The above exception was", "Original Traceback")
# Our own code around the tool. Here and below, older logs name `launch/` and `keeper.py`.
_WRAPPER = re.compile(
    r"(?:^|/)spine/shim/|/(?:launch|process)/boot/|(?:^|/)runpy\.py$|^<frozen runpy>$"
)
# Frames that every call passes through, which tell no crash from another.
_PLUMBING = re.compile(
    r"/torch/(?:nn/modules/(?:module|container)|autograd/function|_ops|_utils|utils/_contextlib)\.py"
    r"|/torch/utils/data/|/ctypes/|/multiprocessing/|^<frozen "
)
# Code that the tools call, and Python's own. A library that is not listed passes for the tool.
_LIBRARY = re.compile(
    r"/(?:torch(?:_\w+)?|MinkowskiEngine\w*|numpy|scipy|sklearn|pandas|numba|llvmlite|cupyx?|triton"
    r"|h5py|uproot|awkward|networkx|joblib|yaml|ROOT|cppyy\w*|tensorflow|keras|fire|click)/"
    r"|/lib(?:64)?/python[\d.]+t?/(?!site-packages|dist-packages)"
    r"|^<__array_function__|^[\w/]+\.pyx$"
)
# Where the work on an event begins. What lies further out differs between a loader worker and the
# main process, and between the shim and SPINE's own loop.
_START_OF_WORK = re.compile(
    r"/torch/utils/data/|/multiprocessing/process\.py|/threading\.py _bootstrap"
    r"|spine/(?:shim/(?:keeper|fork_server)\.py|main\.py|bin/|driver\.py (?:process|run)$)"
)
_INSTALLED = re.compile(r"^.*/(?:site|dist)-packages/")
_ENTRY_POINTS = ("<module>", "main")
# Python 3.12 gives most of these no frame.
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
# Enough to get from a shared layer to the network that used it. A stored stack holds this many.
_PATH_LENGTH = 6
_MOST_MESSAGE_LINES = 200


class Frame(NamedTuple):
    """One Python call. Only a traceback gives its `source`, the text of its line."""

    file: str
    line: str
    function: str
    source: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"

    @classmethod
    def parse(cls, text: str) -> "Frame":
        """Read a frame of a stored stack."""
        place, _, function = text.rpartition(" in ")
        file, _, line = place.rpartition(":")
        return cls(file, line, function)

    @property
    def name(self) -> str:
        """The function, wherever it is installed and whichever of its lines is running."""
        return f"{self.module} {self.function}"

    @property
    def location(self) -> str:
        """The whole path and the function, which is what patterns for code are searched in."""
        return f"{self.file} {self.function}"

    @property
    def is_library(self) -> bool:
        """Whether it is code that many tools call, and so says little about which bug this is."""
        return bool(_LIBRARY.search(self.file) or _PLUMBING.search(self.file))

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


def _whole_message(text: str, later: Sequence[Line]) -> str:
    """An exception's line, joined with those that it cannot be understood without."""
    if "overloaded methods" in text or "Template method resolution failed" in text:
        # cppyy gives each C++ prototype, and on the next line why it was not called.
        indented = takewhile(lambda line: line.text[0] == " ", later)
        details = [line.text.strip() for line in indented]
        return " | ".join([text, *details]).replace("=> | ", "=> ")
    if text.endswith(("=>", ":")) and later:
        return f"{text} {later[0].text.strip()}"
    # An array takes more lines or fewer, by its size.
    for line in later:
        if text.count("[") <= text.count("]") or line.text[0] != " ":
            break
        text = f"{text} {line.text.strip()}"
    return text


def _callers(catcher: Frame, frames: Sequence[Frame]) -> list[Frame]:
    """The calls that led to a function which caught an exception and then raised another."""
    names = [frame.name for frame in frames]
    return list(frames[: names.index(catcher.name)])[::-1] if catcher.name in names else []


def read_traceback(lines: Sequence[Line]) -> Traceback:
    """The traceback whose title is the first line. Other writers' lines may be mixed in."""
    traceback = Traceback()
    frames: list[Frame] = []
    lines_after = None  # lines since the last exception, while no traceback is open
    for index, (offset, text) in enumerate(lines):
        if lines_after is not None:
            lines_after += 1
            if text.startswith(_CHAINED):
                frames, lines_after = [], None
                if text.startswith("Original"):  # the loader only passed on a worker's exception
                    traceback.exception = ""
            elif lines_after > 8 or text.startswith("Traceback"):
                break
        elif frame := _frame(text):
            below = "".join(line.text for line in lines[index + 1 : index + 2])
            frames.append(frame._replace(source=below.strip() if below[:4] == "    " else ""))
        elif not traceback.exception and _IMPORT.match(text):
            traceback.importing = True
        elif frames and _EXCEPTION.match(text):
            if traceback.exception:
                traceback.frames += _callers(traceback.frames[-1], frames)
            else:
                later = lines[index + 1 : index + _MOST_MESSAGE_LINES]
                traceback.frames, traceback.exception = frames[::-1], _whole_message(text, later)
            traceback.end, lines_after = offset, 0
    traceback.frames = traceback.frames or frames[::-1]
    return traceback


def read_dump(lines: Sequence[Line]) -> list[Frame]:
    """The frames of the thread that crashed in faulthandler's first dump, or else the main one."""
    frames: list[Frame] = []
    started = current = False
    for _, text in lines:
        if "(most recent call first)" in text:
            if current:
                break
            frames, started, current = [], True, not text.startswith("Thread")
        elif started and text.startswith(("Traceback", "Extension modules", "Fatal Python")):
            break
        elif started and (frame := _frame(text)):
            frames.append(frame)
    return frames


def read_dumps(lines: Sequence[Line]) -> list[list[Frame]]:
    """One stack for each time that a process was asked, or that its own watchdog fired."""
    starts = [at for at, line in enumerate(lines) if line.text.startswith(("Stack (", "Timeout ("))]
    stacks = (read_dump(lines[start:stop]) for start, stop in pairwise([0, *starts, len(lines)]))
    return [stack for stack in stacks if stack]


def in_loader_worker(frames: Sequence[Frame]) -> bool:
    """Say whether this is the stack of one of torch's loader workers."""
    return any(frame.function == "_worker_loop" for frame in frames)


def call_path(frames: Sequence[Frame]) -> list[Frame]:
    """The tool's own calls that led to a failure, innermost first, however the tool was started."""
    path: dict[str, Frame] = {}
    for frame in frames:
        starts_work = _START_OF_WORK.search(frame.location)
        is_outer = path and (starts_work or frame.function in _ENTRY_POINTS)
        is_own = not (frame.is_library or _WRAPPER.search(frame.file))
        if is_own and not is_outer and frame.function not in _COMPREHENSIONS:
            path.setdefault(frame.name, frame)
        if starts_work:
            break
    return list(path.values())[:_PATH_LENGTH]


def crash_site(frames: Sequence[Frame]) -> list[Frame]:
    """The innermost two functions that say where a crash happened."""
    own = [frame for frame in frames if not _WRAPPER.search(frame.file)]
    useful = [frame for frame in own if not _PLUMBING.search(frame.file)] or own
    distinct: dict[str, Frame] = {}
    for frame in useful:
        distinct.setdefault(frame.name, frame)
    return list(distinct.values())[:2]


def own_python_frames(stack: Sequence[str]) -> list[str]:
    """A stored stack inside the shim, less torch's plumbing. A path starts at its package."""
    inner = list(takewhile(lambda text: not _WRAPPER.search(Frame.parse(text).file), stack))
    useful = [text for text in inner if not _PLUMBING.search(Frame.parse(text).file)]
    # A failure in the shim or in the plumbing has no better frames to show.
    return [_INSTALLED.sub("", text) for text in useful or inner or stack[:1]]
