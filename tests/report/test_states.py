"""What the page says of campaigns that were really brought into each state, and what it offers."""

import shlex
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from kit import campaign as kit
from kit import toy as toys
from kit.commands import BOTH, Chain, write_hits
from kit.wrapper import wait_for
from report import scenes
from report.chromium import open_report
from report.scenes import show
from spineboard import SpineboardError, open_campaign
from spineboard.campaign import pause
from spineboard.runs import record
from spineboard.status.text import hours

pytestmark = [pytest.mark.slow, pytest.mark.needs_browser, pytest.mark.usefixtures("toy_tools")]


@pytest.fixture
def make(tmp_path):
    return lambda **patterns: toys.ToyCampaign.make(tmp_path / scenes.FOLDER, patterns)


def offered(scope):
    """Paste each command into a shell elsewhere. Return the folder and words that it would run."""
    spy = 'spineboard() { printf "%s\\0" "$PWD" "$FUNCNAME" "$@"; }; '
    spy += spy.replace("spineboard", "snakemake")
    pasted = (
        subprocess.check_output(["bash", "-c", spy + text], cwd="/", text=True).split("\0")[:-1]
        for text in scope.locator(".command code").all_text_contents()
    )
    return [(folder, words) for folder, *words in pasted]


def test_the_share_quarantined_is_of_all_the_events_read_when_one_stage_is_ahead(page, make):
    toy = make(first="T")
    toy.run()
    kit.add_inputs(toy.path, {"ahead": "T" * 48 + "X"})
    toy.run(stages=["convert"])
    show(page, toy)
    expect(page.locator("#event-counts")).to_contain_text("2% quarantined, of 50 read so far")
    expect(page.locator("#count-on_the_way b")).to_have_text("48")
    convert, infer = page.locator("#stages tbody tr").all()
    expect(convert.locator("td")).to_have_text(["convert", "2 of 2", "49", "0", "1", "0"])
    expect(infer.locator("td")).to_have_text(["infer", "1 of 2", "1", "0", "0", "0"])


def test_a_killed_job_leaves_its_node_log_and_saved_events_and_a_trace_once_finished(page, make):
    toy = make(cut="T" * 14)
    scenes.kill_in_batch(toy, 3)
    show(page, toy)
    card = page.locator("#causes .item")
    (node,) = page.locator("#nodes tbody a").all_text_contents()
    for text in ("1 file interrupted at infer", f"{node} (1)"):
        expect(card).to_contain_text(text)
    card.get_by_role("link", name="ended without warning").click()
    infer = page.locator("dialog .stage").last
    for text in ("8 saved so far of 14", "8 events written", "its job was killed", "attempt-1.log"):
        expect(infer).to_contain_text(text)

    assert toy.run().code == 0
    show(page, toy)
    row = page.locator("#files .file")
    expect(row.locator(".tag")).to_have_text(["complete", "1 attempt killed"])
    expect(row.locator(".timeline").last.locator("i")).to_have_class(["loss", "good"])
    expect(page.locator("#nodes tbody td").nth(5)).to_have_text("1")


def test_a_campaign_with_no_input_or_no_run_gives_the_next_step(page, make):
    toy = make(new="TT")
    show(page, toy)
    expect(page.locator("h1")).to_have_text("Stopped: it has not been started")
    assert offered(page.locator("#verdict")) == [(str(toy.path), ["snakemake"])]
    toy.source("new").unlink()
    show(page, toy)
    for text in ("no file matches", "flow/**/*.hdf5", "Fix that in the config"):
        expect(page.locator("#verdict")).to_contain_text(text)
    expect(page.locator("main")).not_to_contain_text("0 of 0")


