"""Campaigns as sides: their records, their crashes, and what they have not finished."""

import dataclasses
import re
import shutil
from pathlib import Path

import h5py
import pytest

from compat import released
from kit import made_up
from kit import toy as toys
from spineboard import SpineboardError
from spineboard.comparison import result as result_types
from spineboard.comparison.result import EventCounts, FileCounts
from spineboard_demo.products import header

# Row 3 of `lossy` crashes the converter, and row 5 the network.
FILES = {"healthy": "TTDT", "lossy": "TDTXTPT", "none": "DD"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A campaign with both bugs, and one with both fixed."""
    folder = tmp_path_factory.mktemp("campaigns")
    with pytest.MonkeyPatch.context() as patch:
        toys.install(patch)
        for name, fixed in ("buggy", ""), ("fixed", "XP"):
            toy = toys.ToyCampaign.make(folder / name, FILES)
            toy.fix(fixed)
            toy.run()
    return folder


@pytest.fixture
def campaigns(made, tmp_path, monkeypatch):
    toys.install(monkeypatch)
    names = "buggy", "fixed"
    return [toys.ToyCampaign(shutil.copytree(made / name, tmp_path / name)) for name in names]


def left_out(result):
    return [(row.file, row.side, row.why) for row in result.left_out]


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def delivered(toy, folder):
    """Copy the outputs alone, under other names."""
    folder.mkdir()
    for number, name in enumerate(FILES):
        shutil.copy(toy.output(name), folder / f"{number}.h5")
    return folder


def test_crashes_that_were_fixed_or_are_new_are_named_at_either_stage(compare, campaigns, tmp_path):
    buggy, fixed = campaigns
    before = listing(tmp_path)
    result = compare(buggy.path, fixed.path)
    assert listing(tmp_path) == before
    # The recovered row has shifted the later entries.
    assert result.events == EventCounts(7, changed=0, beyond_noise=0, only_old=0, only_new=2)
    lost = [(event.file, event.stage, event.trigger_id) for event in result.fixed]
    assert lost == [("lossy", "convert", 3), ("lossy", "infer", 5)]
    assert (result.verdict, result.reasons, result.broken) == ("different", ["fixed"], [])
    assert (result.files, result.paired_verdict) == (FileCounts(3, 3), "identical")
    assert result.old.seconds_per_event > 0 and result.old.bytes_per_event > 0

    back = compare(fixed.path, delivered(buggy, tmp_path / "delivery"))
    assert (back.reasons, back.left_out, back.new.kind) == (["broken"], [], "folder")
    assert [event.id for event in back.broken] == [event.id for event in result.fixed]


def test_the_records_pair_events_that_store_no_ids(compare, campaigns):
    for toy in campaigns:
        with h5py.File(toy.output("lossy"), "r+") as file:
            file["trigger"][:] = (0, 0)
            file["value"][:] = file["value"][:] + 1000 * (toy is campaigns[1])
    result = compare(*(toy.output("lossy") for toy in campaigns))
    assert (result.events.paired, len(result.fixed)) == (4, 2)
    (value,) = [quantity for quantity in result.quantities if quantity.name == "value"]
    assert value.new_mean - value.old_mean == pytest.approx(1000)


def test_stale_and_altered_outputs_are_not_the_campaigns(compare, campaigns, made):
    buggy, _ = campaigns
    with h5py.File(buggy.output("healthy"), "r+") as file:
        file["value"][0] += 1
    result = compare(made / "buggy", buggy.path)
    assert (result.verdict, left_out(result)) == ("not_comparable", [("healthy", "new", "damaged")])
    buggy.set("weights", 2)
    result = compare(made / "buggy", buggy.path)
    assert (result.verdict, result.events.paired) == ("not_comparable", 0)
    assert "weights" in result.left_out[1].detail


def test_a_published_output_that_is_gone_is_not_merely_unfinished(compare, campaigns, made):
    buggy, _ = campaigns
    buggy.output("healthy").unlink()
    result = compare(made / "buggy", buggy.path)
    assert (result.verdict, left_out(result)) == ("not_comparable", [("healthy", "new", "damaged")])


def test_a_pilot_passes_for_just_the_files_that_it_has_made(compare, campaigns, tmp_path):
    buggy, _ = campaigns
    pilot = toys.ToyCampaign.make(tmp_path / "pilot", {"healthy": FILES["healthy"]})
    assert compare(buggy.path, pilot.path).verdict == "not_comparable"
    pilot.run()
    shutil.copytree(
        buggy.path / "flow",
        pilot.path / "flow",
        ignore=shutil.ignore_patterns("he*"),
        dirs_exist_ok=True,
    )
    result = compare(buggy.path, pilot.path)
    assert (result.verdict, result.files) == ("identical", FileCounts(1, 3))
    assert left_out(result) == [("lossy", "new", "unfinished"), ("none", "new", "unfinished")]

    pilot.source("lossy").write_bytes(b"not HDF5")
    pilot.run()
    result = compare(buggy.path, pilot.path)
    assert (result.verdict, left_out(result)) == ("not_comparable", [("lossy", "new", "failed")])


def test_an_output_with_no_events_differs_from_one_with_some(compare, campaigns):
    _, fixed = campaigns
    result = compare(fixed.output("healthy"), fixed.output("none"))
    assert (result.verdict, result.reasons, result.events.only_old) == (
        "different",
        ["only_old"],
        3,
    )


def test_a_rerun_with_other_weights_is_refused(compare, campaigns):
    buggy, fixed = campaigns
    fixed.set("weights", 1.001)
    fixed.run(on_change="redo")
    with pytest.raises(SpineboardError, match="other weights"):
        compare(buggy.path, buggy.path, rerun=fixed.path)


@pytest.mark.parametrize(("release", "finished"), [("1.0.0", 5), ("1.1.0", 7)])
def test_a_campaign_of_an_earlier_release_is_a_side(compare, tmp_path, release, finished):
    folder = released.unpack(tmp_path, release=release)
    before = listing(folder)
    result = compare(folder, shutil.copytree(folder / "results", tmp_path / "outputs"))
    assert listing(folder) == before
    assert (result.paired_verdict, result.files.compared) == ("identical", finished), (
        result.left_out
    )
    assert not result.reasons and not [row for row in result.left_out if row.why == "damaged"]


@pytest.mark.parametrize("release", ["1.0.0", "1.1.0"])
def test_an_earlier_releases_output_names_its_crashes(compare, tmp_path, release):
    lossy = released.output(released.unpack(tmp_path / "old", release=release), "night/lossy")
    with h5py.File(lossy) as file:
        first = int(file["trigger"]["time_s"][0])
    # Every row but the one that is dropped.
    rows = [header(row, row, first + row) for row in (0, 2, 3, 4, 5)]
    result = compare(lossy, made_up.write(tmp_path / "whole.h5", rows))
    assert [(event.stage, event.trigger_id) for event in result.fixed] == [
        ("convert", 3),
        ("infer", 5),
    ]


def test_the_manual_names_every_field_of_the_result():
    manual = (Path(__file__).parents[2] / "docs/compare.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    kinds = filter(dataclasses.is_dataclass, vars(result_types).values())
    assert {field.name for kind in kinds for field in dataclasses.fields(kind)} - named == set()
