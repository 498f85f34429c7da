"""Keep SPINE's imports warm, and start a new process from them whenever one is needed.

The fork server never runs a batch: a fork after an inference can hang in OpenMP.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import select
import signal
import sys
import traceback
from typing import Any

from . import crashes, protocol, uses
from .worker import Worker


def _holds_gpu() -> bool:
    """Say whether an import has already opened the GPU driver, which does not survive a fork."""
    try:
        descriptors = os.listdir("/proc/self/fd")
    except OSError:
        return True
    paths = (os.path.realpath(f"/proc/self/fd/{name}") for name in descriptors)
    return any(path.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")) for path in paths)


def _load_numba() -> None:
    """Do once the half second of imports that numba would do in every child."""
    if "numba" in sys.modules:
        with contextlib.suppress(Exception):
            importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()


def _die_with_supervisor() -> None:
    """Start a watcher that kills this process group when standard input closes.

    It is a process, because a thread cannot run while a stuck one holds the GIL.
    """
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)
    if os.fork() == 0:
        os.close(1)
        os.close(2)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        hang_up = select.poll()
        hang_up.register(0, select.POLLHUP)
        hang_up.poll()
        os.killpg(0, signal.SIGKILL)


def _work(cfg: dict[str, Any], order: dict[str, Any] | None) -> None:
    status = 0
    try:
        _die_with_supervisor()
        crashes.trace()
        worker = Worker(cfg)
        while order is not None and order["do"] != protocol.QUIT:
            try:
                worker.obey(order)
                protocol.announce(protocol.WAITING)
            except Exception as error:
                if not worker.recover(error):
                    raise
                traceback.print_exc()
                # Or else the failed batch's memory would wait for the collector.
                traceback.clear_frames(error.__traceback__)
                protocol.announce(protocol.SURVIVED)
            order = protocol.next_order()
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else 1
        if isinstance(request.code, str):
            print(request.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        # Destructors of ROOT, HDF5 and CUDA are slow, and crash now and then.
        os._exit(status)


def serve(cfg: dict[str, Any], gc_thresholds: tuple[int, int, int]) -> None:
    """Take over from SPINE's command line, with the config that it resolved."""
    uses.source_digest()
    _load_numba()
    # Otherwise each child's collector walks, and so copies, every page of the imports.
    gc.freeze()
    gc.set_threshold(*gc_thresholds)
    while True:
        order = protocol.next_order()
        if order is None:
            os._exit(0)
        if not order.get("fresh"):
            # It was meant for a child that has died, and the news of that is its answer.
            continue
        if _holds_gpu():
            _work(cfg, order)
        sys.stdout.flush()
        child = os.fork()
        if child == 0:
            _work(cfg, order)
        _, raw = os.waitpid(child, 0)
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        status = -os.WTERMSIG(raw) if os.WIFSIGNALED(raw) else os.WEXITSTATUS(raw)
        protocol.announce(f"{protocol.ENDED}{status}")
