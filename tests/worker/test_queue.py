"""The queue through which nodes share out files."""

import random
import shutil
import sys
from collections import Counter
from subprocess import PIPE, Popen

import pytest

from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import SetupError
from spineboard.runs.folder import Pack, PackedFile, Run, Ticket
from spineboard.runs.queue import QueueEntry, QueueState, WorkQueue
from spineboard.worker import claims
from spineboard.worker.claims import Claims


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run whose nodes list the queue as often as they like."""
    monkeypatch.setattr(claims, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(claims, "_SECONDS_PER_PACK", 0)
    return Run(tmp_path)


def add(run, name, sizes, shared=True, after=(), opened=True):
    """Add a pack whose files are named by their sizes, and wait for their like in `after`."""
    files = [
        PackedFile(InputFile(str(size), f"/in/{size}"), size, after=[Ticket(p, at) for p in after])
        for at, size in enumerate(sizes)
    ]
    run.write_pack(Pack(name, name.partition("-")[0], files, shared))
    if opened:
        WorkQueue(run)[name].open()


def listed(run, name):
    return WorkQueue(run).refresh([name])[0]


def settle(run, name, number, state):
    assert listed(run, name).move(number, QueueEntry(state))


def take_all(node):
    return [int(file.name) for file in iter(node.take, None)]


@pytest.mark.parametrize(("shared", "order"), [(True, [5, 2, 9, 3, 1, 0]), (False, [5, 2])])
def test_a_job_takes_its_own_pack_first_and_then_the_largest_of_any(run, shared, order):
    for name, sizes in {"infer-1": [5, 2], "infer-2": [3, 0], "infer-3": [9, 1]}.items():
        add(run, name, sizes, shared)
    node = Claims(run, "infer-1")
    assert node.available() == len(order)
    assert take_all(node) == order


@pytest.mark.parametrize(("left", "order"), [(10, [80, 10]), (75, [75, 80])])
def test_a_node_that_is_too_late_for_a_file_changes_pack_only_for_a_much_larger_one(
    run, left, order
):
    for name, sizes in {"infer-1": [], "infer-2": [90, left], "infer-3": [80]}.items():
        add(run, name, sizes)
    node = Claims(run, "infer-1")
    assert node.available() == 3
    settle(run, "infer-2", 0, QueueState.DONE)
    assert take_all(node) == order


def test_a_file_is_ready_only_when_every_stage_that_it_reads_has_done_it(run):
    add(run, "infer-1", range(4))
    add(run, "pandora-1", range(4))
    add(run, "caf-1", range(4), after=["infer-1", "pandora-1"])
    add(run, "flat-1", range(4), after=["caf-1"])
    for number in range(3):
        settle(run, "infer-1", number, QueueState.DONE)
    for number, state in {0: QueueState.DONE, 1: QueueState.HELD, 3: QueueState.DONE}.items():
        settle(run, "pandora-1", number, state)
    caf, flat = listed(run, "caf-1"), listed(run, "flat-1")
    assert (caf.ready, caf.numbers(QueueState.HELD), caf.waiting) == ([0], [1], [2, 3])
    assert (flat.ready, flat.numbers(QueueState.HELD)) == ([], [1])


def test_a_pack_that_is_not_open_yet_is_waited_for_and_not_taken_for_finished(run):
    add(run, "convert-1", range(2), opened=False)
    add(run, "infer-1", range(2), after=["convert-1"])
    assert not listed(run, "convert-1").is_settled
    assert listed(run, "infer-1").waiting == [0, 1]


def test_opening_a_pack_again_forgets_nothing(run):
    add(run, "infer-1", range(2))
    settle(run, "infer-1", 0, QueueState.DONE)
    WorkQueue(run)["infer-1"].open()
    assert listed(run, "infer-1").ready == [1]


def test_a_node_that_was_taken_for_lost_still_settles_its_file(run):
    add(run, "infer-1", [7])
    node = Claims(run, "infer-1")
    node.take()
    assert listed(run, "infer-1").release("infer-1") == 1
    node.finish("7")
    assert listed(run, "infer-1").numbers(QueueState.DONE) == [0]


def test_a_node_takes_the_files_that_are_added_after_it_ran_out(run):
    add(run, "infer-1", [1])
    node = Claims(run, "infer-1")
    assert take_all(node) == [1]
    node.finish("1")
    listed(run, "infer-1").extend([PackedFile(InputFile("8", "/in/8"), 8)])
    assert take_all(node) == [8]


@pytest.mark.parametrize("seed", range(10))
def test_every_file_is_settled_once_however_nodes_come_and_go(run, seed, monkeypatch):
    chance, done, nodes = random.Random(seed), Counter(), {}
    packs = [f"infer-{number}" for number in range(3)]
    for number, pack in enumerate(packs):
        add(run, pack, range(number, 60, 3))
    while len(done) < 60:
        job, host = key = chance.choice(packs), chance.choice("xy")
        monkeypatch.setenv("SLURMD_NODENAME", host)
        node = nodes[key] = nodes.get(key) or Claims(run, job)
        if (draw := chance.random()) < 0.05:
            nodes.pop(key).release()
        elif draw < 0.1:
            # It is killed, and the controller frees its files.
            del nodes[key]
            for pack in packs:
                listed(run, pack).release(job, host)
        elif node.open and draw < 0.5:
            done[name := chance.choice(sorted(node.open))] += 1
            node.finish(name)
        else:
            node.take()
    assert done == Counter(map(str, range(60)))
    assert all(listed(run, pack).is_settled for pack in packs)


RACER = """
import pathlib
from spineboard.core.errors import SetupError
from spineboard.runs.folder import Run
from spineboard.worker.claims import Claims

