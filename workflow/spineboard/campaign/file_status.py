"""Where a file stands. Planning and every command ask here, and none has an opinion of its own."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from spineboard.campaign import lost_events
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.config import OnChange
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import Reader, same
from spineboard.core.records import Summary
from spineboard.state import lease, product, summary
from spineboard.state.on_disk import Gatherer, OnDisk, Product, as_published
from spineboard.state.stage_status import (
    Change,
    StageStatus,
    State,
    UpstreamStatus,
    Why,
    judge,
    with_makers,
)
from spineboard.state.staleness import CurrentSettings

Progress = Literal["complete", "with_losses", "running", "waiting", "failed"]


@dataclass(slots=True)
class FileStatus:
    """One file's standing at each stage. An `archived` one is no longer among the inputs.

    In the `chain` each stage comes after those that it reads. The `line` is the part of it whose
    products hold their own account of the events. It ends with the campaign's main output, and its
    earlier products are intermediates, which need not be kept.
    """

    file: InputFile
    chain: list[StageStatus]
    archived: bool = False
    line: list[StageStatus] = field(init=False)

    def __post_init__(self) -> None:
        self.line = [each for each in self.chain if each.place.holds_record]

    @property
    def name(self) -> str:
        return self.last.place.name

    @property
    def last(self) -> StageStatus:
        """The end of the line."""
        return self.line[-1]

    def at(self, stage: str) -> StageStatus | None:
        """Return the standing at one stage."""
        return next((each for each in self.chain if each.place.stage == stage), None)

    def with_makers(self, stage: str) -> list[StageStatus]:
        """Return a stage's standing, after those of all the stages that it comes from."""
        return with_makers(self.chain, [each.place.stage for each in self.chain].index(stage))

    def reads(self, standing: StageStatus) -> list[StageStatus]:
        """Return the standings of the stages whose products it reads."""
        stages = standing.place.links.reads
        earlier = itertools.takewhile(lambda each: each is not standing, self.chain)
        return list({s.place.stage: s for s in earlier if s.place.stage in stages}.values())

    def is_intermediate(self, standing: StageStatus) -> bool:
        """Say whether a product is there only for the sake of a later one."""
        return standing.place.holds_record and standing is not self.last

    @property
    def inherited(self) -> list[Summary]:
        """The accounts of the losses that came with its inputs, each once."""
        accounts = (old for s in self.chain if s.summary for old in s.summary.get("inherited", ()))
        return list({(old["stage"], old["output"]): old for old in accounts}.values())

    @property
    def summaries(self) -> list[Summary]:
        return [each.summary for each in self.chain if each.summary]

    @property
    def accounts(self) -> list[Summary]:
        """Every account of its events, inherited ones first."""
        return self.inherited + self.summaries

    @property
    def lost_events(self) -> bool:
        return any(made["quarantined"] or made.get("inherited") for made in self.summaries)

    @property
    def written(self) -> int:
        """The events of the main output that no later stage has lost or dropped."""
        if not ((made := self.last.summary) and self.last.stands):
            return 0
        if not any(each.has_losses for each in self.chain[len(self.line) :]):
            return made["written"]
        later = lost_events.at_stages(self.chain).total - lost_events.at_stages(self.line).total
        return max(0, made["written"] - later)

    def _bears(self, standing: StageStatus) -> bool:
        """Say whether there is a product of this stage, or one that has taken its place."""
        if not self.is_intermediate(standing):
            return standing.stands or standing.is_foreign
        later = itertools.dropwhile(lambda each: each is not standing, self.line)
        return any(each.stands or each.is_foreign for each in later)

    def changes(self, *reasons: Why) -> list[tuple[str, Change]]:
        """Return how the furthest products differ from today's, and at which stages."""
        if not any(each.changes for each in self.chain):
            return []
        bearing = filter(self._bears, self.chain)
        return [(each.place.stage, change) for each in bearing for change in each.has(*reasons)]

    @property
    def stale(self) -> list[tuple[str, Change]]:
        """The changes that wait for the user's choice."""
        return self.changes(Why.ALTERED, Why.INPUT, Why.SETTINGS)

    @property
    def finished(self) -> bool:
        if self.last.state is not State.CURRENT or self.stale or self.unread:
            return False
        return not self.needed()

    @property
    def unread(self) -> bool:
        """Whether a job has yet to read a file of it that has been touched or moved."""
        return any(each.facts.unread for each in self.chain)

    def is_done(self, stage: str, redo: bool = False) -> bool:
        """Say whether a stage needs no work, and nothing that it was made from is stale."""
        if any(each.place.stage == stage for each in self.needed(redo)):
            return False
        *_, own = makers = self.with_makers(stage)
        if not (self._bears(own) or (own.summary and own.summary["status"] == "complete")):
            return False
        stale = dict(self.stale)
        return not any(each.facts.unread or each.place.stage in stale for each in makers)

    def is_ready(self, stage: str, redo: bool = False) -> bool:
        """Say whether the stages that a stage comes from have products that this run accepts."""
        *makers, own = self.with_makers(stage)
        direct = [each.place.stage for each in self.reads(own)]
        for each in makers:
            # An intermediate that is gone, or that cannot be made again, does not count.
            is_past = (
                not (each.stands and each.facts.source_stamp) and each.place.stage not in direct
            )
            if is_past and self.is_intermediate(each):
                continue
            if each.state is not State.CURRENT or (
                redo and each.changes and not each.facts.read_only
            ):
                return False
        return True

    def _is_behind(self, standing: StageStatus, redo: bool) -> bool:
        """Say whether a stage has work for its own sake."""
        if not self._bears(standing):
            return not self.is_intermediate(standing)
        if standing.is_foreign:
            # An intermediate is looked at together with what was made from it.
            return not (self.is_intermediate(standing) and self._bears(self.last))
        if standing.stands and standing.facts.read_only:
            return False
        if not standing.changes:
            # Only the job that reads a touched file can tell whether it has changed.
            return redo and standing.facts.unread and standing.stands and not standing.facts.missing
        # An archived file is made again only where it is wrong.
        wanted = not self.archived or standing.state is State.STALE or standing.place.follows_makers
        return bool(standing.has(Why.FOLD_BACK)) or (redo and wanted)

    def _follows(self, standing: StageStatus, needed: set[int]) -> bool:
        """Say whether a stage has work because one that it reads is going to publish anew."""
        remade = self.reads(standing)
        if standing.stands and standing.facts.read_only:
            return False
        return any(id(each) in needed and not each.is_foreign for each in remade)

    def _may_come_back(self, maker: StageStatus, needed: set[int], redo: bool) -> bool:
        """Making an intermediate again makes stale what came from the earlier one."""
        if maker.stands or not self.is_intermediate(maker) or self.archived:
            return False
        return redo or not any(
            each.stands
            and id(each) not in needed
            and each.summary
            and each.summary["source_fingerprint"]
            for each in self.line
            if any(read is maker for read in self.reads(each))
        )

    def needed(self, redo: bool = False) -> list[StageStatus]:
        """Return the stages that must run, or be adopted, for the file to be finished."""
        # Nearly every file of a large campaign is wholly finished, or not begun.
        if all(s.state is State.CURRENT and not (s.changes or s.facts.unread) for s in self.chain):
            return []
        if all(each.state is State.MISSING for each in self.chain) and not self.archived:
            return list(self.chain)
        needed = {id(each) for each in self.chain if self._is_behind(each, redo)}
        count = 0
        while count < (count := len(needed)):
            for each in self.chain:
                if self._follows(each, needed):
                    needed.add(id(each))
                if id(each) in needed and not each.is_foreign:
                    makers = self.reads(each)
                    needed.update(id(m) for m in makers if self._may_come_back(m, needed, redo))
        found: list[StageStatus] = []
        for each in self.chain:
            # What an archived file lacks will never come.
            if id(each) in needed and not (self.archived and self._lacks(each, found)):
                found.append(each)
        return found

    def _lacks(self, standing: StageStatus, needed: list[StageStatus]) -> bool:
        """Say whether a stage has to do without an input, which none of the `needed` ones makes."""
        if standing.is_foreign:
            return False
        coming = {each.place.stage for each in needed}
        return any(each.stage not in coming for each, _ in standing.facts.missing)

    def without_input(
        self, redo: bool = False, needed: list[StageStatus] | None = None
    ) -> list[StageStatus]:
        """Return the stages that have to run, and have nothing to read."""
        needed = self.needed(redo) if needed is None else needed
        return [each for each in needed if each.facts.missing and self._lacks(each, needed)]

    def lacks_input(self, redo: bool = False) -> bool:
        """Say whether there is such a stage."""
        return bool(self.without_input(redo))

    def could_start(self, redo: bool = False) -> list[StageStatus]:
        """Return the needed stages that wait for no other."""
        needed = self.needed(redo)
        names = {each.place.stage for each in needed}
        return [s for s in needed if names.isdisjoint(r.place.stage for r in self.reads(s))]

    @property
    def next(self) -> StageStatus:
        """The stage that the file has reached. Of several, it is one that cannot go on."""
        first = self.could_start()
        failed = [each for each in first if each.state is State.FAILED]
        return next(iter(self.without_input() + failed + first), self.last)

    def progress(self) -> tuple[Progress, StageStatus]:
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
    file: InputFile,
    facts: Sequence[OnDisk],
    today: Mapping[str, CurrentSettings],
    archived: bool = False,
) -> FileStatus:
    """Judge a file from what is on record at each of its stages."""
    chain: list[StageStatus] = []
    makers: dict[str, UpstreamStatus] = {}
    for each in facts:
        made, now = each.summary, today.get(each.place.stage)
        standing = judge(each, now.change(made) if now and made else None, makers)
        # A stage that follows its makers can be made again for as long as it has its own inputs.
        if archived and (each.missing or not each.place.follows_makers):
            _let_be(standing, first=not chain)
        chain.append(standing)
        if made:
            makers[each.place.stage] = UpstreamStatus(
                made, each.product in (Product.OURS, Product.ABSENT)
            )
    return FileStatus(file, chain, archived)


