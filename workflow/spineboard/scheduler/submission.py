"""When a pack's job is submitted to Slurm, and why it is not.

Snakemake hands a pack's job to the executor once the jobs that it waits for have ended
(`RunPlan.waits_for`), and while fewer than the profile's `jobs` are active. The executor then asks
`SubmissionPolicy.advise` at every poll. A job is not submitted because:

- its files are settled: other jobs did them, the stage before lost them, the file that was tried
  first failed, or the brake has stopped the stage. It ends: `_why_settled`.
- none of its files is ready, the stage's other jobs will do the work, or there is too little of it
  to be worth an allocation while more is coming. It waits: `_explain_wait`, `sizing`.
- the queue cannot be read: `advise`.
- Slurm is down or full, or refuses it: `slurm.Submitter.send`.
- its script or the folder of its logs cannot be written: `smk.executor.Executor._prepare`.
- the campaign is paused, so the run is ending: `smk.run_monitor`.

The controller's log gives each of these. A file that has no pack at all is finished, or held from
an earlier run: see `campaign.backlog`.
"""

import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from spineboard.core import formatting, messages
from spineboard.runs.brake import Brake
from spineboard.runs.folder import BAD_NODES, CLOSE, Pack, PackedFile, Run, Ticket
from spineboard.runs.queue import PackQueue, QueueState, WorkQueue
from spineboard.scheduler import sizing
from spineboard.scheduler.advice import Advice, Done, PendingJob, Submit, Withdraw
from spineboard.scheduler.new_inputs import NewInputs
from spineboard.scheduler.sizing import ActiveJob, JobLimits, ReadyWork
from spineboard.scheduler.takeover import Takeover
from spineboard.scheduler.throughput import Throughput
from spineboard.worker.deferred import node_to_avoid

logger = logging.getLogger(__name__)

# Snakemake takes a moment to start a failed job again. After this long, none is coming.
ABANDONED_SECONDS = 60.0
# Submissions in a row that may end well and yet settle nothing.
MOST_FRUITLESS = 3


def _claim_on_work(job: PendingJob) -> int:
    """The running jobs have the first claim on the work, and then the queued ones."""
    if job.queued is None:
        return 2
    return 1 if job.queued.seconds is None else 0


