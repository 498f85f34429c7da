"""Work with failures as they are stored: a headline, and stacks as text.

A stored failure must be recognised when it happens again, although its signature may differ. Up to
1.1.0 a signature took in only the two innermost Python functions, and was kept for good. A bundle's
script runs without the shim, and so shows Python's stack or ROOT's, but not both. The tool's
message is stored only as part of the headline, so it is cut out of that.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from spineboard.core.fingerprint import token
from spineboard.diagnosis.describe import Diagnosis
from spineboard.diagnosis.exit_status import named_signal
from spineboard.diagnosis.fault import Fault, constant_part, family, headline, is_heap_damage, sign
from spineboard.diagnosis.native_stack import (
    NativeFrame,
    native_site,
    own_caller,
    own_native_frames,
    site_name,
    without_templates,
)
from spineboard.diagnosis.python_stack import Frame, call_path, crash_site, own_python_frames

# The fields of a `Failure`, as they are stored.
Stored = Mapping[str, Any]

_PREFIX = re.compile(r"^(?:Loader worker|At exit): ")
_PYTHON_PLACE = re.compile(r" in \S+ \(\S+:[\d?]+\)(?:, (?:calling|from) .*)?$")
_FORMERLY_VARYING = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|(?<!\S)\S*/\S*|(?<![\w.-])[\w.-]*\d[\w.-]*|\b(?:[KMGTP]i?B|bytes)\b"
)
_BARE_STATUS = "Exit status "


def own_frames(python_stack: Sequence[str], native_frames: Sequence[str]) -> list[str]:
    """The tool's own frames, where an expert starts to read: native calls, and then Python's."""
    return own_native_frames(native_frames) + own_python_frames(python_stack)


def _python(failure: Stored) -> list[Frame]:
    return [Frame.parse(text) for text in failure["python_stack"]]


def _native(failure: Stored) -> list[NativeFrame]:
    return [NativeFrame.parse(text) for text in failure["native_frames"]]


def _message(failure: Stored) -> str:
    """The headline, without its place."""
    text = _PREFIX.sub("", failure["headline"])
    if site := native_site(_native(failure)):
        text = text.partition(f" in {(site.function or site.library)[:40]}")[0]
    return _PYTHON_PLACE.sub("", text)


def _status(failure: Stored) -> list[str]:
    return re.findall(rf"(?i){_BARE_STATUS}(-?\d+)", failure["headline"])[:1]


def _names_only_its_signal(message: str) -> bool:
    return bool(named_signal(message)) and " after: " not in message and "(aborted)" not in message


def _leading_words(message: str) -> list[str]:
    """The constant words up to where a long message was cut, less the one that the cut split."""
    start, cut, _ = message.partition(" ... ")
    words = constant_part(start).split()
    return words[:-1] if cut else words


def _same_words(stored: Stored, today: Stored) -> bool:
    """A stored headline may lack the reason that is read from the log today."""
    old, new = _message(stored), _message(today)
    if stored["signal"] and today["signal"] and stored["signal"] != today["signal"]:
        return False
    if old.startswith(_BARE_STATUS):
        return _status(stored) == _status(today)
    if " => " in old or "overloaded methods" in old or _names_only_its_signal(old):
        return True
    # A long message is cut in the middle, at a place that depends on the rest of the headline.
    old_words, new_words = _leading_words(old), _leading_words(new)
    if " ... " in old + new:
        return all(one == other for one, other in zip(old_words, new_words, strict=False))
    return old_words == new_words


def lines_of(failure: Stored) -> list[tuple[str, str]]:
    """The tool's own calls, with their line numbers. One build gives the same for one crash."""
    if failure["kind"] == "hang":
        return []
    return [(frame.name, frame.line) for frame in call_path(_python(failure))]


def _same_python(stored: Stored, today: Stored) -> bool:
    old, new = _python(stored), _python(today)
    if stored["kind"] == "hang":
        # A single look at a loop may catch it further in.
        path = call_path(old) or crash_site(old)
        return {frame.name for frame in path} <= {frame.name for frame in new}
    innermost = [[frame.name for frame in crash_site(stack)[:1]] for stack in (old, new)]
    return lines_of(stored) == lines_of(today) and innermost[0] == innermost[1]


def _same_native(stored: Stored, today: Stored) -> bool:
    old, new = _native(stored), _native(today)
    if len({own_caller(old), own_caller(new)} - {""}) > 1:
        return False
    heads = {without_templates(f["headline"].partition(", from ")[0]) for f in (stored, today)}
    return len(heads) == 1 or site_name(old) == site_name(new)


def _family(failure: Stored) -> str:
    # An exit with no traceback is of either kind, by whose log it is.
    if failure["kind"] == "python_exception" and not failure["python_stack"]:
        return "tool_error"
    return family(failure["kind"], failure["blame"])


def same_failure(stored: Stored, today: Stored) -> bool:
    """Say whether a failure of today is the stored one, by all the evidence that both have."""
    if stored["signature"] == today["signature"]:
        return True
    if _family(stored) != _family(today):
        return False
    if stored["kind"] != "hang" and not _same_words(stored, today):
        return False
    both_python = stored["python_stack"] and today["python_stack"]
    both_native = stored["native_frames"] and today["native_frames"]
    if not (both_python or both_native):
        return not (stored["python_stack"] or stored["native_frames"])
    if both_python and not _same_python(stored, today):
        return False
    return not both_native or _same_native(stored, today)


def as_hang(aborted: Diagnosis) -> Diagnosis:
    """The diagnosis of a tool that was aborted because it was out of time."""
    fields = aborted.failure
    hang = Fault("hang", "event", "No progress", "", None, _python(fields), _native(fields))
    return replace(aborted, kind="hang", headline=headline(hang), signature=sign(hang), signal=None)


def former_signature(failure: Stored) -> str:
    """The signature that 1.0.0 and 1.1.0 gave to a failure like this, if it is an event's."""
    if failure.get("blame") != "event":
        return ""
    kind, message, python = failure["kind"], _message(failure), _python(failure)
    parts = [site_name(_native(failure))]
    parts += [frame.name for frame in crash_site(python)]
    if kind == "hang":
        return token("s", "hang\n")
    if kind == "worker_crash":
        # torch's own handler left no stack.
        return token("s", f"{kind}\n{failure['signal']}")
    if status := _status(failure):
        identity = status[0]
    elif kind == "native_crash" and (_names_only_its_signal(message) or "borted" in message):
        identity = failure["signal"] or ""
    elif kind == "native_crash" and is_heap_damage(message):
        identity = "heap"
    else:
        identity = " ".join(re.findall("[A-Za-z_]+", _FORMERLY_VARYING.sub(" ", message)))
    return token("s", "\n".join([kind, identity, *filter(None, parts)]))
