"""Recognise a stored failure when it happens again, although its signature may differ.

A bundle's script runs without the shim, and so shows Python's stack or ROOT's, but not both. And an
older release signed by other rules. Its failures need `state.upgrade.wording` first.
"""

from collections.abc import Sequence
from dataclasses import replace

from spineboard.core.records import Failure, Wording
from spineboard.diagnosis.describe import Diagnosis
from spineboard.diagnosis.fault import Fault, constant_part, family, headline, sign
from spineboard.diagnosis.native_stack import (
    NativeFrame,
    native_site,
    own_caller,
    own_native_frames,
    site_name,
)
from spineboard.diagnosis.python_stack import Frame, call_path, crash_site, own_python_frames


def own_frames(python_stack: Sequence[str], native_frames: Sequence[str]) -> list[str]:
    """The tool's own frames, where an expert starts to read: native calls, and then Python's."""
    return own_native_frames(native_frames) + own_python_frames(python_stack)


def python_frames_of(failure: Failure) -> list[Frame]:
    """Read back its Python stack."""
    return [Frame.parse(text) for text in failure["python_stack"]]


def native_frames_of(failure: Failure) -> list[NativeFrame]:
    """Read back its native stack."""
    return [NativeFrame.parse(text) for text in failure["native_frames"]]


def _leading_words(wording: Wording) -> list[str]:
    """The constant words of the report, less one that a cut may have split."""
    words = constant_part(wording["report"]).split()
    return words[:-1] if wording["is_cut"] else words


def _same_words(stored: Failure, today: Failure) -> bool:
    """A stored failure may lack the reason that is read from the log today."""
    old, new = stored["wording"], today["wording"]
    if stored["signal"] and today["signal"] and stored["signal"] != today["signal"]:
        return False
    if old["status"] not in (None, new["status"]):
        return False
    if old["reason"]:
        return old["reason"] == new["reason"]
    if not old["report"]:
        return True
    old_words, new_words = _leading_words(old), _leading_words(new)
    if new["report"] and (old["is_cut"] or new["is_cut"]):
        return all(one == other for one, other in zip(old_words, new_words, strict=False))
    return old_words == new_words


def lines_of(failure: Failure) -> list[tuple[str, str]]:
    """The tool's own calls, with their line numbers. One build gives the same for one crash."""
    if failure["kind"] == "hang":
        return []
    return [(frame.name, frame.line) for frame in call_path(python_frames_of(failure))]


def _same_python(stored: Failure, today: Failure) -> bool:
    old, new = python_frames_of(stored), python_frames_of(today)
    if stored["kind"] == "hang":
        # A single look at a loop may catch it further in.
        path = call_path(old) or crash_site(old)
        return {frame.name for frame in path} <= {frame.name for frame in new}
    innermost = [[frame.name for frame in crash_site(stack)[:1]] for stack in (old, new)]
    return lines_of(stored) == lines_of(today) and innermost[0] == innermost[1]


def _same_native(stored: Failure, today: Failure) -> bool:
    old, new = native_frames_of(stored), native_frames_of(today)
    if len({own_caller(old), own_caller(new)} - {""}) > 1:
        return False
    # Python's stack says it better for a hang, and where no native function has a name.
    is_named = any(site and site.function for site in map(native_site, (old, new)))
    if (
        stored["python_stack"]
        and today["python_stack"]
        and (stored["kind"] == "hang" or not is_named)
    ):
        return True
    return site_name(old) == site_name(new)


def _family(failure: Failure) -> str:
    # An exit with no traceback is of either kind, by whose log it is.
    if failure["kind"] == "python_exception" and not failure["python_stack"]:
        return "tool_error"
    return family(failure["kind"], failure["blame"])


def same_failure(stored: Failure, today: Failure) -> bool:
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
    hang = Fault(
        "hang", "event", "No progress", "", None, python_frames_of(fields), native_frames_of(fields)
    )
    return replace(aborted, kind="hang", headline=headline(hang), signature=sign(hang), signal=None)
