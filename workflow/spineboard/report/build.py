"""Gather a report from a campaign or from a state folder, and write it. The state is only read."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from spineboard import status
from spineboard.api.campaign import accounts
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus
from spineboard.core import durable
from spineboard.report import lists, page, pictures
from spineboard.report.evidence import ReportRows
from spineboard.report.overview import Overview
from spineboard.report.picture import Picture

# What the page's frame, each picture and each drawn hit take of it at most, once packed.
_FRAME_BYTES, _PICTURE_BYTES, _HIT_BYTES = 100_000, 100, 5.6
_OWN_ENTRIES = "only its stage's own tool can read its entries"


def write(output: Path, subject: FileSet, budget: pictures.Budget) -> page.Report:
    """Write the report, from one look at each file."""
    evidence, counted = ReportRows(subject), set[str]()

    def gathered() -> Iterator[FileStatus]:
        for account in accounts(subject):
            evidence.add(account)
            counted.add(account.found.file.path)
            yield account.found

    overview = Overview(status.collect(subject, files_found=gathered(), anywhere=True))
    for file in subject.excluded():
        if file.path not in counted:
            evidence.add_excluded(file)
    packed = page.pack(lists.of(subject, overview, evidence))
    room = budget.page_bytes - len(packed) - _FRAME_BYTES - _PICTURE_BYTES * len(evidence.events)
    drawn = _pictures(evidence, budget._replace(hits=min(budget.hits, int(room / _HIT_BYTES))))
    report = page.Report(subject, overview, evidence, drawn)
    durable.write_text(output, page.render(report, packed))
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
    by_place = dict(zip(order, answers, strict=True))
    return [by_place.get(at, _OWN_ENTRIES) for at in range(len(turns))]
