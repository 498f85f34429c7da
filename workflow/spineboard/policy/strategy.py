"""What the two units of work, batches and ranges, each do in their own way."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain

from spineboard.config import Recovery
from spineboard.core.journal_records import BatchStep
from spineboard.core.vocabulary import Positions, chunks
from spineboard.policy.evidence import FailedBatch
from spineboard.policy.facts import Facts
from spineboard.policy.plans import (
    Batch,
    JobContext,
    Plan,
    Postpone,
    Quarantine,
    Refer,
    Role,
)

NextStep = Plan | Quarantine | Refer | Postpone


class Strategy(ABC):
    """The planner for one kind of tool.

    `History` calls the hooks, from `passed` to `lost`, as it applies the journal.
    `decide` calls the rest to get a plan.
    """

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    @abstractmethod
    def passed(self, batch: BatchStep, kept: list[int], part: str) -> None:
        """Learn from a batch that passed, and whose `kept` events are in this part."""

    @abstractmethod
    def split(self, crash: FailedBatch) -> list[Positions]:
        """Cut a batch that crashed into the groups to try."""

    def remedy(self, crash: FailedBatch, role: str) -> bool:
        """Answer a crash by running differently, and say so. Otherwise its events are suspects."""
        return False

    def interrupted(self, batch: BatchStep) -> None:  # noqa: B027
        """Learn from a batch that the scheduler cut short."""

    def lost(self, part: str) -> None:  # noqa: B027
        """Learn that a part does not read back."""

    @abstractmethod
    def bulk(self, left: list[int]) -> Plan:
        """Plan ordinary work."""

    @abstractmethod
    def guesses(self, passed: Mapping[int, int | None]) -> list[Positions]:
        """Return batches that should pass, given events that once did and what they yielded."""

    def short_of_escorts(self) -> bool:
        """Say whether a suspect would be judged beside one escort only, for want of another."""
        return False

    @abstractmethod
    def search(self, left: list[int], suspects: list[Positions]) -> Plan:
        """Plan the batch most likely to pass, when none has yet."""

    @abstractmethod
    def next_step(
        self, left: list[int], limits: Recovery, context: JobContext, sample: list[int] | None
    ) -> NextStep:
        """Go on with the events that are `left`, once some event is known to be good.

        A `sample` says that the file may be past its loss limit. Ordinary work must then wait for
        a first verdict, and for these events to be tried one by one.
        """

    def known_work(self) -> list[Positions]:
        """Return batches that have passed, cheapest first."""
        return sorted(self.facts.proven, key=len) or [self.facts.known_good]

    def controls(self, count: int) -> Plan:
        """Plan known good work."""
        facts = self.facts
        here = [work for work in facts.proven if work in facts.proven_in_this_run]
        # What has passed only elsewhere may be too large here, so each gets its turn.
        others = sorted(self.known_work(), key=facts.failed_controls.__getitem__)
        work = min(here, key=len) if here else others[0]
        return control(work, count)

    def singles(self, left: list[int]) -> list[Positions]:
        """Rank single events for a search: in turn the largest, and ones spread over the file."""
        sizes = self.facts.sizes
        # Reversed bits spread the picks.
        spread = sorted(left, key=lambda p: f"{p + 1:b}"[::-1])
        ranked = sorted(spread, key=lambda p: -sizes[p]) if sizes else spread
        return chunks(list(chain(*zip(ranked, spread, strict=True))), 1)

    def pick(self, options: Sequence[Positions]) -> Plan:
        """Search on. A choice that failed goes far back, but comes again: it may be the node."""
        ranks = {option: rank for rank, option in enumerate(dict.fromkeys(options), 2)}
        best = min(ranks, key=lambda option: ranks[option] * 8 ** self.facts.searched[option])
        return Plan([Batch(Role.SEARCH, best)], "looking for a good event before judging any")


def control(work: Positions, count: int = 1) -> Plan:
    """Plan this work, which has passed before, so many times."""
    why = "running known good work, to tell a bad event from a bad node"
    return Plan([Batch(Role.CONTROL, (), work)] * count, why)
