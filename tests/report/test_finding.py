"""Addresses, search and the keyboard, in real Chromium, on a campaign that really ran."""

import re

import pytest
from playwright.sync_api import expect

from kit import toy as toys
from report import scenes
from report.chromium import open_report

pytestmark = [pytest.mark.slow, pytest.mark.needs_browser]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        toys.install(monkeypatch)
        toy, rows = scenes.eventful(tmp_path_factory.mktemp("eventful"))
        return toy, rows, scenes.write(toy.path, seconds=600)


@pytest.fixture
def rows(scene):
    return scene[1]


@pytest.fixture
def opened(page, scene):
    open_report(page, scene[2])
    return page


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    return page.locator("#found")


OPENERS = {
    "#events .tile": "Quarantined event q",
    "#folded a": "Folded-back event q",
    "#groups a": "Segmentation fault",
    "#causes a": "3 files failed at convert",
    "#files a": "torn_a",
    "#nodes a": "Node ",
}


def test_every_view_has_an_address_that_survives_a_reload_and_back_and_forward(opened):
    page, start, title = opened, opened.url, opened.locator("dialog[open] h2")
    for opener, expected in OPENERS.items():
        page.locator(opener).first.click()
        expect(title).to_contain_text(expected)
        whole, address = title.inner_text(), page.url
        assert address != start and page.title().startswith(whole)
        page.reload()
        expect(title).to_have_text(whole)
        page.go_back()
        expect(title).to_have_count(0)
        page.go_forward()
        expect(title).to_have_text(whole)
        page.keyboard.press("Escape")
        expect(page).not_to_have_url(address)
        page.go_back()
        expect(title).to_have_text(whole)
        page.get_by_role("button", name="Close").click()


def test_a_shared_address_opens_its_view_and_a_dead_one_says_so(page, scene, rows):
    title = page.locator("dialog[open] h2")
    open_report(page, scene[2], f"#id={rows['crash'].id}")
    expect(title).to_have_text(f"Recovered crash {rows['crash'].id}")
    page.locator("dialog").get_by_role("link", name="night/mixed").click()
    assert page.url.endswith("#file=night/mixed")
    page.go_back()
    expect(page.locator("dialog").get_by_role("link", name="night/mixed")).to_be_focused()
    open_report(page, scene[2], f"#id={rows['folded'].id[:6]}")
    expect(title).to_have_text(f"Folded-back event {rows['folded'].id}")
    expect(page.locator("dialog")).not_to_contain_text("would tell")
    open_report(page, scene[2], "#file=run%")
    expect(title).to_have_text("Not in this report")
    open_report(page, scene[2], "#section=nodes")
    expect(page.locator("#nodes")).to_be_in_viewport()


def test_a_search_is_one_step_of_the_history_and_part_of_the_address(opened):
    page = opened
    page.keyboard.type("/night mix")
    page.locator("#files a").first.click()
    page.reload()
    # The page unpacks its data before it opens the view, and learns of a close a moment after it.
    expect(page.locator("dialog")).to_be_visible()
    address = page.url
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(address)
    expect(page.get_by_role("searchbox")).to_have_value("night mix")
    expect(page.locator("#files .file")).to_have_count(1)
    for _ in range(3):
        page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.locator("h1")).to_be_visible()
    page.locator("#count-complete a").click()
    expect(page.locator("#files .file > a")).to_have_text(["mended", "run1", "run10"])


