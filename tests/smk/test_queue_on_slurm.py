"""Jobs that size themselves and share their files, on a real Slurm with several nodes."""

import os
import re
import shutil
import time
from collections import Counter

import pytest

from kit import campaign as kit
from kit.cluster import OnSlurm, slurm
from kit.paced import Paced
from kit.spine import make_input

pytestmark = [pytest.mark.needs_slurm, pytest.mark.slow, pytest.mark.xdist_group("slurm")]


@pytest.fixture
def paced(tmp_path):
    made = []

    def make(lengths, **options):
        made.append(Paced(tmp_path, lengths, **options))
        return made[-1]

    yield make
    for each in made:
        each.stop()


def asked(job, fields):
    return slurm("sacct", "-nXP", f"--format={fields}", "-j", job)


def on_two_nodes(paced):
    """Return a campaign whose one job has two nodes, each waiting in the middle of a file."""
    campaign = paced({f"f{number}": 3 for number in range(8)}, parallel=1)
    campaign.ask_for_cpus(4)
    campaign.set(gpu_constraint="wide", gpu_nodes=2)
    for node in "123":
        (campaign.folder / f"hold-wide{node}").touch()
    campaign.start()
    campaign.wait_for(lambda: len(campaign.records("held")) == 2, "both nodes")
    return campaign


def test_a_lost_node_costs_its_job_only_the_open_parts(paced):
    campaign = on_two_nodes(paced)
    lost, left = sorted(campaign.records("held"), key=lambda r: r["node"], reverse=True)
    campaign.lose(lost)
    for hold in campaign.folder.glob("hold-*"):
        hold.unlink()
    campaign.finishes()
    assert "It asks for 2 nodes" in campaign.log.read_text()
    assert lost["job"] == left["job"] and lost["node"] != left["node"]
    assert campaign.repeats() <= Counter([lost["name"]])
    by_that_job = [r for r in campaign.records("event") if r["job"] == left["job"]]
    assert len({r["name"] for r in by_that_job if r["node"] == left["node"]} - {lost["name"]}) == 7


