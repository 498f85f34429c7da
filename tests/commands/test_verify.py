"""Each check is shown to fail, by a fault that the checks before it cannot see."""

import faulthandler
import shutil
import signal

import h5py
import pytest

from kit.campaign import disown
from kit.finished import finished_copy, original
from kit.state import problems, summaries
from kit.wrapper import Job
from spineboard.campaign.adoption import adopt
from spineboard.core import durable
from spineboard.core.fingerprint import fingerprint
from spineboard.formats import spine_hdf5
from spineboard.state.summary import write_summary
from spineboard_demo.flow_file import write_flow

LOSSY = "night/lossy"


@pytest.fixture
def folder(tmp_path_factory, capsys):
    return finished_copy(tmp_path_factory, capsys)


def republish(folder, stage="infer"):
    """Make the summary vouch for the output as it is now, as a faulty merge would."""
    output = folder.task(LOSSY, stage).output
    facts = {"size": output.stat().st_size, "adler32": durable.adler32(output)}
    [old] = folder.summary(LOSSY, stage)["publications"]
    folder.edit(
        LOSSY, stage, publications=[old | facts | {"fingerprint": fingerprint(output)}], stamps={}
    )
    if stage == "convert":
        read = [{"path": str(output), "fingerprint": fingerprint(output)}]
        folder.edit(LOSSY, inputs={"source": read}, stamps={})


def remerge(*slices):
    def fault(folder):
        output = folder.task(LOSSY).output
        old = output.rename(output.with_suffix(".old"))
        spine_hdf5.merge([spine_hdf5.Slice(old, *ends) for ends in slices], output)
        spine_hdf5.write_record(output, spine_hdf5.read_record(old))
        republish(folder)

    return fault


def rewrite(change):
    def fault(folder):
        with h5py.File(folder.task(LOSSY).output, "r+") as file:
            change(file)
        republish(folder)

    return fault


def restate(**changes):
    def fault(folder):
        output = folder.task(LOSSY).output
        spine_hdf5.write_record(output, spine_hdf5.read_record(output) | changes)
        republish(folder)

    return fault


def edit(stage, **changes):
    return lambda folder: folder.edit(LOSSY, stage, **changes)


