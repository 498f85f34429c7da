import csv
import io
import re
from types import SimpleNamespace

import pytest

from quarantine.scenes import GUILTY
from report.made_up import failure
from spineboard.campaign.standalone import StandaloneState
from spineboard.cli import main
from spineboard.core.errors import SetupError
from spineboard.quarantine import listing, views
from spineboard.state import upgrade

HOSTILE = '=HYPERLINK("x")\x1b]0;title\x07\r\n\x9b2J\u202e;@SUM(1)'
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def test_a_row_holds_the_event_and_its_evidence(quick):
    [row] = quick.data("list")
    assert (row["stage"], row["entry"], row["trigger_id"]) == ("infer", GUILTY, GUILTY)
    assert row["size"] > 0
    assert (row["signal"], row["fails_alone"]) == ("SIGSEGV", True)
    assert any("in process" in frame for frame in row["python_stack"])
    assert row["versions"]["spine"] == "stand-in"
    assert any(trial["escort"] for trial in row["settings_tried"])
    with open(row["log"]) as log:
        assert "Segmentation fault" in log.read()
    assert quick.data("show", row["id"][:4].upper()) == row
    shown = quick.quarantine("show", row["id"]).stdout
    assert "2023-11-14 22:13:22 UTC" in shown
    assert "beside the escort" in shown


@pytest.mark.slow
def test_log_text_and_names_stay_text(quick):
    def poison(found):
        found["name"] = f" -1+{HOSTILE}"
        found["quarantined"][0] |= {"headline": HOSTILE, "python_stack": [HOSTILE]}

    quick.edit(poison)
    [row] = quick.data("list")
    assert row["headline"] == HOSTILE
    for words in ["list"], ["show", row["id"]], ["list", "--format=csv"], ["veto"]:
        assert not CONTROL.search(quick.quarantine(*words).stdout)
    [cells] = csv.DictReader(io.StringIO(quick.quarantine("list", "--format=csv").stdout))
    assert cells["headline"].startswith("'=HYPERLINK")
    assert cells["file"].startswith("' -1+")
    assert (cells["entry"], cells["flow_row"]) == (str(GUILTY), "")


def test_a_crash_that_cost_nothing_is_listed_apart(quick):
    assert quick.data("list", "--recovered") == []

    def forgive_the_first_crash(found):
        found["quarantined"][0]["attempts"].remove(1)

    quick.edit(forgive_the_first_crash)
    [crash] = quick.data("list", "--recovered")
    assert (crash["attempt"], crash["entries"]) == (1, [GUILTY])
    assert crash["remedy"] == quick.summary["attempts"][1]["why"]
    assert "no event lost" in quick.quarantine("show", crash["id"]).stdout
    assert crash["id"] in quick.quarantine("list", "--recovered").stdout


def row(id_, file, stage, signature):
    paths = {"source": f"/night/{file}.h5", "output": f"/out/{file}.root"}
    failed = failure("site") | {"signature": signature}
    failed["wording"] = upgrade.wording(failed)
    return SimpleNamespace(id=id_, file=file, stage=stage, **paths, **failed)


ROWS = [
    row("qa1", "day/a", "infer", "s22"),
    row("qa2", "night/b[1]", "convert", "s31"),
    row("qb3", "night/c", "infer", "s31"),
]


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"file": "night"}, ["qa2", "qb3"]),
        ({"file": "b[1]"}, ["qa2"]),
        ({"file": "*/[ac]"}, ["qa1", "qb3"]),
        ({"file": "c.root"}, ["qb3"]),
        ({"stage": "infer", "signature": "s3"}, ["qb3"]),
    ],
)
def test_filters(quick, filters, ids):
    chosen = listing.Filter(StandaloneState(quick.state), **filters)
    assert [row.id for row in ROWS if chosen.takes(row)] == ids


def test_the_largest_group_comes_first():
    assert list(listing.by_signature(ROWS)) == ["s31", "s22"]


@pytest.mark.parametrize(("wanted", "why"), [("qa", "several"), ("x", "nothing"), ("", "nothing")])
def test_an_unclear_id_is_refused(wanted, why):
    with pytest.raises(SetupError, match=why):
        listing.with_id(ROWS, wanted)


def test_a_time_that_no_calendar_has_is_shown_bare():
    assert views.utc(2**63) == f"{2**63} s"


def test_the_wrong_folder_gets_a_next_step(quick):
    assert "--state DIR" in quick.spineboard("quarantine", "list", status=2).stderr
    assert "match, of 1" in quick.quarantine("list", "--stage=convert").stdout


def test_a_campaign_with_no_inputs_has_no_veto_list(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("{inputs: 'flow/*.hdf5', spine: {config: c.yaml}}")
    assert main(["quarantine", "veto"]) == 2
    shown = capsys.readouterr()
    assert shown.out == "" and "no file matches" in shown.err


@pytest.mark.parametrize("folder", ["absent", "."])
@pytest.mark.parametrize(
    "command", ["quarantine list", "quarantine veto", "quarantine retry --all", "report", "verify"]
)
def test_a_folder_with_no_state_does_not_pass_for_one_with_no_losses(
    command, folder, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main([*command.split(), "--state", folder]) == 2
    shown = capsys.readouterr()
    assert shown.out == "" and f"{tmp_path / folder} holds no state" in shown.err
