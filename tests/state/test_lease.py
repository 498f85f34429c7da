import os
import signal
import subprocess
import sys
import time

import pytest

from spineboard.core.errors import Interrupted
from spineboard.state import lease
from spineboard.state.lease import Lease

HOLDER = """
import os, pathlib, signal, socket, sys
socket.gethostname = lambda: "another-host"
from spineboard.state.lease import Lease
calls = iter(range(int(sys.argv[2]), -1, -1))
def dying(call):
    return lambda *a, **k: call(*a, **k) if next(calls) else os.kill(os.getpid(), signal.SIGKILL)
os.open, os.write, os.link, os.rename = map(dying, (os.open, os.write, os.link, os.rename))
assert (held := Lease(pathlib.Path(sys.argv[1]))).take()
os._exit(0)
"""


def age(folder, seconds):
    then = time.time() - seconds
    os.utime(folder / lease.NAME, (then, then))


def hold_on_another_host(folder, calls=1000):
    return subprocess.run([sys.executable, "-c", HOLDER, folder, str(calls)]).returncode


def test_another_hosts_lease_holds_while_it_is_fresh_and_passes_on_once_it_is_old(tmp_path):
    assert hold_on_another_host(tmp_path) == 0
    assert lease.is_held(tmp_path) and not Lease(tmp_path).take()
    age(tmp_path, 2 * 86400)
    assert not lease.is_held(tmp_path)
    with lease.holding([str(tmp_path)]) as held:
        assert held


def test_a_writer_killed_at_any_call_leaves_a_lease_that_passes_on(tmp_path):
    calls, left_empty = 0, False
    while hold_on_another_host(folder := tmp_path / str(calls), calls) == -signal.SIGKILL:
        calls += 1
        marker = folder / lease.NAME
        if marker.exists() and marker.stat().st_size:
            age(folder, 2 * lease.SECONDS)
        left_empty |= marker.exists() and not marker.stat().st_size
        with lease.holding([str(folder)]) as held:
            assert held, f"call {calls}"
    assert left_empty


def test_a_holder_that_was_paused_learns_at_once_that_it_has_been_replaced(tmp_path):
    first, second = Lease(tmp_path), Lease(tmp_path)
    assert first.take() and not second.take()
    age(tmp_path, 2 * lease.SECONDS)
    assert second.take()
    with pytest.raises(Interrupted):
        first.check()
    first.release()
    second.check()
    second.release()
