"""Gather a report from a campaign or from a state folder, and write it. The state is only read."""

from collections.abc import Iterator
from pathlib import Path

from spineboard.campaign import status
from spineboard.campaign.layout import Campaign
from spineboard.core import durable
from spineboard.core.records import Summary
from spineboard.report import overview, page, pictures
from spineboard.report.evidence import Evidence
from spineboard.report.overview import Overview
from spineboard.store import summary


def _summaries(campaign: Campaign) -> Iterator[tuple[Path, Summary]]:
    for file in campaign.files():
        for stage in campaign.stages:
            folder = campaign.state(file, stage)
            if found := summary.read(folder):
                yield Path(folder), found


def write(output: Path, subject: Campaign | Path, budget: pictures.Budget) -> page.Report:
    """Write the report of a campaign, or of the standalone wrappers' state folder."""
    evidence = Evidence()
    if isinstance(subject, Campaign):
        counts = status.collect(subject)
        counted = Overview(
            counts["files"], counts["events"], counts["causes"], counts["mixed_provenance"]
        )
        found, folder = _summaries(subject), subject.config.folder
    else:
        folder = subject.absolute()
        listed = list(summary.find(folder))
        counted, found = overview.of_state(listed), iter(listed)
    for state, file in found:
        evidence.add(state, file)
    _add_pictures(evidence, budget)
    report = page.Report(folder, isinstance(subject, Campaign), counted, evidence)
    durable.write_text(output, page.render(report))
    return report


def _add_pictures(evidence: Evidence, budget: pictures.Budget) -> None:
    """Take the crash groups in turn, so that each has pictures if the time runs out."""
    turns = [turn for group in evidence.groups.values() for turn in enumerate(group.events)]
    places = [place for _, place in sorted(turns)]
    answers = pictures.fetch([evidence.requests[place] for place in places], budget)
    for place, answer in zip(places, answers, strict=True):
        evidence.events[place]["picture"] = answer
