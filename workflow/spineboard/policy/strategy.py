"""What differs between units of work, and the way to a verdict, which they share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain

from spineboard.core.positions import Positions, chunks
from spineboard.core.records import FailedTrial, Opinion, Record
from spineboard.policy.court import Crash, Dossier
from spineboard.policy.facts import Facts
from spineboard.policy.odds import Tally, chance, passes_wanted
from spineboard.policy.plans import Around, Batch, Limits, Need, Plan, Quarantine, Refer, Role

Step = Plan | Quarantine | Refer


class Strategy(ABC):
    """It plans from the facts. The hooks that `History` calls let it keep facts of its own."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    @abstractmethod
    def passed(self, batch: Record, kept: list[int], part: str) -> None:
        """Learn from a batch that passed, and whose `kept` events are in this part."""

    @abstractmethod
    def split(self, crash: Crash) -> list[Positions]:
        """Cut a batch that crashed into the groups to try."""

    def remedy(self, crash: Crash, role: str) -> bool:
        """Answer a crash by running differently, and say so. Otherwise its events are suspects."""
        return False

    def struck(self, position: int, crash: Crash) -> None:  # noqa: B027
        """Learn from a failed trial."""

    def interrupted(self, batch: Record) -> None:  # noqa: B027
        """Learn from a batch that the scheduler cut short."""

    def lost(self, part: str) -> None:  # noqa: B027
        """Learn that a part does not read back."""

    def start_afresh(self) -> None:  # noqa: B027
        """Forget a run in which nothing passed."""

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
    def try_suspects(self, suspects: list[Positions], limits: Limits, around: Around) -> Step:
        """Take the next step towards clearing or convicting the suspects."""

    @abstractmethod
    def blame_start(self, exception: bool) -> str:
        """Say what is at fault when the tool keeps failing as it starts."""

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
        why = "running known good work, to tell a bad event from a bad node"
        return Plan([Batch(Role.CONTROL, (), work)] * count, why)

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

    def yardsticks(self, dossier: Dossier, around: Around) -> list[Tally]:
        """Return the tallies that a suspect's failures must each stand out from."""
        here = self.facts.court.tally
        records = (here, here.plus(*around.record))
        return [dossier.controls, *(record for record in records if record.crashes)]

    def controls_wanted(self, counted: int, yardsticks: list[Tally], most: int) -> int | None:
        """Return how many controls would complete the evidence, or None if `most` would not."""
        wanted = [passes_wanted(counted, tally, most) for tally in yardsticks]
        return None if None in wanted else max(filter(None, wanted), default=0)

    def verdict(
        self, position: int, counted: int, yardsticks: list[Tally], around: Around
    ) -> Quarantine | Refer:
        """Convict on this place's complete evidence, unless a second opinion can be had."""
        facts, court = self.facts, self.facts.court
        dossier = court.dossiers[position]
        crashes = [dossier.case.crash, *dossier.trials] if dossier.case else dossier.trials
        opinion = Opinion(
            node=court.here.node,
            gpu=court.here.gpu,
            trials=[_describe(crash) for crash in crashes],
            counted=counted,
            controls_passed=dossier.controls.passes,
            controls_failed=dossier.controls.crashes,
            chance=float(f"{max(chance(counted, tally) for tally in yardsticks):.2g}"),
        )
        opinions = [*court.opinions[position].values(), opinion]
        if len({each["node"] for each in opinions}) > 1:
            return Quarantine(position, opinions)
        if any(trial.failure["blame"] == "node" for trial in dossier.trials):
            # Against the log's word, one node is never enough.
            return Refer(position, opinion, Need.NODE)
        # Whatever fails large events on this GPU may do so on all the GPUs of its node.
        sizes = facts.sizes
        maybe_too_large = (
            not sizes
            or any(trial.of_memory for trial in dossier.trials)
            or all(sizes[p] < sizes[position] for p in facts.passed_on_this_node)
        )
        if around.other_node and (maybe_too_large or not (around.other_gpu or opinions[1:])):
            return Refer(position, opinion, Need.NODE)
        if around.other_gpu and not opinions[1:]:
            return Refer(position, opinion, Need.GPU)
        return Quarantine(position, opinions)


def _describe(crash: Crash) -> FailedTrial:
    return FailedTrial(
        attempt=crash.attempt,
        company="batch" if len(crash.keep) > 1 else "escort" if crash.escort else "alone",
        signature=crash.failure.get("signature", ""),
    )
