"""One run's steps on one file, from taking its lease to publishing it or giving it up."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Collection
from enum import Enum, auto

from spineboard.core import formatting
from spineboard.core.errors import (
    FileError,
    InputError,
    Interrupted,
    SetupError,
    SpineboardError,
    with_key,
)
from spineboard.core.host import boot_id, node_name, still_written
from spineboard.core.journal_records import ReadyRecord, RunPaths, RunRecord
from spineboard.core.records import QuarantinedEvent, Summary
from spineboard.core.task import Task, within
from spineboard.core.vocabulary import Unit
from spineboard.formats import record
from spineboard.policy.facts import OUTPUT
from spineboard.policy.plans import REPEATS, Postpone, Stop
from spineboard.stage.base import Stage
from spineboard.state import ownership, staleness
from spineboard.state.lease import Lease
from spineboard.state.on_disk import Gatherer, Product, relocated
from spineboard.state.stage_status import StageStatus, UpstreamStatus, Why, judge, why_read_only
from spineboard.state.uses import Uses
from spineboard.supervisor import errors, own_copy, publish, resume
from spineboard.supervisor.file_state import FileLog, FileState
from spineboard.supervisor.holds import HoldPolicy
from spineboard.supervisor.learnt import RemedyCache
from spineboard.supervisor.options import Options
from spineboard.supervisor.recovery_loop import RecoveryLoop

Outcome = Summary | SpineboardError
# The id and the time of each conviction to try again, or None if this is no retry.
Retry = Collection[tuple[str, float]] | None


class Awaits(Enum):
    """What a file that has no outcome yet is waiting for. In the last two cases it stays leased."""

    LEASE = auto()
    OTHER_FILES = auto()
    PUBLICATION = auto()


class FileRun:
    """One run on one file. The `Supervisor` calls `start`, and then whatever it `Awaits`.

    1. `start` takes the lease, which makes this process the file's only writer.
    2. `_resume` replays its journal and looks at its output. It may be finished already, or held.
    3. `_begin` checks its inputs, and journals the start of the run.
    4. `work` runs the `RecoveryLoop`, until every event is written, dropped or quarantined.
    5. `publish` merges its parts and renames the output.
    6. After an error in steps 3 to 5, `_give_up` journals why, and what the file is held for.
    """

    _state: FileState
    loop: RecoveryLoop

    def __init__(
        self, task: Task, stage: Stage, options: Options, uses: Uses, retry: Retry, tried: set[Task]
    ) -> None:
        """`tried` has the files that its supervisor has begun, whose stops do not hold them."""
        self.task, self._stage, self._options, self._uses = task, stage, options, uses
        self._retry, self._tried = retry, tried
        self.lease, self.log = Lease(task.state), FileLog(task, stage)
        self._began = 0.0
        # The lost entries that a reused campaign has recovered.
        self._recovered_there: set[int] = set()
        # The events that it had lost before this run, and how often its work has been lost since.
        self._lost_before = self._times_redone = 0

    def start(self, is_last: bool) -> Outcome | Awaits:
        """Do steps 1 to 4. With no other file to go on with, it waits for a lease that is taken."""
        try:
            if not self._take_lease(wait=is_last):
                return Awaits.LEASE
            with contextlib.ExitStack() as held:
                held.callback(self.lease.release)
                self._state = FileState(self.task, self._stage, self.lease)
                if finished := self._resume():
                    self.log.info(f"already finished: {self.task.output}")
                    return finished
                held.pop_all()
        except (SpineboardError, OSError) as error:
            return errors.from_exception(self.task.name, error)
        return self.work(may_wait=not is_last, begin=True)

    def _take_lease(self, wait: bool) -> bool:
        if self.lease.take():
            return True
        if not wait:
            return False
        self.log.info("another process has this file; waiting for it")
        while not self._options.stop.wait(0.2):
            if self.lease.take():
                return True
        raise errors.while_waiting(self.task.name, self._options.stop)

    def _resume(self) -> Summary | None:
        """Return the summary if the file needs no work."""
        state, on_change = self._state, self._options.on_change
        resume.finish_interrupted_records(state)
        status = self._judge()
        # `redo` is asked for when the reused product will not do.
        if self.task.reused and (status.has_product or on_change != "redo"):
            own = status.summary if status.has_product else None
            self._recovered_there = own_copy.bring_in(state, self.task.reused, own)
            status = self._judge()
        facts, saved = status.facts, status.facts.summary
        remake = on_change == "redo" and status.needs_redo
        # A retry that had to make the input anew takes the whole file through this stage.
        remake |= self._retry is not None and bool(state.upstream and status.has(Why.INPUT))
        if saved and status.has_product and not remake and not self._has_work(status):
            if state.timeline.published:
                state.remove_unused_parts()
            is_saved = facts.cached or (facts.owner and "owner" not in saved)
            return saved if is_saved else state.save(relocated(facts))
        if facts.read_only or facts.product is Product.FOREIGN:
            raise FileError(f"{self.task.output} is left as it is: {why_read_only(facts)}.")
        if facts.missing and facts.product is not Product.ABSENT:
            raise _missing(facts.missing[0][1])
        if not (self._options.retry_failed or self.task in self._tried):
            HoldPolicy(self._stage, self._options).refuse_if_held(state)
        self._tried.add(self.task)
        self._began = time.time()
        self._lost_before = len(saved["quarantined"]) if saved else 0
        if saved:
            resume.restore(state, saved)
        if state.timeline.published and (remake or not status.has_product):
            resume.start_over(state)
        return None

    def _judge(self) -> StageStatus:
        """Work out where the file stands, as the planner does."""
        state, options, campaign = self._state, self._options, self.task.campaign
        today = staleness.CurrentSettings(self._stage, options.on_change, options.campaign)
        facts = Gatherer(str(campaign) if campaign else None).gather(state.paths)
        saved, reads = facts.summary, state.paths.io.inputs[0].stage or ""
        if saved and not options.campaign:
            saved = staleness.seen_from(saved, state.paths.state, self._stage.base)
        upstream = {reads: UpstreamStatus(state.upstream)} if state.upstream else {}
        return judge(facts, saved and today.change(saved), upstream)

    def _has_work(self, status: StageStatus) -> bool:
        """Say whether a finished output awaits a fold-back, or raise if the user must choose."""
        state, output = self._state, self.task.output
        if status.has(Why.ALTERED):
            raise resume.altered(output)
        begun = state.timeline.published and (
            state.history.ledger.open_positions() or not publish.is_current(state)
        )
        lost = status.summary["quarantined"] if status.summary else []
        pending = bool(any(map(self._is_retried, lost)) or begun or status.needs_fold_back)
        changes = status.has(Why.INPUT) if pending else status.has(Why.INPUT, Why.SETTINGS)
        if changes and self._options.on_change == "stop":
            raise SetupError(
                f"{output} is finished, but {'; '.join(change.text for change in changes)}.",
                remedy="Pass `--on-change keep` to leave it, "
                "or `--on-change redo` to make it again.",
            )
        return pending and not changes

    def _is_retried(self, event: QuarantinedEvent) -> bool:
        """Say whether a retry names this very conviction, and not an earlier one of the event."""
        is_named = (event["id"], event["time"]) in (self._retry or ())
        return is_named or event["entry"] in self._recovered_there

    def _begin(self) -> RecoveryLoop:
        """Journal the start of a run on the file, and return the loop that does its work."""
        state, task, stage = self._state, self.task, self._stage
        timeline = state.timeline
        _require_whole_inputs(task)
        publish.refuse_foreign_files(state)
        if stage.reads:
            record.try_reading(task.source)
        entries = stage.entries(task)
        resume.follow_source(state)
        doubted = HoldPolicy(stage, self._options).doubts_convictions(state)
        state.record(_run_record(state))
        ledger = state.history.ledger
        lost = sorted(ledger.quarantined)
        chosen = [p for p in lost if doubted or self._is_retried(timeline.convictions[p])]
        if chosen:
            state.record({"t": "release", "positions": chosen})
        if OUTPUT in ledger.parts:
            if chosen and not stage.cuts_parts:
                _run_all_again(state, "its parts are gone")
            elif not stage.can_extend(task, timeline.renumbered):
                _run_all_again(state, "what was published cannot be extended")
        if not entries:
            state.log.info("the input has no events, so the output will have none")
            state.record(
                ReadyRecord(
                    t="ready", total=0, selection=None, batch_size=1, workers=0, provenance=None
                )
            )
        state.remove_unused_parts()
        state.save()

        recovery = self._options.recovery.at_least(*task.raised_limit)
        if self._retry is not None or timeline.published:
            # The file was published with its losses, so they must not hold it now.
            recovered = len(state.upstream["folded_back"]) if state.upstream else 0
            recovery = recovery.at_least(self._lost_before + recovered)
        options = dataclasses.replace(self._options, recovery=recovery)
        return RecoveryLoop(state, options, self._uses)

    def work(self, may_wait: bool, begin: bool = False) -> Outcome | Awaits:
        """Run the file's attempts. If it `may_wait`, its last verdicts can be postponed."""
        state = self._state
        with contextlib.ExitStack() as held:
            held.callback(self.lease.release)
            try:
                try:
                    if begin:
                        state.source_stamp = state.stamp_of_inputs()
                        self.loop = self._begin()
                    decision = self.loop.run(may_wait)
                    if isinstance(decision, Stop):
                        raise errors.from_policy(state, decision, self._options.stop.code)
                finally:
                    # Neither the work nor its failure counts if the input has been written to.
                    publish.require_same_input(state)
            except (SpineboardError, OSError) as error:
                return self._give_up(error)
            held.pop_all()
        return Awaits.OTHER_FILES if isinstance(decision, Postpone) else Awaits.PUBLICATION

    def publish(self) -> Outcome:
        """Publish the file, and give up its lease."""
        state = self._state
        try:
            if not publish.is_current(state):
                publish.publish(state)
            if self._options.campaign and state.timeline.provenance:
                staleness.note_published(self._stage, state.timeline.provenance[-1])
            state.remove_unused_parts()
            result = state.save()
            self.log.info(_describe(result, self._stage.unit, len(state.timeline.current_attempts)))
            return result
        except (SpineboardError, OSError) as error:
            return self._give_up(error)
        finally:
            self.lease.release()

    def _give_up(self, cause: SpineboardError | OSError) -> SpineboardError:
        state, error = self._state, errors.from_exception(self.task.name, cause)
        # On a full disk nothing can be saved either, and the error says why.
        with contextlib.suppress(OSError, SpineboardError):
            resume.note_checksums(state, wait=False)
            if not isinstance(error, Interrupted):
                holds = HoldPolicy(self._stage, self._options)
                error.stopped["hold"] = holds.record(state, error, self._began)
            stopped = error.stopped | {"source_stamp": state.source_stamp}
            if "cause" in stopped:
                stopped = with_key(stopped, state.paths)
            state.record({"t": "stopped", "stopped": stopped})
            state.save()
        return error

    def starts_again_after(self, outcome: Outcome) -> bool:
        """Count an outcome in which finished work was lost, and say whether to do that again."""
        if not isinstance(outcome, publish.PartsLost):
            return False
        self._times_redone += 1
        if self._times_redone < REPEATS:
            self.log.info(f"{outcome.why}; doing that work again")
        return self._times_redone < REPEATS


