"""Today's code opens and finishes what release 1.1.0 left. released.py lists the states."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import spineboard
from compat.released import (
    environment,
    launch,
    output,
    printed,
    products,
    report_data,
    retry,
    unpack,
)
from kit.agreement import agreed
from kit.campaign import snakemake
from kit.compare import differences
from kit.csv_files import ana_files, clean_ana_files
from spineboard.core import journal_records
from spineboard.core.fingerprint import fingerprint
from spineboard.state import journal

FINISHED = ["healthy", "sparse", "night/lossy", "folded"]
# Users have written these down. `printed` has all the others.
BAD_ROW, REDUCED, NO_TRACK, IN_RETRY = "q05b235c55", "q96b312148", "q973df6ecc", "q28d73fe01"
SPARSE_BATCH = "c7c5a0cbd9"
CAUSES = {
    "ke49ddcdde": ("s539f18b0b", ["held"]),
    "k203f0869d": ("s3cfa60198", ["held_tracks"]),
    "k14999198f": ("s824e0418c", ["no_caf"]),
    "k96f77a032": (None, ["on_trial", "referred"]),
}
LISTS = {"quarantined": [], "recovered": ["--recovered"], "folded_back": ["--folded-back"]}
# The entries that crash SPINE in the files that it has not finished.
GUILTY = {"held": [5, 10, 12, 17], "on_trial": [6], "referred": [5]}


@pytest.fixture
def campaign(tmp_path):
    return unpack(tmp_path, release="1.1.0")


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """One copy for the tests that only read."""
    return unpack(tmp_path_factory.mktemp("untouched"), release="1.1.0")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("clean"), "clean", release="1.1.0")


def as_then(today, then):
    """Today's value, less the fields that 1.1.0 did not have."""
    if isinstance(today, dict) and isinstance(then, dict):
        return {key: as_then(today[key], then[key]) for key in then if key in today}
    if isinstance(today, list) and isinstance(then, list) and len(today) == len(then):
        return [as_then(*pair) for pair in zip(today, then, strict=True)]
    return today


def by_id(rows):
    # A file that 1.1.0's limit held need not count as failed under today's.
    return {row["id"]: {k: v for k, v in row.items() if k != "file_status"} for row in rows}


def assert_same_rows(today, then):
    today, then = by_id(today), by_id(then)
    assert today.keys() == then.keys()
    assert as_then(today, then) == then


def assert_like_clean(folder, clean, name, without=()):
    assert differences(output(folder, name), clean / name / "output.hdf5", without) == []
    assert ana_files(output(folder, name)) == clean_ana_files(clean / name, without)


def remove(folder, name):
    """Take a file out of the campaign, with its products and its state."""
    for path in sorted(folder.rglob(f"*{name}*"), reverse=True):
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def retried(folder, *words):
    return json.loads(retry(folder, *words, "--format", "json"))


def outcomes(result):
    return {row["id"]: row["outcome"] for row in result["events"]}


def rows_in(folder, name, kind):
    """The flow rows in one output of an added stage."""
    lines = (folder / f"results/{name}.{kind}.txt").read_text().splitlines()
    return [int(line.split()[0]) for line in lines]


def assert_added_stages_have(folder, name, count, lost_to_spine=(), lost_to_tracks=()):
    reco = [row for row in range(count) if row not in lost_to_spine]
    tracks = [row for row in range(count) if row not in lost_to_tracks]
    assert rows_in(folder, name, "TRACKS") == rows_in(folder, name, "SIZES") == tracks
    assert rows_in(folder, name, "CAF") == reco
    assert rows_in(folder, name, "FLAT") == [row for row in reco if row in tracks]


def test_status_gives_the_same_account_and_nothing_is_stale(untouched):
    then, account = printed(untouched)["status"], agreed(untouched)
    same = ("total", "of_which", "unfinished", "events", "provenance", "mixed_provenance", "stale")
    for key in same:
        assert as_then(account.status[key], then[key]) == then[key], key
    assert account.stale == {}
    assert account.unfinished == {*GUILTY, "held_tracks", "no_caf"}
    files = account.status["files"]
    assert (files["complete"], files["with_losses"], files["running"]) == (3, 2, 0)


