"""Assert that every command gives one account of a campaign, and that the files bear it out."""

import contextlib
import functools
import io
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from kit.startup import built_schemas  # noqa: F401
from spineboard import cli
from spineboard.campaign import backlog
from spineboard.campaign.file_status import assess
from spineboard.campaign.layout import CampaignLayout
from spineboard.formats import events
from spineboard.report import build, pictures

# The tests run thousands of commands in one process.
cli._parser = functools.cache(cli._parser)


def command(folder, *words):
    """Run spineboard in this process, and return its exit status, its output and its messages."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = cli.main([str(word) for word in words])
    return code, out.getvalue(), err.getvalue()


@dataclass
class Account:
    code: int
    status: dict
    quarantined: list
    veto: list
    unfinished: set

    @property
    def stale(self):
        return {row["file"]: row["why"] for row in self.status["stale"]}

    @property
    def vetoed(self):
        return [(row["file"], row["stage"], row["trigger_id"]) for row in self.veto]


def agreed(folder):
    """Return the one account that `status`, the plan, `verify`, the lists and the report give."""
    folder = Path(folder).absolute()
    code, text, said = command(folder, "status", "--format", "json")
    assert text, said
    status = json.loads(text)
    files, counts, stale = status["files"], status["events"], {r["file"] for r in status["stale"]}
    finished = files["complete"] + files["with_losses"]
    assert sum(files.values()) == status["total"]
    assert (code == 0) == (finished == status["total"])

    campaign = CampaignLayout.load(folder / "config.yaml")
    plan = backlog.find(campaign)
    planned = [*plan.held, *plan.to_adopt, *(f for each in plan.work.values() for f in each)]
    assert {name for names in plan.stale.values() for name in names} == stale
    unfinished = {file.name for file in planned} | stale
    assert len(unfinished) == status["total"] - finished == sum(status["unfinished"].values())

    verified, text, _ = command(folder, "verify")
    assert f"Verified {finished} of {status['total']} " in text, text
    assert (verified == 0) == (code == 0), text
    assert verified == 3 or not stale, text
    if code == 0:
        sums = (
            f"{counts['written']} written + {counts['dropped']} dropped + {counts['quarantined']}"
        )
        assert sums in text.replace(",", ""), text

    listed = json.loads(command(folder, "quarantine", "list", "--format", "json")[1])
    _, text, said = command(folder, "quarantine", "veto", "--format", "json")
    veto = json.loads(text)
    # The list has a row for each stage that lost an event, and the counts have the event once.
    most_at_a_stage = Counter()
    for (file, _), rows in Counter((row["file"], row["stage"]) for row in listed).items():
        most_at_a_stage[file] = max(most_at_a_stage[file], rows)
    is_branched = any(row["stage"] not in campaign.main_stages for row in listed)
    fewest = most_at_a_stage.total() if is_branched else len(listed)
    assert fewest <= counts["quarantined"] <= len(listed)
    assert ("not final" in said) == bool(unfinished), said
    ids = {row["id"] for row in listed}
    assert ids <= {row["id"] for row in veto}
    assert all(row["id"] in ids or row["file"] in unfinished for row in veto)

    page = folder.parent / f".{folder.name}.agreed.html"
    report = build.write(page, campaign, pictures.Budget(seconds=0))
    page.unlink()
    shown = report.observation.status
    assert (shown["files"], shown["events"]) == (files, counts)
    assert {event["id"] for event in report.evidence.events} == ids
    assert report.verdict.startswith("Finished") == (code == 0)

    _assert_outputs_lack_the_vetoed(campaign, veto, unfinished, counts["dropped"])
    return Account(code, status, listed, veto, unfinished)


def _assert_outputs_lack_the_vetoed(campaign, veto, unfinished, dropped):
    """Ask the files themselves, since the commands could all be wrong alike."""
    of_line = [row for row in veto if row["stage"] in campaign.main_stages]
    for file in campaign.files():
        if file.name in unfinished or not file.source.is_file():
            continue
        given = events.trigger_ids(file.source)
        output = campaign.output(file, campaign.main_stages[-1])
        if campaign.reuse:
            output = assess(campaign, file, {}).last.paths.output
        kept = events.trigger_ids(Path(output)) or []
        lost = {row["trigger_id"] for row in of_line if row["file"] == file.name}
        assert lost.isdisjoint(kept), file.name
        if given is not None and not campaign.config.spine.args:
            vetoed = {row["trigger_id"] for row in veto if row["file"] == file.name}
            dropped -= len(set(given) - set(kept) - vetoed)
    assert dropped >= 0, "an output lacks triggers that are neither vetoed nor dropped"
