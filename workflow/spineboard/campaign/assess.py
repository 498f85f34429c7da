"""Where a file stands. Planning and every command ask here, and none has an opinion of its own."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from spineboard.campaign.inputs import File
from spineboard.campaign.subject import Subject
from spineboard.config import OnChange
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import Summary
from spineboard.store import lease
from spineboard.supervisor import product
from spineboard.supervisor.drift import Today
from spineboard.supervisor.facts import Facts, Product, as_published, gather, with_source
from spineboard.supervisor.standing import Change, Standing, State, Why, judge

Progress = Literal["complete", "with_losses", "running", "waiting", "failed"]


@dataclass(slots=True)
class Assessment:
    """One file's standing at each stage. An `archived` one is no longer among the inputs."""

    file: File
    chain: list[Standing]
    archived: bool = False

    @property
    def name(self) -> str:
        return self.last.place.name

    @property
    def last(self) -> Standing:
        return self.chain[-1]

    def at(self, stage: str) -> Standing | None:
        """Return the standing at one stage."""
        return next((each for each in self.chain if each.place.stage == stage), None)

    @property
    def summaries(self) -> list[Summary]:
        return [each.summary for each in self.chain if each.summary]

    @property
    def lost_events(self) -> bool:
        return any(made["quarantined"] for made in self.summaries)

    def _reached(self) -> int:
        """Count the stages up to the last one that has a product. Earlier ones need none."""
        for at in range(len(self.chain), 0, -1):
            if self.chain[at - 1].stands or self.chain[at - 1].facts.product is Product.FOREIGN:
                return at
        return 0

    def changes(self, *reasons: Why) -> list[tuple[str, Change]]:
        """Return how the furthest product differs from today's, and at which stages."""
        if not any(each.changes for each in self.chain):
            return []
        bearing = self.chain[: self._reached()]
        return [(each.place.stage, change) for each in bearing for change in each.has(*reasons)]

    @property
    def stale(self) -> list[tuple[str, Change]]:
        """The changes that wait for the user's choice."""
        return self.changes(Why.ALTERED, Why.INPUT, Why.SETTINGS)

    @property
    def finished(self) -> bool:
        return self.last.state is State.CURRENT and not self.stale

    @property
    def written(self) -> int:
        """The events of the finished output that no stage has lost."""
        return made["written"] if (made := self.last.summary) and self.last.stands else 0

    def is_done(self, stage: str, redo: bool = False) -> bool:
        """Say whether a stage needs no work, and nothing that it was made from is stale."""
        order = [each.place.stage for each in self.chain]
        undone = [each.place.stage for each in self.needed(redo)]
        return stage not in undone and all(
            order.index(s) > order.index(stage) for s, _ in self.stale
        )

    def is_ready(self, stage: str, redo: bool = False) -> bool:
        """Say whether the stages that a stage reads have products that this run accepts."""
        at = [each.place.stage for each in self.chain].index(stage)
        before = self.chain[at - 1]
        return not at or (before.state is State.CURRENT and not (redo and before.changes))

    def _can_redo(self, at: int) -> bool:
        """An archived file is made again only where it is wrong, and only from an intermediate."""
        if not self.archived:
            return bool(self.chain[at].changes)
        return bool(at and self.chain[at - 1].stands and self.chain[at].state is State.STALE)

    def needed(self, redo: bool = False) -> list[Standing]:
        """Return the stages that must run, or be adopted, for the file to be finished."""
        first = self._reached()
        for at, each in enumerate(self.chain[:first]):
            if each.has(Why.FOLD_BACK) or (redo and self._can_redo(at)):
                first = at
                break
        # Go back to a product that the first of them can read.
        while first < len(self.chain) and first and not self.chain[first - 1].stands:
            first -= 1
            if self.chain[first].facts.product is Product.FOREIGN:
                return self.chain[first:]
        return self.chain[first:] or [s for s in [self.last] if s.facts.product is Product.FOREIGN]

    @property
    def next(self) -> Standing:
        """The stage that the file has reached."""
        return next(iter(self.needed()), self.last)

    def lacks_input(self, redo: bool = False) -> bool:
        """Say whether the first stage has to run, and has nothing to read."""
        first = self.chain[0]
        if first.facts.source_stamp or first.facts.product is Product.FOREIGN:
            return False
        return self.needed(redo)[:1] == [first]

    def progress(self) -> tuple[Progress, Standing]:
        """Return how `status` counts the file, and at which stage. This looks at the leases."""
        finished = self.finished
        if finished and not self.lost_events:
            return "complete", self.last
        for each in self.chain:
            if lease.is_held(each.place.state):
                return "running", each
        if finished:
            return "with_losses", self.last
        if stale := self.stale:
            # A redo may have failed at an earlier stage.
            for each in self.chain:
                if each.state is State.FAILED:
                    return "failed", each
            return "waiting", self.at(stale[0][0]) or self.last
        failed = self.lacks_input() or self.next.state is State.FAILED
        return "failed" if failed else "waiting", self.next


