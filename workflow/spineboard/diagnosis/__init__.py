"""Read a tool's log and exit status, and give the kind of failure, its blame and its signature.

`diagnose`, in describe.py, takes these steps:

1. Take off the lines that spineboard put at the log's end: how the process ended (exit_status.py)
   and where a stalled one was stuck (stall.py).
2. Find the last sign of progress (progress.py). The tool survived most of what came before it.
3. Search the rest for the phrases of rules.py, and choose one line (first_cause.py).
4. Make a `Fault` of that line, or else of the status, with the stacks that belong to it
   (describe.py, python_stack.py, native_stack.py).
5. Take the blame from the event if the failure's place or time rules it out (reassign_blame.py).
6. If the report names no cause, look for one in the lines before it (stated_reason.py).
7. Write the headline and the signature (fault.py).

To teach it a new error message, add the phrase to the rule of its kind and blame in rules.py, and
a log to tests/diagnosis/test_blame.py. A site needs no code for that: see `patterns` in the config.
Signatures are stored, so a change to steps 4 to 7 makes a known bug look new.
"""

from spineboard.diagnosis.describe import Diagnosis, diagnose, next_step
from spineboard.diagnosis.exit_status import STARTED, ExitMarker, named_signal
from spineboard.diagnosis.fault import problem_fault, shorten, sign
from spineboard.diagnosis.first_cause import lasting_errors
from spineboard.diagnosis.logfile import LogFile, clean, without_colour
from spineboard.diagnosis.rules import crash_banner
from spineboard.diagnosis.stored_failures import (
    as_hang,
    lines_of,
    own_frames,
    same_failure,
)

__all__ = [
    "STARTED",
    "Diagnosis",
    "ExitMarker",
    "LogFile",
    "as_hang",
    "clean",
    "crash_banner",
    "diagnose",
    "lasting_errors",
    "lines_of",
    "named_signal",
    "next_step",
    "own_frames",
    "problem_fault",
    "same_failure",
    "shorten",
    "sign",
    "without_colour",
]