@pytest.mark.parametrize("bare", [False, True])
def test_an_offered_retry_works_from_any_folder(page, make, bare):
    toy = make(lossy="TTPTT")
    (event,) = toy.run().quarantined
    toy.fix("P")
    report = scenes.write(toy.state if bare else toy.path)
    open_report(page, report, f"#group={event['signature']}")
    of_group = offered(page.locator("dialog"))
    open_report(page, report, f"#id={event['id']}")
    of_event = offered(page.locator("dialog"))
    assert [words[2] for _, words in of_event + of_group] == ["reduce", "export", "retry", "retry"]
    assert len({folder for folder, _ in of_event + of_group}) == 1
    folder, words = of_event[-1]
    assert toys.command(folder, *words[1:])[0] == 0
    assert open_campaign(toy.path).quarantined() == []


def test_a_held_files_event_is_offered_a_run_and_not_a_retry_that_does_nothing(page, make):
    toy = make(held="TTPTPTPTTT")
    kit.edit(toy.path, recovery={"max_lost_events": 1})
    event = toy.run().quarantined[0]
    show(page, toy, f"#id={event['id']}")
    commands = [shlex.join(words) for _, words in offered(page.locator("dialog"))]
    assert commands[-1] == "snakemake --config only=held retry_failed=true"
    assert "quarantine retry" not in str(commands)
    show(page, toy, f"#group={event['signature']}")
    expect(page.locator("dialog")).to_contain_text("held")
    assert offered(page.locator("dialog")) == []


def test_an_event_of_a_deleted_output_is_offered_a_run_too(page, make):
    toy = make(lossy="TTPTT")
    (event,) = toy.run().quarantined
    toy.output("lossy").unlink()
    show(page, toy, f"#id={event['id']}")
    command = offered(page.locator("dialog"))[-1][1]
    assert command == ["snakemake", "--config", "only=lossy", "retry_failed=true"]


def test_changed_settings_are_offered_a_redo_and_a_changed_input_no_export(page, make):
    toy = make(lossy="TTXTT")
    (event,) = toy.run().quarantined
    toy.set("spine", 2)
    show(page, toy)
    commands = offered(page.locator("main"))
    assert len(commands) == 2
    assert all(at == str(toy.path) and "on_change=redo" in words for at, words in commands)
    kit.add_inputs(toy.path, {"lossy": "TTTTTT"})
    show(page, toy, f"#id={event['id']}")
    expect(page.locator("dialog")).to_contain_text("It cannot be run again as it is")
    assert offered(page.locator("dialog")) == []


def test_advice_of_two_steps_gives_both_commands_in_order(page, make):
    toy = make(blocked="TT")
    (toy.path / "broken").touch()
    toy.run()
    show(page, toy)
    commands = offered(page.locator("#causes"))
    assert [words[:2] for _, words in commands] == [
        ["spineboard", "check"],
        ["snakemake", "--config"],
    ]
    assert {folder for folder, _ in commands} == {str(toy.path)}


def test_every_view_opens_after_the_state_was_purged(page, make):
    toy = make(lossy="TDTXTPT")
    lost = toy.run().quarantined
    shutil.rmtree(toy.path / "results/tmp")
    show(page, toy)
    views = scenes.every_view(page)
    assert {f"#id={event['id']}" for event in lost} < set(views)
    for view in views:
        open_report(page, toy.path / "report.html", view)
        expect(page.locator("dialog")).to_contain_text(
            "is no longer on disk" if "#id" in view else "uarantined"
        )


def test_no_path_leads_to_what_was_cleaned_away(page, make):
    toy = make(flaky="TTPTTT")
    with scenes.crashing_once():
        toy.run()
    toy.command("clean", "--intermediates")
    moved = toys.ToyCampaign(shutil.move(toy.path, toy.path.with_name("moved")))
    show(page, moved, "#file=flaky")
    paths = page.locator("dialog dd code:not(.soft)").all_text_contents()
    assert [path.rpartition("/")[2] for path in paths] == [
        "flaky.FLOW.hdf5",
        "flaky.MLRECO_SPINE.hdf5",
        "attempt-1.log",
    ]
    subprocess.run(["ls", *paths], check=True, capture_output=True)
    for text in ("made, and since removed", "attempt-2.log is no longer on disk"):
        expect(page.locator("dialog")).to_contain_text(text)


