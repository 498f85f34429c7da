"""What a process does when a batch fails.

A crash is made quick and telling: Python's stack, then the native frames, then the signal. ROOT's
own handler can take 25 s, or hang, and it changes the exit status. An exception may be outlived,
unless it is of a kind that can leave the process broken.
"""

from __future__ import annotations

import ctypes
import faulthandler
import os
import re
import resource
import signal
import sys

_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
_DEPTH = 64
_SIGACTION_BYTES = 256  # more than `struct sigaction` takes on any Linux
# The main process may go on for some batches, or never notice. `diagnosis/rules.py` knows the line.
_WORKER_CRASHED = b"\n[spineboard] a loader worker crashed\n"
_last_line = b""
_libc = ctypes.CDLL(None)
_libc.signal.argtypes = (ctypes.c_int, ctypes.c_void_p)
_frames = (ctypes.c_void_p * _DEPTH)()

_GRAVE_TYPES = (MemoryError, OSError, SystemError)
# torch and MinkowskiEngine raise all of these as a RuntimeError.
_GRAVE_WORDS = re.compile(
    r"cuda|cudnn|cublas|cusparse|cusolver|cufft|curand|nccl|\bhip\b|\bgpu\b|thrust|\.cuh?\b"
    r"|device-side|illegal (?:memory|instruction)|misaligned address|launch failure"
    r"|out ?of ?memory|bad_alloc|allocate memory|shared memory"
    r"|DataLoader (?:worker \(pid|timed out)|pin memory thread",
    re.IGNORECASE,
)


def _library(address: int | None) -> bytes:
    info = (ctypes.c_char_p * 4)()
    is_known = _libc.dladdr(ctypes.c_void_p(address), info)
    return os.path.basename(info[0] or b"") if is_known else b""


def _print_native_frames(number: int) -> None:
    _libc.signal(number, None)
    stack = list(_frames[: _libc.backtrace(_frames, _DEPTH)])
    # This handler and faulthandler's were both called from one address in the system's code.
    system = (at for at in stack if _library(at).startswith((b"libc.", b"libc-", b"linux-vdso")))
    entry = next(system, None)
    while entry in stack:
        del stack[: stack.index(entry) + 1]
    os.write(2, b"\nNative frames:\n")
    _libc.backtrace_symbols_fd((ctypes.c_void_p * len(stack))(*stack), len(stack), 2)
    os.write(2, _last_line)
    os.kill(os.getpid(), number)


# Running Python in a signal handler can hang. The supervisor has seen the banner by then.
_handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(_print_native_frames)


def _take_signals() -> None:
    faulthandler.disable()
    has_backtrace = hasattr(_libc, "backtrace_symbols_fd")
    if has_backtrace:
        # The first call loads a library, which a crashed process could not do.
        _libc.backtrace(_frames, 1)
    for number in _SIGNALS:
        _libc.signal(number, ctypes.cast(_handler, ctypes.c_void_p) if has_backtrace else None)
    # One of OpenMP's threads has no Python stack. The thread that set it to work has.
    faulthandler.enable(2, all_threads=True)


def _trace_loader_workers() -> None:
    """torch gives each worker handlers of its own, which print no stack. Take the signals back."""
    handling = sys.modules.get("torch.utils.data._utils.signal_handling")
    torchs = getattr(handling, "_set_worker_signal_handlers", None)
    if handling is None or torchs is None or torchs.__module__ == __name__:
        return

    def set_handlers() -> None:
        global _last_line
        _last_line = _WORKER_CRASHED
        torchs()
        # A bus error in a worker is nearly always a lack of shared memory, and torch says so.
        action = ctypes.create_string_buffer(_SIGACTION_BYTES)
        _libc.sigaction(signal.SIGBUS, None, action)
        _take_signals()
        _libc.sigaction(signal.SIGBUS, action, None)

    vars(handling)["_set_worker_signal_handlers"] = set_handlers


def trace() -> None:
    """Take over the fatal signals. Call it again after anything that may import ROOT or torch."""
    # A core file per attempt would fill the quota.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    _take_signals()
    _trace_loader_workers()


def is_grave(error: BaseException) -> bool:
    """Say whether the error, or one that led to it, is of the device, a worker or the machine."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        # A worker's error quotes its stack, whose paths and code may hold any word.
        lines = [line for line in str(link).splitlines() if not line.startswith("  ")]
        text = " ".join([type(link).__name__, *lines])
        if isinstance(link, _GRAVE_TYPES) or _GRAVE_WORDS.search(text):
            return True
        link = link.__cause__ or link.__context__
    return False


def ask_device() -> None:
    """Raise if the GPU has an error to report, which it may do only at a later call."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
