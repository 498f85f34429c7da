"""The supervisor: takes a file's lease, resumes it, runs its attempts and publishes it."""

import contextlib
import dataclasses
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from spineboard.core import formatting
from spineboard.core.errors import (
    FileError,
    InputError,
    Interrupted,
    SetupError,
    SpineboardError,
)
from spineboard.core.host import boot_id, node_name, still_written
from spineboard.core.journal_records import ReadyRecord, RunPaths, RunRecord
from spineboard.core.records import QuarantinedEvent, Summary
from spineboard.core.task import Task
from spineboard.core.vocabulary import Unit
from spineboard.node import stop_request
from spineboard.policy.facts import OUTPUT
from spineboard.policy.plans import REPEATS, Postpone, Stop
from spineboard.stage.base import Stage
from spineboard.state import ownership, staleness
from spineboard.state.lease import Lease, is_held
from spineboard.state.on_disk import Gatherer, Product, relocated
from spineboard.state.stage_status import StageStatus, UpstreamStatus, Why, judge, why_read_only
from spineboard.state.summary import within
from spineboard.state.uses import Uses
from spineboard.supervisor import errors, publish, resume
from spineboard.supervisor.file_state import FileLog, FileState
from spineboard.supervisor.findings import Remedies
from spineboard.supervisor.holds import Holds
from spineboard.supervisor.options import Options
from spineboard.supervisor.recovery_loop import RecoveryLoop

# How long a single file waits for an escort.
ESCORT_SECONDS = 1800.0
# A postponed file keeps its lease and is not published meanwhile, so there are few.
MOST_POSTPONED = 16

Outcome = Summary | SpineboardError
# A file that is not over is still leased: its state if it is to be published, or its loop if its
# verdicts are postponed.
Result = Outcome | FileState | RecoveryLoop
# The id and the time of each conviction to try again, or None if this is no retry.
Retry = Collection[tuple[str, float]] | None


class Postponed:
    """The files whose verdicts wait for the slot's next files, whose batches are free controls."""

    def __init__(self) -> None:
        self._loops: list[RecoveryLoop] = []

    def add(self, loop: RecoveryLoop) -> None:
        """Keep a file that has only verdicts left."""
        self._loops.append(loop)

    def due(self, more_work: bool) -> Iterator[tuple[RecoveryLoop, bool]]:
        """Hand back each file that should go on now, and whether it may wait again."""
        for loop in list(self._loops):
            may_wait = more_work and len(self._loops) <= MOST_POSTPONED
            if loop.has_waited_enough or not may_wait:
                self._loops.remove(loop)
                yield loop, may_wait

    def abandon(self) -> None:
        """Give up their leases. Their journals keep the evidence."""
        while self._loops:
            self._loops.pop().state.lease.release()


