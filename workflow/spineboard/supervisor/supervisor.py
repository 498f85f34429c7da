"""The supervisor: take a file's lease, resume it, run its attempts and publish it."""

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
    LossLimit,
    SetupError,
    SpineboardError,
)
from spineboard.core.host import boot_id, node_name
from spineboard.core.records import QuarantinedEvent, Stopped, Summary
from spineboard.core.task import Task
from spineboard.core.vocabulary import Unit
from spineboard.core.writing import still_written
from spineboard.policy import Postpone, Stop
from spineboard.policy.ledger import OUTPUT
from spineboard.policy.plans import REPEATS
from spineboard.stage.base import Stage
from spineboard.state import ownership, staleness, summary, tracked_files
from spineboard.state.lease import Lease, is_held
from spineboard.state.on_disk import Gatherer, Product, relocated
from spineboard.state.stage_status import StageStatus, UpstreamStatus, Why, judge, why_read_only
from spineboard.state.uses import Uses
from spineboard.supervisor import errors, publish, resume
from spineboard.supervisor.file_state import FileLog, FileState
from spineboard.supervisor.holds import Holds, News
from spineboard.supervisor.options import Options
from spineboard.supervisor.postponed import Postponed
from spineboard.supervisor.recovery_loop import RecoveryLoop
from spineboard.supervisor.remedies import Remedies

# How long a single file waits for an escort.
ESCORT_SECONDS = 1800.0

Outcome = Summary | SpineboardError
# A file that is not over is still leased: its state if it is to be published, or its loop if its
# verdicts are postponed.
Result = Outcome | FileState | RecoveryLoop
# The id and the time of each conviction to try again, or None if this is no retry.
Retry = Collection[tuple[str, float]] | None


