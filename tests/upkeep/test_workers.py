"""The pool behind `verify`. Its processes are real, and so are their deaths."""

import faulthandler
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from spineboard.formats.unreadable import Unreadable
from spineboard.upkeep import workers

MANY = range(3 * workers.FEWEST_FILES)
ENDLESS = """
import os, time
from spineboard.upkeep import workers
def work(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep({seconds})
try:
    list(workers.results(work, range(10**6)))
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

    items, pids = zip(*workers.results(work, MANY), strict=True)
    assert items == tuple(MANY)
    assert os.getpid() not in pids
    assert len(set(pids)) == min(len(os.sched_getaffinity(0)), workers.MOST_WORKERS)
    assert not any(map(psutil.pid_exists, pids))


def test_a_few_files_get_no_pool():
    assert list(workers.results(lambda _: os.getpid(), "ab")) == [os.getpid()] * 2


def test_a_death_costs_only_its_own_item():
    ends = {0: segfault, 11: segfault, 12: lambda: os._exit(4)}
    found = list(workers.results(lambda item: ends[item]() if item in ends else item, MANY))
    crash = workers.Died("Segmentation fault")
    assert found == [crash, *range(1, 11), crash, workers.Died("exit status 4"), *MANY[13:]]


def test_an_item_is_not_blamed_for_the_harm_that_an_earlier_one_did():
    seen = []

    def work(item):
        if seen:
            segfault()
        seen.append(item)
        return item

    assert list(workers.results(work, MANY)) == list(MANY)


def test_an_error_is_raised_in_its_turn():
    def work(item):
        if item == 5:
            raise Unreadable("five.h5", "is empty")
        return item

    found = []
    with pytest.raises(Unreadable, match=r"five\.h5 is empty"):
        found.extend(workers.results(work, MANY))
    assert found == [0, 1, 2, 3, 4]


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
