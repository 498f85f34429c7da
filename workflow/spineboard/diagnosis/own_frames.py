"""The frames of a stack that are the tool's own, which is where an expert starts to read."""

import re
from collections.abc import Sequence
from itertools import takewhile

from spineboard.diagnosis.native_stack import INTERPRETER, NativeFrame, native_site
from spineboard.diagnosis.python_stack import PLUMBING, WRAPPER, Frame
from spineboard.diagnosis.symbols import without_templates

_BINDING = re.compile(r"pybind11::")
_INSTALLED = re.compile(r"^.*/(?:site|dist)-packages/")


def own_frames(python_stack: Sequence[str], native_frames: Sequence[str]) -> list[str]:
    """Return one stack, innermost first: native calls, then the Python that made them.

    It lacks the interpreter, the system's handlers, torch's plumbing, and the shim with whatever
    started it. A path starts at its package. The arguments are those of a stored diagnosis.
    """
    return _native(native_frames) + _python(python_stack)


def _python(stack: Sequence[str]) -> list[str]:
    def is_in(pattern: re.Pattern[str], frame: str) -> bool:
        return bool(pattern.search(Frame.parse(frame).file))

    inner = list(takewhile(lambda frame: not is_in(WRAPPER, frame), stack))
    # A failure in the shim or in the plumbing has no better frames to show.
    telling = [frame for frame in inner if not is_in(PLUMBING, frame)] or inner or stack[:1]
    return [_INSTALLED.sub("", frame) for frame in telling]


def _native(stack: Sequence[str]) -> list[str]:
    frames = [NativeFrame.parse(text) for text in stack]
    if (site := native_site(frames)) is None:
        return []
    outer = takewhile(
        lambda frame: not any(map(INTERPRETER.match, frame)), frames[frames.index(site) + 1 :]
    )
    named = [f for f in outer if f.function and native_site([f]) and not _BINDING.match(f.function)]
    return [without_templates(str(frame)) for frame in (site, *named)]
