"""A SIMULATED cluster, in virtual time, under the real plan, submission policy and queue.

Each node takes its files through `Claims` of its own. Snakemake, Slurm, the work on a file and the
heartbeats are stand-ins.
"""

import contextlib
import heapq
import io
import itertools
import os
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.runs import heartbeat
from spineboard.runs.folder import Run
from spineboard.scheduler import submission
from spineboard.scheduler.advice import Done, PendingJob, Queued, Submit, Withdraw
from spineboard.scheduler.controller import Controller, Engine
from spineboard.scheduler.plan import PlannedWork
from spineboard.worker import claims, slots

NODES, SLOTS, CPUS, MINUTES, MARGIN = 128, 12, 128, 240, 180
QUEUED_AT_ONCE, RETRIES = 100, 8
POLL_SECONDS, START_SECONDS, LONGEST_WAIT = 60, 60, 1800
COUNTED = "open close write fstat stat lstat access scandir listdir mkdir rename replace fsync"


@dataclass(eq=False)
class Job:
    id: str
    pack: str
    nodes: int
    eligible: float
    began: float | None = None
    ended: float | None = None
    failed: bool = False
    busy: float = 0
    # The file of each slot at work, and since when.
    working: dict = field(default_factory=dict)
    claims: list = field(default_factory=list)

    def idle_share(self, charged_seconds):
        charge = max(self.ended - self.began, charged_seconds) * self.nodes * SLOTS
        return 1 - self.busy / charge


