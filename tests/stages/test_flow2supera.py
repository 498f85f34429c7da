"""`spineboard convert` with the stand-in converter and hadd. flow_file.py has the letters."""

import resource
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from kit.agreement import command as spineboard
from kit.wrapper import SPINEBOARD, alive, wait_for
from spineboard import config
from spineboard.core import task
from spineboard.formats import larcv
from spineboard.stages.flow2supera.stage import Flow2superaStage
from spineboard.state.summary import read_summary, state_folders, written_entries
from spineboard.supervisor.supervisor import Supervisor
from spineboard_demo import bugs, campaign
from spineboard_demo.flow_file import write_flow

pytestmark = pytest.mark.slow

# The stand-in converter, with a test's own code around it. `launch` counts from 1.
TOOL = """
import ctypes, os, shlex, sys, time
from pathlib import Path

with open("launches", "a") as stream:
    print(shlex.join(sys.argv[1:]), file=stream)
launch, output = len(Path("launches").read_text().splitlines()), Path(sys.argv[2])

from spineboard_demo import converter

def wait_to_be_killed():
    Path("pid.tmp").write_text(str(os.getpid()))
    os.rename("pid.tmp", "pid")
    time.sleep(600)

{before}
status = converter.main()
{after}
sys.exit(status)
"""
CRASH_ONCE = 'os.environ["SPINEBOARD_DEMO_FIXED"] = "X" if launch > 1 else ""\n'
KILLED_MIDWAY = """
os.environ["SPINEBOARD_DEMO_FIXED"] = "" if launch in (1, 4) else "X"
if launch == 5:
    wait_to_be_killed()
"""


class Conversion:
    def __init__(self, folder, pattern, config="fsd_data", before="", after=""):
        self.folder, self.config = folder, config
        self.source = write_flow(folder / "in.hdf5", pattern, simulation=config == "2x2")
        self.output, self.state = folder / "out.root", folder / "state"
        code = TOOL.format(before=textwrap.dedent(before), after=textwrap.dedent(after))
        (folder / "tool.py").write_text(code)
        self.tool = shlex.join([sys.executable, str(Path(__file__).with_name("converter.py"))])

    def start(self, *flags):
        command = [*SPINEBOARD, "convert", "-c", self.config, "-s", self.source, "-o", self.output]
        command += ["--state", self.state, "--flow2supera", self.tool]
        command += ["--hadd", campaign.command("hadd"), *flags]
        return subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True)

    def run(self, *flags, status=0):
        process = self.start(*flags)
        _, said = process.communicate()
        assert process.returncode == status, said
        assert "Traceback" not in said
        assert self.output.exists() == (status == 0)
        return said

    @property
    def ranges(self):
        """The flags that chose each launch's rows."""
        lines = (self.folder / "launches").read_text().splitlines()
        return [" ".join(shlex.split(line)[4:-1]) for line in lines]

    @property
    def summary(self):
        [folder] = state_folders(self.state)
        return read_summary(folder)

    def assert_holds(self, rows, dropped=(), lost=()):
        found = self.summary
        assert larcv.trigger_ids(self.output) == rows == written_entries(found)
        assert found["dropped"] == list(dropped)
        assert [event["flow_row"] for event in found["quarantined"]] == list(lost)
        assert spineboard(self.folder, "verify", "--state", self.state)[0] == 0


def test_a_healthy_file_runs_once_and_whole(tmp_path):
    job = Conversion(tmp_path, "TDETD")
    job.run()
    assert "already finished" in job.run()
    job.assert_holds([0, 2, 3], dropped=[1, 4])
    assert job.ranges == [""]


def test_a_bad_row_is_quarantined_and_folded_back_once_fixed(tmp_path, monkeypatch):
    folder = tmp_path / "run 7 [é] {a} 'b' \"c\" $d"
    job = Conversion(folder, "TXD" + "T" * 60)
    rest = list(range(3, 63))
    assert "--hadd" in job.run("--hadd", "no-such-hadd", status=2)
    assert "(exit status 1; see" in job.run("--hadd", "false", status=2)
    job.run()
    job.assert_holds([0, *rest], dropped=[2], lost=[1])
    *first, control = job.ranges
    assert first == ["", "-n 1", "-s 1 -n 1", "-s 1 -n 1", "-s 2"] and control.startswith("-s 3 ")
    [event] = job.summary["quarantined"]
    assert (event["signal"], event["trigger_id"]) == ("SIGSEGV", 1)

    monkeypatch.setenv(bugs.FIXED_VARIABLE, bugs.BAD_ROW)
    settings = config.Flow2supera(
        config="fsd_data", command=job.tool, hadd=campaign.command("hadd")
    )
    with Supervisor(Flow2superaStage(settings, folder, job.state)) as supervisor:
        file = task.standalone("convert", job.source, job.output, job.state)
        supervisor.run(file, retry=[(event["id"], event["time"])])
    job.assert_holds([0, 1, *rest], dropped=[2])
    assert job.ranges[6:] == ["-s 1 -n 1"]


