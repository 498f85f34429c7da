"""Where a file stands across all its stages, and which of them have work.

This is the last of the steps that `state.stage_status` describes. `assess` reads one file's records
and returns its `FileStatus`, and `assessments` does so for a whole campaign. Planning and every
command ask here, so that they all give the same answer.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from spineboard.campaign import lost_events
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import Reader, same
from spineboard.core.records import Summary
from spineboard.state import lease, product, reused
from spineboard.state.on_disk import Gatherer, OnDisk, Product
from spineboard.state.stage_status import (
    Change,
    StageStatus,
    State,
    UpstreamStatus,
    Why,
    judge,
    with_upstream,
)
from spineboard.state.staleness import CurrentSettings
from spineboard.state.summary import blank_for

Progress = Literal["complete", "with_losses", "running", "waiting", "failed"]


@dataclass(slots=True)
class FileStatus:
    """One file's status at each stage. An `archived` file is no longer among the inputs.

    The `chain` has a step for each stage, after those that it reads. The `main_steps` are those
    whose products hold their own record, and that of the product before. They end with the main
    output. Since that answers for the earlier ones, those are intermediates, and need not be kept.

    `stale` says why the file is stale, and `needed` says whether there is work.
    """

    file: InputFile
    chain: list[StageStatus]
    archived: bool = False
    main_steps: list[StageStatus] = field(init=False)

    def __post_init__(self) -> None:
        self.main_steps = [step for step in self.chain if step.paths.holds_record]

    @property
    def name(self) -> str:
        return self.last.paths.name

    @property
    def last(self) -> StageStatus:
        """The step that makes the main output."""
        return self.main_steps[-1]

    def at(self, stage: str) -> StageStatus | None:
        """Return the status at one stage."""
        return next((step for step in self.chain if step.stage == stage), None)

    def with_upstream(self, stage: str) -> list[StageStatus]:
        """Return a stage's step, after those of all the stages that it comes from."""
        step = self.at(stage)
        assert step is not None
        return with_upstream(self.chain, step)

    def reads(self, step: StageStatus) -> list[StageStatus]:
        """Return the steps whose products it reads."""
        stages, earlier = step.paths.io.reads, self.chain[: self.chain.index(step)]
        # Single-file commands can run a stage on its own output, and then the later step counts.
        return list({other.stage: other for other in earlier if other.stage in stages}.values())

    def is_intermediate(self, step: StageStatus) -> bool:
        """Say whether a product is there only for the sake of a later one."""
        return step.paths.holds_record and step is not self.last

    # Its events.

    @property
    def summaries(self) -> list[Summary]:
        return [step.summary for step in self.chain if step.summary]

    @property
    def inherited(self) -> list[Summary]:
        """The summaries of the losses that came with its inputs, each once."""
        inherited = (old for own in self.summaries for old in own.get("inherited", ()))
        return list({(old["stage"], old["output"]): old for old in inherited}.values())

    @property
    def lost_events(self) -> bool:
        return any(own["quarantined"] or own.get("inherited") for own in self.summaries)

    @property
    def written(self) -> int:
        """The events of the main output that no later stage has lost or dropped."""
        summary = self.last.summary
        if not (summary and self.last.has_product):
            return 0
        if not any(step.has_losses for step in self.chain[len(self.main_steps) :]):
            return summary["written"]
        later = (
            lost_events.at_stages(self.chain).total - lost_events.at_stages(self.main_steps).total
        )
        return max(0, summary["written"] - later)

    # Is it stale?

    def _has_result(self, step: StageStatus) -> bool:
        """Say whether there is a product of this step, or a later one that has taken its place."""
        if not self.is_intermediate(step):
            return step.has_product or step.is_foreign
        return any(
            later.has_product or later.is_foreign
            for later in self.main_steps[self.main_steps.index(step) :]
        )

    def changes(self, *reasons: Why) -> list[tuple[str, Change]]:
        """Return how its results differ from today's, and at which stages."""
        changes = []
        for step in self.chain:
            if step.changes and self._has_result(step):
                changes += [(step.stage, change) for change in step.has(*reasons)]
        return changes

    @property
    def stale(self) -> list[tuple[str, Change]]:
        """The changes that wait for the user's choice."""
        return self.changes(Why.ALTERED, Why.INPUT, Why.SETTINGS)

    @property
    def unread(self) -> bool:
        """Whether a job has yet to read a file of it that has been touched or moved."""
        return any(step.facts.unread for step in self.chain)

    # Is there work?

    def needed(self, redo: bool = False) -> list[StageStatus]:
        """Return the steps that must run, or be adopted, for the file to be finished.

        1. A step has work of its own if it has no result, or if that is to be brought up to date.
        2. A step that reads one that is going to run must follow it.
        3. A step that is going to run needs its deleted intermediate to be made again.

        `backlog` then leaves out what is stale or held, and `quarantine retry` adds the events
        that the user has asked for.
        """
        # Nearly every file of a large campaign is wholly finished, or not begun.
        if all(s.state is State.CURRENT and not (s.changes or s.facts.unread) for s in self.chain):
            return []
        if all(step.state is State.MISSING for step in self.chain) and not self.archived:
            return list(self.chain)

        needed = {step for step in self.chain if self._has_own_work(step, redo)}
        # Rules 2 and 3 feed each other, so apply them until they add nothing.
        count = 0
        while count < len(needed):
            count = len(needed)
            for step in self.chain:
                if self._must_follow(step, needed):
                    needed.add(step)
                if step in needed and not step.is_foreign:
                    for producer in self.reads(step):
                        if self._may_remake(producer, needed, redo):
                            needed.add(producer)

        steps: list[StageStatus] = []
        for step in self.chain:
            # What an archived file lacks will never come.
            if step in needed and not (self.archived and _lacks_input(step, steps)):
                steps.append(step)
        return steps

    def _has_own_work(self, step: StageStatus, redo: bool) -> bool:
        if not self._has_result(step):
            return not self.is_intermediate(step)
        if step.is_foreign:
            # An intermediate is adopted together with what was made from it.
            return not (self.is_intermediate(step) and self._has_result(self.last))
        if step.has_product and step.facts.read_only:
            return False
        if not step.changes:
            # Only the job that reads a touched file can tell whether it has changed.
            return redo and step.facts.unread and step.has_product and not step.facts.missing
        # An archived file is made again only where it is wrong.
        may_redo = not self.archived or step.state is State.STALE or step.paths.follows_upstream
        return step.needs_fold_back or (redo and may_redo and step.needs_redo)

    def _must_follow(self, step: StageStatus, needed: Collection[StageStatus]) -> bool:
        if step.has_product and step.facts.read_only:
            return False
        return any(producer in needed and not producer.is_foreign for producer in self.reads(step))

    def _may_remake(self, step: StageStatus, needed: Collection[StageStatus], redo: bool) -> bool:
        """Say whether a step is a deleted intermediate that this run may make again."""
        if step.has_product or not self.is_intermediate(step) or self.archived:
            return False
        if redo:
            return True
        # That would make stale what came from the earlier one, and is to stay.
        for reader in self.main_steps:
            is_staying = reader.has_product and reader not in needed and step in self.reads(reader)
            if is_staying and reader.summary and reader.summary["source_fingerprint"]:
                return False
        return True

    @property
    def finished(self) -> bool:
        if self.last.state is not State.CURRENT or self.stale or self.unread:
            return False
        return not self.needed()

    def is_done(self, stage: str, redo: bool = False) -> bool:
        """Say whether a stage needs no work, and nothing that it was made from is stale."""
        if any(step.stage == stage for step in self.needed(redo)):
            return False
        steps = self.with_upstream(stage)
        own = steps[-1]
        if not (self._has_result(own) or (own.summary and own.summary["status"] == "complete")):
            return False
        stale = dict(self.stale)
        # A redo that stops at an intermediate shows only in the later product, which turns stale.
        if stale and own.state in (State.PARTIAL, State.FAILED):
            return False
        return not any(step.facts.unread or step.stage in stale for step in steps)

    def is_ready(self, stage: str, redo: bool = False) -> bool:
        """Say whether the stages that a stage comes from have products that this run accepts."""
        *upstream, own = self.with_upstream(stage)
        direct = [step.stage for step in self.reads(own)]
        for step in upstream:
            # An intermediate that is gone, or that cannot be made again, does not count.
            is_past = not (step.has_product and step.facts.source_stamp)
            if is_past and self.is_intermediate(step) and step.stage not in direct:
                continue
            is_to_be_redone = redo and step.changes and not step.facts.read_only
            if step.state is not State.CURRENT or is_to_be_redone:
                return False
        return True

    def without_input(
        self, redo: bool = False, needed: list[StageStatus] | None = None
    ) -> list[StageStatus]:
        """Return the steps that have to run, and have nothing to read."""
        needed = self.needed(redo) if needed is None else needed
        return [step for step in needed if step.facts.missing and _lacks_input(step, needed)]

    def lacks_input(self) -> bool:
        """Say whether there is such a step."""
        return bool(self.without_input())

    def could_start(self, redo: bool = False) -> list[StageStatus]:
        """Return the needed steps that wait for no other."""
        needed = self.needed(redo)
        names = {step.stage for step in needed}
        return [step for step in needed if names.isdisjoint(r.stage for r in self.reads(step))]

    @property
    def next(self) -> StageStatus:
        """The step that the file has reached. Of several, it is one that cannot go on."""
        first = self.could_start()
        failed = [step for step in first if step.state is State.FAILED]
        return [*self.without_input(), *failed, *first, self.last][0]

    def progress(self) -> tuple[Progress, StageStatus]:
        """Return how `status` counts the file, and at which step. This looks at the leases."""
        finished = self.finished
        if finished and not self.lost_events:
            return "complete", self.chain[-1]
        for step in self.chain:
            if lease.is_held(step.paths.state):
                return "running", step
        if finished:
            return "with_losses", self.chain[-1]
        if stale := self.stale:
            # A redo may have failed at an earlier stage.
            for step in self.chain:
                if step.state is State.FAILED:
                    return "failed", step
            return "waiting", self.at(stale[0][0]) or self.last
        reached = self.next
        if self.lacks_input() or reached.state is State.FAILED:
            return "failed", reached
        return "waiting", reached


