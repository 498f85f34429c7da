"""What Chromium really prints, from a dark screen and without background graphics."""

import re

import pytest
from playwright.sync_api import expect

from report.chromium import DARK_CARD, DARK_INK, colours, open_report, printed, text
from report.made_up import MadeUp, failure
from spineboard.report import build
from spineboard.report.pictures import Budget

pytestmark = [pytest.mark.slow, pytest.mark.needs_browser]

NAMES = [f"lossy{number:02}" for number in range(20)]
INK, GREEN, AMBER = (0x19, 0x1E, 0x26), (0x16, 0x79, 0x4F), (0xE8, 0xA0, 0x20)
RING = (0xF4, 0x55, 0x8C)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    made = MadeUp(tmp_path_factory.mktemp("print") / "campaign")
    for number, name in enumerate(NAMES):
        made.add(name, lost={1: failure(f"site{number % 8}")}, node=f"nid{number:03}")
    for number in range(6):
        made.add(f"broken{number}", stopped=failure("everywhere"))
    build.write(made.folder / "report.html", made.campaign(), Budget(600, 600))
    return made.folder / "report.html"


@pytest.fixture
def dark(page, report):
    page.emulate_media(color_scheme="dark")
    open_report(page, report)
    return page


def test_the_whole_of_every_list_is_printed_with_its_charts_and_the_screen_stays(dark):
    sheets = printed(dark)
    words = text(sheets)
    # Each has a tile, and a row among the files.
    assert [name for name in NAMES if words.count(name) < 2] == []
    assert all(f"site{number}_caller_11" in words for number in range(8))
    assert words.count("broken5") >= 2 and "nid019" in words and "Show more" not in words
    assert {INK, GREEN, AMBER, RING} <= colours(sheets)
    assert not {DARK_INK, DARK_CARD} & colours(sheets)
    expect(dark.locator("#events .tile")).to_have_count(16)
    dark.locator("#events .more").click()
    expect(dark.locator("#events .tile")).to_have_count(20)


def test_no_section_is_printed_over_the_one_before(dark):
    headings = 0
    for sheet in printed(dark):
        lines = []

        def note(words, page, line, *_, lines=lines):
            if words.strip():
                lines.append((words.strip(), page[3] * line[5] + page[5]))

        sheet.extract_text(visitor_text=note)
        for at, (words, height) in enumerate(lines):
            if re.match(r"(Crash groups|Quarantined events|Nodes|Sizes of .*)\b", words):
                headings += 1
                assert all(above >= height - 5 for _, above in lines[:at]), words
    assert headings >= 4


def test_an_open_event_is_printed_alone_and_to_its_end(dark):
    dark.get_by_role("button", name="Light / dark").click(click_count=2)
    dark.locator("#events .tile").first.click()
    sheets = printed(dark)
    words = text(sheets)
    for piece in ("Quarantined event", "quarantine retry", "Native frames", "suspect alone"):
        assert piece in words
    assert len(sheets) > 1 and "Crash groups" not in words
    assert {INK, RING} <= colours(sheets) and DARK_INK not in colours(sheets)
    expect(dark.locator("dialog details")).not_to_have_attribute("open", "")
