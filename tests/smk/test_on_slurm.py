"""`snakemake --profile nersc` on a real Slurm, whose one GPU node these tests take in turn."""

import pytest

from kit import campaign as kit
from kit.agreement import agreed
from kit.cluster import NERSC, OnSlurm, slurm
from kit.faults import Faults, Rule
from kit.wrapper import wait_for
from spineboard import cli

pytestmark = [pytest.mark.needs_slurm, pytest.mark.slow, pytest.mark.xdist_group("slurm")]

WHOLE_DEMO = 12


class Cluster(OnSlurm):
    """The demo campaign, with a plan of faults."""

    def __init__(self, tmp_path, files):
        self.faults, self.gate = Faults(tmp_path / "faults"), tmp_path / "gate"
        folder = tmp_path / 'it\'s "$é" [1] {x}'
        super().__init__(folder, tmp_path / "controller.log", self.faults.env)
        assert cli.main(["init", str(self.folder), "--demo", "--files", str(files)]) == 0
        if files < WHOLE_DEMO:
            kit.edit(self.folder, stages=None)

    def start_and_pause(self):
        """Return the GPU job once SPINE is in the middle of a file, where it waits for the gate."""
        # These tests are about the scheduler, so the network's own bugs are fixed.
        self.faults.set(rules=[Rule("wait", nth_batch=2, until=self.gate, times=1)], fixed="all")
        kit.edit(self.folder, flow2supera={"parallel": 2}, spine={"parallel": 1})
        self.start()
        self.wait_for(lambda: self.faults.fired, "SPINE")
        return self.jobs("infer")[0]

    def finishes_with_no_batch_repeated(self):
        account = self.finishes(quarantined=0)
        computed = sum(len(batch.events) for batch in self.faults.batches if batch.finished)
        assert computed == account.status["events"]["written"]


@pytest.fixture
def cluster(tmp_path, request):
    cluster = Cluster(tmp_path, files=getattr(request, "param", 2))
    yield cluster
    cluster.gate.touch()
    cluster.stop()


@pytest.mark.parametrize("cluster", [WHOLE_DEMO], indirect=True)
def test_the_unedited_demo_finishes_in_one_gpu_job_on_four_gpus(cluster):
    cluster.start()
    cluster.finishes(quarantined=2)
    assert {start["gpu"] for start in cluster.faults.starts} == {"0", "1", "2", "3"}
    fields = "--format=Account,QOS,Constraints,NodeList,ReqCPUS,Timelimit"
    convert, infer, *later = (slurm("sacct", "-nXP", fields, "-j", job) for job in cluster.jobs())
    assert convert == "dune|regular|cpu|cpu1|256|02:00:00"
    assert infer == "dune|regular|gpu|gpu1|128|04:00:00"
    # The third stage starts on the first outputs, and its job may end before the last is there.
    assert set(later) == {"dune|shared|cpu|cpu1|4|00:30:00"}
    names = [slurm("sacct", "-nXP", "--format=JobName", "-j", job) for job in cluster.jobs()]
    packs = [name.split(".")[:2] for name in names]
    assert packs[:2] == [["it_s_1_x_", "convert-0001"], ["it_s_1_x_", "infer-0001"]]
    # Its packs are submitted in any order.
    assert packs[2][1].startswith("stand_in_caf-000")
    assert "Nothing to be done" in kit.snakemake(cluster.folder, *NERSC)


# With the module's mark, this puts it in the group `slurm_wide`.
@pytest.mark.xdist_group("wide")
def test_a_pack_commits_ahead_of_its_deadline_with_no_signal(cluster):
    cluster.set(gpu_qos="shared", gpu_constraint="wide")
    profile = cluster.folder / "nersc/profile.yaml"
    text = profile.read_text().replace("    slurm_extra: ?extra(gpu_minutes)\n", "")
    profile.write_text(text.replace("?gpu_minutes", "1 if attempt == 1 else 60"))
    cluster.faults.set(rules=[Rule("wait", nth_batch=2, until=cluster.gate)], fixed="all")
    kit.edit(cluster.folder, flow2supera={"parallel": 2})
    controller = cluster.start()
    wait_for(
        lambda: cluster.jobs("infer")[1:] or controller.poll() is not None, "a second job", 500
    )
    cluster.gate.touch()
    cluster.finishes_with_no_batch_repeated()
    assert cluster.says(cluster.jobs("infer")[0], "stopped ahead of its time limit")
    logs = sorted(cluster.folder.glob(".snakemake/spineboard/*/logs/infer-0001.*.log"))
    first, second = (log.read_text() for log in logs)
    assert "time limit is near" in first and "SIG" not in first and "2 of 2 finished" in second


@pytest.mark.extended
def test_a_pack_is_warned_of_a_shortened_limit(cluster):
    cluster.set(gpu_qos="shared")
    job = cluster.start_and_pause()
    asked = slurm("scontrol", "show", "job", job)
    assert "gres/gpu=1" in asked and "CPUs/Task=32" in asked and "scratch" in asked
    # This brings the limit inside the warning's three minutes.
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=3")
    cluster.finishes_with_no_batch_repeated()
    assert len(cluster.jobs("infer")) == 2
    [log] = cluster.folder.glob(f".snakemake/slurm_logs/rule_infer/*/{job}.log")
    assert "the next submission continues" in log.read_text()
    assert cluster.says(job, "stopped ahead of its time limit")


