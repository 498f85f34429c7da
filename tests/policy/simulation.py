"""A simulated tool with faults, and a supervisor that writes the real one's records."""

import random
from dataclasses import dataclass, field

from spineboard.config import Recovery
from spineboard.core.vocabulary import Unit
from spineboard.policy import Finish, History, Plan, Quarantine, decide
from spineboard.policy.decide import loss_limit

LIMITS = Recovery()
SEGFAULT = {"kind": "native_crash", "blame": "event"}
EXCEPTION = {"kind": "python_exception", "blame": "event"}
HANG = {"kind": "hang", "blame": "event"}
GPU_OOM = {"kind": "gpu_oom", "blame": "batch_size"}
HOST_OOM = {"kind": "host_oom", "blame": "workers"}
WORKER_SEGFAULT = {"kind": "worker_crash", "blame": "event"}
WORKER_DIED = {"kind": "worker_crash", "blame": "workers"}
CUDA_IN_WORKER = {"kind": "worker_cuda_init", "blame": "workers"}
NODE_FAULT = {"kind": "node_fault", "blame": "node"}
MISREADINGS = [SEGFAULT, EXCEPTION, HANG, GPU_OOM, HOST_OOM, WORKER_SEGFAULT, WORKER_DIED]
NEVER = 10**9


@dataclass
class Faults:
    """A file, its settings and what is wrong. Batches are counted from 0 over all processes."""

    events: int = 100
    batch_size: int = 16
    workers: int = 2
    takes_ranges: bool = False
    sizes: list | None = None
    has_yields: bool = True
    # Each event that always crashes, with the diagnosis of its log.
    guilty: dict = field(default_factory=dict)
    # These crash as they are loaded, and a worker's crash is diagnosed as the value.
    unloadable: dict = field(default_factory=dict)
    # These corrupt flow2supera's memory: it crashes some rows later, or as it closes its file.
    delayed: dict = field(default_factory=dict)
    # A batch crashes if it holds nothing but these.
    sparse: frozenset = frozenset()
    pairs: tuple = ()
    largest_batch: int = NEVER
    too_large: dict = field(default_factory=lambda: GPU_OOM)
    # Batches (for ranges, rows) that a process survives.
    lifetime: int = NEVER
    one_offs: dict = field(default_factory=dict)
    failed_starts: frozenset = frozenset()
    # The diagnosis of every use of loader workers, if they are broken.
    broken_workers: dict | None = None
    # The batch at which a process that is still warm from an earlier file crashes.
    warm_until: int | None = None
    # The first run's node fails everything from this batch on.
    node_dies: int = NEVER
    node_log: dict = field(default_factory=lambda: SEGFAULT)
    node_starts: bool = True
    lost_parts: int = 0
    # Other slots share the memory, unless a plan is exclusive. These events then do not fit.
    too_large_in_a_crowd: frozenset = frozenset()
    misread: float = 0.0
    # The batches at which the wrapper is killed.
    kills: frozenset = frozenset()
    # Rows that flow2supera drops, each with the row that its range must reach for that.
    drops: dict = field(default_factory=dict)


class Killed(Exception):
    pass


