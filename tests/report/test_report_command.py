import numpy as np
import pytest

from report.made_up import MadeUp, failure
from spineboard import cli, status
from spineboard.campaign.standalone import StandaloneState
from spineboard.report import build
from spineboard.report.pictures import Budget
from spineboard.report.sizes import Bin, Sizes, median
from spineboard.state.lease import Lease
from spineboard.state.summary import write_summary


def report(made):
    return build.write(made.folder / "report.html", made.campaign(), Budget(0))


def of_state(made):
    return build.write(made.folder / "report.html", StandaloneState(made.state), Budget(0))


def verdict(made):
    written = report(made)
    assert status.collect(made.campaign())["headline"].startswith(written.verdict)
    return written.tone, written.verdict.partition(":")[0]


def test_the_verdict_is_the_state_line_in_the_colour_of_the_worst_news(made):
    made.add("healthy", recovered=[failure("sparse")])
    assert verdict(made) == ("good", "Finished")
    made.add("lossy", lost={1: failure("nan")})
    assert verdict(made) == ("loss", "Finished")
    made.waiting("new")
    assert verdict(made) == ("idle", "Stopped")
    lease = Lease(made.state / "infer/new")
    assert lease.take()
    try:
        assert verdict(made) == ("busy", "Running")
        made.add("broken", stopped=failure("everywhere"))
        assert verdict(made) == ("bad", "Running")
    finally:
        lease.release()


@pytest.mark.slow
def test_the_pictures_give_way_so_that_the_page_keeps_its_size(tmp_path):
    cloud = np.random.default_rng(0).uniform(1, 500, (20_000, 4))
    made = MadeUp(tmp_path / "campaign", [cloud[start:] for start in range(0, 11_000, 1000)])
    made.add("lossy", lost=dict.fromkeys(range(1, 11), failure("large")))
    output = made.folder / "report.html"
    build.write(output, made.campaign(), Budget(600, 600, page_bytes=400_000))
    assert 250_000 < output.stat().st_size <= 400_000


def test_a_state_folder_alone_gives_the_campaigns_counts(made):
    made.add("healthy")
    made.add("lossy", lost={1: failure("nan"), 2: failure("far")})
    made.add("broken", stopped=failure("no image", "setup_error", "setup"))
    alone, whole = of_state(made).observation.status, report(made).observation.status
    assert (alone["files"], alone["events"]) == (whole["files"], whole["events"])
    assert [cause["files"] for cause in alone["causes"]] == [["broken"]]
    assert "snakemake" not in alone["causes"][0]["next"]


def test_a_standalone_file_that_went_through_both_stages_counts_once(made):
    infer = made.add("larcv")
    made.add("flow", lost={1: failure("row")}, stage="convert", output=infer["source"], dropped=[2])
    counted = of_state(made).observation.status
    assert (counted["total"], counted["files"]["with_losses"]) == (1, 1)
    assert counted["events"] == {"written": 8, "dropped": 1, "quarantined": 1, "checkpointed": 0}


def test_the_rest_leaves_out_lost_and_dropped_entries_of_a_selection(made):
    sizes = Sizes()
    chosen = {"selection": [7, 2, 5, 0], "sizes": [0, 900, 33, 4], "dropped": [5]}
    sizes.add(made.add("chosen", lost={2: failure("big")}, **chosen))
    assert (sizes.lost, sizes.rest, median(sizes.lost)) == ({900: 1}, {0: 1, 4: 1}, 900)
    used = [bin for bin in sizes.bins() if bin.lost or bin.rest]
    assert used == [Bin(0, 0, 0, 1), Bin(4, 7, 0, 1), Bin(512, 1023, 1, 0)]


def test_unknown_sizes_are_said_to_be_unknown(made):
    file = made.add("unsized", lost={1: failure("nan")}, sizes=None)
    file["quarantined"][0]["size"] = None
    write_summary(made.state / "infer/unsized", file)
    report(made)
    assert "1 quarantined of unknown size" in (made.folder / "report.html").read_text()


def test_the_command_changes_nothing_but_its_output(made, monkeypatch, capsys):
    made.add("lossy", lost={1: failure("nan")})
    monkeypatch.chdir(made.folder)
    before = {path: path.stat().st_mtime_ns for path in made.folder.rglob("*")}
    assert cli.main(["report", "--output", "new/r é.html", "--picture-seconds", "0"]) == 0
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert {path.name for path in made.folder.rglob("*") if path not in before} == {
        "new",
        "r é.html",
    }
    assert "No picture of 1 event" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--state DIR"),
        (["--state", "missing"], "missing holds no state"),
        (["--output", "config.yaml"], "not an HTML file"),
        (["--picture-seconds", "nan"], "0 or more"),
    ],
)
def test_bad_usage_is_explained(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["report", *flags]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_converters_row_in_flight_is_not_called_a_batch_of_one(made):
    for stage in ("convert", "infer"):
        made.add(stage, lost={1: failure("row")}, stage=stage)
    (convert,), (infer,) = (file["stages"] for file in of_state(made).evidence.files)
    assert convert["attempts"][2]["batch"] == "entry 1"
    assert infer["attempts"][2]["batch"].startswith("entry 1; alone; 0 loader workers")