class Supervisor:
    """Runs one stage on one file at a time. Use it in a `with` block, which ends its processes.

    For each file:

    1. `_take_lease` makes this process its only writer. A busy file is left for last.
    2. `_resume` replays its journal and looks at its output. It may be finished already, or held.
    3. `_begin` checks its inputs, and journals the start of the run.
    4. `_work` runs the `RecoveryLoop`, until every event is written, dropped or quarantined.
       A file that lacks only verdicts is `Postponed`, and keeps its lease.
    5. `_publish` merges its parts and renames the output, in a thread, while the next file runs.
    6. After an error at any step, `_give_up` journals why, and what the file is held for.

    A campaign's planner keeps held files away from it. One that is `alone` has no planner, and
    refuses them itself. `retry_failed` says that the user has asked to try them again.
    """

    def __init__(
        self,
        stage: Stage,
        options: Options | None = None,
        *,
        alone: bool = False,
        retry_failed: bool = False,
    ) -> None:
        self._stage, self._options = stage, options or Options()
        self._alone, self._retry_failed = alone, retry_failed
        self._uses = Uses(stage, self._options.campaign, quiet=False)
        # When it last began each file. Its own earlier stops do not hold a file.
        self._began: dict[Task, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stage.shut_down()

    def run(self, task: Task, retry: Retry = None) -> Summary:
        """Finish one file, or raise why not. It may wait for another process to bring an escort."""
        outcomes: list[Outcome] = []
        self.run_all([task], lambda _, outcome: outcomes.append(outcome), retry)
        if isinstance(outcomes[0], errors.EscortWanted) and self._wait_for_escort(
            task, outcomes[0]
        ):
            self.run_all([task], lambda _, outcome: outcomes.append(outcome), retry)
        if isinstance(outcomes[-1], SpineboardError):
            if self._alone and (wait := self._holds().wait(outcomes[-1].stopped)):
                errors.add_hold(outcomes[-1], wait.describe())
            raise outcomes[-1]
        return outcomes[-1]

    def _wait_for_escort(self, task: Task, error: errors.EscortWanted) -> bool:
        """Wait while other processes run other files, and say whether one brings an escort."""
        deadline, logged = time.monotonic() + ESCORT_SECONDS, False
        while True:
            # A file shares its escort before it gives up its lease, so this order misses none.
            running = any(map(is_held, task.state.parent.iterdir()))
            if error.can_borrow():
                return True
            if not running or time.monotonic() > deadline:
                return False
            if not logged:
                FileLog(task, self._stage).info("waiting for another file to bring an escort")
                logged = True
            if self._options.stop.wait(1):
                raise errors.while_waiting(task.name, self._options.stop)

    def run_all(
        self,
        tasks: Iterable[Task],
        report: Callable[[Task, Outcome], None],
        retry: Retry = None,
    ) -> None:
        """Work through the files, and report each one taken from `tasks` once, from any thread.

        A file is published while the next one runs. One that another process holds is left for
        last, and waited for. One that lacks only verdicts waits for the next files to pass.
        The caller ends `tasks` early to stop or to brake.
        """
        later: deque[tuple[Task, Lease]] = deque()
        postponed, meter = Postponed(), self._options.meter
        redone: Counter[Task] = Counter()
        publishing: Future[None] | None = None

        def conclude(task: Task, lease: Lease, outcome: Outcome) -> None:
            redone[task] += 1
            if isinstance(outcome, publish.PartsLost) and redone[task] < REPEATS:
                FileLog(task, self._stage).info(f"{outcome.why}; doing that work again")
                later.append((task, lease))
            else:
                report(task, outcome)

        def finish(state: FileState) -> None:
            conclude(state.task, state.lease, self._publish(state))

        def dispatch(task: Task, lease: Lease, result: Result | None) -> None:
            nonlocal publishing
            if result is None:
                later.append((task, lease))
            elif isinstance(result, RecoveryLoop):
                postponed.add(result)
            elif isinstance(result, FileState):
                if publishing:
                    publishing.result()
                publishing = publisher.submit(finish, result)
            else:
                conclude(task, lease, result)

        def resume_postponed(more_work: bool) -> None:
            for loop, may_wait in postponed.due(more_work):
                task = loop.state.task
                meter.resume(task.name, self._stage.gpu)
                dispatch(task, loop.state.lease, self._work(loop.state, loop, may_wait))
                meter.end(task.name)

        with ThreadPoolExecutor(1) as publisher, contextlib.ExitStack() as on_exit:
            on_exit.callback(postponed.abandon)
            for task in tasks:
                lease = Lease(task.state)
                dispatch(task, lease, self._run_file(task, lease, retry, is_last=False))
                meter.end(task.name)
                resume_postponed(self._options.more_work())
            resume_postponed(more_work=False)
            if self._alone and publishing and not later:
                # No other file is coming, so the tool can end while this one is published.
                self._stage.shut_down()
            while True:
                if publishing and not later:
                    # A publication that finds its parts damaged puts its file back.
                    publishing.result()
                if not later:
                    return
                task, lease = later.popleft()
                dispatch(task, lease, self._run_file(task, lease, retry, is_last=True))

    def _take_lease(self, task: Task, lease: Lease, wait: bool) -> bool:
        if lease.take():
            return True
        if wait:
            FileLog(task, self._stage).info("another process has this file; waiting for it")
            while not self._options.stop.wait(0.2):
                if lease.take():
                    return True
            raise errors.while_waiting(task.name, self._options.stop)
        return False

    def _run_file(self, task: Task, lease: Lease, retry: Retry, is_last: bool) -> Result | None:
        """Do steps 1 to 4. Return None if it is busy, unless it `is_last` and so is waited for."""
        try:
            if not self._take_lease(task, lease, wait=is_last):
                return None
            with contextlib.ExitStack() as held:
                held.callback(lease.release)
                state = FileState(task, self._stage, lease)
                if finished := self._resume(state, retry):
                    state.log.info(f"already finished: {task.output}")
                    return finished
                try:
                    state.source_stamp = state.stamp_of_inputs()
                    with _unchanged_input(state):
                        loop = self._begin(state, retry)
                except (SpineboardError, OSError) as error:
                    return self._give_up(state, error)
                held.pop_all()
        except (SpineboardError, OSError) as error:
            return errors.from_exception(task.name, error)
        return self._work(state, loop, may_wait=not is_last)

    def _work(self, state: FileState, loop: RecoveryLoop, may_wait: bool) -> Result:
        """Run a leased file's attempts. It stays leased if it is to be published or postponed."""
        with contextlib.ExitStack() as held:
            held.callback(state.lease.release)
            try:
                with _unchanged_input(state):
                    if isinstance(decision := loop.run(may_wait), Stop):
                        raise errors.from_policy(
                            state, decision, stop_request.code(self._options.stop)
                        )
            except (SpineboardError, OSError) as error:
                return self._give_up(state, error)
            held.pop_all()
        return loop if isinstance(decision, Postpone) else state

    def _resume(self, state: FileState, retry: Retry) -> Summary | None:
        """Return the summary if the file needs no work."""
        resume.finish_interrupted_records(state)
        stage, on_change = self._stage, self._options.on_change
        today = staleness.CurrentSettings(stage, on_change, self._options.campaign)
        campaign = state.task.campaign
        facts = Gatherer(str(campaign) if campaign else None).gather(state.paths)
        saved, reads = facts.summary, state.paths.io.inputs[0].stage or ""
        upstream = {reads: UpstreamStatus(state.upstream)} if state.upstream else {}
        recorded = saved
        if saved and not self._options.campaign:
            recorded = staleness.seen_from(saved, state.paths.state, stage.base)
        status = judge(facts, recorded and today.change(recorded), upstream)
        only_fold_back = status.changes == status.has(Why.FOLD_BACK)
        remake = on_change == "redo" and not only_fold_back
        # A retry that had to make the input anew takes the whole file through this stage.
        remake |= retry is not None and bool(state.upstream and status.has(Why.INPUT))
        if saved and status.has_product and not remake and not self._has_work(state, status, retry):
            if state.timeline.published:
                state.remove_unused_parts()
            is_saved = facts.cached or (facts.owner and "owner" not in saved)
            return saved if is_saved else state.save(relocated(facts))
        if facts.read_only or facts.product is Product.FOREIGN:
            raise FileError(f"{state.task.output} is left as it is: {why_read_only(facts)}.")
        if facts.missing and facts.product is not Product.ABSENT:
            raise _missing(facts.missing[0][1])
        if not (self._retry_failed or state.task in self._began):
            self._holds().refuse_if_held(state)
        self._began[state.task] = time.time()
        if saved:
            resume.restore(state, saved)
            state.lost_before = len(saved["quarantined"])
        if state.timeline.published and (remake or not status.has_product):
            resume.start_over(state)
        return None

    def _holds(self) -> Holds:
        return Holds(self._stage, self._options, self._alone)

    def _has_work(self, state: FileState, status: StageStatus, retry: Retry) -> bool:
        """Say whether a finished output awaits a fold-back, or raise if the user must choose."""
        output, published = state.task.output, state.timeline.published
        if status.has(Why.ALTERED):
            raise resume.altered(output)
        begun = published and (
            state.history.ledger.open_positions() or not publish.is_current(state)
        )
        lost = status.summary["quarantined"] if status.summary else []
        pending = bool(
            any(_asked(event, retry) for event in lost) or begun or status.has(Why.FOLD_BACK)
        )
        changes = status.has(Why.INPUT) if pending else status.has(Why.INPUT, Why.SETTINGS)
        if changes and self._options.on_change == "stop":
            raise SetupError(
                f"{output} is finished, but {'; '.join(change.text for change in changes)}.",
                remedy="Pass `--on-change keep` to leave it, "
                "or `--on-change redo` to make it again.",
            )
        return pending and not changes

    def _begin(self, state: FileState, retry: Retry) -> RecoveryLoop:
        """Journal the start of a run on the file, and return the loop that does its work."""
        task, stage, history, timeline = state.task, self._stage, state.history, state.timeline
        _require_whole_inputs(task)
        publish.refuse_foreign_files(state)
        entries = stage.entries(task)
        resume.follow_source(state)
        doubted = self._holds().doubts_convictions(state, self._retry_failed)
        state.record(_run_record(state))
        lost = history.ledger.quarantined
        chosen = [p for p in sorted(lost) if doubted or _asked(timeline.convictions[p], retry)]
        if chosen:
            state.record({"t": "release", "positions": chosen})
        if OUTPUT in history.ledger.parts:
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
        if retry is not None or timeline.published:
            # The file was published with its losses, so they must not hold it now.
            recovered = len(state.upstream["folded_back"]) if state.upstream else 0
            recovery = recovery.at_least(state.lost_before + recovered)
        return RecoveryLoop(
            state, dataclasses.replace(self._options, recovery=recovery), self._uses
        )

    def _publish(self, state: FileState) -> Outcome:
        try:
            if not publish.is_current(state):
                publish.publish(state)
            if self._options.campaign and state.timeline.provenance:
                staleness.note_published(self._stage, state.timeline.provenance[-1])
            state.remove_unused_parts()
            result = state.save()
            state.log.info(
                _describe(result, self._stage.unit, len(state.timeline.current_attempts))
            )
            return result
        except (SpineboardError, OSError) as error:
            return self._give_up(state, error)
        finally:
            state.lease.release()

    def _give_up(self, state: FileState, cause: SpineboardError | OSError) -> SpineboardError:
        error = errors.from_exception(state.task.name, cause)
        # On a full disk nothing can be saved either, and the error says why.
        with contextlib.suppress(OSError, SpineboardError):
            resume.note_checksums(state, wait=False)
            if not isinstance(error, Interrupted):
                error.stopped["hold"] = self._holds().record(state, error, self._began[state.task])
            stopped = error.stopped | {"source_stamp": state.source_stamp}
            state.record({"t": "stopped", "stopped": stopped})
            state.save()
        return error


@contextlib.contextmanager
def _unchanged_input(state: FileState) -> Iterator[None]:
    """Trust the work only if nothing has written to the input since the run took the file up."""
    try:
        yield
    finally:
        publish.require_same_input(state)


def _run_record(state: FileState) -> RunRecord:
    task, stage, paths = state.task, state.stage, state.paths
    remedies = Remedies(stage)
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
    resume.settle(state, [{"t": "lost", "part": OUTPUT, "events": 0}])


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


def _asked(event: QuarantinedEvent, retry: Retry) -> bool:
    """Say whether a retry names this very conviction, and not an earlier one of the event."""
    return (event["id"], event["time"]) in (retry or ())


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