def test_a_job_takes_other_packs_and_late_inputs_and_a_queued_one_is_cancelled(paced):
    lengths = {f"f{number:02}": 2 + number // 11 * 30 for number in range(12)}
    campaign = paced(lengths, parallel=1)
    campaign.ask_for_cpus(4)
    (hold := campaign.folder / "hold-gpu1").touch()
    campaign.start()
    # The first job has the only GPU node, so the second stays in the queue.
    campaign.wait_for(lambda: campaign.records("held") and campaign.jobs()[1:], "two jobs")
    whole, growing = (make_input(campaign.folder / f"in/{n}.h5", "TT") for n in ("late", "growing"))
    os.utime(whole, (time.time() - 600,) * 2)
    campaign.wait_for(lambda: "takes 1 new input: late." in campaign.log.read_text(), "the input")
    growing.unlink()
    hold.unlink()
    lengths["late"] = 2
    campaign.finishes()
    assert re.search(r"(?m)^Files +13\n  complete +13$", campaign.log.read_text())
    first, second = campaign.jobs()
    assert {record["job"] for record in campaign.records("event")} == {first}
    assert asked(second, "State").startswith("CANCELLED") and not campaign.repeats()
    assert asked(second, "ElapsedRaw") == "0"


def test_gpu_work_starts_while_a_file_is_still_being_converted(tmp_path):
    folder, gate = tmp_path / "campaign", tmp_path / "gate"
    kit.make(folder, {"a": "T", "b": "T", "c": "T"}, flow2supera={"parallel": 3})
    converter = kit.load(folder).config.flow2supera.command
    hold_c = f'case "$*" in *c.FLOW*) until [ -e {gate} ]; do sleep 0.2; done;; esac'
    (script := tmp_path / "convert.sh").write_text(f'{hold_c}\n{converter} "$@"\n')
    kit.edit(folder, flow2supera={"command": f"sh {script}"}, spine={"parallel": 1})
    campaign = OnSlurm(folder, tmp_path / "controller.log")
    campaign.ask_for_cpus(4)
    try:
        campaign.start()
        campaign.wait_for(lambda: any(folder.glob("results/*.MLRECO_SPINE.hdf5")), "an output")
        assert not (folder / "results/c.LARCV.root").exists()
        gate.touch()
        campaign.finishes()
    finally:
        gate.touch()
        campaign.stop()
    assert len(campaign.jobs("convert")) == len(campaign.jobs("infer")) == 1


def test_a_queued_job_is_cancelled_when_a_killed_controller_s_job_has_done_its_files(paced):
    campaign = paced({"a": 2, "b": 2}, parallel=1)
    (hold := campaign.folder / "hold-gpu1").touch()
    killed = campaign.start()
    campaign.wait_for(lambda: campaign.records("held") and campaign.jobs(), "a job")
    killed.kill()
    campaign.start()
    campaign.wait_for(lambda: campaign.jobs()[1:], "another job")
    # A real queue does not start it the moment that the first has ended.
    slurm("scontrol", "update", f"JobId={campaign.jobs()[1]}", "StartTime=now+60")
    hold.unlink()
    campaign.finishes()
    assert asked(campaign.jobs()[1], "State").startswith("CANCELLED") and not campaign.repeats()


@pytest.mark.extended
def test_a_new_controller_hands_a_lost_node_s_file_to_the_rest_of_the_old_job(paced):
    campaign = on_two_nodes(paced)
    lost, left = sorted(campaign.records("held"), key=lambda r: r["node"], reverse=True)
    campaign.controllers[0].kill()
    profile = campaign.folder / "nersc/profile.yaml"
    profile.write_text(profile.read_text().replace("--licenses", "--hold --licenses"))
    campaign.start()
    campaign.wait_for(lambda: campaign.jobs()[1:], "another job")
    campaign.lose(lost)
    # The survivor finishes one file, which shows that the old run is alive, and waits in the next.
    (campaign.folder / f"pass-{left['name']}").touch()
    campaign.wait_for(lambda: "has gone silent" in campaign.log.read_text(), "the silence")
    for hold in campaign.folder.glob("hold-*"):
        hold.unlink()
    campaign.finishes()
    assert {record["job"] for record in campaign.records("event")} == {left["job"]}


@pytest.mark.extended
def test_a_braked_stage_gets_no_job_then_one_for_one_file_and_then_the_rest(paced):
    campaign = paced(dict.fromkeys("abcd", 1), parallel=1)
    folder, tool = campaign.folder, campaign.folder / "tool.py"
    tool.write_text(f"import os\nif os.path.exists('broken'): import no_such\n{tool.read_text()}")
    (folder / "broken").touch()
    kit.edit(folder, brake_after=2)

    def tried():
        return sum(campaign.hooked.summary(name) is not None for name in "abcd")

    assert (campaign.start().wait(), tried()) == (1, 2), campaign.log.read_text()
    jobs = len(campaign.jobs())
    assert (campaign.start().wait(), len(campaign.jobs())) == (1, jobs)
    kit.edit(folder, recovery={"first_pause_seconds": 0})
    assert (campaign.start().wait(), len(campaign.jobs()), tried()) == (1, jobs + 1, 3)
    (folder / "broken").unlink()
    campaign.start()
    campaign.finishes()


def test_a_run_whose_folder_is_deleted_ends_and_the_next_one_finishes(paced):
    campaign = paced({"a": 2, "b": 2}, parallel=1)
    (hold := campaign.folder / "hold-gpu1").touch()
    controller = campaign.start()
    campaign.wait_for(lambda: campaign.records("held"), "a job")
    shutil.rmtree(campaign.folder / ".snakemake/spineboard")
    assert controller.wait(60) == 1
    said = campaign.log.read_text()
    assert "has been deleted" in said and "Traceback" not in said
    hold.unlink()
    campaign.start()
    campaign.finishes()
