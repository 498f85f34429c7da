"""Real SPINE on hardware that cannot be trusted. Nodes and GPUs are only names here."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from kit import campaign as kit
from kit.agreement import agreed, command
from kit.compare import differences
from kit.spine import Faults, Rule, make_input, write_config
from kit.wrapper import Job as Call
from kit.wrapper import wait_for
from spineboard.core.errors import TryAgain
from spineboard.policy.statistics import ALLOWED
from spineboard.runs.folder import BAD_NODES
from spineboard.worker.deferred import node_to_avoid

pytestmark = pytest.mark.slow

ECC = "CUDA error: uncorrectable ECC error encountered"
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB"
MIXED = "TLTETLLT" * 3


def rows(folder, *flags):
    return json.loads(command(folder, "quarantine", "list", "--format=json", *flags)[1])


def shown(folder, row, *flags):
    return " ".join(command(folder, "quarantine", "show", row["id"], *flags)[1].split())


def places(row):
    return [(opinion["node"], opinion["gpu"]) for opinion in row["opinions"]]


def test_a_gpu_that_crashes_one_batch_in_five_costs_only_the_guilty_event(tmp_path, clean):
    rules = [Rule("segfault", any_of=[10]), Rule("segfault", share=0.2)]
    call = Call(tmp_path, MIXED, rules, batch_size=2, workers=0)
    call.run()
    call.assert_equals(clean(MIXED), [10])
    assert sum(10 not in fault["events"] for fault in call.faults.fired) >= 5
    [row] = rows(tmp_path, "--state", call.state)
    [opinion] = row["opinions"]
    assert row["verdict"] == "unconfirmed"
    assert opinion["counted"] > 5 and opinion["controls_failed"] and opinion["chance"] <= ALLOWED
    text = shown(tmp_path, row, "--state", call.state)
    assert "beside a good event (attempts" in text and "Unconfirmed: no other GPU or node" in text


def test_a_log_that_names_the_node_convicts_only_on_two_nodes(tmp_path, clean):
    call = Call(tmp_path, MIXED, [Rule("raise", any_of=[10], text=ECC)], workers=0)
    for node in ("first", "second"):
        call.run(status=75, env={"SLURMD_NODENAME": node})
        assert call.lost == []
    call.run(env={"SLURMD_NODENAME": "first"})
    call.assert_equals(clean(MIXED), [10])
    [row] = rows(tmp_path, "--state", call.state)
    assert [node for node, _ in places(row)] == ["second", "first"]
    assert all(opinion["controls_passed"] for opinion in row["opinions"])


class Site:
    """A campaign of the file `a`, whose jobs are submitted by hand."""

    def __init__(self, folder, retries=0, neighbours=()):
        self.folder, self.faults = folder, Faults(folder / "faults")
        make_input(folder / "in/a.h5", MIXED)
        for name in neighbours:
            make_input(folder / f"in/{name}.h5", "T" * 200, first_event=100)
        write_config(folder / "spine.yaml", batch_size=4, workers=0)
        block = f"{{config: spine.yaml, parallel: {1 + len(neighbours)}}}"
        (folder / "config.yaml").write_text(f"inputs: [in/*.h5]\nspine: {block}\n")
        self.run = kit.begin(folder, retries=retries)
        self.output = folder / "results/a.MLRECO_SPINE.hdf5"

    def submit(self, node, gpus):
        place = {"SLURMD_NODENAME": node, "CUDA_VISIBLE_DEVICES": gpus}
        with mock.patch.dict("os.environ", self.faults.env | place):
            kit.job(self.run, "infer").work(1)


def test_another_gpu_clears_one_event_and_confirms_another(tmp_path, clean):
    site = Site(tmp_path)
    site.faults.set([Rule("segfault", any_of=[2], gpu="0"), Rule("segfault", any_of=[20])])
    site.submit("only", "0,1")
    agreed(tmp_path)
    assert differences(site.output, clean(MIXED), without=[20]) == []
    [row] = rows(tmp_path)
    assert (row["verdict"], places(row)) == ("confirmed", [("only", "0"), ("only", "1")])
    assert "On only, GPU 1 it failed" in shown(tmp_path, row)


@pytest.mark.extended
def test_an_event_too_large_for_one_node_goes_on_with_the_next_submission(tmp_path, clean):
    site = Site(tmp_path, retries=1)
    site.run.note("nodes/infer", "large")
    site.faults.set([Rule("raise", any_of=[10], text=OUT_OF_MEMORY)])
    with pytest.raises(TryAgain, match="1 file left, for another node"):
        site.submit("small", "0,1")
    assert node_to_avoid(site.run, site.run.pack("infer-0001")) == "small"
    assert not site.run.notes(BAD_NODES) and not rows(tmp_path)
    site.faults.set()
    before = len(site.faults.batches)
    site.submit("large", "0")
    agreed(tmp_path)
    assert differences(site.output, clean(MIXED)) == []
    assert len(site.faults.batches) - before == 1


@pytest.mark.extended
def test_an_event_too_large_only_beside_two_neighbours_is_written(tmp_path, clean):
    site, gate = Site(tmp_path, neighbours="bc"), tmp_path / "gate"
    too_large = Rule("raise", any_of=[10], crowded=True, text=OUT_OF_MEMORY)
    site.faults.set([Rule("wait", until=gate), too_large], seconds_per_batch=0.2)
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(site.submit, "only", "0")
        try:
            wait_for(lambda: site.faults.launches == 3 or job.done(), "three processes")
        finally:
            gate.touch()
        wait_for(lambda: site.output.exists() or job.done(), "the large event")
        site.faults.set()
        job.result()
    assert any(fault["action"] == "raise" for fault in site.faults.fired)
    assert agreed(tmp_path).status["events"]["written"] == len(MIXED) + 400
    assert differences(site.output, clean(MIXED)) == []