def _lacks_input(step: StageStatus, needed: list[StageStatus]) -> bool:
    """Say whether a step has to do without an input, which none of the `needed` ones makes."""
    coming = {other.stage for other in needed}
    return not step.is_foreign and any(read.stage not in coming for read, _ in step.facts.missing)


def assess(
    file_set: FileSet,
    file: InputFile,
    today: Mapping[str, CurrentSettings],
    archived: bool = False,
    reader: Reader | None = None,
) -> FileStatus:
    """Read one file's records, and assess it. By default that reads whatever has been touched.

    `today` has the settings to compare with. Those of a stage that it lacks are not compared,
    unless its product is reused.
    """
    gatherer = Gatherer(file_set.owner, reader)
    own, old = file_set.stage_paths(file), file_set.reuse
    gathered = old.gather(file, own, gatherer) if old else list(map(gatherer.gather, own))
    if archived:
        gathered = [gatherer.as_published(facts) for facts in gathered]
    for index in reversed(range(1, len(gathered))):
        if gathered[index].paths.holds_record:
            gathered[index - 1] = _recall_upstream(gathered[index - 1], gathered[index], gatherer)

    chain: list[StageStatus] = []
    upstream: dict[str, UpstreamStatus] = {}
    for facts in gathered:
        summary, settings = facts.summary, today.get(facts.paths.stage)
        if old and facts.paths.reused:
            settings = settings or old.settings_today(facts.paths.stage)
        step = judge(facts, settings.change(summary) if settings and summary else None, upstream)
        # A stage that follows its producers can be made again for as long as it has its inputs.
        if archived and (facts.missing or not facts.paths.follows_upstream):
            _keep_as_archived(step, is_first=not chain)
        chain.append(step)
        if summary:
            describes_file = facts.product in (Product.OURS, Product.ABSENT)
            upstream[step.stage] = UpstreamStatus(summary, describes_file)
    return FileStatus(file, chain, archived)


