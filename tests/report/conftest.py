import pytest
from playwright.sync_api import expect

from report.chromium import chromium
from report.made_up import MadeUp

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def made(tmp_path):
    return MadeUp(tmp_path / "campaign")
