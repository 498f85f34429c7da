"""Where a file stands. Planning and every command ask here, and none has an opinion of its own."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
from spineboard.supervisor.standing import Change, Standing, State, Why, judge, with_makers

Progress = Literal["complete", "with_losses", "running", "waiting", "failed"]


@dataclass(slots=True)
class Assessment:
    """One file's standing at each stage. An `archived` one is no longer among the inputs.

    The `chain` is the `line` of built-in stages, each of which reads the one before, and then the
    `added` ones. Only the line's earlier products are intermediates, which need not be kept.
    """

    file: File
    chain: list[Standing]
    archived: bool = False
    line: list[Standing] = field(init=False)
    added: Sequence[Standing] = field(init=False)

    def __post_init__(self) -> None:
        self.line, self.added = self.chain, ()
        if self.chain[-1].place.links:
            self.line = [each for each in self.chain if not each.place.links]
            self.added = self.chain[len(self.line) :]

    @property
    def name(self) -> str:
        return self.last.place.name

    @property
    def last(self) -> Standing:
        """The end of the line."""
        return self.line[-1]

    def at(self, stage: str) -> Standing | None:
        """Return the standing at one stage."""
        return next((each for each in self.chain if each.place.stage == stage), None)

    def with_makers(self, stage: str) -> list[Standing]:
        """Return a stage's standing, after those of all the stages that it comes from."""
        return with_makers(self.chain, [each.place.stage for each in self.chain].index(stage))

    def reads(self, standing: Standing) -> list[Standing]:
        """Return the standings of the stages whose products it reads."""
        if links := standing.place.links:
            return [each for each in self.chain if each.place.stage in links.reads]
        return self.with_makers(standing.place.stage)[-2:-1]

    @property
    def summaries(self) -> list[Summary]:
        return [each.summary for each in self.chain if each.summary]

    @property
    def lost_events(self) -> bool:
        return any(made["quarantined"] for made in self.summaries)

    @property
    def written(self) -> int:
        """The events of the line's finished output that no added stage has lost or dropped."""
        if not ((made := self.last.summary) and self.last.stands):
            return 0
        lost = [e["flow_row"] for s in self.added if s.summary for e in s.summary["quarantined"]]
        # What an added stage drops is known only by its entry there.
        lost += [None for s in self.added if s.summary for _ in s.summary["dropped"]]
        if not lost:
            return made["written"]
        # Two branches may lose the same event.
        accounts = [each.summary for each in self.line if each.summary]
        gone = {event["flow_row"] for each in accounts for event in each["quarantined"]}
        gone.update(accounts[0]["dropped"])
        return max(0, made["written"] - lost.count(None) - len(set(lost) - gone - {None}))

    def _reached(self) -> int:
        """Count the line's stages up to the last one that has a product. Earlier ones need none."""
        for at in range(len(self.line), 0, -1):
            if self.line[at - 1].stands or self.line[at - 1].is_foreign:
                return at
        return 0

    def changes(self, *reasons: Why) -> list[tuple[str, Change]]:
        """Return how the furthest products differ from today's, and at which stages."""
        if not any(each.changes for each in self.chain):
            return []
        bearing = self.line[: self._reached()] + [each for each in self.added if each.stands]
        return [(each.place.stage, change) for each in bearing for change in each.has(*reasons)]

    @property
    def stale(self) -> list[tuple[str, Change]]:
        """The changes that wait for the user's choice."""
        return self.changes(Why.ALTERED, Why.INPUT, Why.SETTINGS)

    @property
    def finished(self) -> bool:
        if self.last.state is not State.CURRENT or self.stale:
            return False
        return not (self.added and self.needed())

    def is_done(self, stage: str, redo: bool = False) -> bool:
        """Say whether a stage needs no work, and nothing that it was made from is stale."""
        if any(each.place.stage == stage for each in self.needed(redo)):
            return False
        if not ((stale := self.stale) or self.added):
            return True
        *_, own = makers = self.with_makers(stage)
        if own.place.links and not (own.summary and own.summary["status"] == "complete"):
            return False
        return dict(stale).keys().isdisjoint(each.place.stage for each in makers)

    def is_ready(self, stage: str, redo: bool = False) -> bool:
        """Say whether the stages that a stage comes from have products that this run accepts."""
        *makers, own = self.with_makers(stage)
        direct = [each.place.stage for each in self.reads(own)]
        for each in makers:
            # An intermediate that is gone, or that cannot be made again, does not count.
            is_past = (
                not (each.stands and each.facts.source_stamp) and each.place.stage not in direct
            )
            if is_past and not each.place.links and each is not self.last:
                continue
            if each.state is not State.CURRENT or (redo and each.changes):
                return False
        return True

    def _can_redo(self, at: int) -> bool:
        """An archived file is made again only where it is wrong, and only from an intermediate."""
        if not self.archived:
            return bool(self.line[at].changes)
        return bool(at and self.line[at - 1].stands and self.line[at].state is State.STALE)

    def _needed_of_line(self, redo: bool) -> list[Standing]:
        line, first = self.line, self._reached()
        for at, each in enumerate(line[:first]):
            if each.has(Why.FOLD_BACK) or (redo and self._can_redo(at)):
                first = at
                break
        # Go back to a product that the first of them can read.
        while first < len(line) and first and not line[first - 1].stands:
            first -= 1
            if line[first].is_foreign:
                return line[first:]
        return line[first:] or [each for each in [self.last] if each.is_foreign]

    def _with_added(self, needed: list[Standing], redo: bool) -> list[Standing]:
        needed = list(needed)
        for each in self.added:
            remade = {s.place.stage for s in needed if not s.is_foreign}
            follows = any(s.place.stage in remade for s in self.reads(each))
            behind = not each.stands or each.has(Why.FOLD_BACK) or (redo and each.changes)
            # What an archived file lacks will never come.
            if (behind or follows) and not (self.archived and self._lacks(each, needed)):
                needed.append(each)
        return needed

    def _lacks(self, standing: Standing, needed: list[Standing]) -> bool:
        """Say whether a stage has to do without an input, which none of the `needed` ones makes."""
        if standing.is_foreign:
            return False
        if not standing.place.links:
            return standing is self.line[0] and not standing.facts.source_stamp
        coming = {each.place.stage for each in needed}
        return any(each.stage not in coming for each, _ in standing.facts.missing)

    def needed(self, redo: bool = False) -> list[Standing]:
        """Return the stages that must run, or be adopted, for the file to be finished."""
        of_line = self._needed_of_line(redo)
        if not self.added:
            return of_line
        needed = self._with_added(of_line, redo)
        first, made = self.line[0], self.last.summary
        lacked = {i.stage for each in needed if not each.is_foreign for i, _ in each.facts.missing}
        # Making an intermediate again makes stale what came from the earlier one.
        harmless = redo or not made or not made["source_fingerprint"]
        if (
            first.place.stage in lacked
            and harmless
            and not self.archived
            and of_line[:1] != [first]
        ):
            return self._with_added([first, *(self.line[1:] if redo else of_line)], redo)
        return needed

    def without_input(self, redo: bool = False) -> list[Standing]:
        """Return the stages that have to run, and have nothing to read."""
        if self.line[0].facts.source_stamp and not self.added:
            return []
        needed = self.needed(redo)
        return [each for each in needed if self._lacks(each, needed)]

    def lacks_input(self, redo: bool = False) -> bool:
        """Say whether there is such a stage."""
        return bool(self.without_input(redo))

    def could_start(self, redo: bool = False) -> list[Standing]:
        """Return the needed stages that wait for no other."""
        needed = self.needed(redo)
        if not self.added:
            return needed[:1]
        names = {each.place.stage for each in needed}
        return [s for s in needed if names.isdisjoint(r.place.stage for r in self.reads(s))]

    @property
    def next(self) -> Standing:
        """The stage that the file has reached. Of several, it is one that cannot go on."""
        first = self.could_start()
        failed = [each for each in first if each.state is State.FAILED]
        return next(iter(self.without_input() + failed + first), self.last)

    def progress(self) -> tuple[Progress, Standing]:
        """Return how `status` counts the file, and at which stage. This looks at the leases."""
        finished = self.finished
        if finished and not self.lost_events:
            return "complete", self.chain[-1]
        for each in self.chain:
            if lease.is_held(each.place.state):
                return "running", each
        if finished:
            return "with_losses", self.chain[-1]
        if stale := self.stale:
            # A redo may have failed at an earlier stage.
            for each in self.chain:
                if each.state is State.FAILED:
                    return "failed", each
            return "waiting", self.at(stale[0][0]) or self.last
        reached = self.next
        return (
            "failed" if self.lacks_input() or reached.state is State.FAILED else "waiting",
            reached,
        )


def assess(
    file: File, facts: Sequence[Facts], today: Mapping[str, Today], archived: bool = False
) -> Assessment:
    """Judge a file from what is on record at each of its stages."""
    chain: list[Standing] = []
    makers: dict[str, Summary] = {}
    upstream = None
    for each in facts:
        made, now = each.summary, today.get(each.place.stage)
        standing = judge(each, now.change(made) if now and made else None, upstream, makers)
        # An added stage can be made again for as long as it has its own inputs.
        if archived and (not each.place.links or each.missing):
            _let_be(standing, first=not chain)
        chain.append(standing)
        if upstream := made:
            makers[each.place.stage] = upstream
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
        if not facts[at].place.links:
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