class Simulation:
    """Mirrors supervisor/attempts.py. `launches` counts processes."""

    def __init__(self, faults, seed=0, limits=LIMITS):
        self.faults, self.limits, self.random = faults, limits, random.Random(seed)
        self.history = History(Unit.RANGE if faults.takes_ranges else Unit.BATCH)
        self.launches = self.runs = self.batches = 0
        self.launches_on_a_bad_node = self.convictions_on_a_bad_node = 0
        # Batches with their workers, and the ends of attempts.
        self.trace = []
        self.computed = []
        self.record("source", moved=None)
        self._warm = faults.warm_until is not None
        self._to_lose = faults.lost_parts
        self._open = self._used = self._crowded = False
        self._age, self._last_kind = 0, None

    @property
    def node_is_bad(self):
        return self.runs == 1 and self.batches >= self.faults.node_dies

    def record(self, kind, /, **fields):
        self.history.apply({"t": kind, **fields})

    def run(self):
        """Run the command once, and return the policy's last decision, or None after a kill."""
        history = self.history
        self.runs += 1
        self.record("run")
        if len(history.ledger.quarantined) > loss_limit(history, self.limits):
            self.record("release", positions=sorted(history.ledger.quarantined))
        for _ in range(5000):
            decision = decide(history, self.limits)
            if isinstance(decision, Plan):
                try:
                    self._follow(decision)
                except Killed:
                    self._end(None, interrupted=True)
                    return None
            elif isinstance(decision, Quarantine):
                self.convictions_on_a_bad_node += self.launches_on_a_bad_node and self.runs == 1
                self.record("quarantine", position=decision.position, kind=self._last_kind)
            elif self._open:
                self._end(None)
            elif not (isinstance(decision, Finish) and self._lose_a_part()):
                return decision
        raise AssertionError("the policy does not end")

    def _follow(self, plan):
        if not self._open:
            self._launch()
        elif plan.fresh and (self._used or self.history.warm):
            self._end(None)
        else:
            self._used = True
            self._crowded = bool(self.faults.too_large_in_a_crowd) and not plan.exclusive
            (self._run_range if self.faults.takes_ranges else self._run_batches)(plan)

    def _launch(self):
        faults, history = self.faults, self.history
        self.launches += 1
        self.launches_on_a_bad_node += self.node_is_bad
        self._open, self._used, self._age = True, False, 0
        self.record("attempt", warm=self._warm)
        if self.random.random() < 0.5:
            self._lose_a_part()
        if history.suspects and history.sizes is None:
            self.record("sizes", sizes=faults.sizes or [])
        if faults.takes_ranges or not self._fails_to_start():
            size = faults.events if faults.takes_ranges else faults.batch_size
            self.record("ready", total=faults.events, batch_size=size, workers=faults.workers)

    def _fails_to_start(self):
        if self.node_is_bad and not self.faults.node_starts:
            self._end(self.faults.node_log)
        elif self.launches in self.faults.failed_starts:
            self._end(SEGFAULT)
        return not self._open

    def _lose_a_part(self):
        parts = self.history.ledger.parts
        if not (self._to_lose and parts):
            return False
        self._to_lose -= 1
        part = self.random.choice(sorted(parts))
        readable = 0 if self.faults.takes_ranges else self.random.randrange(parts[part])
        self.record("lost", part=part, events=readable)
        return True

    def _end(self, failure, **fields):
        if failure and self.random.random() < self.faults.misread:
            failure = self.random.choice(MISREADINGS)
        self._open = self._warm = False
        if failure:
            self._last_kind = failure["kind"]
        self.trace.append((failure, fields))
        self.record("end", failure=failure, crowded=self._crowded, **fields)

    def _begin(self, batch, workers):
        """Report a batch, and return the failure that strikes whatever is in it."""
        faults, number, node_is_bad = self.faults, self.batches, self.node_is_bad
        self.trace.append((batch, workers))
        self.record("batch", role=batch.role, keep=batch.keep, escort=batch.escort, workers=workers)
        self.batches += 1
        if number in faults.kills:
            raise Killed
        if node_is_bad:
            self.launches_on_a_bad_node = self.launches_on_a_bad_node or 1
            return faults.node_log
        return faults.one_offs.get(number)

    def _run_batches(self, plan):
        faults = self.faults
        # The shim forks no worker for a lone batch in a process that has run others.
        workers = plan.workers if len(plan.batches) > 1 or not self._age else 0
        for at, batch in enumerate(plan.batches):
            failure = self._begin(batch, plan.workers)
            if workers and not failure:
                ahead = plan.batches[at : at + 2 * workers + 1] if faults.unloadable else ()
                loaded = (p for b in ahead for p in b.keep + b.escort if p in faults.unloadable)
                failure = faults.broken_workers or faults.unloadable.get(next(loaded, None))
            if failure := failure or self._crash({*batch.keep, *batch.escort}):
                self._end(failure)
                return
            self._age += 1
            self.computed += batch.keep
            yields = [p not in faults.sparse for p in batch.keep] if faults.has_yields else None
            self.record("done", part=f"part-{self.launches}", yields=yields)

    def _crash(self, events):
        faults = self.faults
        if not events.isdisjoint(faults.unloadable):
            return SEGFAULT
        if len(events) > faults.largest_batch:
            return faults.too_large
        if self._crowded and not events.isdisjoint(faults.too_large_in_a_crowd):
            return GPU_OOM
        if guilty := events.intersection(faults.guilty):
            return faults.guilty[min(guilty)]
        worn_out = self._age >= (faults.warm_until if self._warm else faults.lifetime)
        if worn_out or events <= faults.sparse or any(map(events.issuperset, faults.pairs)):
            return SEGFAULT
        return None

    def _run_range(self, plan):
        faults, (batch,) = self.faults, plan.batches
        rows = batch.keep or batch.escort
        assert list(rows) == list(range(rows[0], rows[-1] + 1))
        if self._fails_to_start():
            return
        crashes = [(row, failure) for row, failure in faults.guilty.items() if row in rows]
        crashes += [(row + delay, SEGFAULT) for row, delay in faults.delayed.items() if row in rows]
        crashes += [(max(pair), SEGFAULT) for pair in faults.pairs if set(pair) <= set(rows)]
        if len(rows) > faults.lifetime:
            crashes.append((rows[faults.lifetime], SEGFAULT))
        if len(rows) > faults.largest_batch:
            crashes.append((NEVER, faults.too_large))
        if failure := self._begin(batch, 0):
            crashes.append((self.random.choice([*rows[:3], NEVER]), failure))
        if crashes:
            row, failure = min(crashes, key=lambda crash: crash[0])
            if row in batch.keep and row in faults.drops:
                self.record("dropped", positions=[row])
            self._end(failure, at=row if row in rows else None)
            return
        dropped = [row for row in batch.keep if row in faults.drops]
        wrong = [row for row in dropped if faults.drops[row] > rows[-1]]
        if dropped:
            self.record("dropped", positions=wrong or dropped)
        if not wrong:
            self.computed += batch.keep
            self.record("done", part=f"part-{self.launches}")
        self._end(None)
