"""How a process ended: the meaning of its status, and the log line that keeps the status."""

import re
from signal import Signals
from typing import NamedTuple

from spineboard.diagnosis.logfile import LINE_LIMIT, LogFile

# An added stage prints this once the container and the set-up have done their part.
STARTED = "[spineboard] started"
_MARKER = re.compile(
    r"\[spineboard\] failed: "
    r"(?:(?P<stalled>it stalled)"
    r"|(?:exit status (?P<status>-?\d{1,3})|it was killed)(?:, but (?P<problem>.+))?)"
)
_SPELLINGS = {
    "SIGSEGV": "segmentation (?:fault|violation)",
    "SIGBUS": "bus error",
    "SIGILL": "illegal instruction(?! was)",
    "SIGFPE": "floating.point exception",
    "SIGABRT": r"(?:error|signal): aborted|^aborted|\* abort|: line \d+: +\d+ aborted",
    "SIGKILL": "signal: killed",
    "SIGTERM": "signal: terminated",
}
# PyROOT exits with 128 plus ROOT's own number for a signal, which is not the POSIX one.
_PYROOT = {128: "SIGBUS", 129: "SIGSEGV", 132: "SIGILL", 133: "SIGABRT", 140: "SIGFPE"}
_EXTERNAL = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM")
_BY_SIGNAL = {
    "SIGKILL": ("host_oom", "workers"),
    "SIGXFSZ": ("storage_fault", "storage"),
    "SIGPIPE": ("setup_error", "setup"),
    **dict.fromkeys(_EXTERNAL, ("scheduler_stop", "scheduler")),
}


def named_signal(text: str) -> str | None:
    """The signal that a line of a log names."""
    for name, spelling in _SPELLINGS.items():
        if re.search(spelling, text, re.IGNORECASE):
            return name
    return None


def status_signal(status: int | None) -> str | None:
    """The signal behind an exit status in a shell's style (139) or in Python's (-11)."""
    if status is None:
        return None
    if status in _PYROOT:
        return _PYROOT[status]
    number = -status if status < 0 else status - 128
    return Signals(number).name if number in list(Signals) else None


def status_blame(status: int) -> tuple[str, str]:
    """The kind and blame of a failure that left nothing but its status."""
    if signal := status_signal(status):
        return _BY_SIGNAL.get(signal, ("native_crash", "event"))
    if status == 124:  # timeout(1)
        return "hang", "event"
    if status in (2, 125, 126, 127):  # bad usage; a container or a command that cannot start
        return "setup_error", "setup"
    return "tool_error", "event"


class ExitMarker(NamedTuple):
    """The last line of an added stage's failed attempt, with what the tool's own words leave out.

    `problem` is what spineboard found wrong, when the tool itself saw nothing wrong.
    """

    status: int | None
    stalled: bool
    problem: str | None

    @property
    def line(self) -> bytes:
        how = "it was killed" if self.status is None else f"exit status {self.status}"
        if self.stalled:
            how = "it stalled"
        elif self.problem:
            how += f", but {self.problem}"
        return f"\n[spineboard] failed: {how}\n".encode(errors="replace")


def take_exit_marker(log: LogFile) -> ExitMarker | None:
    """Return the log's marker, if it has one, and leave only what came before it to be read."""
    lines = log.lines(log.size - LINE_LIMIT, log.size)
    match = _MARKER.fullmatch(lines[-1].text) if lines else None
    if not match:
        return None
    log.size = lines[-1].offset
    status = int(match["status"]) if match["status"] else None
    return ExitMarker(status, bool(match["stalled"]), match["problem"])


def has_started(log: LogFile) -> bool:
    """Say whether an added stage's command got past its set-up."""
    return log.last(re.escape(STARTED).encode(), 0, log.size) is not None
