"""`spineboard compare` on two campaigns of real SPINE, and its page in real Chromium.

The events and the network are stand-ins. The new campaign has their bugs fixed, and 2% more energy.
"""

import json
import os

import pytest
from playwright.sync_api import expect

from kit import finished
from kit.spine import write_config
from report.chromium import DARK_CARD, DARK_INK, colours, open_report, printed, text
from report.made_up_comparison import everything
from spineboard import cli
from spineboard.report import comparison_page
from spineboard_demo.bugs import FIXED_VARIABLE

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}<!--"


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    old = finished.original(tmp_path_factory.getbasetemp())
    new = finished.Folder(tmp_path_factory.mktemp("compare") / "v2").write(finished.FILES)
    fixed = {"env": {FIXED_VARIABLE: "all"}}
    new.configure(spine=fixed, flow2supera=fixed)
    write_config(new.path / "spine.yaml", 4, 0, "larcv", **{"post.calo_ke.scaling": 1.02})
    assert [outcome for outcome in new.supervise() if isinstance(outcome, Exception)] == []
    return old, new


@pytest.fixture
def compare(capsys):
    def run(*words, status):
        found = cli.main(["compare", *map(str, words)])
        said = capsys.readouterr()
        assert found == status, said
        return said

    return run


@pytest.fixture(scope="module")
def written(sides, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    assert cli.main(["compare", *(str(side.path) for side in sides), "--output", str(path)]) == 1
    return path


def test_the_text_names_the_shift_and_the_fixed_crashes_and_touches_nothing(sides, compare):
    old, new = sides
    before = old.listing(), new.listing()
    said = compare(old.path, new.path, status=1).out
    first = " ".join(said.partition("\nCompared")[0].split())
    assert first.startswith("Different: ") and "ke (+2%)" in first and "2 fixed crashes" in first
    assert "1 event at convert" in said and "night/lossy trigger 7" in said
    assert "2 new crashes" in compare(new.path, old.path, status=1).out
    itself = compare(old.path, old.path / "results", status=0).out
    assert itself.startswith("Identical: 18 paired events; 4 files compared with themselves.")
    assert (old.listing(), new.listing()) == before


def test_json_is_alone_on_standard_output(sides, compare, tmp_path):
    flags = "--format", "json", "--output", tmp_path / "new folder/page.html"
    said = compare(*(side.path for side in sides), *flags, status=1)
    result = json.loads(said.out, parse_constant=pytest.fail)
    assert (result["verdict"], result["events"]["paired"]) == ("different", 18)
    assert "page.html" in said.err


def test_a_damaged_file_is_named_and_never_passes(sides, compare, tmp_path_factory, capsys):
    copy = finished.finished_copy(tmp_path_factory, capsys)
    os.truncate(copy.task("sparse").output, 5000)
    said = compare(sides[0].path, copy.path, status=2).out
    assert said.startswith("Not comparable: 1 file left out.") and "\n    sparse" in said


def test_the_page_replaces_only_its_like(sides, written, compare, tmp_path):
    old = sides[0].path
    (tmp_path / "notes.html").write_text("<p>mine")
    (tmp_path / "link.html").symlink_to(old / "config.yaml")
    os.mkfifo(tmp_path / "pipe.html")
    for name in "notes.html", "link.html", "pipe.html", "notes.html/page.html", "config.yaml":
        said = compare(old, old, "--output", tmp_path / name, status=2)
        assert name in said.err and not said.out
    assert (tmp_path / "notes.html").read_text() == "<p>mine"
    (tmp_path / "again.html").write_bytes(written.read_bytes())
    compare(old, old, "--output", tmp_path / "again.html", status=0)
    assert "<h1>Identical" in (tmp_path / "again.html").read_text()


@pytest.mark.needs_browser
def test_the_page_gives_the_verdict_first_and_then_the_evidence(page, written):
    open_report(page, written)
    expect(page.locator("h1")).to_be_in_viewport()
    expect(page.locator("h1")).to_contain_text("ke (+2%)")
    expect(page.locator("#count-fixed b")).to_have_text("2")
    expect(page.locator("#count-only_new")).to_have_count(0)
    chart = page.locator("#changed .chart").first
    expect(chart).to_be_in_viewport()
    old, new = (chart.locator(f"path.{side}").get_attribute("d") for side in ("old", "new"))
    assert old != new and chart.locator(".ratios").get_attribute("d")
    expect(page.locator("#fixed")).to_contain_text("night/lossy trigger 7")
    old, new = page.locator("#events .sides").first.locator("svg").all()
    assert old.bounding_box()["y"] == new.bounding_box()["y"]
    # Only energies have changed.
    assert old.inner_html() == new.inner_html() and "h0" in old.inner_html()
    page.get_by_role("link", name="Time and size").click()
    expect(page.locator("#costs")).to_be_in_viewport()
    expect(page.locator("#costs")).not_to_contain_text("not known")


@pytest.mark.needs_browser
def test_a_dark_screen_prints_light_with_the_pictures(page, written):
    page.emulate_media(color_scheme="dark")
    open_report(page, written)
    expect(page.locator("#costs")).to_have_css("background-color", f"rgb{DARK_CARD}")
    sheets = printed(page)
    for words in "Different", "new / old", "Fixed crashes", "Most changed events", "→ z":
        assert words in text(sheets)
    assert not {DARK_INK, DARK_CARD} & colours(sheets)


@pytest.mark.needs_browser
def test_names_stay_text_and_nothing_is_wider_than_a_phone(page, written, tmp_path):
    comparison_page.write(tmp_path / "report.html", everything(12, MARKUP + "\udcff"))
    page.set_viewport_size({"width": 360, "height": 700})
    for path in written, tmp_path / "report.html":
        open_report(page, path)
        page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    for section in "h1", "#left-out", "#quantities", "#broken", "#fields", "#events", "footer":
        expect(page.locator(section)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator(".drawing").first).to_contain_text("No picture: it could not be read")


def test_the_page_does_not_grow_with_the_campaign(tmp_path):
    sizes = []
    for size in 400, 10_000:
        comparison_page.write(tmp_path / "page.html", everything(size))
        sizes.append((tmp_path / "page.html").stat().st_size)
    assert sizes[1] - 1000 < sizes[0] < 3_000_000
