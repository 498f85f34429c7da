"""Write the report of a campaign or of a state folder. The state is only read.

1. Each file is looked at once, for both `status` and the lists (evidence.py).
2. The pictures are read, and get the room that the lists leave (pictures.py).
3. assets/page.html shows the overview. The lists and pictures are data for the scripts beside it.
"""

import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import jinja2

from spineboard import status
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assessments
from spineboard.campaign.layout import CampaignLayout
from spineboard.core import durable
from spineboard.quarantine.listing import file_rows
from spineboard.report import page, pictures, sizes
from spineboard.report.evidence import ReportRows
from spineboard.report.pictures import Picture
from spineboard.status import text as status_text
from spineboard.status.cost import WASTE

_SCRIPTS = ("elements", "address", "model", "hits", "items", "panels", "search", "main")
# What the page's frame, each picture and each drawn hit take of it at most, once packed.
_FRAME_BYTES, _PICTURE_BYTES, _HIT_BYTES = 100_000, 100, 5.6
_OWN_ENTRIES = "only its stage's own tool can read its entries"


class Report(NamedTuple):
    """The contents of a page. Its first screen is what `spineboard status` says."""

    observation: status.Observation
    evidence: ReportRows
    # One for each quarantined event, or why it has none.
    pictures: list[Picture | str]

    @property
    def verdict(self) -> str:
        """The state line of `status`, without the next steps."""
        return self.observation.state.summary.removesuffix(".")

    @property
    def tone(self) -> Literal["good", "loss", "bad", "busy", "idle"]:
        """The colour of the worst news."""
        counts = self.observation.status
        if counts["files"]["failed"] or (counts["stale"] and counts["state"] != "pilot"):
            return "bad"
        if counts["state"] == "finished":
            return "loss" if counts["events"]["quarantined"] else "good"
        return "busy" if counts["state"] in ("running", "queued") else "idle"


def write(output: Path, file_set: FileSet, budget: pictures.Budget) -> Report:
    """Write the report."""
    evidence, counted = ReportRows(file_set), set[str]()

    def each_file() -> Iterator[FileStatus]:
        for rows in file_rows(assessments(file_set)):
            evidence.add(rows)
            counted.add(rows.status.file.path)
            yield rows.status

    observation = status.observe(file_set, each_file(), anywhere=True)
    for file in file_set.excluded():
        if file.path not in counted:
            evidence.add_excluded(file)
    lists = page.pack(evidence.as_json(observation))
    room = budget.page_bytes - len(lists) - _FRAME_BYTES - _PICTURE_BYTES * len(evidence.events)
    drawn = _pictures(evidence, budget._replace(hits=min(budget.hits, int(room / _HIT_BYTES))))
    report = Report(observation, evidence, drawn)
    durable.write_text(output, _render(file_set, report, lists))
    return report


def _pictures(evidence: ReportRows, budget: pictures.Budget) -> list[Picture | str]:
    """Take the crash groups in turn, so that each has pictures if the time runs out."""
    seen, turns = Counter[str](), []
    for event in evidence.events:
        signature = evidence.failures[event["failure"]]["signature"]
        turns.append(0 if "reduced" in event else seen[signature])
        seen[signature] += 1
    order = sorted(evidence.requests, key=turns.__getitem__)
    answers = pictures.fetch([evidence.requests[at] for at in order], budget)
    by_index = dict(zip(order, answers, strict=True))
    return [by_index.get(at, _OWN_ENTRIES) for at in range(len(turns))]


def _render(file_set: FileSet, report: Report, lists: str) -> str:
    """Return the whole page. `lists` is packed."""
    return page.render(
        _template(),
        _SCRIPTS,
        generator="spineboard report",
        report=report,
        file_set=file_set,
        inputs=file_set.config.inputs if isinstance(file_set, CampaignLayout) else None,
        waste=WASTE,
        hours=status_text.hours,
        forecast=status_text.forecast_rows(report.observation.status),
        lists=lists,
        drawn=page.pack(report.pictures),
    )


@functools.cache
def _template() -> jinja2.Template:
    filters: page.Filters = {
        "hours": status_text.hours,
        "job": status_text.describe_job,
        "median": sizes.median,
        "short": _short,
    }
    return page.template("page.html", filters)


def _short(size: int) -> str:
    """Label a power of two."""
    for unit, power in ("M", 20), ("k", 10):
        if size >> power:
            return f"{size >> power}{unit}"
    return str(size)
