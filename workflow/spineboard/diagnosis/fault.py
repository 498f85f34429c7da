"""The working record of a failure, and the headline and the signature that are made from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from spineboard.core.fingerprint import token
from spineboard.core.records import Wording
from spineboard.diagnosis.native_stack import NativeFrame, native_site, own_caller, site_name
from spineboard.diagnosis.python_stack import Frame, call_path, crash_site

_MOST_CHARACTERS = 300
_NAME = r"(?P<name>(?<!\w)['\"][A-Za-z_][A-Za-z_.]*['\"])"
_VARYING = re.compile(
    "|".join(
        (
            _NAME,
            r"(?<!\w)b?'[^']*'|\"[^\"]*\"",
            # An array, as numpy or torch prints it.
            r"\b(?:tensor|array)\((?:[^()]|\([^()]*\))*\)",
            # A path, a file's name, and any word with a digit in it.
            r"(?<!\S)\S*/\S*|(?<![\w.-])[\w.-]+\.(?:root|hdf5|h5|npz|npy|csv|txt|log)\b",
            r"(?<![\w.-])[\w.-]*\d[\w.-]*",
            # Numbers and dates that are spelled in letters, and units of size.
            r"\b(?:(?i:nan|inf)|True|False|[KMGTP]i?B|bytes)\b",
            r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2}\b",
        )
    )
)
# What these put in quotes is a name in the code, and not a value from an event.
_QUOTES_NAMES = re.compile(r"(?:Attribute|Name|UnboundLocal|Import|ModuleNotFound)Error: ")


@dataclass
class Fault:
    """A failure as it is being worked out: what failed, in whose words, and where."""

    kind: str
    blame: str
    message: str
    identity: str  # what like failures share, besides their place in the code
    signal: str | None = None
    python: list[Frame] = field(default_factory=list)
    native: list[NativeFrame] = field(default_factory=list)
    importing: bool = False
    # The offset of the log at which its report begins. The tool's reason may stand before it.
    offset: int = 0
    # As in `Wording`.
    report: str = ""
    reason: str = ""
    status: int | None = None

    def reworded(self, message: str) -> "Fault":
        """The same failure in other words, by which it is then signed."""
        words = constant_part(message)
        return replace(self, message=message, identity=words, reason=words, status=None)

    @property
    def is_bare_status(self) -> bool:
        """Whether nothing is known but the exit status."""
        return self.status is not None and not self.reason

    @property
    def wording(self) -> Wording:
        """Its words, as they are stored."""
        report, is_cut = self.report[:_MOST_CHARACTERS], len(self.report) > _MOST_CHARACTERS
        reason = self.reason[:_MOST_CHARACTERS]
        return Wording(report=report, is_cut=is_cut, reason=reason, status=self.status)


def constant_part(text: str, *, is_code: bool = False) -> str:
    """The words of a message, or of a line of code, that like failures share."""
    keeps_names = is_code or bool(_QUOTES_NAMES.match(text))
    text = _VARYING.sub(lambda match: (keeps_names and match["name"]) or " ", text)
    # A count decides between "hit" and "hits".
    return " ".join(word.removesuffix("s") or word for word in re.findall("[A-Za-z_]+", text))


def is_heap_damage(message: str) -> bool:
    """Say whether glibc found its heap damaged. Which of its checks does is a matter of chance."""
    return bool(re.search(r"corrupt|(?:free|alloc|chunk|consolidate)\(\): ", message))


def _from_own_code(frames: Sequence[Frame]) -> str:
    """The tool's own files that called the library in which it failed."""
    site = crash_site(frames)
    if not site or not site[0].is_library:
        return ""
    lines: dict[str, str] = {}
    for frame in call_path(frames):
        lines.setdefault(frame.module, f"{frame.module}:{frame.line}")
    return f", from {' via '.join(list(lines.values())[:2])}" if lines else ""


def _location(fault: Fault) -> str:
    native, python = native_site(fault.native), crash_site(fault.python)
    if fault.kind == "hang" and (path := call_path(fault.python)):
        return f" in {path[0].function} ({path[0].module}:{path[0].line})"
    if native and (native.function or not python):
        caller = own_caller(fault.native)
        origin = f", from {caller}" if caller else _from_own_code(fault.python)
        return f" in {native.function or native.library}{origin}"
    if not python:
        return ""
    location = f" in {python[0].function} ({python[0].module}:{python[0].line})"
    if "/ctypes/" in fault.python[0].file and fault.python[0] != python[0]:
        location += f", calling ctypes.{fault.python[0].function}"
    return location + _from_own_code(fault.python)


def headline(fault: Fault) -> str:
    """The cause in the tool's words, and then where in the code it struck."""
    location = ""
    if fault.kind in ("native_crash", "worker_crash", "hang", "python_exception"):
        location = shorten(_location(fault), _MOST_CHARACTERS * 2 // 3)
    message = fault.message
    if fault.kind == "gpu_oom":
        # torch goes on to list every process on the GPU, and ends with a link.
        message = "".join(message.partition(" is free.")[:2])
    return shorten(message, _MOST_CHARACTERS - len(location)) + location


def shorten(text: str, limit: int = _MOST_CHARACTERS) -> str:
    """Cut from the middle, since errors tend to end with their reason."""
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"


def family(kind: str, blame: str) -> str:
    """The kind, less what depends on the process in which an event's crash happened to strike."""
    return "native_crash" if (kind, blame) == ("worker_crash", "event") else kind


def _signed_location(fault: Fault) -> list[str]:
    path, site = call_path(fault.python), crash_site(fault.python)
    if not path:
        frames = site
    elif fault.kind == "hang":
        # A loop is caught now in one library's function, and now in another's.
        frames = path
    else:
        frames = [*(frame for frame in site[:1] if frame.is_library), *path]
    # Two exceptions in one function are told apart by the text of their lines, which, unlike
    # their numbers, stays the same when the file is edited elsewhere.
    code = constant_part(path[0].source, is_code=True) if path else ""
    native = [site_name(fault.native), "" if path else own_caller(fault.native)]
    if fault.kind == "hang" and native[1]:
        del native[0]
    return [*filter(None, native), code, *(frame.name for frame in frames)]


def sign(fault: Fault) -> str:
    """The letter `s` and nine hex digits. One bug has one signature, and two bugs have two."""
    parts = [family(fault.kind, fault.blame), fault.identity]
    # Memory, a disk or a node fails wherever the program happens to be.
    if fault.blame in ("event", "none"):
        parts += _signed_location(fault)
    return token("s", "\n".join(parts))


def problem_fault(problem: str) -> Fault:
    """Something that we found wrong, when the tool itself saw nothing wrong."""
    return Fault("tool_error", "event", problem, constant_part(problem), report=problem)
