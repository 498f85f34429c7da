"""Carry out the policy's decisions on one file, until every event is accounted for."""

import contextlib
import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from spineboard.core import durable, formatting
from spineboard.core.errors import SetupError
from spineboard.core.journal_records import (
    BorrowedRecord,
    EndRecord,
    ProgressStep,
    ReadyRecord,
    ReferredRecord,
)
from spineboard.core.records import Failure
from spineboard.core.task import Borrowed, within
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import ExitMarker
from spineboard.formats import events
from spineboard.node.memory_lock import Exclusivity, Slot
from spineboard.policy.decide import decide, wants_to_borrow
from spineboard.policy.evidence import MEMORY_KINDS
from spineboard.policy.plans import (
    Decision,
    Finish,
    JobContext,
    Plan,
    Postpone,
    Quarantine,
    Redo,
    Refer,
    Role,
    Stop,
)
from spineboard.policy.statistics import Tally
from spineboard.policy.verdicts import is_known
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.timing import Timing
from spineboard.state import staleness
from spineboard.state.uses import Uses
from spineboard.supervisor import errors, failure_report, resume
from spineboard.supervisor.escort_store import SharedEscort
from spineboard.supervisor.file_state import FileState
from spineboard.supervisor.learnt import BatchTimeCache, RemedyCache, SharedVerdicts
from spineboard.supervisor.options import Options
from spineboard.supervisor.progress import FileProgress


