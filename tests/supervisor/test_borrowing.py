"""Real SPINE, and files with no good event of their own."""

import json
import re
import shutil

import h5py
import pytest

from kit import campaign as kit
from kit.agreement import agreed, command
from kit.compare import differences
from kit.spine import Faults, Rule, make_input, write_config
from kit.wrapper import Job, wait_for
from quarantine.scenes import run_script
from spineboard_demo import detector, larcv_file

pytestmark = pytest.mark.slow

SPARSE = "LELLEL"


@pytest.mark.extended
def test_calls_that_share_a_state_lend_each_other_escorts(tmp_path, clean):
    gate, state = tmp_path / "gate", tmp_path / "state"
    lender = Job(tmp_path / "lender", "TTTT", [Rule("wait", until=gate)], batch_size=4)
    sparse = Job(tmp_path / "sparse", SPARSE, batch_size=4)
    single = Job(tmp_path / "single", "T", [Rule("segfault", any_of=[0])], batch_size=4)
    make_input(lender.source, "TTTT", first_event=100)
    lender.state = sparse.state = single.state = state

    with lender.start() as lending:
        try:
            wait_for(lambda: lender.faults.fired, "the lender")
            waiting = sparse.start()
            assert any("waiting for another file" in line for line in waiting.stdout)
        finally:
            gate.touch()
        said = waiting.communicate()[0]
        assert (waiting.returncode, lending.wait()) == (0, 0), said
    assert differences(sparse.output, clean(SPARSE)) == []
    assert all(max(batch.events) >= 100 for batch in sparse.faults.batches if batch.finished)

    # With the kept escorts lost, as under release 1.0.0, a finished file lends.
    (state / "escorts-infer.json").unlink()
    assert "0 events written, 1 quarantined" in single.run()
    with h5py.File(single.output) as file:
        assert len(file["events"]) == 0
    [row] = json.loads(
        command(tmp_path, "quarantine", "list", "--format=json", "--state", state)[1]
    )
    text = command(tmp_path, "quarantine", "show", row["id"], "--state", state)[1]
    assert "beside an escort borrowed from in.h5" in text
    assert command(tmp_path, "verify", "--state", state)[0] == 0


@pytest.mark.parametrize("dataset", [pytest.param("hdf5", marks=pytest.mark.extended), "larcv"])
def test_the_bundle_of_a_sparse_guilty_event_passes_after_the_fix(tmp_path, dataset):
    faults = Faults(tmp_path / "faults", rules=[Rule("segfault", any_of=[7])])
    folder = kit.make(tmp_path / "campaign", {}, inputs=["in/*"], flow2supera=None)
    write_config(folder / "spine.yaml", workers=0, dataset=dataset)
    (folder / "in").mkdir()
    for name, letter, event in ("a", "T", 1), ("b", "L", 7):
        if dataset == "hdf5":
            make_input(folder / f"in/{name}.h5", letter, event)
        else:
            entry = larcv_file.Entry(event, event, 0, detector.voxels(letter, event))
            larcv_file.write(folder / f"in/{name}.root", larcv_file.DATA_IMAGE, [entry])
    kit.run_here(folder, faults.env)
    [row] = agreed(folder).quarantined
    export = ("quarantine", "export", row["id"], "--no-run")
    assert command(folder, *export, tmp_path / "bundle")[0] == 0
    faults.set()
    assert run_script(tmp_path / "bundle", faults.env).returncode == 0
    assert faults.batches[-1].events == [7, 1]

    next(folder.glob("in/a.*")).unlink()
    assert "The bundle has no escort" in command(folder, *export, tmp_path / "lonely")[2]


def test_a_file_waits_for_the_rest_of_its_pack_and_a_lost_event_folds_back(tmp_path, clean):
    folder, faults = tmp_path / "campaign", Faults(tmp_path / "faults")
    for name, pattern in {"a": SPARSE, "b": "P", "c": "TT"}.items():
        make_input(folder / f"in/{name}.h5", pattern)
    write_config(folder / "spine.yaml", batch_size=4)
    (folder / "config.yaml").write_text("inputs: [in/*.h5]\nspine: {config: spine.yaml}\n")
    said = "\n".join(kit.run_here(folder, faults.env))
    assert "a [infer]: waits for another file" in said
    account = agreed(folder)
    assert (account.code, len(account.quarantined)) == (0, 1)
    assert differences(folder / "results/a.MLRECO_SPINE.hdf5", clean(SPARSE)) == []

    moved = shutil.move(folder, tmp_path / "moved")
    faults.set(fixed="P")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in faults.env.items():
            patch.setenv(name, value)
        assert command(moved, "quarantine", "retry", "--all")[0] == 0
    assert not agreed(moved).quarantined
    assert differences(moved / "results/b.MLRECO_SPINE.hdf5", clean("P")) == []


@pytest.mark.extended
def test_with_a_job_per_file_one_run_finishes_whatever_the_order(tmp_path):
    folder = kit.make(tmp_path, {"a": "LEL", "b": "X", "c": "TT"})
    rules = re.findall(r"localrule (convert|infer)", kit.snakemake(folder, "--cores", "1"))
    assert rules == ["convert"] * 3 + ["infer"] * 3
    account = agreed(folder)
    assert (account.status["events"]["written"], len(account.quarantined)) == (5, 1)
