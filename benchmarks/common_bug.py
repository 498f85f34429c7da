"""GPU time for each delivered event when a bug is common. This is a SIMULATION, on a virtual clock.

    python benchmarks/common_bug.py

spineboard's decisions are its real policy's, as in tests/policy. The GPU, the tool and the
supervisor are simulated, and so are the two peers, whose steps are those of benchmarks/peers.
With real waits the heaviest case would take a day.
"""

import heapq
import random
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

from figures import REPEATS, combined

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from policy.simulation import Faults, Simulation, bug
from spineboard.policy.plans import Finish, Role
from spineboard.policy.statistics import Tally
from spineboard.supervisor.supervisor import MOST_POSTPONED

# The production log: 1,989 events in batches of 16, which take 0.436 s, 0.179 s of it on the GPU.
FILES, EVENTS, BATCH, BATCH_SECONDS, MODEL_SECONDS = 24, 1989, 16, 0.436, 0.179
LAUNCH_SECONDS = 15
# Assumed, since the log has one size of batch: the share of a batch's time that any batch takes.
FIXED_SHARE = 0.25
# What spineboard takes to close an attempt after an exception, and to open the next.
REOPEN_SECONDS = 0.3
SHARES = (0.001, 0.01, 0.05)


def scale(events: int) -> float:
    return FIXED_SHARE + (1 - FIXED_SHARE) * events / BATCH


class Gpu:
    """One GPU and its clock. Each slot is a thread, and only the one that is due runs."""

    def __init__(self, files: list[set[int]], slots: int) -> None:
        self.files, self.slots = files[::-1], slots
        self.now = self._free_at = 0.0
        self.launches = self.passes = 0
        self.known_bugs, self.differences = frozenset(), None
        # The slot that has the memory to itself, and how often any slot has.
        self.owner, self.evictions = None, 0
        self._due, self._order = [], count()

    def join(self, seconds: float = 0) -> threading.Event:
        heapq.heappush(
            self._due, (self.now + seconds, next(self._order), turn := threading.Event())
        )
        return turn

    def pass_on(self) -> None:
        if self._due:
            self.now, _, turn = heapq.heappop(self._due)
            turn.set()

    def sleep(self, seconds: float) -> None:
        turn = self.join(seconds)
        self.pass_on()
        turn.wait()

    def batch(self, events: int) -> None:
        self._free_at = max(self.now, self._free_at) + MODEL_SECONDS * scale(events)
        self.sleep(self._free_at - self.now + (BATCH_SECONDS - MODEL_SECONDS) * scale(events))


class Waits(Exception):
    """A file lacks only verdicts, and lets its slot go on."""


class Slot:
    """A slot takes files until none is left. `age` is None while it has no process."""

    def __init__(self, gpu: Gpu, crash: dict) -> None:
        self.gpu, self.crash, self.age, self.evictions = gpu, crash, None, 0
        self.postponed: list[TimedFile] = []

    def work(self, turn: threading.Event) -> None:
        turn.wait()
        try:
            while self.gpu.files:
                self.next_file()
                self.take_up(more_work=bool(self.gpu.files))
            self.take_up(more_work=False)
        finally:
            self.gpu.pass_on()

    def next_file(self) -> None:
        bad = self.gpu.files.pop()
        seconds = BATCH_SECONDS * scale(1)
        faults = Faults(EVENTS, guilty=dict.fromkeys(bad, self.crash), control_seconds=seconds)
        file = TimedFile(faults, self)
        self.follow(file, file.run)

    def take_up(self, more_work: bool) -> None:
        """Go on with the postponed files that are due, as `Supervisor.run_all` does."""
        for file in list(self.postponed):
            may_wait = more_work and len(self.postponed) <= MOST_POSTPONED
            if file.has_waited_enough or not may_wait:
                self.postponed.remove(file)
                file.may_wait = may_wait
                self.follow(file, file.go_on)

    def follow(self, file: "TimedFile", run: Callable[[], object]) -> None:
        try:
            assert run() == Finish()
            assert file.history.ledger.quarantined == file.faults.guilty.keys()
        except Waits:
            self.postponed.append(file)
        self.claim(False)

    def claim(self, exclusive: bool) -> bool:
        """Wait for the memory. Say whether another slot's claim has ended this one's process."""
        gpu = self.gpu
        while gpu.owner not in (None, self):
            gpu.sleep(1)
        evicted = self.evictions != gpu.evictions
        gpu.evictions += exclusive and gpu.owner is None
        gpu.owner, self.evictions = self if exclusive else None, gpu.evictions
        return evicted


