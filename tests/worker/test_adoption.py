"""Products that were there before spineboard: made here by a run whose traces are then removed."""

import shutil

import pytest

from kit import campaign as kit
from spineboard import status
from spineboard.campaign import backlog, repair
from spineboard.commands import verify
from spineboard.core import messages
from spineboard.state.summary import read_summary

PATTERNS = {"whole": "TTDT", "short": "TT"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = kit.make(tmp_path_factory.mktemp("finished"), PATTERNS)
    kit.run_here(folder)
    kit.disown(folder)
    kit.add_inputs(folder, PATTERNS | {"short": "TTTTT"})
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "campaign")


def adopt(folder):
    campaign, log = kit.load(folder), folder / "adoption.log"
    log.write_text("")
    with messages.shown(log):
        repair.repair_and_adopt(campaign, backlog.find(campaign).to_adopt)
    return campaign, log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("keep_larcv", [True, False])
def test_whole_outputs_are_adopted_and_short_ones_reported(folder, tmp_path, keep_larcv):
    output = folder / "results/whole.MLRECO_SPINE.hdf5"
    output.symlink_to(output.rename(tmp_path / "rescued.hdf5"))
    for larcv in [] if keep_larcv else list(folder.glob("results/*.root")):
        larcv.unlink()
    before = {path: path.lstat().st_ctime_ns for path in folder.glob("results/*.*")}
    campaign, said = adopt(folder)
    assert before == {path: path.lstat().st_ctime_ns for path in folder.glob("results/*.*")}
    assert "is short: it holds 2 events, and its input should give 5. Move or delete" in said
    found = status.collect(campaign)
    assert (found["files"]["complete"], found["files"]["failed"]) == (1, 1)
    assert (found["events"]["written"], found["events"]["dropped"]) == (3, 1)
    assert [v.name for v in verify.verdicts(campaign) if verify.describe(v)] == ["short"]
    left = backlog.find(campaign)
    assert left.work == {"convert": [], "infer": []}
    assert (left.to_adopt, [file.name for file in left.held]) == ([], ["short"])


@pytest.mark.slow
def test_spine_takes_only_a_whole_larcv_file_and_a_deleted_short_one_is_made_again(folder):
    for output in folder.glob("results/*.hdf5"):
        output.unlink()
    kit.snakemake(folder, "-c1", status=1)
    assert [path.name for path in folder.glob("results/*.hdf5")] == ["whole.MLRECO_SPINE.hdf5"]
    (folder / "results/short.LARCV.root").unlink()
    kit.run_here(folder, stages=["convert"])
    made = read_summary(folder / "results/tmp/spineboard/convert/short")
    assert (made["status"], made["adopted"], made["written"]) == ("complete", False, 5)


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "other kind"])
def test_an_unreadable_output_is_refused(folder, damage):
    output = folder / "results/whole.MLRECO_SPINE.hdf5"
    flow = (folder / "flow/whole.FLOW.hdf5").read_bytes()
    output.write_bytes(output.read_bytes()[:3000] if damage == "cut" else flow)
    assert "whole: the existing output was not adopted" in adopt(folder)[1]
