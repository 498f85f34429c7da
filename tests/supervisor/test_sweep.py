"""Fail at every durable write in turn, and damage what is on disk, then run again and verify.

The supervisor, the shim, the parts and the merge are real. SPINE is a quick stand-in.
"""

import itertools
import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import kit
from kit.spine import make_input
from kit.state import problems, summaries
from spineboard.formats import spine_hdf5
from spineboard.state import journal, summary

pytestmark = pytest.mark.slow

KIT = Path(kit.__file__).parent
GUILTY = 2
# The writes are dealt out among this many tests. Odd, since writes come in pairs.
SHARES = 9


class Sweep:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.source = make_input(folder / "in.h5", "TTTTT")
        self.output, self.state = folder / "work" / "out.h5", folder / "work" / "state"
        io = {"reader": {"name": "hdf5"}, "writer": {"name": "hdf5"}}
        config = {"base": {"seed": 0}, "io": io, "crash_on": GUILTY}
        (folder / "c.yaml").write_text(yaml.safe_dump(config))

    def run(self, nth=0, how=None, flags=()):
        command = shlex.join([sys.executable, str(KIT / "quick_spine" / "run.py")])
        paths = ["-c", self.folder / "c.yaml", "-s", self.source, "-o", self.output]
        argv = ["infer", *map(str, paths), "--state", str(self.state), "--spine", command]
        print(json.dumps([[*argv, *flags], nth, how]), file=self.server.stdin, flush=True)
        return int(self.server.stdout.readline())

    def reset(self):
        shutil.rmtree(self.output.parent, ignore_errors=True)

    def finish_and_check(self):
        if self.output.exists():
            spine_hdf5.verify(self.output, 4)
        # A full disk would otherwise hold the file for a while.
        assert self.run(flags=["--retry-failed"]) == 0
        assert spine_hdf5.read_scalars(self.output, "index") == [0, 1, 3, 4]
        [(folder, result)] = summaries(self.state)
        assert [event["entry"] for event in result["quarantined"]] == [GUILTY]
        assert problems(self.state) == []
        assert not (folder / "parts").exists()


@pytest.fixture
def sweep(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    argv = [sys.executable, "-P", KIT / "sweep.py"]
    with subprocess.Popen(argv, text=True, cwd=tmp_path, **pipes) as server:
        yield Sweep(tmp_path, server)


@pytest.mark.parametrize(
    ("how", "share"),
    [
        pytest.param(how, share, marks=() if share == usual else pytest.mark.extended)
        for how, usual in (("kill", 0), ("full disk", 4))
        for share in range(SHARES)
    ],
)
def test_failure_at_every_durable_write(sweep, how, share):
    status = -signal.SIGKILL if how == "kill" else 75
    for nth in itertools.count(share + 1, SHARES):
        sweep.reset()
        if (ended := sweep.run(nth, how)) == 0:
            break
        assert ended == status, f"write {nth}"
        sweep.finish_and_check()
    assert nth > 40


def stop_before_publishing(sweep):
    """Kill the wrapper soon after the quarantine, while all the work is still in parts."""
    assert sweep.run("quarantine", "kill") == -signal.SIGKILL
    return next((sweep.state / "infer").iterdir())


def test_torn_journals_and_damaged_parts(sweep, tmp_path):
    folder = stop_before_publishing(sweep)
    shutil.copytree(sweep.output.parent, tmp_path / "saved")
    record = folder / journal.NAME
    part = min((folder / "parts").glob("1-*.h5"))

    def flip(path):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)

    damages = [
        lambda: record.write_bytes(record.read_bytes()[:-7]),
        lambda: record.write_bytes(record.read_bytes() + b"\0" * 100),
        lambda: flip(record),
        record.unlink,
        lambda: flip(part),
        lambda: part.write_bytes(part.read_bytes()[:1000]),
        part.unlink,
        lambda: (folder / summary.NAME).write_text("{"),
    ]
    for damage in damages:
        sweep.reset()
        shutil.copytree(tmp_path / "saved", sweep.output.parent)
        damage()
        sweep.finish_and_check()