def test_a_preempted_pack_is_submitted_again(cluster):
    cluster.set(gpu_qos="preempt")
    job = cluster.start_and_pause()
    urgent = "-A dune -q regular -C gpu --gpus=4 -c 128 -t 1 -o /dev/null --wrap=true"
    slurm("sbatch", *urgent.split())
    cluster.finishes_with_no_batch_repeated()
    assert len(cluster.jobs("infer")) == 2 and cluster.says(job, "was preempted")


@pytest.mark.extended
def test_a_cancelled_pack_is_submitted_again_and_then_feeds_a_rule_of_the_user_s(cluster):
    own = 'rule sizes:\n    input: wiring.products()\n    output: "sizes.txt"\n'
    with (cluster.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(f'{own}    default_target: True\n    shell: "ls {{input:q}} >{{output}}"\n')
    slurm("scancel", job := cluster.start_and_pause())
    cluster.finishes_with_no_batch_repeated()
    assert len(cluster.jobs("infer")) == 2 and cluster.says(job, "was cancelled")
    assert len((cluster.folder / "sizes.txt").read_text().splitlines()) == 2


def test_a_new_controller_shares_the_work_with_the_jobs_of_a_killed_one(cluster):
    cluster.set(gpu_qos="shared")
    cluster.start_and_pause()
    cluster.controllers[0].kill()
    cluster.start()
    logs = ".snakemake/spineboard/*/logs/infer-*.log"
    wait_for(
        lambda: any("another process has" in log.read_text() for log in cluster.folder.glob(logs)),
        "the new job to meet the old one",
    )
    cluster.gate.touch()
    cluster.finishes_with_no_batch_repeated()
    assert len(cluster.jobs("convert")) == 1


@pytest.mark.parametrize("cluster", [4], indirect=True)
def test_a_bad_node_is_left_out_of_later_submissions(cluster):
    text = "CUDA error: uncorrectable ECC error encountered"
    cluster.faults.set(rules=[Rule("raise", text=text)])
    cluster.set(gpu_qos="shared")
    kit.edit(cluster.folder, inputs=["flow/night/healthy.FLOW.hdf5"])
    # There is no other GPU node, so Slurm refuses, and the run must end.
    assert cluster.start().wait() == 1
    assert len(cluster.jobs("infer")) == 1
    assert "--exclude=gpu1" in cluster.log.read_text()
    assert agreed(cluster.folder).quarantined == []


@pytest.mark.extended
@pytest.mark.parametrize("cluster", [4], indirect=True)
def test_a_pack_that_wants_a_second_opinion_is_kept_off_its_node(cluster):
    text = "CUDA error: uncorrectable ECC error encountered"
    cluster.faults.set(rules=[Rule("raise", any_of=[3], text=text)])
    kit.edit(cluster.folder, inputs=["flow/night/healthy.FLOW.hdf5"])
    # There is no other GPU node, so Slurm refuses, and the event stays unjudged.
    assert cluster.start().wait() == 1
    said = cluster.log.read_text()
    assert "1 file left, for another node" in said and "--exclude=gpu1" in said
    assert not list(cluster.folder.glob(".snakemake/spineboard/*/bad-nodes"))
    assert agreed(cluster.folder).quarantined == []


def test_damaged_and_missing_inputs_get_no_gpu_and_then_no_job_until_asked(cluster):
    (cluster.folder / "cut.FLOW.hdf5").write_bytes(b"\x89HDF\r\n\x1a\n")
    (cluster.folder / "files.txt").write_text("cut.FLOW.hdf5\nabsent.FLOW.hdf5\n")
    kit.edit(cluster.folder, inputs="files.txt")
    for flags, submitted in ((), 1), ((), 1), (("--config", "retry_failed=true"), 2):
        assert cluster.start(*flags).wait() == 1
        assert len(cluster.jobs()) == len(cluster.jobs("convert")) == submitted
        assert agreed(cluster.folder).unfinished == {"cut", "absent"}
    assert "the stage before finished none of its files" in cluster.log.read_text()


def test_once_the_brake_has_stopped_a_stage_its_later_packs_are_not_submitted(cluster):
    cluster.set(cpu_qos="shared", cpu_files_per_job=1, gpu_files_per_job=1)
    kit.add_inputs(cluster.folder, {"own/a": "T", "own/b": "T"})
    converter = kit.load(cluster.folder).config.flow2supera.command
    hold_b = f'case "$*" in *b.FLOW*) until [ -e {cluster.gate} ]; do sleep 0.2; done;; esac'
    (script := cluster.gate.with_name("convert.sh")).write_text(f'{hold_b}\n{converter} "$@"\n')
    tools = {"flow2supera": {"command": f"sh {script}"}, "spine": {"command": "no-such-spine"}}
    kit.edit(cluster.folder, inputs="flow/own/*.hdf5", brake_after=1, **tools)
    controller = cluster.start()
    brakes = ".snakemake/spineboard/*/brakes/infer.json"
    wait_for(lambda: any(cluster.folder.glob(brakes)) or controller.poll(), "the brake")
    cluster.gate.touch()
    assert controller.wait() == 1
    assert (len(cluster.jobs("convert")), len(cluster.jobs("infer"))) == (2, 1)
    assert "the brake has stopped infer" in cluster.log.read_text()
