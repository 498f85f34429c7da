"""How far a tool got, by its own lines."""

import math
import re
from dataclasses import dataclass

from spineboard.diagnosis.logfile import WINDOW, LogFile

_ITERATION = rb"Iter\. (\d{1,12}) \(epoch (\d{1,12}\.\d{1,9})\)"
_SELECTED = rb"Total number of entries selected: (\d{1,12})"
_SHIM_BATCH = rb"\[spineboard\] starting entries ([\d ]{1,16000})"
_FLOW_ENTRY = rb"\] Processing Entry \d"
_FLOW_DONE = rb"\[run_sup?era\] finished"
_ANY_STEP = (
    rb"\n(?:(?:Processing )?(?:[Ee]ntry|[Ee]vent|[Bb]atch|[Ii]teration) \d"
    rb"|[ %*=>-]{0,12}(?i:(?:begin|start(?:ing)?|processing|reading|generating) (?:of )?"
    rb"(?:entry|event|batch|spill|trigger|record)(?: number)?[ :#=]{1,4}\d)"
    rb"|Begin processing the \d)"
)
# The lines of a start-up. The last one in a log says what the tool was busy with.
_START_UP = (
    rb"(?P<setup>Release version: |(?m:^SPINE \d[\d.]+ ?$)|\nConfiguration: "
    rb"|Restoring (?:\d+ tensors|weights))"
    rb"|(?P<input_file>Will load \d+ file|Reading input file\.\.\.)"
    rb"|entries selected: |\bDone\.|\[run_supera\] startup|\] starting entries "
)
_MOST_IN_FLIGHT = 100_000


@dataclass(frozen=True)
class LastProgress:
    """The last sign of life. The tool survived whatever it printed before `offset`."""

    offset: int = 0
    finished: bool | None = None  # None if the tool is not one whose last line is known
    iteration: int | None = None
    in_flight: list[int] | None = None


def _setting(header: bytes, name: bytes) -> int | None:
    values = re.findall(rb"\b%s: (\d{1,12})\b" % name, header)
    return int(values[-1]) if values else None


def _in_flight(header: bytes, total: int, done: int, epoch: float) -> list[int] | None:
    """The entries after `done` batches, if the log shows that the file was read in order."""
    size = _setting(header, b"batch_size")
    if not size or _setting(header, rb"in the file\(s\)") not in (total, None):
        return None
    if re.search(rb"\b(?:shuffle: true|entry_list: (?!null)|name: (?:random|bootstrap))", header):
        return None
    # The epoch shows whether the batches really had the size that the config gave.
    if not total or abs(done / math.ceil(total / size) - epoch) > 0.001:
        return None
    unlogged = size * (_setting(header, b"log_step") or 1)
    entries = range(done * size, min(done * size + unlogged, total))
    return list(entries) if len(entries) <= _MOST_IN_FLIGHT else None


def read_progress(log: LogFile) -> LastProgress:
    """The progress of the last run in a log."""
    step = log.last(_ITERATION, 0, log.size)
    opened = log.last(_SELECTED, 0, log.size)
    if opened and step and step.offset < opened.offset:
        step = None
    batch = log.last(_SHIM_BATCH, 0, log.size)
    if not (step or opened or batch):
        if entry := log.last(_FLOW_ENTRY, 0, log.size):
            end = log.last(_FLOW_DONE, entry.offset, log.size)
            return LastProgress(entry.offset, finished=end is not None)
        other = log.last(_ANY_STEP, 0, log.size)
        return LastProgress(other.offset + 1 if other else 0)
    offset, iteration, epoch = 0, None, 0.0
    if step:
        offset, iteration, epoch = step.offset, int(step.match[1]), float(step.match[2])
    if batch:
        # Under the shim batches come in any order, and the log names each one.
        named = [int(entry) for entry in batch.match[1].split()]
        running = named if batch.offset > offset else None
        return LastProgress(max(offset, batch.offset), False, iteration, running)
    entries = None
    if opened:
        header = log.read(opened.offset - WINDOW, opened.offset).rpartition(b"Release version")[2]
        done = 0 if iteration is None else iteration + 1
        entries = _in_flight(header, int(opened.match[1]), done, epoch)
    # The epoch is rounded, so it is trusted only where there is no count of entries.
    finished = not entries if entries is not None else epoch == 1
    return LastProgress(offset, finished, iteration, entries or None)


def is_progress(text: str) -> bool:
    """Say whether a line only tells which entry the tool has reached."""
    line = f"\n{text}".encode(errors="replace")
    return any(re.search(step, line) for step in (_ITERATION, _FLOW_ENTRY, _ANY_STEP))


def start_up_blame(log: LogFile, stop: int) -> str | None:
    """`setup` or `input_file`, if the log shows a start-up that was not over by this offset.

    Nothing marks the start of SPINE's first batch, so what follows its last message is unknown.
    """
    message = log.last(_START_UP, stop - WINDOW, stop)
    return message.match.lastgroup if message else None


def never_spoke(log: LogFile, stop: int) -> bool:
    """Whether a short log holds others' lines before this offset, and none of a tool's start-up."""
    return 0 < stop < WINDOW and not log.last(_START_UP, 0, stop)
