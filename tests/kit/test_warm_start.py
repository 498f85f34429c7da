"""A tool that is forked from a server starts and ends as one that Python starts cold."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from kit.startup.warm_start import FOLDER_VARIABLE, LIBRARIES, stop_servers
from kit.wrapper import alive, wait_for

TOOL = """
import ctypes, json, os, resource, signal, sys, time, traceback

shown = open("/proc/self/environ").read().split("\\0")
facts = {
    "argv": sys.argv,
    "path": sys.path,
    "folder": os.getcwd(),
    "input": sys.stdin.readline(),
    "mark": [os.environ["MARK"], *(item for item in shown if item.startswith("MARK="))],
    "descriptors": os.listdir("/proc/self/fd"),
    "limit": resource.getrlimit(resource.RLIMIT_CORE),
    "calls": [frame.name for frame in traceback.extract_stack()],
}
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
print(json.dumps([os.getpid(), "uproot" in sys.modules, facts]), flush=True)
exec(sys.argv[1])
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("tool") / "hadd.py"
    path.write_text(TOOL)
    return path


@pytest.fixture
def launch(script, tmp_path):
    if not os.environ[FOLDER_VARIABLE]:
        pytest.skip("every start is cold")

    def launch(code, **variables):
        """Return the launched process, the tool's id, whether it was warm, and what it saw."""
        process = subprocess.Popen(
            [
                "bash",
                "-c",
                'ulimit -Sc 0; exec "$@" 7</dev/null',
                "-",
                sys.executable,
                script,
                code,
            ],
            cwd=tmp_path,
            env=os.environ | {"MARK": tmp_path.name} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        with process.stdin, process.stdout:
            process.stdin.write(b"an order\n")
            process.stdin.flush()
            return process, *json.loads(process.stdout.readline())

    return launch


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("pass", 0),
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("ctypes.memset(0, 0, 1)", -signal.SIGSEGV),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL),
    ],
)
def test_it_starts_and_ends_as_a_cold_one(launch, code, status):
    warm, _, was_warm, facts = launch(code)
    cold, _, was_also_warm, cold_facts = launch(code, **{FOLDER_VARIABLE: ""})
    assert (warm.wait(), cold.wait()) == (status, status)
    assert (was_warm, was_also_warm) == (True, False)
    assert facts == cold_facts


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGUSR1, 7), (signal.SIGTERM, -signal.SIGTERM), (signal.SIGKILL, -signal.SIGKILL)],
)
def test_a_signal_to_the_launched_process_reaches_the_tool(launch, number, status):
    process, tool, _, _ = launch("time.sleep(60)")
    # The proxy drops its mark once it is ready to pass signals on.
    wait_for(lambda: b"MARK=" not in Path(f"/proc/{process.pid}/environ").read_bytes(), "the proxy")
    process.send_signal(number)
    assert process.wait() == status
    wait_for(lambda: not alive(tool), "the tool's end", seconds=20)


def test_the_servers_know_our_modules_by_their_present_names():
    """A server that fails costs only time, so no other test would notice."""
    ours = {name for names in LIBRARIES.values() for name in names if "spineboard." in name}
    assert [name for name in ours if not importlib.util.find_spec(name)] == []


@pytest.mark.parametrize("is_killed", [False, True])
def test_nothing_outlives_the_test_run(launch, is_killed):
    test_run = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    with test_run, tempfile.TemporaryDirectory(suffix=f"-{test_run.pid}") as folder:
        process, tool, _, _ = launch("time.sleep(60)", **{FOLDER_VARIABLE: folder})
        server = psutil.Process(tool).ppid()
        if is_killed:
            test_run.kill()
            test_run.wait()
        else:
            stop_servers(folder)
        assert process.wait() == -signal.SIGKILL
        wait_for(lambda: not alive(server) and not alive(tool), "their end", seconds=20)
