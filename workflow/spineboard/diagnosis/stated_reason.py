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


def _possible_reasons(log: LogFile, start: int, stop: int) -> list[str]:
    texts = _texts(log, start, stop)
    return [text for text in texts if not _NO_REASON.search(text)]


def complaint(log: LogFile, start: int, stop: int, reach: int = _BEFORE_CRASH) -> str:
    """The first of the last run of lines that complain, if that run ends in the last `reach`."""
    if report := framework_report(log, start, stop):
        return report
    lines = _possible_reasons(log, start, stop)
    first = ""
    for from_end, text in enumerate(reversed(lines)):
        if _COMPLAINT.search(text) and (first or from_end < reach):
            first = text
        elif first or from_end >= reach:
            break
    return " ".join(first.split())


def _last_line(log: LogFile, start: int, stop: int) -> str:
    lines = _possible_reasons(log, start, stop)
    return lines[-1] if lines and not is_progress(lines[-1]) else ""


def _without_prototypes(message: str) -> str:
    """The reason in an exception that came through PyROOT, and the function that gave it.

    PyROOT lists every overload until one has been called with success, and then only that one.
    """
    tried = _PROTOTYPE.findall(message[:LINE_LIMIT]) if "=> " in message else []
    if not tried:
        return message
    # An overload that threw was the one meant. Failing that, it is one that took the arguments.
    function, reason = min(
        tried, key=lambda pair: (bool(_MISMATCH.match(pair[1])), "takes at" in pair[1])
    )
    return f"{reason} (from {function})"


def _larcv_reason(log: LogFile, start: int, stop: int) -> str:
    """LArCV's exceptions have no message: it logs the reason before it throws."""
    lines = [text for text in _texts(log, start, stop) if "[CRITICAL]" in text]
    return " ".join(lines[-1].partition("[CRITICAL]")[2].split()) if lines else ""


def _explain_exit(log: LogFile, fault: Fault, start: int) -> Fault:
    if reason := complaint(log, start, fault.offset, _BEFORE_EXIT):
        message = f"{reason} ({fault.message.lower()})"
        fault = replace(fault, reason=constant_part(reason))
    elif reason := _last_line(log, start, fault.offset):
        message = f"{fault.message} after: {reason}"
    else:
        return fault
    return replace(fault, message=message, identity=f"{fault.identity} {constant_part(reason)}")


def _explain_abort(log: LogFile, fault: Fault, start: int) -> Fault:
    if reason := complaint(log, start, fault.offset):
        return fault.reworded(f"{reason} (aborted)")
    # With a stack to go by, a line that may be routine would only split one bug.
    if fault.python or fault.native:
        return fault
    reason = _last_line(log, start, fault.offset)
    return fault.reworded(f"{fault.message} after: {reason}") if reason else fault


def with_stated_reason(log: LogFile, fault: Fault, start: int) -> Fault:
    """The same failure, with the tool's reason for it. The search begins at offset `start`."""
    if fault.is_bare_status:
        return _explain_exit(log, fault, start)
    if fault.kind not in ("python_exception", "native_crash", "worker_crash"):
        return replace(fault, message=_without_prototypes(fault.message))
    if (message := _without_prototypes(fault.message)) != fault.message:
        fault = fault.reworded(message)
    was_thrown = fault.kind == "python_exception" or fault.signal == "SIGABRT"
    if not was_thrown or fault.identity == "heap":
        return fault
    if reason := _larcv_reason(log, start, fault.offset):
        return fault.reworded(f"{fault.message} ({reason})")
    if fault.identity == "SIGABRT":
        return _explain_abort(log, fault, start)
    if _SAYS_NOTHING.search(message) and (reason := complaint(log, start, fault.offset)):
        return fault.reworded(reason)
    return fault
