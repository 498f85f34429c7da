"""The pool that reads untrusted files. Its processes are real, and so are their deaths."""

import faulthandler
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from spineboard.core import isolated
from spineboard.formats.open_files import Unreadable

MANY = range(24)
ENDLESS = """
import os, time
from spineboard.core import isolated
def work(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep({seconds})
try:
    list(isolated.results(work, range(10**6)))
except KeyboardInterrupt:
    os._exit(75)
"""


def segfault():
    faulthandler.disable()
    os.kill(os.getpid(), signal.SIGSEGV)


def test_results_keep_their_order_when_the_first_is_slow():
    def work(item):
        time.sleep(0 if item else 0.1)
        return item, os.getpid()

    items, pids = zip(*isolated.results(work, MANY), strict=True)
    assert items == tuple(MANY)
    assert os.getpid() not in pids
    assert len(set(pids)) == min(len(os.sched_getaffinity(0)), isolated.MOST_WORKERS)
    assert not any(map(psutil.pid_exists, pids))


def test_even_one_item_is_isolated():
    assert list(isolated.results(lambda _: segfault(), "a")) == [
        isolated.Died("Segmentation fault", -signal.SIGSEGV)
    ]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(isolated, "_LOOK_SECONDS", 0.02)
    monkeypatch.setattr(isolated, "IDLE_SECONDS", 0.5)
    monkeypatch.setattr(isolated, "CPU_SECONDS", 0.1)


def spin(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass
    return seconds


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("hang", ["waits", "spins", "rereads"])
def test_a_hang_costs_only_its_own_item(tmp_path, hang):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "small").write_bytes(b"torn")

    def work(item):
        if item == "waits":
            (tmp_path / "pipe").read_bytes()
        while item == "rereads":
            (tmp_path / "small").read_bytes()
        return spin(600) if item == "spins" else item

    hung, sound = isolated.results(work, [hang, "sound"])
    assert "hung" in hung.how and sound == "sound"


@pytest.mark.usefixtures("impatient")
def test_a_large_file_on_a_slow_disk_is_no_hang(tmp_path):
    (large := tmp_path / "large").touch()
    os.truncate(large, 100_000_000)

    def work(path):
        with path.open("rb", buffering=0) as stream:
            for _ in range(20):
                stream.read(1)
                time.sleep(0.05)
            return spin(0.3)

    assert list(isolated.results(work, [large])) == [0.3]


@pytest.mark.usefixtures("impatient")
def test_a_limit_on_the_clock_ends_even_an_item_that_makes_progress(tmp_path):
    (tmp_path / "small").write_bytes(b"torn")

    def work(_):
        while (tmp_path / "small").read_bytes():
            time.sleep(0.01)

    (hung,) = isolated.results(work, "a", seconds=0.1)
    assert hung == isolated.Died("it hung, and had not ended after 0.1 s", None)


def test_a_call_runs_in_a_new_interpreter():
    assert isolated.call(eval, "'pytest' in __import__('sys').modules") is False
    assert isolated.call(signal.raise_signal, signal.SIGKILL).status == -signal.SIGKILL
    with pytest.raises(FileNotFoundError):
        isolated.call(os.stat, "no such file")


def test_calls_share_an_interpreter_until_it_dies_but_not_with_a_forked_child():
    first = isolated.call(os.getpid)
    assert isolated.call(os.getpid) == first
    [of_child] = isolated.results(lambda _: isolated.call(os.getpid), "a")
    assert of_child != first == isolated.call(os.getpid)
    os.kill(first, signal.SIGKILL)
    assert isolated.call(abs, -3) == 3


def test_a_death_costs_only_its_own_item():
    ends = {0: segfault, 11: segfault, 12: lambda: os._exit(4)}
    found = list(isolated.results(lambda item: ends[item]() if item in ends else item, MANY))
    crash = isolated.Died("Segmentation fault", -signal.SIGSEGV)
    assert found == [crash, *range(1, 11), crash, isolated.Died("exit status 4", 4), *MANY[13:]]


def test_an_item_is_not_blamed_for_the_harm_that_an_earlier_one_did():
    seen = []

    def work(item):
        if seen:
            segfault()
        seen.append(item)
        return item

    assert list(isolated.results(work, MANY)) == list(MANY)


@pytest.mark.parametrize(
    "error",
    [Unreadable("five.h5", "is empty"), OSError(5, "I/O error", "five.h5"), KeyError("five")],
)
def test_an_error_is_raised_in_its_turn_without_a_call_in_this_process(error):
    found, called_here = [], []

    def work(item):
        called_here.append(item)
        if item == 5:
            raise error
        return item

    with pytest.raises(type(error)) as raised:
        found.extend(isolated.results(work, MANY))
    assert str(raised.value) == str(error) and vars(error).items() <= vars(raised.value).items()
    assert (found, called_here) == ([0, 1, 2, 3, 4], [])


def running(processes):
    try:
        return [each for each in processes if each.status() != psutil.STATUS_ZOMBIE]
    except psutil.NoSuchProcess as gone:
        return running([each for each in processes if each.pid != gone.pid])


@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_no_worker_outlives_the_command(ending):
    argv = [sys.executable, "-c", ENDLESS.format(seconds=60 if ending == "ctrl-c" else 0.05)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, start_new_session=True, **pipes) as command:
        command.stdout.readline()
        children = psutil.Process(command.pid).children()
        if ending == "ctrl-c":
            os.killpg(command.pid, signal.SIGINT)
        else:
            command.kill()
        # The workers hold these pipes, so this waits for them too.
        _, errors = command.communicate(timeout=30)
    assert (command.returncode, errors) == (75 if ending == "ctrl-c" else -signal.SIGKILL, b"")
    assert children
    deadline = time.monotonic() + 30
    while running(children):
        assert time.monotonic() < deadline
