"""The stand-in network with a plan of faults (see kit.faults). It runs inside SPINE."""

import atexit
import ctypes
import json
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import torch
from spine.io.dataset import HDF5Dataset
from spine.io.write import HDF5Writer
from torch.utils.data import get_worker_info

from kit.faults import FOLDER_VARIABLE, Rule, SimulatedGpu, record, records
from kit.guilty_network import GuiltyNetwork
from kit.simulated_gpu import Device
from spineboard_demo.bugs import FIXED_VARIABLE
from spineboard_demo.network import Network

FOLDER = Path(os.environ[FOLDER_VARIABLE])
FIXED_FROM_OUTSIDE = os.environ.get(FIXED_VARIABLE, "")
visits = Counter()
leaked, after_model, spoiled = [], [], []


def read_plan():
    return json.loads((FOLDER / "plan.json").read_text())


def visit(where, events=()):
    """Fire every rule that holds at this place, and return the actions that it survives."""
    visits[os.getpid(), where] += 1
    plan, taken = read_plan(), []
    for number, fields in enumerate(plan["rules"]):
        rule = Rule(**fields)
        if rule.where == where and holds(rule, events) and claim(rule, f"{plan['id']}-{number}"):
            record(FOLDER, "fault", action=rule.action, where=where, events=events)
            act(rule)
            taken.append(rule.action)
    return taken


def holds(rule, events):
    return (
        (rule.any_of is None or not set(rule.any_of).isdisjoint(events))
        and (rule.all_of is None or set(rule.all_of).issubset(events))
        and (rule.larger_than is None or len(events) > rule.larger_than)
        and (rule.nth_batch is None or visits[os.getpid(), rule.where] == rule.nth_batch)
        and (rule.from_batch is None or len(records(FOLDER, "batch")) >= rule.from_batch)
        and (rule.gpu is None or rule.gpu == os.environ.get("CUDA_VISIBLE_DEVICES"))
        and (rule.share is None or draw(events) < rule.share)
        and (not rule.crowded or any(map(is_neighbour, records(FOLDER, "launch"))))
    )


def is_neighbour(launch):
    return launch["pid"] != os.getpid() and psutil.pid_exists(launch["pid"])


def draw(events):
    """Return a number below 1, which is new each time that these events reach the network."""
    seen = sum(batch["events"] == events for batch in records(FOLDER, "batch"))
    return random.Random(f"{events} {seen}").random()


def claim(rule, name):
    """Take one of the rule's firings. Exclusive creation settles a race between processes."""
    if rule.times is None:
        return True
    for firing in range(rule.times):
        try:
            (FOLDER / f"fired-{name}-{firing}").touch(exist_ok=False)
        except FileExistsError:
            continue
        return True
    return False


def act(rule):
    match rule.action:
        case "segfault":
            ctypes.memset(0, 0, 1)
        case "abort":
            os.abort()
        case "raise":
            raise RuntimeError(rule.text)
        case "raise-later":
            torch.cuda.is_initialized = lambda: True
            torch.cuda.synchronize = lambda: act(Rule("raise", text=rule.text))
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exit":
            os._exit(0)
        case "leak":
            leaked.append(b"x" * (rule.megabytes << 20))
        case "spoil":
            spoiled.append(rule)
        case "wait":
            while not os.path.exists(rule.until):
                time.sleep(0.02)
        case "hang" | "print-then-hang":
            if rule.action == "print-then-hang":
                print(rule.text, file=sys.stderr, flush=True)
            # Longer than any test, yet a process that a failed test leaves behind does end.
            time.sleep(3600)


def event_numbers(run_infos):
    return [int(run_info.event) for run_info in run_infos]


def visit_loader(samples):
    events = event_numbers(sample["run_info"] for sample in samples)
    taken = visit("loader", events)
    if get_worker_info() is not None:
        taken += visit("worker", events)
    if "double" in taken:
        for sample in samples:
            sample["data"].features[:] *= 2
    return samples


def faulty_write(writer, data, *args, **kwargs):
    events = event_numbers(data["run_info"])
    while after_model:
        after_model.pop()()
    if "skip" in visit("writer", events):
        data = {key: value[1:] if isinstance(value, list) else value for key, value in data.items()}
    write(writer, data, *args, **kwargs)
    visit("written", events)


# The stand-in LArCV dataset inherits these too. Workers get them by being forked.
get_one, get_many, write = HDF5Dataset.__getitem__, HDF5Dataset.__getitems__, HDF5Writer.__call__
HDF5Dataset.__getitem__ = lambda dataset, index: visit_loader([get_one(dataset, index)])[0]
HDF5Dataset.__getitems__ = lambda dataset, indexes: visit_loader(get_many(dataset, indexes))
HDF5Writer.__call__ = faulty_write
multiprocessing.set_start_method("fork", force=True)
atexit.register(visit, "exit")


class FaultyNetwork(Network):
    device = None

    def __init__(self, name, config):
        super().__init__(name, config)
        record(FOLDER, "launch", gpu=os.environ.get("CUDA_VISIBLE_DEVICES"))
        visit("start-up")

    def forward(self, state):
        events = event_numbers(state.get("run_info"))
        workers, threads = len(multiprocessing.active_children()), torch.get_num_threads()
        record(FOLDER, "batch", events=events, share={"workers": workers, "threads": threads})
        plan = read_plan()
        os.environ[FIXED_VARIABLE] = plan["fixed"] or FIXED_FROM_OUTSIDE
        taken = visit("model", events)
        if plan["gpu"]:
            self.device = self.device or Device(FOLDER, SimulatedGpu(**plan["gpu"]))
            self.device.run(events)
            after_model.append(lambda: self.device.end_batch(events, plan["seconds_per_batch"]))
        else:
            time.sleep(plan["seconds_per_batch"])
        result = super().forward(state)
        ends = result.outputs["particle_end_points"].tensor
        ends += len(spoiled)
        if "jitter" in taken:
            # The process's own generators are restored between the runs of a witness.
            ends += np.random.default_rng().normal(0, 1e-4, ends.shape)
        record(FOLDER, "finished")
        return result


class FaultyGuiltyNetwork(GuiltyNetwork, FaultyNetwork):
    """It has the guilty hits too. A test cannot swap networks, which would change signatures."""
