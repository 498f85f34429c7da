"""From the page's own command to the guilty hit on the page, with real SPINE."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from kit.finished import finished_copy
from report import scenes
from report.chromium import open_report
from spineboard import open_campaign
from spineboard.formats import events


@pytest.mark.slow
@pytest.mark.needs_browser
def test_the_offered_reduction_runs_from_any_folder_and_its_hit_is_shown(
    page, tmp_path_factory, capsys
):
    campaign = open_campaign(finished_copy(tmp_path_factory, capsys).path)
    (event,) = campaign.quarantined(stage="infer")
    hits = campaign.hits(event.id)
    (guilty,) = np.flatnonzero(np.isnan(hits[:, 3]))
    open_report(page, scenes.write(campaign.folder), f"#id={event.id}")
    command = page.locator("dialog .command code", has_text="quarantine reduce").text_content()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["bash", "-c", command], cwd="/", env=os.environ | {"PATH": path}, check=True)
    bundle = campaign.folder / f"reduced-{event.id}"
    assert events.sizes(bundle / "input.root") == [1]
    assert events.trigger_ids(bundle / "input.root") == [event.trigger_id]
    assert json.loads((bundle / "event.json").read_text())["check"]["reproduced"]

    scenes.write(campaign.folder, seconds=600)
    page.reload()
    panel = page.locator("dialog")
    expect(panel).to_contain_text(f"Reduced from {len(hits)} hits to 1")
    cells = [str(guilty), *(f"{value:.6g}" for value in hits[guilty])]
    expect(panel.locator(".guilty-hits td")).to_have_text(cells)
    # The guilty hit is the one with no charge, so the crosshairs start where its ring does.
    for view in panel.locator("svg").all():
        marks = [view.locator(kind).get_attribute("d") for kind in (".guilty", ".odd")]
        assert len({mark.partition("m")[0] for mark in marks}) == 1
    expect(panel.locator("svg")).to_have_count(3)
    expect(page.locator("#events")).to_contain_text("reduced to 1 hit")