def test_each_files_story_and_logs_can_be_read(untouched, ask):
    for file in spineboard.open_campaign(untouched).files():
        story = json.loads(ask(untouched, "status", file.name, "--format", "json", status=None))
        assert story["state"] == file.state
        assert all(stage["attempts"] for stage in story["stages"] if stage["stage"] == "convert")
    assert "there is no second trigger" in ask(untouched, "log", "no_caf", "--stage", "caf")


@pytest.mark.parametrize("kind", LISTS)
def test_the_lists_keep_every_row_and_field(untouched, ask, kind):
    today = json.loads(ask(untouched, "quarantine", "list", "--format", "json", *LISTS[kind]))
    assert_same_rows(today, printed(untouched)[kind])
    assert [vars(row) for row in getattr(spineboard.open_campaign(untouched), kind)()] == today


def test_the_veto_list_is_the_same(untouched, ask):
    today = json.loads(ask(untouched, "quarantine", "veto", "--format", "json"))
    assert_same_rows(today, printed(untouched)["veto"])


@pytest.mark.parametrize("kind", LISTS)
def test_every_id_and_signature_is_still_an_argument(untouched, ask, kind):
    rows, campaign = printed(untouched)[kind], spineboard.open_campaign(untouched)
    for row in rows:
        assert row["signature"] in ask(untouched, "quarantine", "show", row["id"])
        assert campaign.find(row["id"][:6]).id == row["id"]
    for signature in {row["signature"] for row in rows}:
        ids = {row["id"] for row in rows if row["signature"] == signature}
        flags = ["--format", "json", "--signature", signature[:6], *LISTS[kind]]
        assert set(by_id(json.loads(ask(untouched, "quarantine", "list", *flags)))) == ids
        assert {row.id for row in getattr(campaign, kind)(signature=signature)} == ids


@pytest.mark.slow
def test_every_cause_is_still_an_argument_of_only(campaign):
    then = printed(campaign)["status"]["causes"]
    assert {cause["id"]: (cause["signature"], cause["files"]) for cause in then} == CAUSES
    names = [*CAUSES, *(signature for signature, _ in CAUSES.values() if signature)]
    # `only` refuses any name that chooses no file.
    choice = [f"only=[{', '.join(names)}]", "retry_failed=true"]
    assert "5 of 10 files to do" in snakemake(
        campaign, "-n", "--config", *choice, env=environment()
    )


def test_fingerprints_are_worked_out_as_they_were(untouched):
    kinds = {"convert": "LARCV.root", "infer": "MLRECO_SPINE.hdf5", "tracks": "TRACKS.txt"}
    published = [row for row in printed(untouched)["hashes"] if row["fingerprint"]]
    assert len(published) == 31
    for row in published:
        product = untouched / f"results/{row['name']}.{kinds.get(row['stage'], 'CAF.txt')}"
        assert fingerprint(product) == row["fingerprint"], product


def test_the_python_api_reads_the_hits(untouched):
    hits = spineboard.open_campaign(untouched).hits(REDUCED)
    assert [str(charge) for charge in hits[:, 3]].count("nan") == 1


def test_show_and_the_report_tell_of_the_reduction(campaign, ask):
    assert "from 28 hits to 1" in ask(campaign, "quarantine", "show", REDUCED)
    ask(campaign, "report", "--picture-seconds", "0")
    events = {event["id"]: event for event in report_data(campaign)["events"]}
    assert events.keys() == by_id(printed(campaign)["quarantined"]).keys()
    assert events[REDUCED]["reduced"]["hits_after"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "lost",
    [
        BAD_ROW,
        NO_TRACK,
        *(pytest.param(x, marks=pytest.mark.extended) for x in (REDUCED, SPARSE_BATCH)),
    ],
)
def test_export_reproduces_a_stored_crash(untouched, tmp_path, lost):
    said = launch(untouched, "quarantine", "export", lost, tmp_path / "bundle")
    assert "The crash reproduced, with the same signature" in said


@pytest.mark.slow
def test_reduce_goes_on_from_the_stored_reduction(campaign, tmp_path):
    [path] = campaign.rglob(f"reduction-{REDUCED}.json")
    then = json.loads(path.read_text())
    said = launch(campaign, "quarantine", "reduce", REDUCED, tmp_path / "small", "--format", "json")
    today = json.loads(said)
    assert [(hit["hit"], hit["charge"]) for hit in today["hits"]] == [(*then["hits"], "nan")]
    assert today["finished"]
    assert today["other_signatures"] == []
    # A search from the start would take as many trials again.
    assert today["trials"] < 2 * then["trials"]