def test_a_running_campaign_shows_its_time_left_and_a_finished_one_its_cost(
    page, make, monkeypatch
):
    toy = make(a="T" * 8, b="T" * 8)

    def report_from_the_second_file(task):
        if task.name == "b" and not (toy.path / "report.html").exists():
            wait_for(lambda: open_campaign(toy.path).status()["seconds_left"], "a forecast")
            scenes.write(toy.path)

    # The job says what it has done only as often as it looks for a pause.
    monkeypatch.setattr(pause, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr(toys.ToyNetwork, "meddle", staticmethod(report_from_the_second_file))
    cost = toy.run().status["cost"]
    open_report(page, toy.path / "report.html")
    expect(page.locator("h1")).to_contain_text("Running: 1 of 2 files finished, 1 job, about")
    for text in (" left", "a local job: infer, 1 node, running"):
        expect(page.locator("#stages")).to_contain_text(text)
    expect(page.locator("#forecast")).to_contain_text("infer 1 file, about")
    expect(page.locator("#files .tag.busy")).to_have_text("running infer")
    expect(page.locator("#files .timeline i").last).to_have_class("busy")
    expect(page.locator("#nodes")).to_be_hidden()

    show(page, toy)
    expect(page.locator("#cost")).to_contain_text(f"{hours(cost['node_hours'])} used")
    for use, spent in cost["wasted"].items():
        expect(page.locator(f"#hours-{use} b")).to_have_text(hours(spent))


def test_a_retired_gpu_is_named_first_and_its_node_lists_what_ran_there(page, make):
    toy = make(a="TT", b="TT")
    toy.run()
    show(page, toy, "#file=a")
    node = page.locator("dialog .stage a").first.inner_text()
    controller = record.Recorder(kit.load(toy.path), "run")
    controller.begin()
    controller.update(retired=[{"node": node, "gpu": "2"}, {"node": "nid9", "gpu": None}])
    controller.end("ended")
    show(page, toy)
    page.locator("#verdict").get_by_role("link", name=f"GPU 2 of {node}, nid9").click()
    expect(page.locator("#nodes .tag.bad")).to_have_count(2)
    page.locator("#nodes").get_by_role("link", name=node, exact=True).click()
    for text in ("GPU 2 retired", "2 files that ran on it"):
        expect(page.locator("dialog")).to_contain_text(text)


def test_added_stages_have_their_rows_and_an_untraced_event_is_called_so(page, tmp_path):
    chain = Chain.of(tmp_path / "campaign", {"a": "TTTT"}, BOTH)
    write_hits(chain.path, "a", ["e0", "bad", "e2", "e3"])
    (event,) = chain.run().quarantined
    show(page, chain)
    rows = {
        row.locator("td").first.inner_text(): row for row in page.locator("#stages tbody tr").all()
    }
    assert list(rows) == ["convert", "infer", "pandora", "caf"]
    expect(rows["pandora"].locator("td")).to_have_text(["pandora", "1 of 1", "3", "0", "1", "0"])
    expect(rows["caf"].locator("td")).to_have_text(["caf", "1 of 1", *"\N{EN DASH}" * 3, "0"])
    page.get_by_role("searchbox").fill("a.CAF.txt")
    page.keyboard.press("Enter")
    expect(page.locator("dialog .stage").last).not_to_contain_text("written")
    page.locator("dialog .tile").click()
    expect(page.locator("dialog")).to_contain_text("No picture: only its stage's own tool")
    with pytest.raises(SpineboardError, match="only its own tool can read"):
        open_campaign(chain.path).hits(event["id"])
    expect(page.locator("dialog .tag.loss").last).to_have_text("untraced")
    commands = offered(page.locator("dialog"))
    assert "reduce" not in [words[2] for _, words in commands]
    (chain.path / "mended").touch()
    assert toys.command(commands[-1][0], *commands[-1][1][1:])[0] == 0
    assert [row.id for row in open_campaign(chain.path).folded_back()] == [event["id"]]