@pytest.mark.cold_start
def test_splitting_drops_the_same_simulation_rows_even_across_a_kill(tmp_path):
    # Rows 1 and 3 crash once each. Alone, row 2 is written, since row 4 is what taints it.
    job = Conversion(tmp_path, "TXVXD", "2x2", before=KILLED_MIDWAY)
    with job.start() as wrapper:
        wait_for((tmp_path / "pid").exists, "the fifth launch")
        wrapper.kill()
    tool = int((tmp_path / "pid").read_text())
    wait_for(lambda: not alive(tool), "the tool to end with its wrapper")
    job.run()
    job.assert_holds([0, 1, 3], dropped=[2, 4])
    before, after = (
        ["", "-n 1", "-s 1 -n 1", "-s 2", "-s 2 -n 1"],
        ["-s 3 -n 1", "-s 2 -n 1", "-s 4"],
    )
    assert job.ranges == before + after


def test_a_row_that_numpy_leaves_out_of_the_drop_list_is_asked_about(tmp_path):
    # Row 3 lies between the two rows that the warning shows, and is never reached at first.
    short = "import numpy; numpy.set_printoptions(threshold=1, edgeitems=1)"
    job = Conversion(tmp_path, "VVTXVD", "2x2", CRASH_ONCE + short)
    job.run()
    job.assert_holds([2, 3], dropped=[0, 1, 4, 5])
    assert job.ranges == ["", "-n 3", "-s 2 -n 1", "-s 3 -n 1", "-s 3", "-s 4"]


def test_the_file_is_held_when_the_drop_list_cannot_be_known(tmp_path):
    before = """
    print("[Inputreader] WARNING: a kind of warning that lists its rows in words")
    if "-n" in sys.argv:
        os.environ["SPINEBOARD_DEMO_FIXED"] = "X"
    """
    job = Conversion(tmp_path, "TXT", "2x2", before)
    assert "keeps rows 1, so the file is held" in job.run(status=3)
    assert job.summary["quarantined"] == []


def test_a_crashing_row_that_the_whole_file_drops_is_no_loss(tmp_path):
    before = """
    def voxelize(hits, original=converter.voxelize):
        return original(hits) if len(hits) else ctypes.memset(0, 0, 1)
    converter.voxelize = voxelize
    """
    job = Conversion(tmp_path, "TE", "2x2", before)
    job.run()
    job.assert_holds([0], dropped=[1])


def test_a_file_whose_every_row_crashes_is_held(tmp_path):
    job = Conversion(tmp_path, "XXX")
    assert "none can be blamed" in job.run(status=3)
    assert (job.summary["quarantined"], len(job.ranges)) == ([], 8)


@pytest.mark.parametrize("pattern", ["DD", ""], ids=["all dropped", "no rows"])
def test_a_file_with_nothing_to_write_gets_an_output_with_no_trees(tmp_path, pattern):
    job = Conversion(tmp_path, pattern)
    job.run()
    job.assert_holds([], dropped=range(len(pattern)))


def test_a_crash_and_a_hang_at_exit_do_not_spoil_a_complete_file(tmp_path):
    after = 'print(" *** Break *** abort"); wait_to_be_killed()'
    job = Conversion(tmp_path, "TT", after=after)
    job.run()
    job.assert_holds([0, 1])
    assert job.ranges == [""]
    assert not alive(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("damage", "headline"),
    [
        ("os.truncate(output, 300)", "the output is truncated"),
        ("files.write(output, files.DATA_IMAGE, [])", "fewer entries"),
        ("files.write(output, files.DATA_IMAGE, [other])", "trigger ids"),
    ],
    ids=["truncated", "short", "another row"],
)
def test_a_wrong_output_is_a_failure_despite_exit_status_0(tmp_path, damage, headline):
    after = f"""
    files = converter.larcv_file
    other = files.Entry(0, 7, 0, files.read(output)[1][0].voxels)
    if launch == 1: {damage}
    """
    job = Conversion(tmp_path, "T", after=after)
    assert headline in job.run()
    job.assert_holds([0])


def test_a_row_that_hangs_is_named(tmp_path):
    before = """
    def voxelize(hits, original=converter.voxelize):
        return wait_to_be_killed() if launch == 1 else original(hits)
    converter.voxelize = voxelize
    """
    job = Conversion(tmp_path, "T", before=before)
    assert "failed on entry 0 (hang" in job.run("--stall", "2")
    job.assert_holds([0])


def test_a_missing_tool_and_a_wrong_input_blame_no_row(tmp_path):
    job = Conversion(tmp_path, "T")
    assert "not found" in job.run("--flow2supera", "no-such-flow2supera", status=2)
    job.source.write_bytes(b"root" + bytes(100))
    assert "not a flow file" in job.run(status=3)


@pytest.mark.extended
def test_a_part_that_reaches_the_file_size_limit_blames_the_storage(tmp_path):
    before = "output.write_bytes(bytes(1 << 20)); os.abort()"
    job = Conversion(tmp_path, "TT", before=before)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        process = job.start()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    _, said = process.communicate()
    assert process.returncode == 75 and "file size limit" in said
