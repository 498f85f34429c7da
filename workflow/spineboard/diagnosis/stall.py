"""The end of a stalled attempt's log, which says where each of its processes was stuck.

`process/stacks.py` writes it. Its lines start with "# ", so that no rule takes them for a crash.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from spineboard.diagnosis.logfile import WINDOW, Line, LogFile
from spineboard.diagnosis.native_stack import NativeFrame, native_site, read_native
from spineboard.diagnosis.python_stack import Frame, call_path, in_loader_worker, read_dumps

_TITLE = "[spineboard] no progress, so its processes were asked where they are"
_PROCESS = "[spineboard] process: "
_QUOTE = "# "
MOST_BYTES = WINDOW // 2
_WAITS_FOR_LOADER = re.compile(r"/torch/utils/data/dataloader\.py")
_WAITS_FOR_ANOTHER = re.compile(
    r"/torch/utils/data/dataloader\.py|/subprocess\.py"
    r"|/multiprocessing/(?:connection|queues|pool|popen_\w+|resource_tracker|forkserver)\.py"
)


@dataclass
class StuckProcess:
    """One process, with the calls that it never left."""

    program: str
    python: list[Frame] = field(default_factory=list)
    native: list[NativeFrame] = field(default_factory=list)

    def is_inside(self, files: re.Pattern[str]) -> bool:
        """Say whether the last thing that the tool's own code called is in one of these files."""
        called = takewhile(
            lambda frame: frame.is_library and not in_loader_worker([frame]), self.python
        )
        return any(files.search(frame.file) for frame in called)


def stall_report(answers: Sequence[tuple[str, bytes]]) -> bytes:
    """Return the log's last lines, for each program and what it printed. Parents come first."""
    lines = []
    for program, printed in answers:
        lines += [f"{_PROCESS}{program}".encode(errors="replace"), *printed.splitlines()]
    quoted = b"".join(_QUOTE.encode() + line + b"\n" for line in lines if line)
    return f"\n{_TITLE}\n".encode() + quoted[: quoted.rfind(b"\n", 0, MOST_BYTES) + 1]


def lasting_calls(lines: Sequence[Line]) -> list[Frame]:
    """The calls that are in every one of these stacks. A loop's helpers come and go."""
    first, *others = read_dumps(lines) or [[]]
    seen = [{frame.name for frame in stack} for stack in others]
    return [frame for frame in first if all(frame.name in names for names in seen)]


def _culprit(processes: Sequence[StuckProcess]) -> StuckProcess:
    """The process that the others wait for."""
    at_work = [proc for proc in processes if not proc.is_inside(_WAITS_FOR_ANOTHER)]
    workers = [proc for proc in at_work if in_loader_worker(proc.python)]
    main = [proc for proc in processes if not in_loader_worker(proc.python)]
    # A worker reads ahead, so it matters only once its batch is waited for.
    if workers and any(proc.is_inside(_WAITS_FOR_LOADER) for proc in main):
        return workers[0]
    main = [proc for proc in main if proc in at_work] or main
    with_stack = [proc for proc in main if call_path(proc.python) or native_site(proc.native)]
    return (with_stack or main or processes)[-1]


def take_stall(log: LogFile) -> StuckProcess | None:
    """Return where a stalled tool was stuck, and leave only what came before to be read."""
    title = log.last(re.escape(f"\n{_TITLE}\n").encode(), log.size - WINDOW, log.size)
    if not title:
        return None
    lines = log.lines(title.offset, log.size)[1:]
    if not all(text.startswith(_QUOTE.strip()) for _, text in lines):
        return None
    log.size = title.offset
    answers: list[tuple[str, list[Line]]] = []
    for offset, quoted in lines:
        text = quoted.removeprefix(_QUOTE)
        if text.startswith(_PROCESS):
            answers.append((text.removeprefix(_PROCESS), []))
        elif answers:
            answers[-1][1].append(Line(offset, text))
    processes = [StuckProcess(name, lasting_calls(own), read_native(own)) for name, own in answers]
    return _culprit(processes) if processes else StuckProcess("")
