"""Read native backtraces (gdb's, ROOT's own, glibc's and torch's), and find the crash in them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from spineboard.diagnosis.logfile import Line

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
_INTERPRETER = re.compile(r"_?Py[A-Z_]|ffi_|libffi|_ctypes|(?:lib)?python[\d.]*(?:$|\.so)")
# Code that many tools call: the C++ library, ROOT, HDF5, Geant4, torch and the like.
_LIBRARY = re.compile(
    r"(?:std|__gnu_cxx|boost|Eigen|tbb|ROOT|cling|CPyCppyy|CLHEP|H5|at|c10|torch|thrust|pybind11"
    r"|minkowski|larcv|pandora|art|cet|XrdCl)::|T[A-Z]\w*::|G4\w+::|H5[A-Z]|WrapperCall"
)
_EXITING = re.compile(r"Py_Finalize|EndOfProcessCleanups|__run_exit_handlers|__cxa_finalize|exit$")
_BINDING = re.compile(r"pybind11::")

_MANGLED_TOKEN = re.compile(r"\d{1,4}|S[a-z]|[ST][0-9A-Z]*_|L[a-z]n?\d+E|[CD][0-3]|.")
_ABBREVIATIONS = {"St": "std", "Sa": "std::allocator", "Ss": "std::string"}
_OPERATORS = {"cl": "operator()", "ix": "operator[]", "aS": "operator="}
_OPERATOR = re.compile(r"operator ?(?:\(\)|\[\]|[-+*/<>=!&|]+|(?:new|delete)(?: ?\[\])?)")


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


def _demangle(symbol: str) -> str:
    """Read the name out of a mangled symbol.

    ROOT cuts long symbols short, and c++filt refuses those. Only the name is needed, and it comes
    first, so it is read here, and the result does not depend on what a machine has installed.
    """
    start = re.match(r"_ZZ*L?(N[KVRO]*)?", symbol)
    if not start:
        return symbol
    names: list[str] = []
    position, depth = start.end(), 0
    while match := _MANGLED_TOKEN.match(symbol, position):
        token, position = match[0], match.end()
        if token.isdigit():
            name = symbol[position : position + int(token)]
            position += int(token)
            if not depth and symbol[match.start() - 1] + name != "Bcxx11":
                names.append("(anonymous namespace)" if name.startswith("_GLOBAL__N") else name)
                if not start[1]:
                    break
        elif token == "I" or (depth and token in "NXJFL"):
            depth += 1
        elif depth:
            depth -= token == "E"
        elif token in _ABBREVIATIONS:
            names.append(_ABBREVIATIONS[token])
        elif names and token[0] in "CD" and token[1:].isdigit():
            names.append(("~" if token[0] == "D" else "") + names[-1])
        elif token not in "BL":
            if operator := _OPERATORS.get(symbol[match.start() : match.start() + 2]):
                names.append(operator)
            break
    return "::".join(names) or symbol


def function_name(symbol: str) -> str:
    """The qualified name in a C++ symbol, mangled or not, without its return type and arguments."""
    if symbol.startswith("_Z"):
        return _demangle(symbol.split()[0]).replace("(anonymous namespace)::", "")
    symbol = re.sub(r"\(anonymous namespace\)::|\[abi:\w+\]", "", symbol)
    start = position = depth = 0
    while position < len(symbol):
        if operator := _OPERATOR.match(symbol, position):
            position = operator.end()
            continue
        char = symbol[position]
        depth += (char in "<{") - (char in ">}")
        if not depth and char == "(":
            break
        if not depth and char == " " and symbol[position + 1 : position + 2] not in "(<":
            start = position + 1
        position += 1
    return symbol[start:position].strip()


def without_templates(name: str) -> str:
    """The name as a mangled symbol gives it, so that each form of a trace signs alike."""
    count = 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    return name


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
            frame, begins_thread = parsed
            if frames and begins_thread:
                break
            frames.append(frame)
    return frames


def _is_machinery(frame: NativeFrame) -> bool:
    return bool(_MACHINERY.match(frame.function) or _MACHINERY_LIBRARY.match(frame.library))


def native_site(frames: Sequence[NativeFrame]) -> NativeFrame | None:
    """The frame that an expert would name, unless the Python stack says it better."""
    unnamed = None
    for frame in frames:
        if _is_machinery(frame):
            continue
        if _INTERPRETER.match(frame.function) or _INTERPRETER.match(frame.library):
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


def _callers(frames: Sequence[NativeFrame], site: NativeFrame) -> list[NativeFrame]:
    """The named frames between the site and the interpreter, less the system's machinery."""
    callers = []
    for frame in frames[frames.index(site) + 1 :]:
        if _INTERPRETER.match(frame.function) or _INTERPRETER.match(frame.library):
            break
        if frame.function and not _is_machinery(frame):
            callers.append(frame)
    return callers


def own_caller(frames: Sequence[NativeFrame]) -> str:
    """The tool's own function, if the crash is in a library that it called."""
    site = native_site(frames)
    if site is None or not _LIBRARY.match(site.function):
        return ""
    names = (frame.function for frame in _callers(frames, site))
    return without_templates(next((name for name in names if not _LIBRARY.match(name)), ""))


def own_native_frames(stack: Sequence[str]) -> list[str]:
    """A stored stack from the site of the crash out to the interpreter, less Python's bindings."""
    frames = [NativeFrame.parse(text) for text in stack]
    site = native_site(frames)
    if site is None:
        return []
    callers = [frame for frame in _callers(frames, site) if not _BINDING.match(frame.function)]
    return [without_templates(str(frame)) for frame in (site, *callers)]


def is_exiting(frames: Sequence[NativeFrame]) -> bool:
    """Whether the process was already on its way out."""
    return any(_EXITING.match(frame.function.removeprefix("TROOT::")) for frame in frames)
