"""Campaigns that really ran, with the toy tools, and their reports."""

import os
import signal
from unittest import mock

from kit import campaign as kit
from kit import toy as toys
from report.chromium import open_report
from spineboard import open_campaign
from spineboard.report import build
from spineboard.report.pictures import Budget

# A folder that a shell, a page and the code spans of a message could each trip over.
FOLDER = "it's `a` <b>cämpaign, then"


def write(folder, seconds=0):
    campaign = open_campaign(folder)
    build.write(campaign.folder / "report.html", campaign.file_set(), Budget(seconds, 600))
    return campaign.folder / "report.html"


def show(page, toy, view=""):
    """Write the campaign's report as it is now, and open it."""
    page.goto("about:blank")
    open_report(page, write(toy.path), view)


def every_view(page):
    """Return the address of each panel that the open report has."""
    script = "Object.values(data.views).flatMap(all => [...all.values()].map(x => address(x.view)))"
    return page.evaluate(script)


def crashing_once():
    """Make row `P` crash the network the first time only."""
    answers = iter([True])
    return mock.patch.object(toys.ToyNetwork, "crashes_on", lambda *_: next(answers, False))


def kill_in_batch(toy, number):
    """Run the campaign in a process that is killed as the network starts this batch."""
    batches = iter(range(1, number))

    def meddle(_):
        if next(batches, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    with mock.patch.object(toys.ToyNetwork, "meddle", staticmethod(meddle)):
        assert toy.killed_at(10**9, lambda: kit.run_here(toy.path, agree=False))


def eventful(path):
    """Return a campaign with a file in most states, and the id of each kind of row."""
    toy = toys.ToyCampaign.make(path / FOLDER, {"night/mixed": "TDTXTPT"})
    with crashing_once():
        toy.run()
    kit.add_inputs(toy.path, {"lossy": "TTPTT", "mended": "TTTPT"})
    kit.add_inputs(toy.path, {"run1": "TT", "run10": "TTT", "unwanted": "TT"})
    kit.edit(toy.path, exclude=["unwanted"])
    for name in ("torn_a", "torn_b", "torn_c"):
        toy.source(name).write_text("not HDF5")
    toy.run()
    toy.fix("P")
    toy.command("quarantine", "retry", "--all", "--file", "mended")
    toy.fix("")
    kit.add_inputs(toy.path, {"late": "TT"})
    campaign = open_campaign(toy.path)
    rows = {
        "row": campaign.quarantined(stage="convert"),
        "event": campaign.quarantined(stage="infer"),
        "folded": campaign.folded_back(),
        "crash": campaign.recovered(),
    }
    return toy, {kind: row for kind, (row,) in rows.items()}
