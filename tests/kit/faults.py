"""A plan of faults for real SPINE, and the record of what the network then saw.

    faults = Faults(tmp_path / "faults", rules=[Rule("segfault", any_of=[37], times=1)])
    subprocess.run([...], env=faults.env)
    faults.set(fixed="P")  # a new plan: no rules, and the NaN-charge bug is fixed
    assert faults.launches == 2

It works with any config that uses the stand-in network, the demo's too.
"""

import json
import os
import sys
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

FOLDER_VARIABLE = "SPINEBOARD_TEST_FAULTS"
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")}

ACTIONS = (
    "segfault",
    "abort",
    "raise",  # RuntimeError(text)
    "raise-later",  # the same, but from a GPU, and only once something waits for it
    "hang",
    "print-then-hang",  # prints text
    "kill",  # SIGKILL to itself
    "exit",  # status 0, at once
    "leak",  # keeps `megabytes` more memory, and goes on
    "skip",  # in the writer: leaves out the batch's first event, and goes on
    "double",  # in the dataset: doubles every charge, and goes on
    "jitter",  # in the model: moves each end point at random, as a GPU might, and goes on
    "spoil",  # in the model: moves each end point by one voxel, from now on in this process
    "wait",  # until the file `until` exists, and goes on
)
PLACES = (
    "model",
    "loader",  # in the dataset, in a worker or not
    "worker",  # in the dataset, only in a loader worker
    "start-up",  # while the model is built
    "writer",  # just before a batch is written
    "written",  # just after
    "exit",  # as the interpreter ends
)


@dataclass
class Rule:
    """An action, taken when all the conditions given hold. With none, it is always taken."""

    action: str
    where: str = "model"
    any_of: list[int] | None = None  # event numbers
    all_of: list[int] | None = None
    larger_than: int | None = None  # batch size
    nth_batch: int | None = None  # of this process, from 1
    from_batch: int | None = None  # of all processes together, from 1
    gpu: str | None = None  # CUDA_VISIBLE_DEVICES
    share: float | None = None  # of batches, by a chance that is the same in every run of the test
    crowded: bool = False  # only while another process holds the model
    times: int | None = None  # only the first firings, counted across processes
    text: str = "injected fault"
    megabytes: int = 100
    until: str | Path | None = None

    def __post_init__(self):
        assert self.action in ACTIONS, f"{self.action!r} is not one of {ACTIONS}"
        assert self.where in PLACES, f"{self.where!r} is not one of {PLACES}"
        assert (self.action == "wait") == (self.until is not None), "`wait` goes with `until`"
        self.any_of = None if self.any_of is None else [int(event) for event in self.any_of]
        self.all_of = None if self.all_of is None else [int(event) for event in self.all_of]


@dataclass
class SimulatedGpu:
    """A lock for each device, which a batch holds for the model's share of its time, and a budget.

    It has no context switches, and its memory is only counted. Sizes are in GB.
    """

    model_seconds: float = 0
    # The spreads of the logarithms of a batch's time in the model, and of the rest.
    model_scatter: float = 0
    rest_scatter: float = 0
    first_batch_seconds: float = 0
    size: float = 40
    context: float = 0.4
    batch: float = 0.23
    # What a batch takes instead if it holds one of `huge_events`.
    huge: float = 0
    huge_events: tuple[int, ...] = ()


@dataclass
class Batch:
    """One batch that reached the network, and whether the network got through it."""

    events: list[int]
    pid: int
    finished: bool = False
    # Of its process: the live loader workers, and torch's threads.
    workers: int = 0
    threads: int = 0


def record(folder, kind, **fields):
    """Append one line with one write, so that processes cannot tear each other's lines."""
    line = json.dumps({"kind": kind, "pid": os.getpid(), **fields}) + "\n"
    with open(folder / "record.jsonl", "ab", buffering=0) as file:
        file.write(line.encode())


def records(folder, *kinds):
    lines = (folder / "record.jsonl").read_text().split("\n")[:-1]
    return [entry for entry in map(json.loads, lines) if entry["kind"] in kinds]


class Faults:
    """The test's side. `kit.faulty_network` carries the plan out inside SPINE."""

    def __init__(self, folder, **plan):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "record.jsonl").touch()
        self.set(**plan)

    def set(self, rules=(), fixed="", seconds_per_batch=0, gpu=None):
        """Replace the whole plan, even under a running SPINE. The record is kept.

        `rules` are Rules, or dicts of their fields. `fixed` is "all" or letters of the network's
        own bugs: P, Q, and S for the sparse batch.
        """
        plan = {
            "id": uuid.uuid4().hex,
            "rules": [asdict(Rule(**rule) if isinstance(rule, dict) else rule) for rule in rules],
            "fixed": fixed,
            "seconds_per_batch": seconds_per_batch,
            "gpu": gpu and asdict(gpu),
        }
        (self.folder / "plan.new").write_text(json.dumps(plan, default=str))
        (self.folder / "plan.new").replace(self.folder / "plan.json")

    @property
    def env(self):
        """A whole environment for the child, with this Python's `spine` first on PATH."""
        first = {"PYTHONPATH": Path(__file__).parents[1], "PATH": Path(sys.executable).parent}
        return {
            **os.environ,
            **ONE_THREAD,
            **{
                name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
                for name, folder in first.items()
            },
            FOLDER_VARIABLE: str(self.folder),
            "SPINEBOARD_DEMO_NETWORK": "kit.faulty_network:FaultyNetwork",
        }

    @property
    def starts(self):
        """One dict for each time the model was built: `pid` and `gpu` (CUDA_VISIBLE_DEVICES)."""
        return records(self.folder, "launch")

    @property
    def launches(self):
        return len(self.starts)

    @property
    def fired(self):
        """One dict for each fault, written just before it: `pid`, `action`, `where`, `events`."""
        return records(self.folder, "fault")

    @property
    def batches(self):
        """Every Batch that the network saw, in order."""
        batches, latest = [], {}
        for entry in records(self.folder, "batch", "finished"):
            if entry["kind"] == "batch":
                latest[entry["pid"]] = Batch(entry["events"], entry["pid"], **entry["share"])
                batches.append(latest[entry["pid"]])
            else:
                latest[entry["pid"]].finished = True
        return batches
