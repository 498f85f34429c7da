"""The page in real Chromium, on made-up state that is odder or larger than a run would give."""

import os

import pytest
from playwright.sync_api import expect

from report.chromium import open_report
from report.made_up import MadeUp, failure
from spineboard.campaign.standalone import StandaloneState
from spineboard.report import build
from spineboard.report.pictures import Budget

pytestmark = [pytest.mark.slow, pytest.mark.needs_browser]

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;{{7*7}}<!--"
LOG_LINE = f"</script><b>{MARKUP}"


@pytest.fixture(scope="module")
def campaign_report(tmp_path_factory):
    made = MadeUp(tmp_path_factory.mktemp("report") / "campaign")
    made.add("healthy", node="nid_fine")
    made.waiting("waiting")
    made.add("lossy", lost={1: failure("nan"), 2: failure("far"), 3: failure("empty")})
    made.add("sparse", recovered=[failure("stride")])
    for name in ("ecc_1", "ecc_2"):
        made.add(name, stopped=failure("ECC error", "node_fault", "node"), node="nid_bad")
    build.write(made.folder / "report.html", made.campaign(), Budget(600, 600))
    return made.folder / "report.html"


def test_the_first_screen_gives_the_verdict_the_counts_and_the_cause(page, campaign_report):
    open_report(page, campaign_report)
    expect(page.locator("h1")).to_have_text("Stopped: 2 files failed")
    expect(page.locator("#verdict .lines")).to_have_text("node: ECC error")
    counts = {"complete": 2, "with_losses": 1, "waiting": 1, "failed": 2}
    for name, number in (counts | {"written": 21, "quarantined": 3}).items():
        expect(page.locator(f"#count-{name} b")).to_have_text(str(number))
    cause = page.locator("#causes .item")
    expect(cause).to_be_in_viewport()
    for text in ("2 files failed", "ECC error", "nid_bad (2)", "ecc_1/attempt-1.log", "snakemake"):
        expect(cause).to_contain_text(text)
    expect(page.locator("#nodes tbody tr").first.locator("td")).to_have_text(
        ["nid_bad", "2", "2", "100%", "2", "0", "0"]
    )
    expect(page.locator("#sizes")).to_contain_text("the rest: 5 in 1 file")
    expect(page.locator("#files .file", has_text="sparse").locator("i")).to_have_class(
        ["bad", "good"]
    )


def test_one_click_reaches_the_whole_stack_of_a_recovered_crash(page, campaign_report):
    open_report(page, campaign_report)
    page.get_by_role("link", name="SIGSEGV in stride").click()
    for text in (
        "1 crash recovered without loss",
        "stride_caller_11",
        "stride_native_11",
        "sparse",
    ):
        expect(page.locator("dialog")).to_contain_text(text)


@pytest.mark.parametrize(
    ("entry", "note", "views"),
    [(1, "1 hit with NaN or infinite charge", 3), (2, "1 hit far from", 3), (3, "has no hits", 0)],
)
def test_one_click_reaches_an_event_and_its_hits(page, campaign_report, entry, note, views):
    open_report(page, campaign_report)
    page.locator("#groups").get_by_title(f"lossy, entry {entry}").click()
    for text in (note, f"flow row {entry}", "_native_11", "quarantine export e", "alone"):
        expect(page.locator("dialog")).to_contain_text(text)
    for text in ("On nid001, GPU 0 it failed", "775 of 775", "once in 1,000,000", "Unconfirmed"):
        expect(page.locator("dialog")).to_contain_text(text)
    painted = page.locator("dialog svg").evaluate_all("all => all.map(s => s.getBBox().width > 0)")
    assert painted == [True] * views
    expect(page.locator("dialog svg .odd")).to_have_count(views)


def test_an_events_commands_come_before_its_frames_and_the_interpreters_are_folded(page, made):
    crash = failure("deep") | {"native_frames": ["?? in libpython3.11.so.1.0"] * 49}
    event = made.add("lossy", lost={1: crash})["quarantined"][0]
    build.write(made.folder / "report.html", made.campaign(), Budget(600, 600))
    open_report(page, made.folder / "report.html", f"#id={event['id']}")
    expect(page.locator("dialog .command").last).to_be_in_viewport()
    expect(page.locator("dialog li:visible")).to_have_count(12)
    page.get_by_text("All 61 frames").press("Enter")
    expect(page.locator("dialog li:visible")).to_have_count(12 + 61)


def test_it_follows_the_systems_theme_and_fits_a_narrow_window(page, campaign_report):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 420, "height": 720})
    open_report(page, campaign_report)
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    page.get_by_role("button", name="Light / dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_names_and_log_lines_stay_text(page, tmp_path):
    made = MadeUp(tmp_path / MARKUP)
    crash = failure("odd") | {"headline": LOG_LINE, "python_stack": [LOG_LINE + "x" * 5000]}
    name = MARKUP + os.fsdecode(b" \xc3\xa9\xff")
    made.add(name, lost={1: crash}, stopped=crash, node=MARKUP)
    build.write(tmp_path / "report.html", StandaloneState(made.state), Budget(0))
    open_report(page, tmp_path / "report.html")
    for place in ("#verdict", "#nodes", "#events", "footer"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    for opener in ("#causes a", "#groups a", "#files a", "#nodes a", "#events .tile"):
        page.locator(opener).first.click()
        page.reload()
        expect(page.locator("dialog")).to_contain_text(LOG_LINE)
        assert page.locator("img").count() == 0
        page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_contain_text("No picture: --picture-seconds was 0")
    expect(page.locator("dialog .command").first).to_contain_text("--state '")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_large_campaign_draws_little_and_search_reaches_all_of_it(page, made):
    for number in range(300):
        lost = {entry: failure(f"site{number % 40}") for entry in (1, 2, 3)}
        made.add(f"file{number:04}", lost=lost, node=f"nid{number % 50}")
    build.write(made.folder / "report.html", made.campaign(), Budget(0))
    open_report(page, made.folder / "report.html")
    assert page.locator("main *").count() < 1000
    page.locator("#events").get_by_role("button", name="Show more (884 left)").click()
    expect(page.locator("#events .tile")).to_have_count(48)
    expect(page.locator("#events .tile").nth(16)).to_be_focused()
    page.get_by_role("searchbox").fill("file0299 site19")
    expect(page.locator("#events .tile")).to_have_count(3)
    page.get_by_role("searchbox").fill("site7_native_11")
    expect(page.locator("#groups h2")).to_contain_text("1 of 40")
    page.get_by_role("searchbox").fill("no such thing")
    expect(page.get_by_role("status")).to_contain_text("Nothing matches")