class TimedFile(Simulation):
    """The policy's simulation of one file, which now takes time and shares a GPU."""

    def __init__(self, faults: Faults, slot: Slot) -> None:
        self.slot, self.gpu, self._seen = slot, slot.gpu, slot.gpu.passes
        self.may_wait, self._wanted = True, 0
        super().__init__(faults)

    @property
    def has_waited_enough(self) -> bool:
        return self.gpu.passes >= self._wanted

    def record(self, kind, /, **fields):
        if kind == "done":
            self.gpu.passes, self._seen = self.gpu.passes + 1, self._seen + 1
            self.slot.age += 1
        if kind == "end" and fields["failure"] and not fields["survived"]:
            self.slot.age = None
        super().record(kind, **fields)

    def _context(self):
        gpu, evidence = self.gpu, self.history.evidence
        if gpu.passes > self._seen and (evidence.open_crashes or evidence.on_trial):
            self.record("other_files", passes=gpu.passes - self._seen, crashes=0)
        self._seen = gpu.passes
        self.known_bugs = gpu.known_bugs = gpu.known_bugs | self.known_bugs
        self.differences = gpu.differences = () if self.differences == () else gpu.differences
        others = Tally(gpu.passes - evidence.tally.passes)
        more_work = self.may_wait and bool(gpu.files)
        return replace(super()._context(), other_files=others, more_work=more_work)

    def _run_other_files(self, passes):
        self._wanted = self.gpu.passes + passes
        raise Waits

    def _follow(self, plan):
        if self.slot.claim(plan.exclusive):
            self._launch()
        self._exclusive = plan.exclusive
        super()._follow(plan)

    def _launch(self):
        self.gpu.launches += 1
        self.gpu.sleep(LAUNCH_SECONDS)
        self.slot.age = 0

    def _begin_attempt(self, plan):
        if plan.fresh or self.slot.age is None:
            self._warm = self._survived = False
            self._launch()
        else:
            self._warm = True
            if self._survived:
                self.gpu.sleep(REOPEN_SECONDS)
                self.gpu.batch(1)
        super()._begin_attempt(plan)
        self._process_age = self.slot.age

    def _begin(self, batch, workers):
        if self.slot.claim(self._exclusive):
            self._launch()
        self._crowded = self.gpu.slots > 1 and not self._exclusive
        # A witness runs three times with a worker, and once without.
        for _ in range(4 if batch.role == Role.WITNESS else 1):
            self.gpu.batch(len(batch.keep) + len(batch.escort))
        return super()._begin(batch, workers)


def spineboard(files: list[set[int]], raises: bool, slots: int) -> tuple[float, int]:
    gpu, crash = Gpu(files, slots), bug("bug", "python_exception" if raises else "native_crash")
    with ThreadPoolExecutor(slots) as threads:
        running = [threads.submit(Slot(gpu, crash).work, gpu.join()) for _ in range(slots)]
        gpu.pass_on()
    for slot in running:
        slot.result()
    return gpu.now, gpu.launches


def beam(files: list[set[int]], raises: bool) -> tuple[float, int]:
    """Whole batches, then the events of failed ones singly. An exception keeps the process."""
    work, crashes = 0.0, 0
    for bad in files:
        for first in range(0, EVENTS, BATCH):
            batch = range(first, min(EVENTS, first + BATCH))
            work += scale(len(batch))
            if guilty := bad.intersection(batch):
                work, crashes = work + len(batch) * scale(1), crashes + 1 + len(guilty)
    launches = 1 if raises else 1 + crashes
    return work * BATCH_SECONDS + launches * LAUNCH_SECONDS, launches


def halving(files: list[set[int]], raises: bool) -> tuple[float, int]:
    """SPINE's own command line, which any failure ends."""
    work, launches = 0.0, 0
    for bad in files:
        done, size, careful_until, failed_alone = 0, BATCH, 0, False
        while done < EVENTS:
            size = BATCH if done >= careful_until else size
            start, end, crashed = done, EVENTS if size == BATCH else careful_until, False
            launches += 1
            while done < end and not crashed:
                batch = range(done, min(end, done + size))
                work, crashed = work + scale(len(batch)), not bad.isdisjoint(batch)
                done += 0 if crashed else len(batch)
            if crashed and size > 1:
                careful_until, size = max(careful_until, min(EVENTS, done + size)), size // 2
            elif crashed and failed_alone and done == start:
                done, failed_alone, careful_until = done + 1, False, done + 1
            else:
                failed_alone = crashed
    return work * BATCH_SECONDS + launches * LAUNCH_SECONDS, launches


CONTENDERS = {
    "halving": halving,
    "Beam": beam,
    "per_gpu: 1": lambda files, raises: spineboard(files, raises, 1),
    "per_gpu: 3": lambda files, raises: spineboard(files, raises, 3),
}


def measure(share: float, raises: bool, contender: str, seed: int) -> dict:
    draw = random.Random(seed)
    files = [{e for e in range(EVENTS) if draw.random() < share} for _ in range(FILES)]
    bad = sum(map(len, files))
    seconds, launches = CONTENDERS[contender](files, raises)
    return {
        "GPU ms for each delivered event": 1000 * seconds / (FILES * EVENTS - bad),
        "launches for 100 bad events": round(100 * launches / bad),
    }


def run() -> list[dict]:
    """Return one row for each kind of bug, share of bad events and contender."""
    rows = []
    for raises in (False, True):
        for share in SHARES:
            for contender in CONTENDERS:
                runs = [measure(share, raises, contender, seed) for seed in range(REPEATS)]
                case = {"bug": "exception" if raises else "crash", "share": f"{share:.1%}"}
                rows.append(case | {"contender": contender, **combined(runs)})
                print(rows[-1], file=sys.stderr, flush=True)
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
