"""Which signal ended a process, and what an exit status says when the log says nothing."""

import re
from signal import Signals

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
_OUTSIDE = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM")
_BY_SIGNAL = {
    "SIGKILL": ("host_oom", "workers"),
    "SIGXFSZ": ("storage_fault", "storage"),
    "SIGPIPE": ("setup_error", "setup"),
    **dict.fromkeys(_OUTSIDE, ("scheduler_stop", "scheduler")),
}


def named_signal(text: str) -> str | None:
    """The signal that a line of a log names."""
    return next((name for name, said in _SPELLINGS.items() if re.search(said, text, re.I)), None)


def status_signal(status: int | None) -> str | None:
    """The signal behind an exit status in a shell's style (139) or in Python's (-11)."""
    if status is None:
        return None
    if status in _PYROOT:
        return _PYROOT[status]
    number = -status if status < 0 else status - 128
    return Signals(number).name if number in list(Signals) else None


def status_verdict(status: int) -> tuple[str, str]:
    """The kind and blame of a failure that left nothing but its status."""
    if signal := status_signal(status):
        return _BY_SIGNAL.get(signal, ("native_crash", "event"))
    if status == 124:  # timeout(1)
        return "hang", "event"
    if status in (2, 125, 126, 127):  # bad usage; a container or a command that cannot start
        return "setup_error", "setup"
    return "tool_error", "event"