class Supervisor:
    """Runs one stage on one file at a time. Use it in a `with` block, which ends its processes.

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
        # When it last took up each file. Its own earlier stops do not hold a file.
        self._began: dict[Task, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stage.shut_down()

    def run(self, task: Task, retry: Retry = None) -> Summary:
        """Finish one file, or raise why not. It may wait for another process to bring an escort."""
        outcomes: list[Outcome] = []
        self.run_all([task], lambda _, outcome: outcomes.append(outcome), retry)
        if isinstance(outcomes[0], errors.EscortWanted) and self._wait(task, outcomes[0]):
            self.run_all([task], lambda _, outcome: outcomes.append(outcome), retry)
        if isinstance(outcomes[-1], SpineboardError):
            if self._alone and (wait := self._holds().wait(outcomes[-1].stopped)):
                errors.add_hold(outcomes[-1], wait.describe())
            raise outcomes[-1]
        return outcomes[-1]

    def _wait(self, task: Task, error: errors.EscortWanted) -> bool:
        """Wait while other files of the state root are being run, and say whether one lends."""
        deadline, told = time.monotonic() + ESCORT_SECONDS, False
        while True:
            # A file lends before it gives up its lease, so this order misses none.
            running = any(map(is_held, task.state.parent.iterdir()))
            if (found := error.can_borrow()) or not running or time.monotonic() > deadline:
                return found
            if not told:
                FileLog(task, self._stage).info("waiting for another file to bring an escort")
                told = True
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

        def hand_on(task: Task, lease: Lease, result: Result | None) -> None:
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

        def take_up_postponed(more_work: bool) -> None:
            for loop, may_wait in postponed.due(more_work):
                task = loop.state.task
                meter.resume(task.name, self._stage.gpu)
                hand_on(task, loop.state.lease, self._work(loop.state, loop, may_wait))
                meter.end(task.name)

        with ThreadPoolExecutor(1) as publisher, contextlib.ExitStack() as on_exit:
            on_exit.callback(postponed.abandon)
            for task in tasks:
                lease = Lease(task.state)
                hand_on(task, lease, self._compute(task, lease, retry, is_last=False))
                meter.end(task.name)
                take_up_postponed(self._options.more_work())
            take_up_postponed(more_work=False)
            if self._alone and publishing and not later:
                # No other file is coming, so the tool can end while this one is published.
                self._stage.shut_down()
            while later or (publishing and not publishing.result() and later):
                task, lease = later.popleft()
                hand_on(task, lease, self._compute(task, lease, retry, is_last=True))
        if publishing:
            publishing.result()

    def _take(self, task: Task, lease: Lease, wait: bool) -> bool:
        if lease.take():
            return True
        if wait:
            FileLog(task, self._stage).info("another process has this file; waiting for it")
            while not self._options.stop.wait(0.2):
                if lease.take():
                    return True
            raise errors.while_waiting(task.name, self._options.stop)
        return False

    def _compute(self, task: Task, lease: Lease, retry: Retry, is_last: bool) -> Result | None:
        """Take a file up. Return None if it is busy, unless it `is_last` and so is waited for."""
        try:
            if not self._take(task, lease, wait=is_last):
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
                        raise errors.from_policy(state, decision)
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
        facts = Gatherer(str(campaign) if campaign else None).gather(state.place)
        made, reads = facts.summary, state.place.links.inputs[0].stage or ""
        makers = {reads: UpstreamStatus(state.upstream)} if state.upstream else {}
        recorded = made
        if made and not self._options.campaign:
            recorded = staleness.seen_from(made, state.place.state, stage.base)
        standing = judge(facts, recorded and today.change(recorded), makers)
        remake = on_change == "redo" and standing.changes != standing.has(Why.FOLD_BACK)
        # A retry that had to make the input anew takes the whole file through this stage.
        remake |= retry is not None and bool(state.upstream and standing.has(Why.INPUT))
        if made and standing.stands and not remake and not self._has_work(state, standing, retry):
            if state.timeline.published:
                state.remove_unused_parts()
            is_saved = facts.cached or (facts.owner and "owner" not in made)
            return made if is_saved else state.save(relocated(facts))
        if facts.read_only or facts.product is Product.FOREIGN:
            raise FileError(f"{state.task.output} is left as it is: {why_read_only(facts)}.")
        if facts.missing and facts.product is not Product.ABSENT:
            raise _missing(facts.missing[0][1])
        if not (self._retry_failed or state.task in self._began):
            self._refuse_if_held(state)
        self._began[state.task] = time.time()
        if made:
            resume.restore(state, made)
            state.lost_before = len(made["quarantined"])
        if state.timeline.published and (remake or not standing.stands):
            resume.start_over(state)
        return None

    def _holds(self) -> Holds:
        return Holds(self._stage, self._options, self._alone)

    def _news(self, state: FileState, stopped: Stopped) -> set[News]:
        task, inputs = state.task, state.stamp_of_inputs()
        outputs = tracked_files.stamp_of_outputs(state.place)
        return self._holds().news(stopped, task.source, inputs, outputs, task.raised_limit)

    def _refuse_if_held(self, state: FileState) -> None:
        """A planner lets a file through that lacks an escort, since its run may bring one."""
        stopped = state.timeline.stopped
        wait = self._holds().wait(stopped) if stopped else None
        if not (stopped and wait) or wait.is_over or not (self._alone or wait.until == "escort"):
            return
        if self._news(state, stopped):
            return
        error = errors.as_before(state.task.name, stopped)
        if isinstance(error, errors.EscortWanted):
            error.can_borrow = lambda: bool(self._news(state, stopped))
            # This lets it wait for the job's other files.
            self._options.escort_may_come(state.task.name)
        raise error

    def _doubts_convictions(self, state: FileState) -> bool:
        """A file that is held for its losses tries them again, unless only its limit is higher."""
        stopped = state.timeline.stopped
        if state.timeline.published or not stopped or stopped["blame"] != LossLimit.blame:
            return False
        return self._retry_failed or self._news(state, stopped) != {News.LIMIT}

    def _has_work(self, state: FileState, standing: StageStatus, retry: Retry) -> bool:
        """Say whether a finished output awaits a fold-back, or raise if the user must choose."""
        output, published = state.task.output, state.timeline.published
        if standing.has(Why.ALTERED):
            raise FileError(
                f"{output} has changed since it was published. Delete it to have it made again."
            )
        begun = published and (
            state.history.ledger.open_positions() or not publish.is_current(state)
        )
        lost = standing.summary["quarantined"] if standing.summary else []
        pending = bool(
            any(_asked(event, retry) for event in lost) or begun or standing.has(Why.FOLD_BACK)
        )
        changes = standing.has(Why.INPUT) if pending else standing.has(Why.INPUT, Why.SETTINGS)
        if changes and self._options.on_change == "stop":
            raise SetupError(
                f"{output} is finished, but {'; '.join(change.text for change in changes)}. "
                "Pass `--on-change keep` to leave it, or `--on-change redo` to make it again."
            )
        return pending and not changes

    def _begin(self, state: FileState, retry: Retry) -> RecoveryLoop:
        """Journal the start of a run on the file, and return the loop that does its work."""
        task, stage, history, timeline = state.task, self._stage, state.history, state.timeline
        for each in task.links.inputs:
            if missing := each.look()[1]:
                raise _missing(missing)
        from_outside = (each for each in task.links.inputs if not each.stage)
        if path := still_written(path for each in from_outside for path in each.look()[0]):
            raise errors.StillArriving(
                f"{path} is still being written. When it is whole, run the same command."
            )
        publish.refuse_strangers(state)
        entries = stage.entries(task)
        resume.follow_source(state)
        doubted = self._doubts_convictions(state)
        remedies = Remedies(stage.root, stage.name, stage.request())
        if remembered := remedies.recall():
            state.log.info(f"starting as earlier files needed to; see {remedies.path}")
        state.record(
            "run",
            node=node_name(),
            boot=boot_id(),
            gpu=stage.gpu or os.environ.get("CUDA_VISIBLE_DEVICES"),
            job=os.environ.get("SLURM_JOB_ID"),
            request=stage.request(),
            tool=stage.settings.recorded(),
            base=str(stage.base),
            campaign=ownership.identity(task.campaign) if task.campaign else None,
            state=summary.within(str(task.state), str(stage.base)),
            place={key: getattr(state.place, key) for key in ("name", "stage", "source", "output")},
            stamp=state.source_stamp,
            **remembered,
        )
        lost = history.ledger.quarantined
        if chosen := [p for p in sorted(lost) if doubted or _asked(timeline.convictions[p], retry)]:
            state.record("release", positions=chosen)
            if OUTPUT in history.ledger.parts and not stage.cuts_parts:
                state.log.info("its parts are gone, so the whole file runs again")
                resume.settle(state, [{"t": "lost", "part": OUTPUT, "events": 0}])
        if OUTPUT in history.ledger.parts and not stage.can_extend(task, timeline.renumbered):
            state.log.info("what was published cannot be extended, so the whole file runs again")
            resume.settle(state, [{"t": "lost", "part": OUTPUT, "events": 0}])
        if not entries:
            state.log.info("the input has no events, so the output will have none")
            state.record("ready", total=0, selection=None, batch_size=1, workers=0, provenance=None)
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
            state.record("stopped", stopped=error.stopped | {"source_stamp": state.source_stamp})
            state.save()
        return error


@contextlib.contextmanager
def _unchanged_input(state: FileState) -> Iterator[None]:
    """Trust the work only if nothing has written to the input since the run took the file up."""
    try:
        yield
    finally:
        if state.stamp_of_inputs() not in (state.source_stamp, None):
            resume.start_over(state)
            raise publish.PartsLost(state.task, "the input changed while it was being read")


def _missing(path: str) -> InputError:
    return InputError(f"{path} is missing. Check the path, or restore the file.")


def _asked(event: QuarantinedEvent, retry: Retry) -> bool:
    """A job that is submitted again does not try an event that has been convicted anew."""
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
