"""The supervisor: take a file's lease, resume it, run its attempts and publish it."""

import contextlib
import os
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from spineboard.core import words
from spineboard.core.errors import SpineboardError
from spineboard.core.node import boot_id, node_name
from spineboard.core.records import Summary
from spineboard.core.task import Task
from spineboard.policy.decide import REPEATS, loss_limit
from spineboard.stage.base import Stage
from spineboard.store import summary
from spineboard.store.lease import Lease
from spineboard.supervisor import publish, resume, stopping
from spineboard.supervisor.ledger_of_settings import note_published
from spineboard.supervisor.loop import STOPPED, RecoveryLoop
from spineboard.supervisor.options import Options
from spineboard.supervisor.remedies import Remedies
from spineboard.supervisor.state import FileLog, FileState

Outcome = Summary | SpineboardError


class Supervisor:
    """Runs one stage on one file at a time. Use it in a `with` block, which ends its processes."""

    def __init__(self, stage: Stage, options: Options | None = None) -> None:
        self._stage, self._options = stage, options or Options()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stage.shut_down()

    def run(self, task: Task, retry: Collection[str] = ()) -> Summary:
        """Finish one file, or raise why not. `retry` holds ids of quarantined events to run."""
        outcomes: list[Outcome] = []
        self.run_all([task], lambda _, outcome: outcomes.append(outcome), retry)
        if isinstance(outcomes[0], SpineboardError):
            raise outcomes[0]
        return outcomes[0]

    def run_all(
        self,
        tasks: Iterable[Task],
        report: Callable[[Task, Outcome], None],
        retry: Collection[str] = (),
    ) -> None:
        """Work through the files, and report each one taken from `tasks` once, from any thread.

        A file is published while the next one runs. One that another process holds is left for
        last, and waited for. The caller ends `tasks` early to stop or to brake.
        """
        later: deque[tuple[Task, Lease]] = deque()
        redone: Counter[Task] = Counter()
        publishing: Future[None] | None = None

        def finish(state: FileState) -> None:
            outcome = self._publish(state)
            redone[state.task] += 1
            if isinstance(outcome, publish.PartsLost) and redone[state.task] < REPEATS:
                state.log.info("some finished work cannot be trusted; doing it again")
                later.append((state.task, state.lease))
            else:
                report(state.task, outcome)

        def queue() -> Iterator[tuple[Task, Lease, bool]]:
            yield from ((task, Lease(task.state), False) for task in tasks)
            while later or (publishing and not publishing.result() and later):
                yield *later.popleft(), True

        with ThreadPoolExecutor(1) as publisher:
            for task, lease, wait in queue():
                result = self._compute(task, lease, wait, retry)
                if result is None:
                    later.append((task, lease))
                elif isinstance(result, FileState):
                    if publishing:
                        publishing.result()
                    publishing = publisher.submit(finish, result)
                else:
                    report(task, result)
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
            raise stopping.while_waiting(task.name)
        return False

    def _compute(
        self, task: Task, lease: Lease, wait: bool, retry: Collection[str]
    ) -> Outcome | FileState | None:
        """Return the state, still leased, if it is ready to publish, or None if it is busy."""
        state = None
        try:
            if not self._take(task, lease, wait):
                return None
            with contextlib.ExitStack() as held:
                held.callback(lease.release)
                state = FileState(task, self._stage, lease)
                try:
                    if finished := self._resume(state, retry):
                        state.log.info(f"already finished: {task.output}")
                        return finished
                    self._attempt(state, retry)
                except (SpineboardError, OSError) as error:
                    return self._give_up(state, error)
                held.pop_all()
        except (SpineboardError, OSError) as error:
            return stopping.from_exception(task.name, error)
        return state

    def _resume(self, state: FileState, retry: Collection[str]) -> Summary | None:
        """Return the summary if the file needs no work."""
        task, timeline = state.task, state.timeline
        resume.finish_interrupted_records(state)
        request, on_change = self._stage.request(), self._options.on_change
        if not timeline.published:
            # `clean` and adoption leave a summary and no journal.
            before = None if timeline.source else summary.read(task.state)
            if before and before["status"] == "complete" and task.output.is_file():
                state.summary_stands = True
                if resume.stands(task, before, request, on_change):
                    return before
                state.summary_stands = False
            return None
        if task.output.is_file():
            resume.follow_fold_back(state)
            pending = (
                retry or state.history.ledger.open_positions() or not publish.is_current(state)
            )
            before = state.summarise()
            if resume.stands(task, before, None if pending else request, on_change):
                if pending:
                    return None
                state.remove_unused_parts()
                return before if before == summary.read(task.state) else state.save()
        resume.start_over(state)
        return None

    def _attempt(self, state: FileState, retry: Collection[str]) -> None:
        task, stage, history, timeline = state.task, self._stage, state.history, state.timeline
        entries = stage.count(task.source)
        resume.follow_source(state)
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
            tool=stage.settings.model_dump(mode="json"),
            base=str(stage.base),
            **remembered,
        )
        lost = history.ledger.quarantined
        # A held file tries its lost events again, since their cause may have been mended.
        held = len(lost) > loss_limit(history, self._options.recovery) and not timeline.published
        if chosen := [p for p in sorted(lost) if held or timeline.convictions[p]["id"] in retry]:
            state.record("release", positions=chosen)
        if not entries:
            state.log.info("the input has no events, so the output will have none")
            state.record("ready", total=0, selection=None, batch_size=1, workers=0, provenance=None)
        state.remove_unused_parts()
        state.save()
        before = len(timeline.attempts)
        stop = RecoveryLoop(state, self._options).run()
        if stop:
            if stop is not STOPPED:
                stage.retire()
            raise stopping.from_policy(state, stop)
        if entries:
            remedies.learn(history, timeline.attempts[before:])

    def _publish(self, state: FileState) -> Outcome:
        try:
            if not publish.is_current(state):
                publish.publish(state)
            if self._options.campaign and state.timeline.provenance:
                note_published(self._stage.root, self._stage.name, state.timeline.provenance[-1])
            state.remove_unused_parts()
            result = state.save()
            state.log.info(_describe(result))
            return result
        except (SpineboardError, OSError) as error:
            return self._give_up(state, error)
        finally:
            state.lease.release()

    def _give_up(self, state: FileState, cause: SpineboardError | OSError) -> SpineboardError:
        error = stopping.from_exception(state.task.name, cause)
        # On a full disk the summary cannot be saved either, and the error says why.
        with contextlib.suppress(OSError, SpineboardError):
            if not state.summary_stands:
                state.save(error.stopped)
        return error


def _describe(result: Summary) -> str:
    counts = [f"{words.count(result['written'], 'event')} written"]
    counts += [f"{len(result['dropped'])} dropped on purpose"] * bool(result["dropped"])
    counts += [f"{len(result['quarantined'])} quarantined"] * bool(result["quarantined"])
    attempts = words.count(len(result["attempts"]), "attempt")
    return f"{', '.join(counts)}, in {attempts}: {result['output']}"