def _keep_as_archived(step: StageStatus, is_first: bool) -> None:
    """No run makes an archived file again, so other settings or another input count as kept."""
    kept = (Why.SETTINGS, Why.INPUT) if is_first else (Why.SETTINGS,)
    step.changes = [c._replace(why=Why.KEPT) if c.why in kept else c for c in step.changes]
    if step.facts.partly_deleted:
        step.state = State.MISSING
    elif step.state is State.STALE and all(change.why is Why.KEPT for change in step.changes):
        step.state = State.CURRENT


def _recall_upstream(before: OnDisk, after: OnDisk, gatherer: Gatherer) -> OnDisk:
    """If a stage's summary is lost, take it from the product that was made from its output."""
    if not after.summary or after.summary["adopted"] or after.product is not Product.OURS:
        return before
    if before.product in (Product.OURS, Product.ALTERED):
        return before
    used, known = after.summary["source_fingerprint"], before.summary
    if known and any(same(old["fingerprint"], used) for old in known["publications"]):
        return before
    with contextlib.suppress(FileError):
        record = product.read(after.paths.output)
        if record and (summary := product.upstream_summary(record, blank_for(before.paths))):
            recalled = gatherer.gather_with(before.paths, summary)
            if after.paths.reused:
                # Nothing says where the stage before kept its state, or what its settings were.
                origin = before.paths.reused or after.paths.reused._replace(settings=lambda: None)
                recalled = reused.taken(recalled, origin, after.summary["base"])
            return before if recalled.product is Product.FOREIGN and known else recalled
    return before


def assess_archived(
    file_set: FileSet,
    file: InputFile,
    today: Mapping[str, CurrentSettings],
    reader: Reader | None = None,
) -> FileStatus | None:
    """Assess an archived file. It counts while its output exists, or if it lost events."""
    status = assess(file_set, file, today, archived=True, reader=reader)
    last = status.last
    # Campaigns may share a folder, and each has only its own files.
    if any(step.facts.owner for step in status.chain if not status.is_intermediate(step)):
        return None
    was_finished = last.summary and last.summary["status"] == "complete"
    if was_finished and not last.has_product and status.lost_events:
        last.state = State.CURRENT
    return status if last.has_product else None


def assessments(
    file_set: FileSet, today: Mapping[str, CurrentSettings] | None = None
) -> Iterator[FileStatus]:
    """Assess every input, and every archived file that counts. No input is read for it."""
    reader = Reader(quick=True)
    today = file_set.settings_today() if today is None else today
    for file in file_set.files():
        yield assess(file_set, file, today, reader=reader)
        file_set.forget(file)
    for file in file_set.archived():
        if status := assess_archived(file_set, file, today, reader):
            yield status
