"""The signature of a failure: one bug has one, and two bugs have two."""

from spineboard.core.fingerprint import token
from spineboard.diagnosis.fault import Fault, constant_part
from spineboard.diagnosis.native_stack import own_caller, site_name
from spineboard.diagnosis.python_stack import call_path, crash_site


def family(kind: str, blame: str) -> str:
    """The kind, less what depends on the process in which an event's crash happened to strike."""
    return "native_crash" if (kind, blame) == ("worker_crash", "event") else kind


def _place(failure: Fault) -> list[str]:
    path, site = call_path(failure.python), crash_site(failure.python)
    if not path:
        frames = site
    elif failure.kind == "hang":
        # A loop is caught now in one library's function, and now in another's.
        frames = path
    else:
        frames = [*(frame for frame in site[:1] if frame.is_library), *path]
    # Two exceptions in one function are told apart by the text of their lines, which, unlike
    # their numbers, stays the same when the file is edited elsewhere.
    code = constant_part(path[0].source, is_code=True) if path else ""
    native = [site_name(failure.native), "" if path else own_caller(failure.native)]
    if failure.kind == "hang" and native[1]:
        del native[0]
    return [*filter(None, native), code, *(frame.name for frame in frames)]


def sign(failure: Fault) -> str:
    """The letter `s` and nine hex digits."""
    parts = [family(failure.kind, failure.blame), failure.identity]
    # Memory, a disk or a node fails wherever the program happens to be.
    if failure.blame in ("event", "none"):
        parts += _place(failure)
    return token("s", "\n".join(parts))


def sign_problem(problem: str) -> str:
    """The signature of something that we found wrong, when the tool itself saw nothing wrong."""
    return sign(Fault("tool_error", "event", problem, constant_part(problem)))