def test_search_knows_every_file_and_id_and_says_where_each_stands(opened, scene, rows):
    toy = scene[0]
    answers = {
        "run1": "run1 complete",
        "RUN10.flow.hdf5": "run10 complete",
        f" {toy.output('run10')} ": "run10 complete",
        "./results/run1.LARCV.root": "run1 complete",
        "mixed.MLRECO_SPINE.hdf5": "night/mixed with losses 1 quarantined 1 crash recovered",
        str(toy.source("late")): "late waiting for convert",
        "torn_b": "torn_b failed at convert",
        "/a link/to it/flow/run10.FLOW.hdf5": "run10 complete",
        "../campaign/flow/night/mixed.FLOW.hdf5": "night/mixed with losses",
        "results//run1.LARCV.root": "run1 complete",
        f"{rows['folded'].id}:": f"{rows['folded'].id} folded back",
        "unwanted.FLOW.hdf5": "unwanted excluded",
        rows["event"].id: f"{rows['event'].id} quarantined entry 2 of lossy, at infer",
        rows["folded"].id[:6]: f"{rows['folded'].id} folded back entry 3 of mended, at infer",
        rows["crash"].id: f"{rows['crash'].id} recovered without loss attempt 1 of night/mixed",
    }
    for query, answer in answers.items():
        expect(search(opened, query).locator(".card")).to_contain_text(answer, use_inner_text=True)
    opened.keyboard.press("Enter")
    expect(opened.locator("dialog h2")).to_contain_text("Recovered crash")
    opened.keyboard.press("Escape")
    expect(search(opened, "run11")).to_contain_text(
        "Nothing matches “run11”. This report knows all 10"
    )
    for pattern, names in ("night/*", ["night/mixed"]), ("torn_[ab].*.hdf?", ["torn_a", "torn_b"]):
        search(opened, pattern)
        expect(opened.locator("#files .file > a")).to_have_text(names)
    search(opened, "trigger:3")
    expect(opened.locator("#events .tile")).to_have_attribute("title", "night/mixed, entry 3")


def test_a_card_found_by_one_of_its_files_describes_that_file(opened, rows):
    search(opened, "torn_b")
    card = opened.locator("#causes .item")
    expect(card).to_contain_text("1 of 3 files failed")
    expect(card).to_contain_text("torn_b.FLOW.hdf5 is of the wrong type")
    expect(card).not_to_contain_text(re.compile("torn_[ac]"))
    assert rows["event"].signature == rows["folded"].signature
    search(opened, "mended")
    group = opened.locator("#groups .item")
    expect(group).to_contain_text("1 event folded back")
    expect(group).not_to_contain_text(re.compile("quarantined|lossy"))


def test_a_file_is_told_across_its_stages(page, scene):
    open_report(page, scene[2], "#file=night/mixed")
    panel = page.locator("dialog")
    expect(panel).to_contain_text("5 written, 1 dropped on purpose, 1 quarantined")
    convert, infer = panel.locator(".stage").all()
    expect(convert).to_contain_text("5 written of 7, 1 dropped on purpose, 1 quarantined")
    expect(infer).to_contain_text("5 written of 5")
    expect(page.locator("body")).not_to_contain_text("nothing lost", use_inner_text=True)
    expect(page.locator("#files .file", has_text="night/mixed")).to_have_count(1)


def test_the_keyboard_never_loses_its_place(page, scene, rows):
    open_report(page, scene[2], f"#id={rows['event'].id}")
    expect(page.locator("dialog h2")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(":focus")).to_have_attribute("title", "lossy, entry 2")
    page.keyboard.press("Enter")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog h2")).to_have_text("lossy")
    page.keyboard.press("Escape")
    expect(page.locator(":focus")).to_have_attribute("title", "lossy, entry 2")
    page.locator("#count-failed a").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("torn_a")


def test_a_copied_command_is_on_the_clipboard_and_the_button_recovers(page, scene, rows):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    open_report(page, scene[2], f"#id={rows['event'].id}")
    offer = page.locator("dialog .command").first
    offer.get_by_role("button").click()
    expect(offer.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == offer.locator("code").text_content()
    expect(offer.get_by_role("button")).to_have_text("Copy")


OVERFLOWING = """() => [...document.querySelectorAll("body *")].filter((node) => {
  const box = node.getBoundingClientRect(), card = node.parentElement.closest(".card, dialog");
  const edge = card ? card.getBoundingClientRect().right : innerWidth;
  return box.width && !node.closest(".timeline, svg, .ending") && box.right > edge + 1;
}).map((node) => node.outerHTML.slice(0, 100))"""


def test_no_view_overflows_a_phones_width(opened, scene):
    opened.set_viewport_size({"width": 390, "height": 800})
    for view in ["#", "#search=state:", *scenes.every_view(opened)]:
        open_report(opened, scene[2], view)
        assert opened.evaluate(OVERFLOWING) == [], view
