"""Sizes of the quarantined events against the other events of the same files."""

import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from spineboard.core.records import Summary


class Bin(NamedTuple):
    """The events with sizes from `low` to `high`, both included."""

    low: int
    high: int
    lost: int
    rest: int


@dataclass
class Sizes:
    """One stage's counts by size. Only a file that lost an event records its sizes."""

    files: int = 0
    unknown: int = 0
    lost: Counter[int] = field(default_factory=Counter)
    rest: Counter[int] = field(default_factory=Counter)

    def add(self, summary: Summary) -> None:
        """Count a file that lost events."""
        sizes = summary["sizes"] or []
        by_entry = dict(zip(summary["selection"] or range(len(sizes)), sizes, strict=False))
        for event in summary["quarantined"]:
            size = by_entry.pop(event["entry"], event["size"])
            if size is None:
                self.unknown += 1
            else:
                self.lost[size] += 1
        for entry in summary["dropped"]:
            by_entry.pop(entry, None)
        self.files += bool(by_entry)
        self.rest.update(by_entry.values())

    def bins(self) -> list[Bin]:
        """Return bins that double in width. Empty events have one of their own."""
        lost, rest = Counter[int](), Counter[int]()
        for sizes, counts in (self.lost, lost), (self.rest, rest):
            for size, number in sizes.items():
                counts[size.bit_length()] += number
        used = lost.keys() | rest.keys()
        if not used:
            return []
        powers = range(min(used), max(used) + 1)
        return [Bin(2**power // 2, 2**power - 1, lost[power], rest[power]) for power in powers]


def median(counts: Counter[int]) -> int:
    """Return the lower median of counted sizes."""
    return statistics.median_low(counts.elements())
