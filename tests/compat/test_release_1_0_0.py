"""Today's code opens and finishes what release 1.0.0 left. released.py lists the states."""

import csv
import json

import h5py
import pytest

from compat.released import environment, output, products, report_data, retry, unpack
from kit.campaign import snakemake
from spineboard.core import journal_records
from spineboard.state import journal
from spineboard_demo import flow_file
from spineboard_demo.detector import FIRST_TRIGGER_TIME

# Each file's seed, and the flow rows in its output once `snakemake` has run.
FILES = {
    "cleaned": (0, [0, 1, 2]),
    "night/lossy": (1, [0, 2, 4, 6]),
    "folded": (2, [0, 1, 2, 3, 4]),
    "mid_fold": (3, [0, 1, 2, 3]),
    "healthy": (4, [0, 1, 2, 3, 4]),
    "adopted": (5, [0, 1, 2]),
    "half_done": (6, list(range(10))),
    "only_converted": (7, [0, 1, 2]),
}
FINISHED = ["adopted", "cleaned", "folded", "healthy"]
# Users have written these ids down.
LOST = [("q05b235c55", "night/lossy", "convert", 3), ("q96b312148", "night/lossy", "infer", 5)]
ON_ITS_WAY = ("q303c7520a", "mid_fold", "convert", 2)
STATE = ["--state", "state"]


@pytest.fixture
def campaign(tmp_path):
    return unpack(tmp_path)


@pytest.fixture
def standalone(tmp_path):
    return unpack(tmp_path, "standalone")


def named(text):
    return sorted((e["id"], e["file"], e["stage"], e["flow_row"]) for e in json.loads(text))


def rows_in(path, seed):
    """The flow rows of an output. A trigger's time tells its file as well as its row."""
    with h5py.File(path) as file:
        rows = file["run_info"]["event"].tolist()
        assert len(file["events"]) == len(rows)
        first = FIRST_TRIGGER_TIME + 10_000 * seed
        assert file["trigger"]["time_s"].tolist() == [first + row for row in rows]
    return rows


def assert_holds(folder, name, rows):
    """The output has these rows of its own flow file, each with that row's hits."""
    assert rows_in(output(folder, name), FILES[name][0]) == rows, name
    with h5py.File(folder / f"flow/{name}.FLOW.hdf5") as flow:
        hits = flow[flow_file.EVENTS]["nhit"][rows].tolist()
    with h5py.File(output(folder, name)) as file:
        found = [len(file["depositions"][event["depositions"]]) for event in file["events"]]
    assert found == hits, name


def test_status_counts_the_campaign(campaign, ask):
    found = json.loads(ask(campaign, "status", "--format", "json", status=75))
    assert found["total"] == 8
    assert found["files"]["with_losses"] == 1
    assert found["files"]["running"] == found["files"]["failed"] == 0
    assert found["of_which"]["adopted"] == 1
    assert found["unfinished"]["convert"] == 0
    assert (found["events"]["dropped"], found["events"]["quarantined"]) == (1, 2)
    assert ["half_done"] in [cause["files"] for cause in found["causes"]]
    assert not found["mixed_provenance"]


def test_status_counts_a_file_in_mid_fold_back_as_waiting(campaign, ask):
    found = json.loads(ask(campaign, "status", "--format", "json", status=75))
    assert (found["files"]["complete"], found["files"]["waiting"]) == (4, 3)
    assert found["events"]["written"] == 23


def test_the_quarantine_keeps_its_events_and_their_ids(campaign, ask):
    assert named(ask(campaign, "quarantine", "list", "--format", "json")) == LOST
    folded = named(ask(campaign, "quarantine", "list", "--folded-back", "--format", "json"))
    assert {("folded", "convert", 1), ("folded", "infer", 3)} <= {event[1:] for event in folded}
    assert "calibrate_charge" in ask(campaign, "quarantine", "show", LOST[1][0])


def vetoed(ask, folder, *words):
    rows = csv.DictReader(ask(folder, "quarantine", "veto", *words).splitlines())
    return {row["id"]: int(row["trigger_time_s"]) - FIRST_TRIGGER_TIME for row in rows}


def test_the_veto_list_has_the_lost_triggers(campaign, ask):
    found = vetoed(ask, campaign)
    found.pop(ON_ITS_WAY[0], None)
    assert found == {LOST[0][0]: 10_003, LOST[1][0]: 10_005}


def test_the_veto_list_has_a_row_that_has_not_reached_the_output(campaign, ask):
    assert vetoed(ask, campaign).get(ON_ITS_WAY[0]) == 30_002