class SubmissionPolicy:
    """Advises the executor on a run's packs. A pack is done when its files are, whoever did them.

    The executor calls it from its polling thread. Set `new_inputs` to have the run take the inputs
    that arrive while it goes on.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._queue, self.takeover = run, WorkQueue(run), Takeover(run)
        self.new_inputs: NewInputs | None = None
        self._throughput: dict[str, Throughput] = {}
        # The files whose costs have been learnt, in each pack that has not ended.
        self._learnt: dict[str, set[int]] = defaultdict(set)
        # For each job: the files that it has settled, and its fruitless submissions in a row.
        self._settled: Counter[str] = Counter()
        self._fruitless: Counter[str] = Counter()
        # Since when a stage's files have waited with no job before them.
        self._abandoned: dict[str, float] = {}
        self._explained: set[tuple[str, str]] = set()

    def owns(self, output: str) -> bool:
        """Say whether the job with this output is one of the run's packs."""
        return output == self._run.receipt(os.path.basename(output))

    def _pack(self, job: PendingJob) -> PackQueue:
        return self._queue[os.path.basename(job.output)]

    def _is_busy(self, job: PendingJob) -> bool:
        return bool(job.queued) or not self._pack(job).is_settled

    def _within_reach(self, queue: PackQueue) -> list[str]:
        """Return the packs whose files this pack's job may take."""
        pack = queue.pack
        return self._queue.open_packs(pack.stage) if pack.shared else [pack.name]

    def costs_a_retry(self, output: str, failed: bool) -> bool:
        """Take in the end of a submission, which Slurm may call a failure, and judge it."""
        name = os.path.basename(output)
        try:
            packs = self._queue.refresh(self._within_reach(self._queue[name]))
            for queue in packs:
                queue.release(name)
        except OSError:
            return failed
        if self._queue[name].is_settled:
            return False
        settled = sum(entry.job == name for queue in packs for entry in queue.entries.values())
        self._fruitless[name] = 0 if settled > self._settled[name] else self._fruitless[name] + 1
        self._settled[name] = settled
        return failed or self._fruitless[name] >= MOST_FRUITLESS

    def advise(self, jobs: Sequence[PendingJob]) -> list[Advice]:
        """Return what to do with each job."""
        with messages.shown():
            try:
                advice = self._advise(jobs)
            except OSError as error:
                logger.warning(f"No job is submitted until this is fixed: {error}")
                advice = {}
        return [advice.get(job.output) for job in jobs]

    def _advise(self, jobs: Sequence[PendingJob]) -> dict[str, Advice]:
        by_stage: dict[str, list[PendingJob]] = {stage: [] for stage in self._run.file_set.stages}
        for job in sorted(jobs, key=lambda job: job.output):
            self._pack(job).open()
            by_stage[self._pack(job).pack.stage].append(job)
        # Also the packs whose jobs Snakemake is about to start again, or has given up on.
        names = {self._pack(job).pack.name for job in jobs}
        names.update(name for name in self._queue.open_packs() if not self._queue[name].is_settled)
        packs = self._queue.refresh(sorted(names))
        self.takeover.update(packs)
        is_busy = False
        for stage, own in by_stage.items():
            of_stage = [queue for queue in packs if queue.pack.stage == stage]
            self._queue.sort_out(of_stage)
            self._hold_hopeless_files(stage, of_stage, stage_before_is_busy=is_busy)
            self._learn_costs(stage, of_stage)
            is_busy |= any(map(self._is_busy, own))
        if all(by_stage.values()) and self._take_new_inputs(by_stage, now_or_never=not is_busy):
            is_busy = True
        advice: dict[str, Advice] = {}
        for stage, own in by_stage.items():
            shared = [job for job in own if self._pack(job).pack.shared]
            advice |= self._steer(shared, [q for q in packs if q.pack.stage == stage])
            for job in own:
                if not self._pack(job).pack.shared:
                    advice |= self._steer([job], [self._pack(job)])
            advice |= self._conclude(stage, own, is_busy)
        return advice

    def _hold_hopeless_files(
        self, stage: str, packs: list[PackQueue], stage_before_is_busy: bool
    ) -> None:
        """Give up on the files of a braked stage, and on those whose inputs no job will make."""
        is_braked, now = bool(packs and Brake(self._run, stage).reason), time.monotonic()
        if stage_before_is_busy or not any(queue.waiting for queue in packs):
            self._abandoned.pop(stage, None)
        else:
            self._abandoned.setdefault(stage, now)
        is_abandoned = now - self._abandoned.get(stage, now) > ABANDONED_SECONDS
        for queue in packs:
            if is_braked:
                queue.hold(queue.ready + queue.waiting)
            elif is_abandoned:
                queue.hold(queue.waiting)
        if is_braked or is_abandoned:
            self._queue.sort_out(packs)

    def _learn_costs(self, stage: str, packs: list[PackQueue]) -> None:
        # A retry runs a few events of each file, which says nothing of what files cost.
        if self._run.retry is not None or not packs:
            return
        if stage not in self._throughput:
            self._throughput[stage] = Throughput(self._run.campaign.stage(stage))
        costs = []
        for queue in packs:
            learnt = self._learnt[queue.pack.name]
            for number, entry in queue.entries.items():
                if entry.cpu_seconds and number not in learnt:
                    learnt.add(number)
                    costs.append((queue.pack.files[number].size, entry.cpu_seconds))
        self._throughput[stage].learn(costs)

    def _take_new_inputs(self, by_stage: dict[str, list[PendingJob]], now_or_never: bool) -> bool:
        """Add them to the last pack of each stage, and say whether there were any."""
        sizes = self.new_inputs.find(now_or_never) if self.new_inputs else {}
        if not sizes:
            return False
        # First, so that the run cannot end well without them.
        self._run.write_list(CLOSE, [*self._run.read_list(CLOSE), *sizes])
        last = {stage: self._pack(jobs[-1]) for stage, jobs in by_stage.items()}
        first_number = {stage: len(queue.pack.files) for stage, queue in last.items()}
        for stage, queue in last.items():
            files, reads = [], self._run.campaign.reads[stage]
            for at, (file, size) in enumerate(sizes.items()):
                after = [Ticket(last[s].pack.name, first_number[s] + at) for s in reads]
                files.append(PackedFile(file, size, after=after))
            queue.extend(files)
        self._queue.refresh(queue.pack.name for queue in last.values())
        names = formatting.some([file.name for file in sizes])
        logger.info(f"This run also takes {formatting.count(len(sizes), 'new input')}: {names}.")
        return True

    def _ready_work(self, packs: list[PackQueue], limits: JobLimits) -> ReadyWork:
        """A file that is running counts as half done."""
        ready = [queue.pack.files[number].size for queue in packs for number in queue.ready]
        running = [q.pack.files[n].size for q in packs for n in q.numbers(QueueState.TAKEN)]
        throughput = self._throughput.get(packs[0].pack.stage)
        cost = throughput.cpu_seconds_per_byte if throughput else None
        count, size = len(ready) + len(running) / 2, sum(ready) + sum(running) / 2
        return ReadyWork(
            files=len(ready),
            node_seconds=sizing.node_seconds(limits, count, size, cost),
            measured=cost is not None,
            growing=any(queue.waiting for queue in packs),
        )

    def _steer(self, jobs: list[PendingJob], packs: list[PackQueue]) -> dict[str, Advice]:
        """Say which of the jobs that share these packs to submit, and which to withdraw."""
        if not jobs:
            return {}
        advice: dict[str, Advice] = {}
        others: list[ActiveJob] = []
        jobs = sorted(jobs, key=_claim_on_work)
        work = self._ready_work(packs, JobLimits.of(jobs[0].resources))
        for job in jobs:
            limits, queued = JobLimits.of(job.resources), job.queued
            if queued and queued.seconds is not None:
                seconds_left = max(0, limits.seconds - queued.seconds)
                others.append(ActiveJob(queued.nodes, seconds_left, running=True))
            elif queued and sizing.should_stay_queued(limits, work, queued.nodes, others):
                others.append(ActiveJob(queued.nodes, limits.seconds, running=False))
            elif queued:
                why = "too little work is left for it" if work.files else "no work is left"
                advice[job.output] = Withdraw(why)
            elif self._is_busy(job) and (nodes := sizing.nodes_to_submit(limits, work, others)):
                others.append(ActiveJob(nodes, limits.seconds, running=False))
                advice[job.output] = Submit(nodes, self._nodes_to_avoid(job))
            elif self._is_busy(job):
                self._explain_wait(self._pack(job).pack, work, others)
        return advice

    def _explain_wait(self, pack: Pack, work: ReadyWork, others: list[ActiveJob]) -> None:
        """Give each reason once for a stage, since a hundred jobs may wait alike."""
        if not work.files:
            why = "none of its files is ready"
        elif others:
            why = "the stage's other jobs will do the work that is ready, or are measuring it"
        else:
            why = "too little work is ready to be worth an allocation, and more is coming"
        if (pack.stage, why) not in self._explained:
            self._explained.add((pack.stage, why))
            logger.info(f"{pack.name} is not submitted yet: {why}.")

    def _nodes_to_avoid(self, job: PendingJob) -> list[str]:
        nodes = sorted(self._run.notes(BAD_NODES))
        if node := node_to_avoid(self._run, self._pack(job).pack):
            nodes.append(node)
        return nodes

    def _conclude(self, stage: str, jobs: list[PendingJob], run_is_busy: bool) -> dict[str, Advice]:
        """End the jobs whose files are settled."""
        idle = [job for job in jobs if not self._is_busy(job)]
        is_last = bool(idle) and idle == jobs
        if self.new_inputs and run_is_busy and is_last and not self._is_awaited(stage, idle):
            # One stays, to take the inputs that arrive while the other stages work.
            idle = idle[:-1]
        advice: dict[str, Advice] = {}
        for job in idle:
            self._pack(job).write_receipt()
            advice[job.output] = Done(self._why_settled(self._pack(job)))
        return advice

    def _why_settled(self, queue: PackQueue) -> str:
        pack = queue.pack
        if Brake(self._run, pack.stage).reason:
            return f"the brake has stopped {pack.stage}"
        if not pack.files:
            return "it has no files"
        if why := self._queue.why_untried(pack.name):
            return why
        if any(entry.job or entry.state is QueueState.DONE for entry in queue.entries.values()):
            return "other jobs have taken its files"
        return "no job is left to make its inputs"

    def _is_awaited(self, stage: str, jobs: list[PendingJob]) -> bool:
        """Say whether Snakemake starts another pack of the stage only after one of these."""
        names = {self._pack(job).pack.name for job in jobs}
        firsts = (self._queue[name].pack.follows for name in self._run.pack_names(stage))
        return any(first and first.pack in names for first in firsts)
