"""Make a crash quick and telling: Python's stack, then the native frames, then the signal.

ROOT's own handler can take 25 s, or hang, and it changes the exit status.
"""

from __future__ import annotations

import ctypes
import faulthandler
import os
import resource
import signal

_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
_DEPTH = 64
_libc = ctypes.CDLL(None)
_libc.signal.argtypes = (ctypes.c_int, ctypes.c_void_p)
_frames = (ctypes.c_void_p * _DEPTH)()


def _library(address: int | None) -> bytes:
    info = (ctypes.c_char_p * 4)()
    found = _libc.dladdr(ctypes.c_void_p(address), info)
    return os.path.basename(info[0] or b"") if found else b""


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
    os.kill(os.getpid(), number)


# Running Python in a signal handler can hang. The supervisor has seen the banner by then.
_handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(_print_native_frames)


def trace() -> None:
    """Take over the fatal signals. Call it again after anything that may import ROOT."""
    # A core file per attempt would fill the quota.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    faulthandler.disable()
    has_backtrace = hasattr(_libc, "backtrace_symbols_fd")
    if has_backtrace:
        # The first call loads a library, which a crashed process could not do.
        _libc.backtrace(_frames, 1)
    for number in _SIGNALS:
        _libc.signal(number, ctypes.cast(_handler, ctypes.c_void_p) if has_backtrace else None)
    faulthandler.enable(2, all_threads=False)