def test_the_report_has_the_losses(campaign, ask):
    ask(campaign, "report", "--picture-seconds", "0")
    assert "5 of 8 finished" in (campaign / "report.html").read_text()
    assert {lost[0] for lost in LOST} <= {event["id"] for event in report_data(campaign)["events"]}


@pytest.mark.slow
def test_the_report_draws_the_lost_events(campaign, ask):
    ask(campaign, "report")
    ids = [event["id"] for event in report_data(campaign)["events"]]
    pictures = dict(zip(ids, report_data(campaign, "pictures"), strict=True))
    assert all(pictures[lost[0]]["points"] for lost in LOST), pictures


def test_verify_finds_nothing_wrong_before_the_campaign_goes_on(campaign, ask):
    ask(campaign, "verify", status=75)


@pytest.mark.slow
def test_snakemake_and_retry_finish_the_campaign(campaign, ask):
    finished = products(campaign, [*FINISHED, "night/lossy"])
    converted = {path: path.stat().st_mtime_ns for path in campaign.glob("results/*.LARCV.root")}
    snakemake(campaign, env=environment())
    # As 1.0.0 documents: the command that was killed finishes the fold-back.
    retry(campaign, "--all", "--file", "mid_fold")
    ask(campaign, "verify")
    for name, (_, rows) in FILES.items():
        assert_holds(campaign, name, rows)
    assert products(campaign, [*FINISHED, "night/lossy"]) == finished
    assert set(vetoed(ask, campaign)) == {lost[0] for lost in LOST}
    resumed = campaign / "results/tmp/spineboard/infer/half_done/summary.json"
    assert [attempt["written"] for attempt in json.loads(resumed.read_text())["attempts"]] == [8, 2]
    found = json.loads(ask(campaign, "status", "--format", "json"))
    assert (found["files"]["complete"], found["files"]["with_losses"]) == (7, 1)
    assert found["events"] == {"written": 37, "dropped": 1, "quarantined": 2, "checkpointed": 0}
    assert not found["mixed_provenance"]
    assert {path: path.stat().st_mtime_ns for path in converted} == converted


@pytest.mark.slow
def test_retry_folds_back_the_losses_of_both_stages(campaign, ask):
    finished = products(campaign, FINISHED)
    retry(campaign, "--all", "--file", "night/lossy")
    assert_holds(campaign, "night/lossy", [0, 2, 3, 4, 5, 6])
    assert named(ask(campaign, "quarantine", "list", "--format", "json")) == []
    assert not {lost[0] for lost in LOST} & set(vetoed(ask, campaign))
    # The other files are unfinished, so only what `verify` says of this one counts.
    assert "night/lossy" not in ask(campaign, "verify", status=None)
    assert products(campaign, FINISHED) == finished


def test_standalone_state_opens(standalone, ask):
    [lost] = json.loads(ask(standalone, "quarantine", "list", "--format", "json", *STATE))
    assert (lost["stage"], lost["entry"]) == ("infer", 2)
    assert vetoed(ask, standalone, *STATE) == {lost["id"]: 2}
    ask(standalone, "report", "--picture-seconds", "0", *STATE)
    assert [event["id"] for event in report_data(standalone)["events"]] == [lost["id"]]


@pytest.mark.slow
def test_retry_finishes_standalone_state(standalone, ask):
    ask(standalone, "verify", *STATE)
    retry(standalone, "--all", *STATE)
    ask(standalone, "verify", *STATE)
    assert rows_in(standalone / "alone.MLRECO_SPINE.hdf5", seed=0) == [0, 1, 2, 3]
    assert vetoed(ask, standalone, *STATE) == {}


@pytest.mark.slow
def test_an_output_that_a_redo_left_stale_is_named_and_made_again(tmp_path, ask):
    def charge():
        with h5py.File(output(folder, "stale")) as file:
            return file["depositions"][:].sum()

    folder = unpack(tmp_path, "stale")
    assert "1.0.0 left events of an earlier input" in ask(folder, "status", status=3)
    assert "stale at infer" in ask(folder, "verify", status=3)
    before = charge()
    snakemake(folder, "--config", "on_change=redo", env=environment())
    assert charge() == pytest.approx(100 * before, rel=1e-3)
    ask(folder, "verify")


def test_every_journal_record_is_of_a_kind_that_is_known_today(campaign):
    paths = campaign.rglob(journal.NAME)
    records = [record for path in paths for record in journal.Journal(path.parent).records[1:]]
    assert len({record["t"] for record in records}) > 10
    for record in records:
        journal_records.check(record)
    with pytest.raises(ValueError, match="number"):
        journal.Journal(campaign).append({"t": "attempt", "warm": False, "why": ""})