class RecoveryLoop:
    """The attempts of one run on one file.

    Each turn of `run`:

    1. Borrows an escort if the file needs one, and notes how the job's other files have fared.
    2. Asks `policy.decide` what to do next.
    3. For a `Plan`, takes one step towards running it: waits for the memory, opens an attempt
       (a process with this file open), closes one that is not fresh enough, or gives the order.
    4. Journals what happened. A crash ends the attempt, and its diagnosis goes into the journal.
    5. Journals a `Quarantine`, `Refer` or `Redo`. For any other answer, closes the attempt, reads
       its parts back, and returns.

    Every decision follows from the journal, so the next run carries on from wherever one is killed.
    """

    def __init__(self, state: FileState, options: Options, uses: Uses) -> None:
        self.state, self._options, self._uses = state, options, uses
        self._stage, self._task = state.stage, state.task
        self._slot = options.slot or Slot()
        # What an exclusive plan must have to itself.
        self._scarce = Exclusivity.GPU
        self._timings = BatchTimeCache(self._stage)
        # Whether it has looked through the whole state for escorts, which is done once.
        self._searched = False
        self._attempts_before = len(state.timeline.attempts)
        self._attempt: Attempt | None = None
        # The last crash, which is logged together with what is done about it.
        self._crash: str | None = None
        self._progress = FileProgress(state, options, self._slot)
        # Among how many the order in hand has divided the workers and threads.
        self._sharers = 1
        self._verdicts: SharedVerdicts | None = None
        failures = (attempt["failure"] for attempt in state.timeline.attempts)
        self._signatures = {failure["signature"] for failure in failures if failure}
        # How other files had fared here at the last look, and the count that it is postponed to.
        self._other_files = self._awaited = self._tally_of_other_files()

    @property
    def has_waited_enough(self) -> bool:
        """Whether other files have passed what a postponed verdict needs, or have met a crash."""
        now = self._tally_of_other_files()
        return now.passes >= self._awaited.passes or now.crashes != self._awaited.crashes

    def _tally_of_other_files(self) -> Tally:
        return self._slot.gpus.tally(self._slot.gpu, without=self._task.name)

    def run(self, may_wait: bool) -> Finish | Postpone | Stop:
        """Work until the file can be published, or say why not yet. After `Postpone`, run again."""
        try:
            while True:
                self._borrow()
                self._count_other_files()
                context = self._context(may_wait)
                decision = decide(self.state.history, self._options.recovery, context)
                if isinstance(decision, Plan) and self._options.stop.is_set():
                    decision = Stop("scheduler", self._options.stop.why)
                self._log_crash(decision)
                if isinstance(decision, Plan):
                    self._run_plan(decision)
                elif isinstance(decision, Quarantine):
                    self._quarantine(decision)
                elif isinstance(decision, Refer):
                    self._refer(decision)
                elif isinstance(decision, Redo):
                    self._redo(decision)
                elif self._attempt:
                    self._close()
                elif not self.state.record_parts(resume.inspect_open_parts(self.state)):
                    self._wrap_up(decision, context)
                    return decision
        except BaseException:
            self._stage.shut_down()
            if self._attempt:
                self._attempt.close_log()
            raise
        finally:
            self._slot.rest(self._stage.shut_down)

    def _wrap_up(self, decision: Finish | Postpone | Stop, context: JobContext) -> None:
        history = self.state.history
        self._share_escort()
        # A process that has loaded events itself may give the next file other results.
        changed = history.has_loaded and history.sizing.workers and context.differences != ()
        if changed or isinstance(decision, Stop):
            self._stage.retire()
        if isinstance(decision, Postpone):
            self._awaited, self._progress.failed_at = self._other_files.plus(decision.passes), 0
            self.state.log.info("its last verdicts wait for the next files' batches to pass")
            self.state.save()
        if isinstance(decision, Finish) and history.ledger.total:
            attempts = self.state.timeline.attempts[self._attempts_before :]
            RemedyCache(self._stage).learn(history.sizing, attempts)
        if isinstance(decision, Finish) and decision.loading:
            self.state.record({"t": "loading", "loading": decision.loading})
            if not decision.loading["workers"] and history.sizing.full_workers:
                self.state.log.warning(formatting.loading(decision.loading))

    def _context(self, may_wait: bool) -> JobContext:
        history, slot, name = self.state.history, self._slot, self._task.name
        self._progress.count(history.evidence.tally)
        # These cost a look at the state or the queue, and matter only to a file in trouble.
        accusing = bool(history.accused())
        unlike = (history.has_loaded and history.sizing.full_workers) or self._signatures
        other_node = accusing and self._options.other_node(name)
        other_gpu = bool(slot.gpus.others(slot.gpu))
        known_bugs, differences = frozenset[str](), None
        if self._verdicts:
            known_bugs = self._verdicts.known_bugs(self._signatures, other_gpu or other_node)
            differences = self._verdicts.differences if unlike else None
        return JobContext(
            other_files=self._other_files,
            other_gpus=slot.gpus.tally_of_others(slot.gpu),
            other_gpu=other_gpu,
            other_node=other_node,
            escort_may_come=wants_to_borrow(history) and self._options.escort_may_come(name),
            more_work=accusing and may_wait and self._options.more_work(),
            known_bugs=known_bugs,
            differences=differences,
            failure_seconds=self._progress.failure_seconds,
        )

    def _count_other_files(self) -> None:
        """Journal what other files have done here, while that is evidence for this one."""
        evidence, before = self.state.history.evidence, self._other_files
        self._other_files = self._tally_of_other_files()
        # A file that starts over takes its counts back.
        passes, crashes = (max(0, count) for count in self._other_files.since(before))
        # A range's rows are counted as it ends, so they may have passed before this file failed.
        timely = self._stage.unit is Unit.BATCH
        if timely and (passes or crashes) and (evidence.open_crashes or evidence.on_trial):
            self.state.record({"t": "other_files", "passes": passes, "crashes": crashes})

    def _borrow(self) -> None:
        state = self.state
        store = state.escort_store if wants_to_borrow(state.history) else None
        if not store:
            return
        for escort in store.escorts_for(self._task.source, search=not self._searched):
            if self._attempt:
                # Its container may not see the other file.
                self._close()
            source, first = Path(escort["source"]), min(state.timeline.borrowed, default=0) - 1
            pairs = enumerate(zip(escort["positions"], escort["entries"], strict=True))
            borrowed = {first - n: Borrowed(source, *event) for n, event in pairs}
            self._task = replace(self._task, borrowed={**self._task.borrowed, **borrowed})
            state.record(
                BorrowedRecord(
                    t="borrowed",
                    source=within(str(source), str(self._stage.base)),
                    positions=list(borrowed),
                    entries=escort["entries"],
                    yields=escort["yields"],
                )
            )
            state.log.info(f"no event of it has passed, so it borrows an escort from {source}")
        self._searched = True

    def _share_escort(self) -> None:
        state, good = self.state, list(self.state.history.known_good)
        if good and min(good) >= 0 and (store := state.escort_store):
            entries = list(map(state.timeline.entry, good))
            yields = list(map(state.history.yields.get, good))
            source = str(self._task.source)
            store.offer(SharedEscort(source=source, positions=good, entries=entries, yields=yields))

    def _log_crash(self, decision: Decision) -> None:
        """As in "attempt 1 failed on entries 32-36 (...). Next: proving an escort"."""
        if self._crash and isinstance(decision, Plan | Stop):
            lead = "Next" if isinstance(decision, Plan) else "Stopping"
            if isinstance(decision, Stop) and decision.need:
                lead = "Setting it aside"
            self.state.log.info(f"{self._crash}. {lead}: {decision.why}.")
        self._crash = None

    def _run_plan(self, plan: Plan) -> None:
        attempt, claim = self._attempt, self._scarce if plan.exclusive else Exclusivity.NONE
        if not self._slot.try_enter(claim):
            self._wait_for_memory(claim)
        elif attempt is None:
            if plan.fresh:
                self._stage.retire()
            self._open(plan.why)
        elif plan.fresh and (attempt.used or self.state.history.warm):
            self._close()
            self._stage.retire()
        else:
            attempt.used, self._sharers = True, self._slot.sharers
            if plan.workers:
                plan = replace(plan, workers=max(1, plan.workers // self._sharers))
            self._progress.begin_order(plan.batches)
            self._order(attempt, lambda: self._stage.run(self._task, plan, attempt))

    def _wait_for_memory(self, claim: Exclusivity) -> None:
        if self._attempt:
            self._close()
        self._stage.shut_down()
        if claim:
            self.state.log.info("waiting to have the memory to itself")
        self._slot.wait(claim, self._options.stop)

    def _open(self, why: str) -> None:
        state, options = self.state, self._options
        number = len(state.timeline.attempts) + 1
        if self._uses.before_launch(self._task.name, dict(self._task.io.words)):
            self._stage.shut_down()
        state.record({"t": "attempt", "number": number, "warm": self._stage.warm, "why": why})
        if not self._stage.warm:
            self._progress.begin_process()
        for appended in filter(None, [self._task.log, self._task.timing]):
            durable.detach(appended)
        attempt = self._attempt = Attempt(
            number,
            self._task.state,
            stall_seconds=self._stage.settings.stall_seconds,
            checkpoint_seconds=options.recovery.checkpoint_seconds,
            stop=options.stop,
            on_step=self._on_step,
            startup_seconds=options.recovery.startup_seconds,
            times=self._timings.recall(),
            in_the_way=self._should_end_order,
            reports_usage=self._slot.is_measured,
            on_row=self._progress.begin_row,
            log_copy=self._task.log,
            timing=self._timing(),
            gpu=self._stage.gpu,
            tool=self._stage.settings,
            base=self._stage.base,
        )
        with ThreadPoolExecutor(1) as meanwhile:
            inspection = meanwhile.submit(self._inspect_last_attempt)
            try:
                ending = self._stage.open(self._task, attempt)
            except SetupError as error:
                raise errors.from_launch(state, error) from None
        state.record_parts(inspection.result())
        attempt.raise_if_refused(self._stage.settings.config)
        if ending.over:
            self._end(attempt, ending)
        else:
            self._admit([step for step in attempt.steps if step["t"] == "ready"][-1])

    def _admit(self, ready: ReadyRecord) -> None:
        """Check the settings that the tool started with against the campaign's and the file's."""
        provenance, on_change = ready["provenance"], self._options.on_change
        assert provenance is not None
        if self._options.campaign:
            staleness.refuse_changed_tool(self._stage, provenance, on_change)
        ready["used"] = self._uses.at_ready(ready.pop("named", []), ready.get("includes", ()))
        resume.admit(self.state, ready, self._uses, on_change)
        self._verdicts = SharedVerdicts(self._stage, provenance, ready["used"])
        self._progress.report()

    def _timing(self) -> Timing | None:
        if not self._task.timing:
            return None
        stage = self._stage
        command = None if stage.runs_shell_lines else getattr(stage.settings, "command", None)
        return Timing(self._task.timing, shlex.split(command)[0] if command else stage.name)

    def _should_end_order(self) -> bool:
        # With a new share, the next order starts the loader with its new number of workers.
        batch = self._progress.batch
        is_bulk = batch is not None and batch["role"] == Role.BULK
        return (is_bulk and self._sharers != self._slot.sharers) or self._slot.in_the_way()

    def _inspect_last_attempt(self) -> list[ProgressStep]:
        """Learn what the last attempt left, while the next one starts."""
        history, timeline = self.state.history, self.state.timeline
        steps = resume.inspect_open_parts(self.state)
        if history.suspects and history.sizes is None and history.ledger.total:
            sizes = None
            # They only help to choose escorts, and a bad event may be what makes them unreadable.
            with contextlib.suppress(Exception):
                sizes = events.guarded(events.sizes, self._task.source)
            entries = [timeline.entry(position) for position in range(history.ledger.total)]
            known = [sizes[e] for e in entries] if sizes and max(entries) < len(sizes) else []
            steps.append({"t": "sizes", "sizes": known})
        return steps

    def _order(self, attempt: Attempt, give: Callable[[], Ending]) -> None:
        attempt.begin_order()
        self.state.record({"t": "order", "progress": attempt.progress.name})
        ending = give()
        self.state.record({"t": "steps", "steps": attempt.steps})
        self._progress.begin_order([])
        self._progress.report()
        resume.note_checksums(self.state, wait=False)
        self._timings.learn(attempt.clock.times)
        if ending.over:
            self._end(attempt, ending)

    def _close(self) -> None:
        attempt = self._attempt
        assert attempt is not None
        self._order(attempt, lambda: self._stage.close(attempt))
        if self._attempt:
            self._end(attempt, Ending())

    def _end(self, attempt: Attempt, ending: Ending) -> None:
        succeeded = not ending.failed and bool(self.state.timeline.attempts[-1]["written"])
        self.state.record({"t": "used", **self._uses.after_attempt(succeeded)})
        if ending.failed and self._stage.runs_shell_lines and not self._options.stop.is_set():
            attempt.write_log(ExitMarker(ending.status, ending.stalled, ending.problem).line)
        attempt.close_log()
        self._attempt = None
        # A scheduler's signal reaches the tool too, and may reach it first.
        if not ending.failed or self._options.stop.wait(0.05):
            self.state.record({"t": "end", "failure": None, "interrupted": ending.failed})
            return
        self._options.account.crashed(self._task.name)
        failure = failure_report.describe_failure(attempt, ending, self._options.patterns)
        self._signatures.add(failure["signature"])
        self._progress.failed_at = self._progress.batch_began if attempt.started else 0
        # What other files passed until now came before this failure.
        self._count_other_files()
        known = is_known(failure, self._context(may_wait=False))
        crowded = not known and self._was_crowded(failure)
        self.state.record(
            EndRecord(
                t="end",
                failure=failure,
                status=ending.status,
                at=ending.at,
                crowded=crowded,
                survived=ending.survived,
                known_bug=known,
            )
        )
        self.state.save()
        ended = self.state.timeline.attempts[-1]
        self._crash = failure_report.describe_crash(ended, failure, self._stage.unit)

    def _was_crowded(self, failure: Failure) -> bool:
        """Say whether a neighbour may be to blame, and if so for want of which memory."""
        slot = self._slot
        if failure["kind"] in MEMORY_KINDS or failure["signal"] == "SIGKILL":
            slot.ran_out_of_memory()
        if failure["kind"] == "host_oom" or failure["signal"] == "SIGKILL":
            self._scarce, room = Exclusivity.HOST, slot.ran_out_of_host_memory()
            if slot.most_on_host > 1:
                self.state.log.info(
                    f"the host ran out of memory, so the job runs {formatting.count(room, 'file')} "
                    "at once"
                )
                return True
        # On a GPU, running out of memory can read as any crash.
        return slot.most_on_gpu > 1

    def _refer(self, referral: Refer) -> None:
        position, opinion = referral.position, referral.opinion
        event = failure_report.describe_event(self.state, position, [opinion])
        self.state.record(
            ReferredRecord(
                t="referred",
                position=position,
                opinion=opinion,
                need=referral.need,
                kind=event["kind"],
            )
        )
        self.state.log.info(
            f"entry {event['entry']} fails every trial here, and awaits a second opinion."
        )

    def _quarantine(self, verdict: Quarantine) -> None:
        position = verdict.position
        event = failure_report.describe_event(self.state, position, verdict.opinions)
        self.state.record(
            {"t": "quarantine", "position": position, "kind": event["kind"], "event": event}
        )
        if verdict.bug and self._verdicts:
            self._verdicts.add_bug(verdict.bug, confirmed=len(verdict.opinions) > 1)
        self.state.log.info(
            f"quarantined entry {event['entry']} as {event['id']}: "
            "it fails every trial, and known good work passes."
        )

    def _redo(self, redo: Redo) -> None:
        self.state.record({"t": "redo", "positions": [*redo.positions], "workers": redo.workers})
        self.state.log.info(
            f"{redo.why}. So that the file has one setting throughout, it makes "
            f"{formatting.count(len(redo.positions), 'event')} again "
            f"{'with' if redo.workers else 'without'} workers."
        )

    def _on_step(self, step: ProgressStep) -> None:
        self._progress.on_step(step)
        if step["t"] == "done" and "differences" in step and self._verdicts:
            self._verdicts.add_witness(step["differences"])
