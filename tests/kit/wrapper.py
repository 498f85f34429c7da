"""Run `spineboard infer` on real SPINE, as a user would, and check what it made."""

import contextlib
import subprocess
import sys
import time

import psutil

from kit.agreement import command
from kit.compare import differences
from kit.spine import Faults, make_input, write_config
from kit.startup.warm_start import FORK_VARIABLE
from kit.state import summaries

SPINEBOARD = [sys.executable, "-m", "spineboard"]
# The same, with leases that expire after three seconds and not sixty.
WITH_SHORT_LEASES = [
    sys.executable,
    "-c",
    "from spineboard.state import lease; lease.SECONDS = 3; import spineboard.__main__",
]


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while True:
        before = time.thread_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        # A costly condition is asked less often, to leave the cores to what it waits for.
        time.sleep(min(max(20 * (time.thread_time() - before), 0.05), 1))


def descendants(process):
    """Return the process's descendants, as they would be if no tool were forked from a server."""
    family = process.children(recursive=True)
    for member in [process, *family]:
        with contextlib.suppress(psutil.Error, KeyError):
            fork = psutil.Process(int(member.environ()[FORK_VARIABLE]))
            family += [fork, *descendants(fork)]
    return family


def kill_tree(pid):
    """SIGKILL a process that the test started, and all its descendants, as a scheduler does."""
    root = psutil.Process(pid)
    root.suspend()
    for process in [*descendants(root), root]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Job:
    """One input, one config and one plan of faults in a folder."""

    def __init__(self, folder, pattern, rules=(), fixed="", **config):
        self.folder = folder
        self.source = make_input(folder / "in.h5", pattern)
        self.config = write_config(folder / "spine.yaml", **config)
        self.output, self.state = folder / "out.h5", folder / "state"
        self.faults = Faults(folder / "faults", rules=rules, fixed=fixed)

    def start(self, *flags, prefix=(), env=None, program=SPINEBOARD):
        paths = {"config": self.config, "source": self.source, "output": self.output}
        named = [f"--{name}={path}" for name, path in (paths | {"state": self.state}).items()]
        return subprocess.Popen(
            [*prefix, *program, "infer", *named, *flags],
            cwd=self.folder,
            env=self.faults.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *flags, status=0, **how):
        """Return what the command printed."""
        process = self.start(*flags, **how)
        said, _ = process.communicate()
        assert process.returncode == status, said
        assert "Traceback" not in said
        return said

    @property
    def summary(self):
        [(_, found)] = summaries(self.state)
        return found

    @property
    def lost(self):
        return [event["entry"] for event in self.summary["quarantined"]]

    def assert_equals(self, clean, lost=()):
        """The output is the clean run's less `lost`, and nothing of SPINE is left running."""
        assert self.lost == list(lost)
        assert differences(self.output, clean, without=lost) == []
        assert command(self.folder, "verify", "--state", self.state)[0] == 0
        assert not any(alive(start["pid"]) for start in self.faults.starts)
