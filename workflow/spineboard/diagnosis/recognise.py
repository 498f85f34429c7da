"""Recognise a stored failure when it happens again, although its signature may differ.

Up to 1.1.0 a signature took in only the two innermost Python functions, and was kept for good. A
bundle's script runs without the shim, and so shows Python's stack or ROOT's, but not both.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spineboard.core.fingerprint import token
from spineboard.diagnosis.fault import Fault, constant_part, is_heap_damage
from spineboard.diagnosis.headline import headline
from spineboard.diagnosis.last_words import BARE_STATUS
from spineboard.diagnosis.native_stack import NativeFrame, native_site, own_caller, site_name
from spineboard.diagnosis.python_stack import Frame, call_path, crash_site
from spineboard.diagnosis.signals import named_signal
from spineboard.diagnosis.signature import family, sign
from spineboard.diagnosis.symbols import without_templates
from spineboard.diagnosis.vocabulary import Diagnosis

# The fields of a `Failure`, as they are stored.
Stored = Mapping[str, Any]

_PREFIX = re.compile(r"^(?:Loader worker|At exit): ")
_PYTHON_PLACE = re.compile(r" in \S+ \(\S+:[\d?]+\)(?:, (?:calling|from) .*)?$")
_FORMERLY_VARYING = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|(?<!\S)\S*/\S*|(?<![\w.-])[\w.-]*\d[\w.-]*|\b(?:[KMGTP]i?B|bytes)\b"
)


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
    return re.findall(rf"(?i){BARE_STATUS}(-?\d+)", failure["headline"])[:1]


def _names_only_its_signal(message: str) -> bool:
    return bool(named_signal(message)) and " after: " not in message and "(aborted)" not in message


def _same_words(stored: Stored, found: Stored) -> bool:
    """A stored headline may lack the reason that is read from the log today."""
    old, new = _message(stored), _message(found)
    if stored["signal"] and found["signal"] and stored["signal"] != found["signal"]:
        return False
    if old.startswith(BARE_STATUS):
        return _status(stored) == _status(found)
    if " => " in old or "overloaded methods" in old or _names_only_its_signal(old):
        return True
    # A long message is cut in the middle, at a place that depends on the rest of the headline.
    start = constant_part(old.partition(" ... ")[0]).split()[: -1 if " ... " in old else None]
    words = constant_part(new.partition(" ... ")[0]).split()[: -1 if " ... " in new else None]
    if " ... " in old + new:
        return all(one == other for one, other in zip(start, words, strict=False))
    return start == words


def lines_of(failure: Stored) -> list[tuple[str, str]]:
    """The tool's own calls, with their line numbers. One build gives the same for one crash."""
    if failure["kind"] == "hang":
        return []
    return [(frame.name, frame.line) for frame in call_path(_python(failure))]


def _same_python(stored: Stored, found: Stored) -> bool:
    old, new = _python(stored), _python(found)
    if stored["kind"] == "hang":
        # A single look at a loop may catch it further in.
        path = call_path(old) or crash_site(old)
        return {frame.name for frame in path} <= {frame.name for frame in new}
    innermost = [[frame.name for frame in crash_site(stack)[:1]] for stack in (old, new)]
    return lines_of(stored) == lines_of(found) and innermost[0] == innermost[1]


def _same_native(stored: Stored, found: Stored) -> bool:
    old, new = _native(stored), _native(found)
    if len({own_caller(old), own_caller(new)} - {""}) > 1:
        return False
    heads = {without_templates(f["headline"].partition(", from ")[0]) for f in (stored, found)}
    return len(heads) == 1 or site_name(old) == site_name(new)


def _family(failure: Stored) -> str:
    # An exit with no traceback is of either kind, by whose log it is.
    if failure["kind"] == "python_exception" and not failure["python_stack"]:
        return "tool_error"
    return family(failure["kind"], failure["blame"])


def same_failure(stored: Stored, found: Stored) -> bool:
    """Say whether a failure of today is the stored one, by all the evidence that both have."""
    if stored["signature"] == found["signature"]:
        return True
    if _family(stored) != _family(found):
        return False
    if stored["kind"] != "hang" and not _same_words(stored, found):
        return False
    agreed = [
        same(stored, found)
        for stack, same in (("python_stack", _same_python), ("native_frames", _same_native))
        if stored[stack] and found[stack]
    ]
    if agreed:
        return all(agreed)
    return not (stored["python_stack"] or stored["native_frames"])


def as_hang(aborted: Diagnosis) -> Diagnosis:
    """The diagnosis of a tool that was aborted because it was out of time."""
    fields = vars(aborted)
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
