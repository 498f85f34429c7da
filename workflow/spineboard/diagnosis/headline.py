"""Put a failure on one line."""

from collections.abc import Sequence

from spineboard.diagnosis.fault import Fault
from spineboard.diagnosis.native_stack import native_site, own_caller
from spineboard.diagnosis.python_stack import Frame, call_path, crash_site

_MOST_CHARACTERS = 300


def _from_own_code(frames: Sequence[Frame]) -> str:
    """The tool's own files that called the library in which it failed."""
    site, lines = crash_site(frames), dict[str, str]()
    if not site or not site[0].is_library:
        return ""
    for frame in call_path(frames):
        lines.setdefault(frame.module, f"{frame.module}:{frame.line}")
    return f", from {' via '.join(list(lines.values())[:2])}" if lines else ""


def _place(failure: Fault) -> str:
    native, python = native_site(failure.native), crash_site(failure.python)
    if failure.kind == "hang" and (path := call_path(failure.python)):
        return f" in {path[0].function} ({path[0].module}:{path[0].line})"
    if native and (native.function or not python):
        caller = own_caller(failure.native)
        origin = f", from {caller}" if caller else _from_own_code(failure.python)
        return f" in {native.function or native.library}{origin}"
    if not python:
        return ""
    place = f" in {python[0].function} ({python[0].module}:{python[0].line})"
    if "/ctypes/" in failure.python[0].file and failure.python[0] != python[0]:
        place += f", calling ctypes.{failure.python[0].function}"
    return place + _from_own_code(failure.python)


def headline(failure: Fault) -> str:
    """The cause in the tool's words, and then the place."""
    has_place = failure.kind in ("native_crash", "worker_crash", "hang", "python_exception")
    place = shorten(_place(failure) if has_place else "", _MOST_CHARACTERS * 2 // 3)
    return shorten(failure.message, _MOST_CHARACTERS - len(place)) + place


def shorten(text: str, limit: int = _MOST_CHARACTERS) -> str:
    """Cut from the middle, since errors tend to end with their reason."""
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"
