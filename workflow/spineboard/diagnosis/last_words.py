"""Find the reason that a tool gave in its own words, when the failure's report names none.

"Aborted", "Exit status 1" and PyROOT's list of overloads are the same for unrelated bugs.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from spineboard.diagnosis.fault import Fault, constant_part
from spineboard.diagnosis.logfile import LINE_LIMIT, LogFile
from spineboard.diagnosis.progress import is_progress

BARE_STATUS = "Exit status "
# How many lines from the end a reason may stand. A program that exits may first print a summary.
_BEFORE_EXIT, _BEFORE_CRASH = 12, 3

_COMPLAINT = re.compile(
    r"(?i)(?:error|exception)\b|\b(?:fatal|critical|fail(?:ed|ure|s)?|cannot|can't|could ?n[o']t"
    r"|unable|invalid|illegal|not found|no such|missing|does ?n[o']t|must|unknown|unexpected|bad"
    r"|too (?:many|few|large|long|small)|out of (?:range|bounds)|abort(?:ing)?)\b|STATUS_CODE_"
)
# Lines that say only that it is over, or that are not the tool's.
_NO_REASON = re.compile(
    r"^(?:\[spineboard\]|RUNNING |%MSG|srun: |\++ |\W*$)|(?i:\bwarn(?:ing)?\b)|Warning: "
    r"|^(?:Trig|Mem|Time)Report|(?i:\b(?:failed|errors?|failures?) *[=:] *\d+ *(?:$|,)|\b0 errors)"
    r"|(?i:exit(?:ing|ed)? with (?:exit )?(?:status|code))|\(core dumped\)|^Aborted$"
    r"|(?i:^\W*(?:fatal\W*|error\W*)?(?:abort|exit|terminat|quitt?)(?:ing)?\b\W*(?:now|\w+ion)?\W*$)"
)

_ART_BEGIN = re.compile(r"---- ([\w' ]+) BEGIN$")
_GEANT4_BEGIN = re.compile(r"EEEE -+ G4Exception-START")
# cppyy puts a C++ prototype before each reason.
_PROTOTYPE = re.compile(r"(?<![\w:~])([\w:~]+)(?:<[^()]*>)?\(.*?=> +(\w[\w:]*:.*?)(?= \| |$)")
_MISMATCH = re.compile(r"TypeError: (?:takes at (?:most|least)|could not convert)")
_SAYS_NOTHING = re.compile(
    r"TypeError: (?:takes at|could not convert)|CalledProcessError|Unknown (?:C\+\+ )?exception"
    r"|^[\w.:]*(?:exception|larbys|meatloaf)\b:? *(?:std::exception)?(?: \(from .*)?$"
)


def _art_report(texts: Sequence[str]) -> str:
    """art nests its exceptions. The innermost says what happened, and in which module."""
    report: list[str] = []
    for text in texts:
        if begin := _ART_BEGIN.match(text):
            report = [f"{begin[1]}:"]
        elif report and text.startswith("---- "):
            break
        elif report:
            report.append(text)
    return " ".join(report)


def _geant4_report(texts: Sequence[str]) -> str:
    """The code, the issuer and the first line of the first exception that is no warning."""
    for at, text in enumerate(texts):
        if _GEANT4_BEGIN.search(text):
            report = takewhile(lambda line: "EEEE" not in line, texts[at + 1 : at + 4])
            return " ".join(" ".join(report).replace("*** ", "").replace(" : ", " ").split())
    return ""


def _texts(log: LogFile, start: int, stop: int) -> list[str]:
    return [line.text.strip() for line in log.lines(max(start, stop - 2 * LINE_LIMIT), stop)]


def framework_report(log: LogFile, start: int, stop: int) -> str:
    """What art or Geant4 reported, over several lines, at the end of this stretch."""
    texts = _texts(log, start, stop)
    return _art_report(texts) or _geant4_report(texts)


def _said(log: LogFile, start: int, stop: int) -> list[str]:
    texts = _texts(log, start, stop)
    return [text for text in texts if not _NO_REASON.search(text)]


def complaint(log: LogFile, start: int, stop: int, reach: int = _BEFORE_CRASH) -> str:
    """The first of the last run of lines that complain, if it ends near the stretch's end."""
    if report := framework_report(log, start, stop):
        return report
    said = _said(log, start, stop)
    at = next((n for n in range(len(said))[::-1][:reach] if _COMPLAINT.search(said[n])), None)
    if at is None:
        return ""
    while at and _COMPLAINT.search(said[at - 1]):
        at -= 1
    return " ".join(said[at].split())


def _last_line(log: LogFile, start: int, stop: int) -> str:
    return next((text for text in _said(log, start, stop)[-1:] if not is_progress(text)), "")


def without_prototypes(message: str) -> str:
    """The reason in an exception that came through PyROOT, and the function that gave it.

    PyROOT lists every overload until one has been called with success, and then only that one.
    """
    tried = _PROTOTYPE.findall(message[:LINE_LIMIT]) if "=> " in message else []
    if not tried:
        return message
    # An overload that threw was the one meant. Failing that, it is one that took the arguments.
    function, reason = min(
        tried, key=lambda each: (bool(_MISMATCH.match(each[1])), "takes at" in each[1])
    )
    return f"{reason} (from {function})"


def _larcv_reason(log: LogFile, start: int, stop: int) -> str:
    """LArCV's exceptions have no message: it logs the reason before it throws."""
    said = [text for text in _texts(log, start, stop) if "[CRITICAL]" in text]
    return " ".join(said[-1].partition("[CRITICAL]")[2].split()) if said else ""


def _reworded(failure: Fault, message: str) -> Fault:
    return replace(failure, message=message, identity=constant_part(message))


def _explain_exit(log: LogFile, failure: Fault, alive: int) -> Fault:
    if said := complaint(log, alive, failure.offset, _BEFORE_EXIT):
        message = f"{said} ({failure.message.lower()})"
    elif said := _last_line(log, alive, failure.offset):
        message = f"{failure.message} after: {said}"
    else:
        return failure
    return replace(failure, message=message, identity=f"{failure.identity} {constant_part(said)}")


def _explain_abort(log: LogFile, failure: Fault, alive: int) -> Fault:
    if said := complaint(log, alive, failure.offset):
        return _reworded(failure, f"{said} (aborted)")
    # With a stack to go by, a line that may be routine would only split one bug.
    if not (failure.python or failure.native) and (said := _last_line(log, alive, failure.offset)):
        return _reworded(failure, f"{failure.message} after: {said}")
    return failure


def explain(log: LogFile, failure: Fault, alive: int) -> Fault:
    """The same failure, with the tool's reason for it. `alive` is its last progress line."""
    if failure.message.startswith(BARE_STATUS):
        return _explain_exit(log, failure, alive)
    if failure.kind not in ("python_exception", "native_crash", "worker_crash"):
        return replace(failure, message=without_prototypes(failure.message))
    if (message := without_prototypes(failure.message)) != failure.message:
        failure = _reworded(failure, message)
    was_thrown = failure.kind == "python_exception" or failure.signal == "SIGABRT"
    if not was_thrown or failure.identity == "heap":
        return failure
    if said := _larcv_reason(log, alive, failure.offset):
        return _reworded(failure, f"{failure.message} ({said})")
    if failure.identity == "SIGABRT":
        return _explain_abort(log, failure, alive)
    if _SAYS_NOTHING.search(message) and (said := complaint(log, alive, failure.offset)):
        return _reworded(failure, said)
    return failure