def test_the_products_alone_know_their_losses(campaign, ask):
    shutil.rmtree(campaign / "results/tmp")
    today = json.loads(ask(campaign, "quarantine", "list", "--format", "json"))
    assert by_id(today).keys() == {BAD_ROW, REDUCED, NO_TRACK, IN_RETRY}
    account = agreed(campaign)
    assert account.stale == {}
    assert account.unfinished.isdisjoint(FINISHED)


@pytest.mark.slow
def test_todays_defaults_finish_the_campaign(campaign, clean):
    then, finished = printed(campaign), products(campaign, FINISHED)
    # No limit helps a stage that cannot leave an event out. The other bugs all live.
    remove(campaign, "no_caf")
    snakemake(campaign, env=environment(), agree=False)

    account = agreed(campaign)
    assert (account.code, account.stale) == (0, {})
    assert by_id(then["quarantined"]).keys() <= by_id(account.quarantined).keys()
    for name, guilty in GUILTY.items():
        assert [row["entry"] for row in account.quarantined if row["file"] == name] == guilty
        assert_like_clean(campaign, clean, name, guilty)
    assert_added_stages_have(campaign, "held", 24, lost_to_spine=GUILTY["held"])
    assert_added_stages_have(campaign, "held_tracks", 12, lost_to_tracks=[1, 4, 7, 10])
    assert products(campaign, FINISHED) == finished
    # Today's files have the hashes of 1.1.0's.
    for stage, [made] in account.status["provenance"].items():
        assert made["provenance"] == then["status"]["provenance"][stage][0]["provenance"]


@pytest.mark.slow
def test_the_same_command_finishes_the_pending_retry(campaign, clean):
    [before] = [
        row["adler32"]
        for row in printed(campaign)["hashes"]
        if (row["name"], row["stage"]) == ("mid_retry", "infer")
    ]
    result = retried(campaign, "--all", "--file", "mid_retry")
    assert outcomes(result) == {IN_RETRY: "folded back"}
    assert before in [change["old_adler32"] for change in result["changed"]]
    assert_like_clean(campaign, clean, "mid_retry")
    assert_added_stages_have(campaign, "mid_retry", 5)
    assert not list(campaign.rglob("retry.json"))
    assert "mid_retry" not in agreed(campaign).unfinished


@pytest.mark.slow
def test_retry_takes_a_stored_signature(campaign):
    signature = by_id(printed(campaign)["quarantined"])[NO_TRACK]["signature"]
    result = retried(campaign, "--signature", signature, "--file", "lossy")
    assert outcomes(result) == {NO_TRACK: "folded back"}
    assert_added_stages_have(campaign, "night/lossy", 9, lost_to_spine=[1, 3, 5])


@pytest.mark.slow
@pytest.mark.extended
def test_retry_takes_stored_ids_and_folds_back_at_every_stage(campaign, clean):
    ids = [BAD_ROW, REDUCED, NO_TRACK]
    assert outcomes(retried(campaign, *ids)) == dict.fromkeys(ids, "folded back")
    assert_like_clean(campaign, clean, "night/lossy")
    assert_added_stages_have(campaign, "night/lossy", 9, lost_to_spine=[1])
    assert "night/lossy" not in agreed(campaign).unfinished


@pytest.mark.slow
@pytest.mark.extended
def test_the_commands_that_status_suggested_finish_their_files_after_a_fix(campaign, clean):
    for cause in printed(campaign)["status"]["causes"]:
        program, *words = shlex.split(cause["command"])
        assert program == "snakemake"
        snakemake(campaign, *words, env=environment(SPINEBOARD_DEMO_FIXED="all"), agree=False)
        for name in cause["files"]:
            assert (campaign / f"results/{name}.CAF.txt").is_file(), cause
    assert agreed(campaign).code == 0
    for name in ("on_trial", "referred"):
        assert_like_clean(campaign, clean, name)


def test_every_journal_record_is_of_a_kind_that_is_known_today(untouched):
    paths = untouched.rglob(journal.NAME)
    records = [record for path in paths for record in journal.Journal(path.parent).records[1:]]
    assert {"referred", "release", "borrowed", "stopped"} <= {record["t"] for record in records}
    for record in records:
        journal_records.check(record)
