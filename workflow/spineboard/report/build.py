"""Gather a report from a campaign or from a state folder, and write it. The state is only read."""

from collections.abc import Iterator
from pathlib import Path

from spineboard.campaign import status
from spineboard.campaign.assess import Assessment, assessments
from spineboard.campaign.layout import Campaign
from spineboard.campaign.subject import Subject
from spineboard.core import durable
from spineboard.quarantine import listing
from spineboard.report import page, pictures
from spineboard.report.evidence import Evidence
from spineboard.report.overview import Overview


def write(output: Path, subject: Subject, budget: pictures.Budget) -> page.Report:
    """Write the report, from one look at each file."""
    evidence, seen = Evidence(), set[str]()

    def gathered() -> Iterator[Assessment]:
        for found in assessments(subject):
            for state, made in listing.accounts([found], seen):
                evidence.add(state, made)
            yield found

    is_campaign = isinstance(subject, Campaign)
    overview = Overview.of(status.count(subject.stages, gathered()), is_campaign)
    _add_pictures(evidence, budget)
    report = page.Report(subject.folder, is_campaign, overview, evidence)
    durable.write_text(output, page.render(report))
    return report


def _add_pictures(evidence: Evidence, budget: pictures.Budget) -> None:
    """Take the crash groups in turn, so that each has pictures if the time runs out."""
    turns = [turn for group in evidence.groups.values() for turn in enumerate(group.events)]
    places = [place for _, place in sorted(turns)]
    answers = pictures.fetch([evidence.requests[place] for place in places], budget)
    for place, answer in zip(places, answers, strict=True):
        evidence.events[place]["picture"] = answer
