"""The controller's side of the pool: it opens packs, and says which jobs are worth submitting."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from snakemake_executor_plugin_spineboard.advice import Advice, Done, PendingJob, Submit, Withdraw
from spineboard.core import durable, messages
from spineboard.runs.brake import Brake
from spineboard.runs.folder import BAD_NODES, FIRST_FAILED, receipt_line
from spineboard.runs.queue_state import StageQueue
from spineboard.scheduler import sizing
from spineboard.scheduler.feeder import QueueFeeder
from spineboard.scheduler.sizing import ActiveJob, JobLimits, ReadyWork
from spineboard.worker.deferred import node_to_avoid

logger = logging.getLogger(__name__)

# Snakemake takes a moment to start a failed job again. After this long, none is coming.
ABANDONED_SECONDS = 60.0
# Submissions in a row that may end well and yet settle nothing.
MOST_FRUITLESS = 3


class SubmissionPolicy:
    """The executor's `advice.Adviser`. A pack is done when its files are, whoever did them."""

    def __init__(self, stock: QueueFeeder) -> None:
        self._stock, self._run, self._pool = stock, stock.run, stock.pool
        self._packs = {stock.run.receipt(pack): pack for pack in stock.packs}
        self._fruitless: Counter[str] = Counter()
        # Since when a stage has had no job before it.
        self._abandoned: dict[str, float] = {}

    def owns(self, output: str) -> bool:
        return output in self._packs

    def _shelf(self, stage: str) -> StageQueue:
        return self._pool.board.shelves[stage]

    def _is_settled(self, output: str) -> bool:
        stage = self._stock.packs[pack := self._packs[output]]
        return not self._shelf(stage).unsettled[pack]

    def has_failed(self, output: str, id: str, failed: bool) -> bool:
        stage = self._stock.packs[self._packs[output]]
        try:
            self._pool.tell(["end", stage, id, None])
            settled = self._shelf(stage).settled_by[id]
            if self._is_settled(output):
                return False
            if not settled:
                # It may have seen another queue than the controller does.
                self._pool.reconcile()
        except OSError:
            return failed
        self._fruitless[output] = 0 if settled else self._fruitless[output] + 1
        return failed or self._fruitless[output] >= MOST_FRUITLESS

    def advise(self, cases: Sequence[PendingJob]) -> list[Advice]:
        with messages.shown():
            try:
                advice = self._advise(cases)
            except OSError as error:
                logger.warning(f"No job is submitted until this is mended: {error}")
                advice = {}
        return [advice.get(case.output) for case in cases]

    def _advise(self, cases: Sequence[PendingJob]) -> dict[str, Advice]:
        stock, by_stage = self._stock, defaultdict(list)
        for case in cases:
            by_stage[stock.packs[self._packs[case.output]]].append(case)
        stock.open([self._packs[case.output] for case in cases])
        stock.follow_other_runs()
        busy = False
        for stage in stock.stages:
            self._free_lost_files(stage, by_stage[stage])
            self._give_up_on_blocked(stage, upstream_is_busy=busy)
            busy |= any(map(self._is_busy, by_stage[stage]))
        if all(by_stage[stage] for stage in stock.stages):
            last = [self._packs[by_stage[stage][-1].output] for stage in stock.stages]
            busy |= stock.take_arrivals(last, now_or_never=not busy)
        advice: dict[str, Advice] = {}
        for stage, own in by_stage.items():
            stock.learn_pace(stage)
            advice |= self._steer(stage, own) | self._conclude(stage, own, busy)
        return advice

    def _is_braked(self, stage: str) -> bool:
        return bool(Brake(self._run, stage).reason)

    def _is_busy(self, case: PendingJob) -> bool:
        return bool(case.queued) or not self._is_settled(case.output)

    def _free_lost_files(self, stage: str, cases: list[PendingJob]) -> None:
        """Take back the files of jobs that have ended, and of nodes that a job has lost."""
        nodes = {case.queued.id: case.queued.nodes for case in cases if case.queued}
        # A job whose sbatch got no answer may be running under any id.
        if None not in nodes:
            ended = {taker.job for taker in self._shelf(stage).taken.values()} - nodes.keys()
            self._pool.tell(*(["end", stage, job, None] for job in sorted(ended)))
        self._stock.lost_nodes.free_their_files(stage, lambda taker: nodes.get(taker.job, 1) > 1)

    def _give_up_on_blocked(self, stage: str, upstream_is_busy: bool) -> None:
        shelf, now = self._shelf(stage), time.monotonic()
        lost: list[int] = []
        if self._is_braked(stage):
            lost = [*shelf.blocked, *shelf.free]
        elif upstream_is_busy or not shelf.blocked:
            self._abandoned.pop(stage, None)
        elif now - self._abandoned.setdefault(stage, now) > ABANDONED_SECONDS:
            lost = list(shelf.blocked)
        if lost:
            self._pool.tell(*(["held", stage, file] for file in lost))

    def _work(self, stage: str, pack: str, shape: JobLimits) -> ReadyWork:
        shelf, sizes, pace = self._shelf(stage), self._stock.sizes, self._stock.paces[stage].value
        free, begun = (shelf.within_reach(pack, f) for f in (shelf.free, set(shelf.taken)))
        size = sum(map(sizes.__getitem__, free)) + sum(map(sizes.__getitem__, begun)) / 2
        seconds = sizing.node_seconds(shape, len(free) + len(begun) / 2, size, pace)
        return ReadyWork(len(free), seconds, pace is not None, bool(shelf.blocked))

    def _steer(self, stage: str, cases: list[PendingJob]) -> dict[str, Advice]:
        """Say which jobs to submit, and which to take out of the queue."""
        if not self._shelf(stage).steals and len(cases) > 1:
            return {o: a for case in cases for o, a in self._steer(stage, [case]).items()}
        advice: dict[str, Advice] = {}
        others: list[ActiveJob] = []
        work = None
        # The running jobs first, and then the queued ones.
        for case in sorted(
            cases, key=lambda c: (not c.queued, c.queued and c.queued.seconds is None)
        ):
            pack, shape, queued = (
                self._packs[case.output],
                JobLimits.of(case.resources),
                case.queued,
            )
            work = work or self._work(stage, pack, shape)
            if queued and queued.seconds is not None:
                others.append(ActiveJob(queued.nodes, max(0, shape.seconds - queued.seconds), True))
            elif queued and sizing.is_worth_its_place(shape, work, queued.nodes, others):
                others.append(ActiveJob(queued.nodes, shape.seconds, False))
            elif queued:
                advice[case.output] = Withdraw(
                    "too little work is left for it" if work.files else "no work is left"
                )
            elif self._is_busy(case) and (nodes := sizing.nodes_to_submit(shape, work, others)):
                others.append(ActiveJob(nodes, shape.seconds, False))
                avoided = filter(None, [node_to_avoid(self._run, stage, pack)])
                advice[case.output] = Submit(nodes, [*self._run.notes(BAD_NODES), *avoided])
        return advice

    def _conclude(
        self, stage: str, cases: list[PendingJob], run_is_busy: bool
    ) -> dict[str, Advice]:
        """Write the receipt of each pack that is settled."""
        idle = [case for case in cases if not self._is_busy(case)]
        awaited = any(self._packs[case.output] in self._stock.first_tries for case in idle)
        if self._stock.takes_arrivals and run_is_busy and len(idle) == len(cases) and not awaited:
            # One stays, to take the inputs that arrive while the other stages work.
            idle = idle[:-1]
        advice: dict[str, Advice] = {}
        for case in idle:
            numbers = self._stock.numbers[self._packs[case.output]]
            done = [self._stock.files[n].name for n in numbers if n in self._shelf(stage).done]
            lines = "".join(f"{receipt_line(stage, name)}\n" for name in done)
            durable.write_text(Path(case.output), lines)
            why = "other jobs have taken its files" if done else "it has no files"
            if numbers and not done:
                why = "the stage before finished none of its files"
            if not self._stock.may_try(self._packs[case.output]):
                why = FIRST_FAILED
            braked = self._is_braked(stage)
            advice[case.output] = Done(f"the brake has stopped {stage}" if braked else why)
        return advice
