"""Read native backtraces: gdb's, ROOT's own, glibc's and torch's."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from spineboard.diagnosis.logfile import Line
from spineboard.diagnosis.symbols import function_name, without_templates

_FORMATS = [
    re.compile(pattern)
    for pattern in (
        # gdb, then ROOT without gdb
        r"#(?P<number>\d+) +(?:0x[0-9a-f]+ in )?(?P<symbol>.+?)(?: from (?P<library>\S+))?$",
        r"0x[0-9a-f]+ in (?P<symbol>.+?)(?: \+ 0x\w+| at \S+)?(?: from (?P<library>\S+))?$",
        # glibc's backtrace_symbols, with Open MPI's prefix or without
        r"(?:\[\S+\] \[ ?\d+\] )?(?P<library>[^()]+)\((?P<symbol>[^()+]*)(?:\+\w+)?\) ?\[0x\w+\]$",
        # faulthandler since Python 3.14
        r'Binary file "(?P<library>.+)", at (?P<symbol>[^+]*)\+0x\w+ \[0x\w+\]$',
        # ROOT on macOS, then torch
        r"\[(?P<library>/[^\]]+)\] (?P<symbol>.+?)(?: \(no debug info\)| /\S+:\d+)$",
        r"frame #(?P<number>\d+): (?P<symbol>.+?) \+ 0x\w+ \(0x\w+ in (?P<library>.+)\)$",
    )
]
_HANDLER = "<signal handler called>"
# The code that reports a crash, or that only trips over its caller's bad pointer.
_MACHINERY = re.compile(
    r"_*(?:GI_+)?(?:raise|abort|gsignal|kill|pthread_kill|libc_|assert_|fortify_|stack_chk|sigtramp"
    r"|restore_rt|int_(?:free|malloc)|c?free$|malloc|realloc|mem(?:cpy|move|set|cmp)|str(?:len|cmp))"
    r"|__cxa_|__cxxabi|__gnu_cxx::__verbose|__gxx_|_Unwind_|std::(?:terminate|__throw|rethrow)"
    r"|operator (?:new|delete)|TUnixSystem::|faulthandler|c10::(?:Error|detail::torchCheckFail)"
    r"|.*(?:TExceptionHandlerImp|SigHandler|sighandler|StackTrace)"
)
_MACHINERY_LIBRARY = re.compile(r"lib(?:c|pthread|stdc\+\+|gcc_s)[.-]|linux-vdso")
# Beyond these lies the interpreter, which is the same for every crash.
INTERPRETER = re.compile(r"_?Py[A-Z_]|ffi_|libffi|_ctypes|(?:lib)?python[\d.]*(?:$|\.so)")
# Code that many tools call: the C++ library, ROOT, HDF5, Geant4, torch and the like.
_LIBRARY = re.compile(
    r"(?:std|__gnu_cxx|boost|Eigen|tbb|ROOT|cling|CPyCppyy|CLHEP|H5|at|c10|torch|thrust|pybind11"
    r"|minkowski|larcv|pandora|art|cet|XrdCl)::|T[A-Z]\w*::|G4\w+::|H5[A-Z]|WrapperCall"
)
_EXITING = re.compile(r"Py_Finalize|EndOfProcessCleanups|__run_exit_handlers|__cxa_finalize|exit$")


class NativeFrame(NamedTuple):
    """One native call. Either part may be unknown, and so empty."""

    function: str
    library: str

    def __str__(self) -> str:
        return (self.function or "??") + (f" in {self.library}" if self.library else "")

    @classmethod
    def parse(cls, text: str) -> "NativeFrame":
        """Read a frame of a stored stack."""
        function, _, library = text.partition(" in ")
        return cls("" if function == "??" else function, library)


def _frame(text: str) -> tuple[NativeFrame, bool] | None:
    """The frame on a line, and whether it begins a thread's stack."""
    for pattern in _FORMATS:
        if match := pattern.match(text.strip()):
            symbol = match["symbol"]
            name = "" if symbol.startswith(("??", "<unknown")) else function_name(symbol)
            library = (match["library"] or "").rpartition("/")[2]
            return NativeFrame(name, library), match.groupdict().get("number") == "0"
    return None


def read_native(lines: Sequence[Line]) -> list[NativeFrame]:
    """The first stack of the thread that crashed, innermost frame first."""
    handler = next((n for n, line in enumerate(lines) if _HANDLER in line.text), -1)
    frames: list[NativeFrame] = []
    for _, text in lines[handler + 1 :]:
        if frames and text.lstrip().startswith(("=====", "*** ", "Fatal Python", "Native frames")):
            break
        if parsed := _frame(text):
            if frames and parsed[1]:
                break
            frames.append(parsed[0])
    return frames


def native_site(frames: Sequence[NativeFrame]) -> NativeFrame | None:
    """The frame that an expert would name, unless the Python stack says it better."""
    unnamed = None
    for frame in frames:
        if _MACHINERY.match(frame.function) or _MACHINERY_LIBRARY.match(frame.library):
            continue
        if INTERPRETER.match(frame.function) or INTERPRETER.match(frame.library):
            # A handler inside the interpreter stands above the crash, and has no symbol.
            if frame.function or unnamed or "python" not in frame.library.split(".")[0]:
                break
        elif frame.function:
            return frame
        elif frame.library:
            unnamed = unnamed or frame
    return unnamed


def site_name(frames: Sequence[NativeFrame]) -> str:
    """The function that crashed, or else its library, spelled alike by every form of trace."""
    site = native_site(frames)
    return without_templates(site.function) or site.library.partition(".")[0] if site else ""


def own_caller(frames: Sequence[NativeFrame]) -> str:
    """The tool's own function, if the crash is in a library that it called."""
    site = native_site(frames)
    if site is None or not _LIBRARY.match(site.function):
        return ""
    outer = takewhile(
        lambda frame: not any(map(INTERPRETER.match, frame)), frames[frames.index(site) + 1 :]
    )
    named = (frame.function for frame in outer if frame.function and native_site([frame]))
    return without_templates(next((name for name in named if not _LIBRARY.match(name)), ""))


def exiting(frames: Sequence[NativeFrame]) -> bool:
    """Whether the process was already on its way out."""
    return any(_EXITING.match(frame.function.removeprefix("TROOT::")) for frame in frames)
