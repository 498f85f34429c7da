"""What a launch's end kills, and what counts on the stall clock."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from kit.wrapper import alive, wait_for
from spineboard import config
from spineboard.process import attempt as attempts
from spineboard.process import runtime
from spineboard.process.attempt import Attempt
from spineboard.process.follow import Process
from spineboard.process.runtime import ToolCommand
from spineboard.process.tree import Tree

BANNER_SECONDS = 0.3
# A stand-in for podman, which starts one daemon for all of a user's containers.
RUNTIME = """#!/bin/bash
setsid sh -c 'echo $$ > "$0"; exec sleep 600' "$0.daemon" </dev/null >/dev/null 2>&1 &
until [ -s "$0.daemon" ]; do sleep 0.02; done
while [ "$1" != bash ]; do shift; done
exec env -i PATH=/usr/bin:/bin "$@"
"""
ESCAPE = """
setsid sh -c 'echo $$ > escapee; exec sleep 600' </dev/null >/dev/null 2>&1 &
until [ -s escapee ]; do sleep 0.02; done
"""


@pytest.fixture
def follow(tmp_path):
    """Follow a command through one row, and return its ending."""

    def run(*argv, stall=None, on_line=lambda _: None):
        attempt = Attempt(
            1,
            tmp_path,
            stall_seconds=stall,
            checkpoint_seconds=1,
            stop=threading.Event(),
            on_step=id,
            startup_seconds=60,
        )
        attempt.touch()
        try:
            with closing(Process(argv)) as process:
                return process.follow(attempt, on_line, banner_seconds=BANNER_SECONDS)
        finally:
            attempt.close_log()

    return run


def test_a_runtimes_daemon_survives_and_the_tools_escapee_does_not(tmp_path):
    program = tmp_path / "podman-hpc"
    program.write_text(RUNTIME)
    program.chmod(0o755)
    container = {"runtime": "podman-hpc", "image": "image", "program": str(program)}
    tool = config.validate(config.Spine, {"config": "c.yaml", "container": container}, "test")
    with closing(
        Process(
            runtime.wrap(tool, ToolCommand(["bash", "-c", ESCAPE], takes_orders=True), tmp_path)
        )
    ) as process:
        wait_for(lambda: not process.alive, "the tool to end")
    daemon = int((tmp_path / "podman-hpc.daemon").read_text())
    assert alive(daemon)
    os.kill(daemon, signal.SIGKILL)
    assert not alive(int((tmp_path / "escapee").read_text()))


def test_a_launchs_end_reads_no_older_process_and_no_other_launch(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as older:
        Process(["true"]).close()
        read = []
        monkeypatch.setattr(Tree, "_is_marked", lambda _, pid: read.append(pid))
        ours = Process(["cat"])
        with closing(Process(["cat"])) as other:
            ours.close()
            assert other.alive
            assert not {older.pid, other._child.pid, os.getpid()}.intersection(read)


def test_time_in_which_we_are_blocked_is_not_the_tools(follow):
    def slow_storage(line):
        if line == b"1":
            time.sleep(1.2)

    # It prints more than a pipe holds, so it waits for us.
    assert not follow("seq", "100000", stall=1, on_line=slow_storage).failed


def test_time_in_which_we_are_stopped_is_not_the_tools(tmp_path):
    script = """
import sys, threading
from pathlib import Path
from spineboard.process.attempt import Attempt
from spineboard.process.follow import Process
options = dict(stall_seconds=1, checkpoint_seconds=1, on_step=id, startup_seconds=1)
attempt = Attempt(1, Path(sys.argv[1]), stop=threading.Event(), **options)
tool = "sleep 0.05; kill -STOP $PPID; sleep 1.2; kill -CONT $PPID; sleep 0.2"
sys.exit(Process(["bash", "-c", tool]).follow(attempt, lambda _: None).failed)
"""
    assert subprocess.call([sys.executable, "-c", script, tmp_path]) == 0


def test_a_tool_that_prints_for_ever_is_ended(follow, monkeypatch):
    monkeypatch.setattr("spineboard.process.log.LOG_LIMIT", 1 << 20)
    assert follow("yes", stall=0.3).stalled


def test_a_banner_is_seen_among_much_output(follow):
    ending = follow("bash", "-c", "seq 50000; echo ' *** Break *** segmentation violation'; cat")
    assert ending.failed and not ending.stalled


def test_a_debuggers_trace_is_waited_for(follow, tmp_path):
    gdb = tmp_path / "gdb"
    gdb.write_text(f"#!/bin/bash\nsleep {BANNER_SECONDS + 0.5}; echo the trace; true\n")
    gdb.chmod(0o755)
    script = f"echo ' *** Break *** segmentation violation'; {gdb}; cat"
    assert follow("bash", "-c", script).failed
    assert b"the trace" in (tmp_path / "attempt-1.log").read_bytes()


@pytest.mark.parametrize(
    ("script", "stall", "stalled"),
    [
        pytest.param("timeout 1.2 sh -c 'while :; do :; done'; true", None, False, id="slow"),
        pytest.param("timeout 1.2 sh -c 'while :; do :; done'; true", 0.3, True, id="own limit"),
        pytest.param("while :; do :; done", None, True, id="endless loop"),
        pytest.param("sleep 1.9", None, True, id="idle"),
    ],
)
def test_only_a_busy_tool_may_outlast_the_limit(follow, monkeypatch, script, stall, stalled):
    monkeypatch.setattr(attempts, "DEFAULT_STALL_SECONDS", 0.5)
    # CPU time comes in ticks of 10 ms, which a window must be able to hold.
    monkeypatch.setattr("spineboard.process.watchdog.BUSY_WINDOW", 0.8)
    assert follow("bash", "-c", script, stall=stall).stalled == stalled
