"""A hang has a stack. Real processes hang, and are asked where before they are killed."""

import subprocess
import sys
import threading
from contextlib import closing

import pytest

from spineboard import config
from spineboard.diagnosis import diagnose
from spineboard.process import handover, runtime
from spineboard.process.attempt import Attempt
from spineboard.process.follow import Process
from spineboard.process.runtime import ToolCommand

TOOL = """
import ctypes, multiprocessing, sys, time
def begin(): print("begun", flush=True)
def step(): sum(range(20000))
def other_step(): sum(range(20000))
def spin(*steps):
    begin()
    while True:
        for each in steps: each()
def wait():
    begin()
    time.sleep(600)
def hold_the_gil():
    begin()
    ctypes.PyDLL(None).sleep(600)
    open("went on", "w")
def chatter():
    begin()
    while True: print("still here")
def in_a_child():
    child = multiprocessing.get_context("fork").Process(target=wait)
    child.start()
    child.join()
exec(sys.argv[1])
"""
# A stand-in for a program that uses ROOT, whose handler prints gdb's trace on an abort.
ROOT_PROGRAM = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
void trace(int number) {
    fputs(" *** Break *** abort\n#1  <signal handler called>\n"
          "#2  0x01 in reco::Fit(int) () from /l/libreco.so\n", stderr);
    _exit(134);
}
int main(void) { signal(SIGABRT, trace); fputs("begun\n", stderr); for (;;) pause(); }
"""


@pytest.fixture
def stall(tmp_path):
    """Run a command until it has begun and stalled, and return the diagnosis of its log."""
    tool = config.validate(config.Spine, {"config": "c.yaml"}, "test")
    (tmp_path / "tool.py").write_text(TOOL)

    def run(*words):
        options = {"stall_seconds": 0.2, "checkpoint_seconds": 1, "startup_seconds": 120}
        attempt = Attempt(1, tmp_path, stop=threading.Event(), on_step=id, **options)
        with closing(Process(runtime.wrap(tool, ToolCommand(words), tmp_path))) as process:
            ending = process.follow(
                attempt, lambda line: attempt.touch() if line == b"begun" else None
            )
        attempt.close_log()
        assert ending.stalled
        found = diagnose(attempt.log, ending.status, stalled=True, started=True)
        assert (found.kind, found.blame) == ("hang", "event")
        # The log alone says the same.
        assert diagnose(attempt.log).signature == found.signature
        return found

    return run


@pytest.mark.slow
def test_one_hang_has_one_signature_and_two_have_two(stall, tmp_path):
    calls = {
        "spin": ["spin(step)", "spin(step, other_step)"],
        "wait": ["wait()", "in_a_child()"],
        "hold_the_gil": ["hold_the_gil()"],
    }
    signatures = []
    for function, ways in calls.items():
        found = [stall(sys.executable, "tool.py", way) for way in ways]
        for each in found:
            assert each.headline.startswith(f"No progress in {function} (tool.py:"), each
        signatures += {each.signature for each in found}
    assert len(signatures) == len(set(signatures)) == len(calls)
    # The signal cut its sleep short.
    assert not (tmp_path / "went on").exists()


@pytest.mark.slow
def test_a_stack_is_found_among_endless_output(stall, monkeypatch):
    monkeypatch.setattr("spineboard.process.log.LOG_LIMIT", 1 << 16)
    assert "in chatter (tool.py:" in stall(sys.executable, "tool.py", "chatter()").headline


def test_a_program_with_a_handler_is_aborted_and_its_script_goes_no_further(stall, tmp_path):
    build = ["cc", "-x", "c", "-o", tmp_path / "reco", "-"]
    subprocess.run(build, input=ROOT_PROGRAM.encode(), check=True)
    assert stall("bash", "-c", "./reco; touch next").headline == "No progress in reco::Fit"
    assert not (tmp_path / "next").exists()


def test_a_program_that_cannot_tell_is_named(stall):
    found = stall("bash", "-c", "echo begun; sleep 600; true")
    assert (found.headline, found.python_stack) == ("No progress in sleep", [])


def test_an_environments_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('the site ran')")
    settings = {"config": "c.yaml", "env": {"PYTHONPATH": str(tmp_path)}}
    tool = config.validate(config.Spine, settings, "test")
    argv = runtime.wrap(tool, ToolCommand([sys.executable, "-c", ""], takes_orders=True), tmp_path)
    ran = subprocess.run(argv, input=argv.first_input, capture_output=True, check=True)
    assert (ran.stdout, handover.MessageFilter().take(ran.stderr)) == (b"the site ran\n", b"")
