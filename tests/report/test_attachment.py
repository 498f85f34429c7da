"""The page inside Snakemake's own report."""

import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from report.made_up import MadeUp, failure
from spineboard import SNAKEFILE


def snakemake(made, *words):
    command = [sys.executable, "-m", "snakemake", "--snakefile", SNAKEFILE, *words]
    done = subprocess.run(command, cwd=made.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.needs_browser
def test_snakemakes_report_opens_the_page_of_a_failed_campaign_with_large_events(browser, tmp_path):
    cloud = np.random.default_rng(0).uniform(1, 500, (20_000, 4))
    made = MadeUp(tmp_path / "campaign", [cloud] * 21)
    made.add("lossy", lost=dict.fromkeys(range(1, 21), failure("large")))
    made.add("broken", stopped=failure("everywhere"))
    made.waiting("new")
    snakemake(made, "--report", "snakemake.html")

    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((made.folder / "snakemake.html").as_uri())
        page.get_by_text("Results", exact=True).click()
        page.locator("tbody tr", has_text="1 file failed").locator("a").first.click()
        frame = page.frame_locator("iframe")
        frame.locator("#groups .tile").first.click()
        expect(frame.locator("dialog")).to_contain_text("of 20,000 hits drawn")
        frame.locator("dialog").get_by_role("link", name="lossy").click()
        expect(frame.locator("dialog h2")).to_have_text("lossy")
        page.evaluate("history.back()")
        expect(frame.locator("dialog h2")).to_contain_text("Quarantined event")


def test_a_dry_run_writes_no_page(made):
    made.waiting("new")
    snakemake(made, "--dry-run", "--cores", "1", "all", "attach_report")
    assert list(made.folder.rglob("*.html")) == []