def flip_a_bit(stage):
    def fault(folder):
        output = folder.task(LOSSY, stage).output
        content = bytearray(output.read_bytes())
        content[len(content) // 2] ^= 1
        output.write_bytes(content)

    return fault


def rot(folder):
    """As if a bit had flipped on the disk, which changes no stamp."""
    [old] = folder.summary(LOSSY)["publications"]
    folder.edit(LOSSY, publications=[old | {"adler32": "0badc0de"}])


def blame_another_row(folder):
    [event] = folder.summary(LOSSY)["quarantined"]
    folder.edit(LOSSY, quarantined=[event | {"flow_row": 5}])


def renumber(folder):
    spine_hdf5.write_scalars(folder.task(LOSSY).output, "index", range(7))
    republish(folder)


def truncate_larcv(folder):
    output = folder.task(LOSSY, "convert").output
    output.write_bytes(output.read_bytes()[:2000])
    republish(folder, "convert")


def wrong_row_and_no_larcv(folder):
    folder.task(LOSSY, "convert").output.unlink()
    folder.edit(LOSSY, "convert", dropped=[3])


def replace_input(pattern):
    return lambda folder: write_flow(folder.task(LOSSY, "convert").source, pattern)


FAULTS = {
    "convert: 10 entries are not 8 written + 0 dropped": edit("convert", dropped=[]),
    "entries 4 are counted twice": edit("convert", dropped=[4]),
    "entries 12 are counted, but": edit("convert", dropped=[12]),
    "7 entries, but its input has 8": edit("infer", entries=7, written=6),
    "entry 5 is flow row 7, not 5": blame_another_row,
    "stale at convert: its input": replace_input("T" * 10),
    "trigger ids are not those of its rows": edit("convert", dropped=[3]),
    "infer: event 2 of the output has trigger id 3, not 2": wrong_row_and_no_larcv,
    "LARCV.root has": flip_a_bit("convert"),
    "has changed since it was published": flip_a_bit("infer"),
    "but was published with": rot,
    "is truncated": truncate_larcv,
    "holds 6 events, not 7": remerge((0, 6)),
    "has index 1, not 0": remerge((1, 2), (0, 1), (2, 7)),
    "has index 0, not 1": remerge((0, 1), (0, 1), (2, 7)),
    "has index 5, not 6": renumber,
    "is not marked complete": rewrite(lambda file: file["info"].attrs.modify("complete", False)),
    "lacks spineboard's record": rewrite(lambda file: file["info"].attrs.pop("spineboard")),
    "lacks entries [] of 8, not [5]": restate(missing=[]),
    "lacks flow rows [4], not [2, 4]": restate(dropped_upstream=[]),
    "is missing": lambda folder: folder.task(LOSSY).output.unlink(),
}


def test_a_sound_campaign_adds_up(folder):
    said = folder.command("verify")
    assert said == "Verified 4 of 4 files: 23 events = 18 written + 3 dropped + 2 quarantined.\n"


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_found_in_its_file_alone(folder, message):
    FAULTS[message](folder)
    said = folder.command("verify", status=3)
    assert any(line.startswith(LOSSY) and message in line for line in said.splitlines()), said
    assert "Verified 3 of 4" in said


def test_a_file_that_crashes_its_reader_is_the_only_one_that_is_wrong(folder, monkeypatch):
    def crash_on_one(path, events, verify=spine_hdf5.verify):
        if path.name.startswith("lossy"):
            faulthandler.disable()
            signal.raise_signal(signal.SIGSEGV)
        verify(path, events)

    monkeypatch.setattr(spine_hdf5, "verify", crash_on_one)
    said = folder.command("verify", status=3)
    assert said.startswith(f"{LOSSY}: reading its input or its products ended the process (Segm")
    assert "Verified 3 of 4" in said


def test_an_unfinished_file_is_neither_wrong_nor_verified(folder):
    write_flow(folder.path / "flow/late.FLOW.hdf5", "TT")
    said = folder.command("verify", status=75)
    assert "late: not finished (waiting at convert)" in said
    assert "Verified 4 of 5" in said


@pytest.mark.parametrize("larcv", ["kept", "deleted", "unrecorded"])
def test_an_adopted_output_is_checked_against_its_flow_file(folder, larcv):
    campaign, output = folder.campaign, folder.task("night").output
    disown(folder.path)
    if larcv == "deleted":
        folder.task("night", "convert").output.unlink()
    folder.configure(inputs=["flow/night.FLOW.hdf5"])
    assert "a run adopts it" in folder.command("verify", status=75)
    adopt(campaign, *folder.campaign.files())
    if larcv == "unrecorded":
        shutil.rmtree(folder.task("night", "convert").state)
    said = folder.command("verify")
    assert "5 events = 5 written" in said
    assert ("Checked in part" in said) == (larcv == "unrecorded")
    old = output.rename(output.with_suffix(".old"))
    spine_hdf5.merge([spine_hdf5.Slice(old, 1, 5), spine_hdf5.Slice(old, 0, 1)], output)
    adopt(campaign, *folder.campaign.files())
    assert "Wrong: 1 file" in folder.command("verify", status=3)


def test_a_state_folder_is_checked_without_a_config(folder, tmp_path_factory, tmp_path):
    assert problems(original(tmp_path_factory.getbasetemp()).campaign.state_root) == []
    root = folder.campaign.state_root
    assert "Verified 4 of 4" in folder.command("verify", "--state", root)
    folder.edit("sparse", status="failed")
    assert problems(root) == ["sparse: not finished (failed at infer)"]
    assert "holds no state" in folder.command("verify", "--state", tmp_path, status=2)


@pytest.mark.slow
def test_a_users_selection_is_what_must_be_accounted_for(tmp_path):
    selection = {"io.loader.dataset.entry_list": [1, 3, 4, 6]}
    job = Job(tmp_path, "TTTTTTTT", workers=0, **selection)
    job.run()
    assert problems(job.state) == []
    [(state, result)] = summaries(job.state)
    write_summary(state, result | {"selection": [1, 3, 5, 6]})
    [problem] = problems(job.state)
    assert "event 2" in problem and "4, not 5" in problem