def _let_be(standing: StageStatus, first: bool) -> None:
    """No run makes an archived file again, so its settings and its product's place are past."""
    past = (Why.SETTINGS, Why.INPUT) if first else (Why.SETTINGS,)
    standing.changes = [c._replace(why=Why.KEPT) if c.why in past else c for c in standing.changes]
    if standing.facts.partly_deleted:
        standing.state = State.MISSING
    elif standing.state is State.STALE and standing.changes == standing.has(Why.KEPT):
        standing.state = State.CURRENT


def _recall_upstream(before: OnDisk, after: OnDisk, gatherer: Gatherer) -> OnDisk:
    """Take a stage's lost account from the product that was made from it."""
    made, known = after.summary, before.summary
    if not made or made["adopted"] or after.product is not Product.OURS:
        return before
    used = made["source_fingerprint"]
    if before.product in (Product.OURS, Product.ALTERED) or (
        known and any(same(old["fingerprint"], used) for old in known["publications"])
    ):
        return before
    with contextlib.suppress(FileError):
        found = product.read(after.place.output)
        if found and (account := product.upstream_summary(found, summary.of_place(before.place))):
            recalled = gatherer.recalled(before.place, account)
            return before if recalled.product is Product.FOREIGN and known else recalled
    return before


def look(
    subject: FileSet,
    file: InputFile,
    today: Mapping[str, CurrentSettings],
    archived: bool = False,
    reader: Reader | None = None,
) -> FileStatus:
    """Read one file's records, and assess it. By default that reads whatever has been touched."""
    gatherer = Gatherer(subject.owner, reader)
    facts = list(map(gatherer.gather, subject.places(file)))
    if archived:
        facts = [as_published(each, gatherer) for each in facts]
    for at in range(len(facts) - 1, 0, -1):
        if facts[at].place.holds_record:
            facts[at - 1] = _recall_upstream(facts[at - 1], facts[at], gatherer)
    return assess(file, facts, today, archived)


def look_at_archived(
    subject: FileSet,
    file: InputFile,
    today: Mapping[str, CurrentSettings],
    reader: Reader | None = None,
) -> FileStatus | None:
    """Assess an archived file. It counts while its output stands, or if it lost events."""
    found = look(subject, file, today, True, reader)
    made = found.last.summary
    # Campaigns may share a folder, and each has only its own files.
    if any(each.facts.owner for each in found.chain if not found.is_intermediate(each)):
        return None
    if not found.last.stands and made and made["status"] == "complete" and found.lost_events:
        found.last.state = State.CURRENT
    return found if found.last.stands else None


def assessments(
    subject: FileSet,
    on_change: OnChange | None = None,
    today: Mapping[str, CurrentSettings] | None = None,
) -> Iterator[FileStatus]:
    """Assess every input, and every archived file that counts. No input is read for it."""
    reader = Reader(quick=True)
    today = subject.settings_today(on_change) if today is None else today
    for file in subject.files():
        yield look(subject, file, today, reader=reader)
        subject.forget(file)
    for file in subject.archived():
        if found := look_at_archived(subject, file, today, reader):
            yield found
