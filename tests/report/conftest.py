import pytest
from playwright.sync_api import expect

from kit import toy as toys
from report.chromium import chromium
from report.made_up import MadeUp

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A tab in which any error, dialog or request fails the test that caused it."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 720})
    tab, problems, requests = context.new_page(), [], set()
    for event in ("pageerror", "console", "dialog"):
        tab.on(event, lambda problem: problems.append(problem))
    tab.on("request", lambda request: requests.add(request.url))
    yield tab
    assert problems == []
    assert all(url.startswith("file:") and url.endswith("report.html") for url in requests)
    context.close()


@pytest.fixture
def made(tmp_path):
    return MadeUp(tmp_path / "campaign")


@pytest.fixture
def toy_tools(monkeypatch):
    toys.install(monkeypatch)
