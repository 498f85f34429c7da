"""A simulated tool and site with faults, and a supervisor that writes the real one's records."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from spineboard.config import Recovery
from spineboard.core.vocabulary import Unit
from spineboard.policy.decide import decide, wants_to_borrow
from spineboard.policy.history import History
from spineboard.policy.plans import (
    Finish,
    JobContext,
    Need,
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


def log(kind, blame):
    """Crashes of one kind share a signature, so that chance cannot be told from guilt by it."""
    bare = {"signal": None, "python_stack": [], "native_frames": []}
    return {"kind": kind, "blame": blame, "signature": kind, **bare}


def bug(name, kind="native_crash"):
    """A crash with a stack, whose signature is its own."""
    return log(kind, "event") | {"signature": name, "python_stack": [name]}


LIMITS = Recovery()
SEGFAULT = log("native_crash", "event")
EXCEPTION = log("python_exception", "event")
HANG = log("hang", "event")
GPU_OOM = log("gpu_oom", "batch_size")
HOST_OOM = log("host_oom", "workers")
WORKER_SEGFAULT = log("worker_crash", "event")
WORKER_DIED = log("worker_crash", "workers")
CUDA_IN_WORKER = log("worker_cuda_init", "workers")
NODE_FAULT = log("node_fault", "node")
BAD_INPUT = log("corrupt_input", "input_file")
MISREADINGS = [SEGFAULT, EXCEPTION, HANG, GPU_OOM, HOST_OOM, WORKER_SEGFAULT, WORKER_DIED]
NEVER = 10**9


@dataclass
class Faults:
    """A file, its settings and what is wrong. Batches are counted from 0 over all processes."""

    events: int = 100
    batch_size: int = 16
    workers: int = 2
    unit: Unit = Unit.BATCH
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
    misread: float = 0.0
    # The batches at which the wrapper is killed.
    kills: frozenset = frozenset()
    # Rows that flow2supera drops, each with the row that its range must reach for that.
    drops: dict = field(default_factory=dict)
    # The site. A place is (node, GPU), and the file starts at (0, 0).
    nodes: int = 1
    gpus: int = 1
    # The share of batches that each place crashes at random, from a batch on. For ranges it is
    # the share of every 16 rows.
    flaky: dict = field(default_factory=dict)
    flaky_from: int = 0
    flaky_logs: tuple = (SEGFAULT,)
    # Batches that each GPU has run for earlier files.
    earlier_batches: int = 0
    # Batches that all fail, though the hardware is sound before and after.
    spell: range = range(0)
    # Other slots share the memory, unless a plan is exclusive. These events then do not fit.
    too_large_in_a_crowd: frozenset = frozenset()
    # These events fail at these places only.
    large: frozenset = frozenset()
    small_places: frozenset = frozenset()
    # What the campaign can lend, from which run on: for each lender, whether each event of its
    # batch is sparse. None stands for a file that no longer reads.
    lenders: tuple = ()
    lenders_from: int = 1
    # The signatures that earlier files have convicted.
    known_bugs: frozenset = frozenset()
    # Batches of other files that the pack has yet to run.
    pack: int = 0
    # Whether results depend on loader workers, and whether an earlier file has found that out.
    workers_matter: bool = False
    witnessed: bool = False
    # Whether an exception leaves its process unable to repeat a result.
    exceptions_break: bool = False
    # What a launch costs, and a control.
    launch_seconds: float = 15
    control_seconds: float = 0.1

    @property
    def in_ranges(self):
        return self.unit is Unit.RANGE


class Killed(Exception):
    pass


class Simulation:
    """Mirrors the recovery loop, and `move` mirrors a job. `launches` counts processes."""

    def __init__(self, faults, seed=0, limits=LIMITS):
        self.faults, self.limits, self.random = faults, limits, random.Random(seed)
        self.history = History(faults.unit)
        self.launches = self.attempts = self.runs = self.batches = 0
        self.roles = Counter()
        self.known_bugs, self.pack = faults.known_bugs, faults.pack
        self.differences = self._differences() if faults.witnessed else None
        # The kind of result that each written event has.
        self.results = {}
        self._survived = self._has_loaded = self._held_for_losses = False
        self._process_age, self._failure_seconds = 0, faults.launch_seconds
        self.launches_on_a_bad_node = self.convictions_on_a_bad_node = 0
        # Batches with their workers, and the ends of attempts.
        self.trace = []
        self.computed = []
        self.opinions = {}
        self.place, self.retired = (0, 0), set()
        self.record("source", moved=None)
        self._warm = faults.warm_until is not None
        self._to_lose = faults.lost_parts
        self._open = self._used = self._crowded = False
        self._last_kind = None
        self._lent, self._lent_sparse, self._unreadable = 0, set(), set()
        self.useless = set()
        self._records = defaultdict(Tally)
        for gpu in range(faults.gpus if faults.earlier_batches else 0):
            rate = 0 if faults.flaky_from else faults.flaky.get((0, gpu), 0)
            crashes = sum(self.random.random() < rate for _ in range(faults.earlier_batches))
            self._records[0, gpu] = Tally(faults.earlier_batches - crashes, crashes)

    @property
    def node_is_bad(self):
        return self.runs == 1 and self.batches >= self.faults.node_dies

    def record(self, kind, /, **fields):
        self.history.apply({"t": kind, **fields})

    def _differences(self):
        return ("particles.position",) if self.faults.workers_matter else ()

    def _other_gpus(self):
        node, gpu = self.place
        places = [(node, (gpu + step) % self.faults.gpus) for step in range(1, self.faults.gpus)]
        return [place for place in places if place not in self.retired]

    def _context(self):
        others, other_gpus = self._other_gpus(), Tally()
        for place in others:
            other_gpus = other_gpus.plus(*self._records[place])
        return JobContext(
            other_files=self._records[self.place],
            other_gpus=other_gpus,
            other_gpu=bool(others),
            other_node=bool(set(range(self.faults.nodes)) - self.useless - {self.place[0]}),
            escort_may_come=self.runs < self.faults.lenders_from,
            more_work=self.pack > 0,
            known_bugs=self.known_bugs,
            differences=self.differences,
            failure_seconds=self._failure_seconds,
        )

    def _run_other_files(self, passes):
        """Their crashes are soon known to be chance, since their events then pass."""
        batches = min(self.pack, passes)
        self.pack -= batches
        crashes = sum(self.node_is_bad or bool(self._by_chance()) for _ in range(batches))
        self._records[self.place] = self._records[self.place].plus(batches - crashes, crashes)
        self.record("other_files", passes=batches - crashes, crashes=crashes)
        self._warm = self._warm or self._survived or self._process_age > 0

    def move(self, stop):
        """Go where the job, or its next submission, would take the file."""
        if not isinstance(stop, Stop) or stop.blame != "node":
            return
        if stop.need not in (Need.GPU, Need.NODE):
            self.retired.add(self.place)
        if stop.need is None and self.faults.large >= set(range(self.faults.events)):
            # A run stops asking a node on which no work passes.
            self.useless.update(node for node, _ in self.faults.small_places & {self.place})
        if stop.need is not Need.NODE and (others := self._other_gpus()):
            self.place = others[0]
        else:
            self.place, self.retired = ((self.place[0] + 1) % self.faults.nodes, 0), set()

    def run(self):
        """Run the command once, and return the policy's last decision, or None after a kill."""
        history, (node, gpu) = self.history, self.place
        self.runs += 1
        self.record("run", node=f"node{node}", gpu=str(gpu))
        if self._held_for_losses:
            self.record("release", positions=sorted(history.ledger.quarantined))
        if self.runs > 1:
            self._warm = self._survived = False
        return self.go_on()

    def go_on(self):
        history = self.history
        for _ in range(20000):
            context = self._context()
            if not context.escort_may_come and wants_to_borrow(history):
                self._borrow()
            decision = decide(history, self.limits, context)
            if isinstance(decision, Plan):
                try:
                    self._follow(decision)
                except Killed:
                    self._end(None, interrupted=True)
                    return None
            elif isinstance(decision, Quarantine):
                self.convictions_on_a_bad_node += self.launches_on_a_bad_node and self.runs == 1
                self.opinions[decision.position] = decision.opinions
                self.known_bugs |= {decision.bug} - {None}
                event = {"opinions": decision.opinions}
                self.record(
                    "quarantine", position=decision.position, kind=self._last_kind, event=event
                )
            elif isinstance(decision, Redo):
                self.record("redo", positions=decision.positions, workers=decision.workers)
            elif isinstance(decision, Refer):
                self.record("referred", **vars(decision), kind=self._last_kind)
            elif self._open:
                self._end(None)
            elif isinstance(decision, Postpone):
                self._run_other_files(decision.passes)
            elif not (isinstance(decision, Finish) and self._lose_a_part()):
                self._held_for_losses = getattr(decision, "blame", None) == "loss_limit"
                return decision
        raise AssertionError("the policy does not end")

    def _borrow(self):
        for lender in self.faults.lenders:
            events = lender or [False]
            positions = [-self._lent - 1 - at for at in range(len(events))]
            self._lent += len(events)
            self._lent_sparse.update(p for p, thin in zip(positions, events, strict=True) if thin)
            self._unreadable.update(() if lender else positions)
            told = self.faults.has_yields and not self.faults.in_ranges
            yields = [int(not thin) if told else None for thin in events]
            self.record("borrowed", positions=positions, yields=yields)

    def _follow(self, plan):
        if not self._open:
            self._begin_attempt(plan)
        elif plan.fresh and (self._used or self.history.warm):
            self._end(None)
        else:
            self._used = True
            self._crowded = bool(self.faults.too_large_in_a_crowd) and not plan.exclusive
            (self._run_range if self.faults.in_ranges else self._run_batches)(plan)

    def _begin_attempt(self, plan):
        faults, history = self.faults, self.history
        if plan.fresh:
            self._warm = self._survived = False
        if self._survived:
            # The process runs an earlier event again, to show that it is not broken.
            self.roles["check"] += 1
            if faults.exceptions_break or self.node_is_bad or self._by_chance():
                self._warm = self._survived = False
        warm = self._warm or self._survived
        if not warm or not self.attempts:
            self.launches += 1
            self.launches_on_a_bad_node += self.node_is_bad
            self._process_age, self._has_loaded = 0, False
        self.attempts += 1
        self._open, self._used = True, False
        self.record("attempt", number=self.attempts, warm=warm)
        if self.random.random() < 0.5:
            self._lose_a_part()
        if history.suspects and history.sizes is None:
            self.record("sizes", sizes=faults.sizes or [])
        if faults.in_ranges or not self._fails_to_start():
            size = faults.events if faults.in_ranges else faults.batch_size
            workers = 0 if faults.in_ranges else faults.workers
            self.record("ready", total=faults.events, batch_size=size, workers=workers)

    def _fails_to_start(self):
        if self.node_is_bad and not self.faults.node_starts:
            self._end(self.faults.node_log)
        elif self.attempts in self.faults.failed_starts:
            self._end(SEGFAULT)
        return not self._open

    def _lose_a_part(self):
        parts = self.history.ledger.parts
        if not (self._to_lose and parts):
            return False
        self._to_lose -= 1
        part = self.random.choice(sorted(parts))
        readable = 0 if self.faults.in_ranges else self.random.randrange(parts[part])
        self.record("lost", part=part, events=readable)
        return True

    def _end(self, failure, survived=False, **fields):
        if failure and self.random.random() < self.faults.misread:
            failure = self.random.choice(MISREADINGS)
        self._open, self._survived = False, survived
        self._warm &= survived
        known = bool(failure) and is_known(failure, self._context())
        if failure:
            self._last_kind = failure["kind"]
            self._failure_seconds = 0.3 if survived else self.faults.launch_seconds
        self.trace.append((failure, fields))
        crowded = self._crowded and not known
        self.record(
            "end", failure=failure, crowded=crowded, survived=survived, known_bug=known, **fields
        )

    def _begin(self, batch, workers):
        """Report a batch, and return the failure that strikes whatever is in it."""
        faults, number, node_is_bad = self.faults, self.batches, self.node_is_bad
        self.trace.append((batch, workers))
        self.last_batch = batch
        self.roles[batch.role] += 1
        self._has_loaded |= not workers
        self.record("batch", **vars(batch), workers=workers, as_configured=not self._has_loaded)
        self.batches += 1
        if number in faults.kills:
            raise Killed
        if node_is_bad:
            self.launches_on_a_bad_node = self.launches_on_a_bad_node or 1
            return faults.node_log
        if number in faults.spell:
            return SEGFAULT
        if not self._unreadable.isdisjoint(batch.escort):
            return BAD_INPUT
        return faults.one_offs.get(number)

    def _by_chance(self, share_of_a_batch=1):
        faults = self.faults
        rate = faults.flaky.get(self.place, 0) if self.batches > faults.flaky_from else 0
        if rate and self.random.random() > (1 - rate) ** share_of_a_batch:
            return self.random.choice(faults.flaky_logs)
        return None

    def _does_not_fit(self):
        faults = self.faults
        crowd = faults.too_large_in_a_crowd if self._crowded else frozenset()
        return crowd | faults.large if self.place in faults.small_places else crowd

    def _run_batches(self, plan):
        faults, workers = self.faults, plan.workers
        for at, batch in enumerate(plan.batches):
            failure = self._begin(batch, plan.workers)
            if workers and not failure:
                ahead = plan.batches[at : at + 2 * workers + 1] if faults.unloadable else ()
                loaded = (p for b in ahead for p in b.keep + b.escort if p in faults.unloadable)
                failure = faults.broken_workers or faults.unloadable.get(next(loaded, None))
            if failure := failure or self._by_chance() or self._crash(batch.keep + batch.escort):
                raised = failure["kind"] == "python_exception"
                self._end(failure, survived=raised and plan.survive and self._process_age > 0)
                return
            self._process_age += 1
            self.computed += batch.keep
            self.results |= dict.fromkeys(batch.keep, (bool(workers), self._has_loaded))
            yields = [p not in faults.sparse for p in batch.keep] if faults.has_yields else None
            step = {"part": f"part-{self.attempts}", "seconds": faults.control_seconds}
            if batch.role == Role.WITNESS:
                assert not self._has_loaded, "a witness needs a process that has loaded nothing"
                self._has_loaded, self.differences = True, self._differences()
                step["differences"] = self.differences
            self.record("done", yields=yields, **step)

    def _crash(self, batch):
        faults, events = self.faults, set(batch)
        if not events.isdisjoint(faults.unloadable):
            return SEGFAULT
        if len(batch) > faults.largest_batch or not events.isdisjoint(self._does_not_fit()):
            return faults.too_large
        if guilty := events.intersection(faults.guilty):
            return faults.guilty[min(guilty)]
        old = self._warm and faults.warm_until is not None
        worn_out = self._process_age >= (faults.warm_until if old else faults.lifetime)
        sparse = events - self._lent_sparse <= faults.sparse
        if worn_out or sparse or any(map(events.issuperset, faults.pairs)):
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
        crashes += [(row, faults.too_large) for row in self._does_not_fit() if row in rows]
        if faults.flaky:
            crashes += [(row, failure) for row in rows if (failure := self._by_chance(1 / 16))]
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
            self.record("done", part=f"part-{self.attempts}")
        self._end(None)