class Site:
    """File times vary tenfold with their sizes, and by a further 30% by chance."""

    def __init__(self, files, mean_seconds, most_nodes, charged_minutes, seed):
        self.chance, self.now, self.calls = random.Random(seed), 0.0, Counter()
        self.resources = {"cpus_per_task": CPUS, "gpu": 4, "runtime": MINUTES}
        self.resources |= {"most_nodes": most_nodes, "charged_minutes": charged_minutes}
        self.sizes = {
            InputFile(str(n), f"/in/{n}.h5"): int(1e6 * 10 ** self.chance.random())
            for n in range(files)
        }
        pace = mean_seconds * files / sum(self.sizes.values())
        self.whole = {f: pace * n * self.chance.uniform(0.7, 1.3) for f, n in self.sizes.items()}
        self.left, self.finished, self.jobs = dict(self.whole), Counter(), []
        self._events, self._order = [], itertools.count()

    def _at(self, when, *what):
        heapq.heappush(self._events, (when, next(self._order), *what))

    def _plan(self):
        Path("c.yaml").write_text("{}")
        Path("config.yaml").write_text("inputs: [in]\nspine: {config: c.yaml}")
        self.run = Run.new()
        controller = Controller(CampaignLayout.load(), self.run, "stop")
        work = PlannedWork({"infer": list(self.sizes)}, {"infer": []}, self.sizes)
        engine = Engine({"infer": self.resources | {"files_per_job": "auto"}}, False, True)
        plan = controller.make_plan(work, engine)
        controller.write_folder()
        self.policy = submission.SubmissionPolicy(self.run)
        # Each unfinished pack's job, if it has one.
        self.packs, self.retries = dict.fromkeys(plan.packs_of("infer")), Counter()

    def _pending(self, pack):
        queued = None
        if job := self.packs[pack]:
            queued = Queued(job.nodes, None if job.began is None else self.now - job.began)
        return PendingJob(self.run.receipt(pack), self.resources, queued)

    def _poll(self):
        for pack, job in self.packs.items():
            if job and job.ended is not None:
                self.packs[pack] = None
                failed = self.policy.costs_a_retry(self.run.receipt(pack), job.failed)
                self.retries[pack] += failed
                assert self.retries[pack] <= RETRIES
        active = list(self.packs)[:QUEUED_AT_ONCE]
        advised = self.policy.advise(list(map(self._pending, active)))
        for pack, advice in zip(active, advised, strict=True):
            if isinstance(advice, Submit):
                eligible = self.now + self.chance.uniform(0, LONGEST_WAIT)
                self.packs[pack] = Job(str(len(self.jobs)), pack, advice.nodes, eligible)
                self.jobs.append(self.packs[pack])
            elif isinstance(advice, Withdraw):
                self.packs[pack] = None
            elif isinstance(advice, Done):
                del self.packs[pack]
        if self.packs:
            self._at(self.now + POLL_SECONDS, self._poll)
            self._at(self.now + POLL_SECONDS / 2, self._schedule)

    def _schedule(self):
        live = [job for job in self.packs.values() if job and job.ended is None]
        free = NODES - sum(job.nodes for job in live if job.began is not None)
        for job in live:
            if job.began is None and job.eligible <= self.now and job.nodes <= free:
                job.began, free = self.now, free - job.nodes
                self._at(self.now + START_SECONDS, self._begin, job)
                self._at(self.now + 60 * MINUTES - MARGIN, self._stop, job)

    def _begin(self, job):
        for node in range(job.nodes):
            names = {"SLURM_JOB_NUM_NODES": job.nodes, "SLURM_NODEID": node}
            names["SLURMD_NODENAME"] = f"{job.id}.{node}"
            with mock.patch.dict(os.environ, {name: str(value) for name, value in names.items()}):
                job.claims.append(claims.Claims(self.run, job.pack))
        for slot in range(job.nodes * SLOTS):
            self._take(job, slot)
        if not job.working:
            job.ended = self.now
        self._at(self.now + slots._REFILL_SECONDS, self._refill, job)

    def _refill(self, job):
        if job.ended is None:
            if len(job.working) < job.nodes * SLOTS:
                for slot in range(job.nodes * SLOTS):
                    if slot not in job.working and job.claims[slot % job.nodes].available():
                        self._take(job, slot)
            self._at(self.now + slots._REFILL_SECONDS, self._refill, job)

    def _take(self, job, slot):
        if file := job.claims[slot % job.nodes].take():
            job.working[slot] = file, self.now
            self._at(self.now + self.left[file], self._finish, job, slot)

    def _finish(self, job, slot):
        if job.ended is not None:
            return
        file, since = job.working.pop(slot)
        job.busy += self.now - since
        self.finished[file] += 1
        all_here = self.left[file] == self.whole[file]
        job.claims[slot % job.nodes].finish(file.name, CPUS / SLOTS if all_here else None)
        self._take(job, slot)
        if not job.working:
            job.ended = self.now

    def _stop(self, job):
        if job.ended is None:
            job.ended, job.failed = self.now, True
            for file, since in job.working.values():
                job.busy += self.now - since
                self.left[file] -= self.now - since
            for node in job.claims:
                node.release()

    def _counting(self, call, name):
        def counted(*args, **options):
            self.calls[name] += 1
            return call(*args, **options)

        return counted

    def _heartbeats(self):
        alive = {"run": self.run.folder.name, "host": "", "ended": False}
        return [
            alive | {"pack": job.pack, "node": f"{job.id}.{node}", "seen": time.time()}
            for job in self.jobs
            if job.began is not None and job.ended is None
            for node in range(job.nodes)
        ]

    def run_to_the_end(self, folder):
        """Return the jobs that ran."""
        with contextlib.chdir(folder), contextlib.ExitStack() as patches:
            for module, name in [(io, "open"), *((os, name) for name in COUNTED.split())]:
                counted = self._counting(getattr(module, name), name)
                patches.enter_context(mock.patch.object(module, name, counted))
            clock = SimpleNamespace(monotonic=lambda: self.now)
            for module in claims, submission:
                patches.enter_context(mock.patch.object(module, "time", clock))
            patches.enter_context(mock.patch.object(heartbeat.Activity, "read", self._heartbeats))
            self._plan()
            self._poll()
            while self._events:
                self.now, _, what, *arguments = heapq.heappop(self._events)
                what(*arguments)
        assert self.finished == Counter(list(self.sizes)), "a file was missed, or done twice"
        return [job for job in self.jobs if job.began is not None]