def assess(
    file: File, facts: Sequence[Facts], today: Mapping[str, Today], archived: bool = False
) -> Assessment:
    """Judge a file from what is on record at each of its stages."""
    chain: list[Standing] = []
    upstream = None
    for each in facts:
        made, now = each.summary, today.get(each.place.stage)
        standing = judge(each, now.change(made) if now and made else None, upstream)
        if archived:
            _let_be(standing, first=not chain)
        chain.append(standing)
        upstream = made
    return Assessment(file, chain, archived)


def _let_be(standing: Standing, first: bool) -> None:
    """No run makes an archived file again, so its settings and its product's place are past."""
    past = (Why.SETTINGS, Why.INPUT) if first else (Why.SETTINGS,)
    standing.changes = [c._replace(why=Why.KEPT) if c.why in past else c for c in standing.changes]
    if standing.state is State.STALE and standing.changes == standing.has(Why.KEPT):
        standing.state = State.CURRENT


def _recall_upstream(before: Facts, after: Facts) -> Facts:
    """Take a stage's lost account from the product that was made from it."""
    made, known = after.summary, before.summary
    if not made or made["adopted"] or after.product is not Product.OURS:
        return before
    used = made["source_fingerprint"]
    if before.product in (Product.OURS, Product.ALTERED) or (
        known and any(old["fingerprint"] == used for old in known["publications"])
    ):
        return before
    with contextlib.suppress(FileError):
        found = product.read(after.place.output)
        if found and (recalled := product.upstream_summary(found, before.place.blank())):
            state: Product = before.product
            if state is Product.FOREIGN and fingerprint(before.place.output) == used:
                state = Product.OURS
            elif state is Product.FOREIGN and known:
                return before
            return with_source(Facts(before.place, recalled, state, False, before.source_stamp))
    return before


def look(
    subject: Subject, file: File, today: Mapping[str, Today], archived: bool = False
) -> Assessment:
    """Read one file's records, and assess it."""
    facts = gather(*subject.places(file))
    if archived:
        facts = list(map(as_published, facts))
    for at in range(len(facts) - 1, 0, -1):
        facts[at - 1] = _recall_upstream(facts[at - 1], facts[at])
    return assess(file, facts, today, archived)


def look_at_archived(subject: Subject, file: File, today: Mapping[str, Today]) -> Assessment | None:
    """Assess an archived file. It counts while its output stands, or if it lost events."""
    found = look(subject, file, today, archived=True)
    made = found.last.summary
    if not found.last.stands and made and made["status"] == "complete" and found.lost_events:
        found.last.state = State.CURRENT
    return found if found.last.stands else None


def assessments(
    subject: Subject, on_change: OnChange | None = None, today: Mapping[str, Today] | None = None
) -> Iterator[Assessment]:
    """Assess every input, and every archived file that counts."""
    today = subject.settings_today(on_change) if today is None else today
    for file in subject.files():
        yield look(subject, file, today)
    for file in subject.archived():
        if found := look_at_archived(subject, file, today):
            yield found