def _run_record(state: FileState) -> RunRecord:
    task, stage, paths = state.task, state.stage, state.paths
    remedies = RemedyCache(stage)
    remedy = remedies.recall()
    if any(remedy.values()):
        state.log.info(f"starting as earlier files needed to; see {remedies.path}")
    return RunRecord(
        t="run",
        node=node_name(),
        boot=boot_id(),
        gpu=stage.gpu or os.environ.get("CUDA_VISIBLE_DEVICES"),
        job=os.environ.get("SLURM_JOB_ID"),
        request=stage.request(),
        tool=stage.settings.recorded(),
        base=str(stage.base),
        campaign=ownership.identity(task.campaign) if task.campaign else None,
        state=within(str(task.state), str(stage.base)),
        place=RunPaths(
            name=paths.name, stage=paths.stage, source=paths.source, output=paths.output
        ),
        stamp=state.source_stamp,
        **remedy,
    )


def _run_all_again(state: FileState, why: str) -> None:
    state.log.info(f"{why}, so the whole file runs again")
    state.record_parts([{"t": "lost", "part": OUTPUT, "events": 0}])


def _require_whole_inputs(task: Task) -> None:
    from_outside: list[str] = []
    for named in task.io.inputs:
        paths, missing = named.find()
        if missing:
            raise _missing(missing)
        if not named.stage:
            from_outside += paths
    if path := still_written(from_outside):
        detail = "When it is whole, run the same command."
        raise errors.StillArriving(f"{path} is still being written.", detail=detail)


def _missing(path: str) -> InputError:
    return InputError(f"{path} is missing.", remedy="Check the path, or restore the file.")


def _describe(result: Summary, unit: Unit, tries: int) -> str:
    counts = [
        "made" if unit is Unit.FILE else f"{formatting.count(result['written'], 'event')} written"
    ]
    if result["dropped"]:
        counts.append(f"{len(result['dropped'])} dropped on purpose")
    if result["quarantined"]:
        counts.append(f"{len(result['quarantined'])} quarantined")
    attempts = formatting.count(tries, "attempt")
    return f"{', '.join(counts)}, in {attempts}: {result['output']}"