node = Claims(Run(pathlib.Path.cwd()), "infer-1")
print(flush=True), input()
print(*(file.name for file in iter(node.take, None)))
"""


def test_processes_that_race_never_get_the_same_file(run):
    add(run, "infer-1", range(1000))
    options = {"cwd": run.folder, "stdin": PIPE, "stdout": PIPE, "bufsize": 0}
    racers = [Popen([sys.executable, "-c", RACER], **options) for _ in range(3)]
    assert [racer.stdout.readline() for racer in racers] == [b"\n"] * 3
    for racer in racers:
        racer.stdin.write(b"\n")
    taken = [int(file) for racer in racers for file in racer.communicate()[0].split()]
    assert sorted(taken) == list(range(1000))


def test_a_queue_that_is_deleted_is_an_error_and_not_an_endless_wait(run):
    add(run, "infer-1", range(3))
    node = Claims(run, "infer-1")
    node.take()
    (controller := WorkQueue(run)).refresh(["infer-1"])
    shutil.rmtree(run.folder)
    # A node must not raise, or the file that it is working on would be blamed.
    node.finish("0")
    assert (node.take(), node.available()) == (None, 0)
    with pytest.raises(SetupError, match="has been deleted"):
        controller.refresh(["infer-1"])


def test_a_large_file_that_another_job_gives_back_goes_before_smaller_ones(run):
    add(run, "infer-1", [])
    add(run, "infer-2", [9, 2, 1])
    other, node = Claims(run, "infer-2"), Claims(run, "infer-1")
    assert (other.take().name, node.take().name) == ("9", "2")
    other.release()
    assert take_all(node) == [9, 1]


def test_a_file_that_is_given_back_to_a_job_s_own_pack_does_not_wait_for_the_end(run, monkeypatch):
    monkeypatch.setattr(claims, "_BUSY_LOOK_SECONDS", 0)
    add(run, "infer-1", [])
    add(run, "infer-2", [9, 2, 1])
    other, owner = Claims(run, "infer-1"), Claims(run, "infer-2")
    assert (other.take().name, owner.take().name) == ("9", "2")
    other.release()
    assert take_all(owner) == [9, 1]
