"""The log through which nodes share out files."""

import os
import random
import sys
from collections import Counter
from subprocess import PIPE, Popen

import pytest

from spineboard.runs.folder import Run
from spineboard.runs.queue_state import QueueState, WorkerId
from spineboard.runs.work_queue import WorkQueue

ME = WorkerId("1", "node")


def board(*records):
    made = QueueState()
    for record in records:
        made.apply(*record)
    return made


def opening(pack, files, steals=True, stage="infer", before=None):
    return ["open", stage, pack, list(files), steals, before, list(files) if before else []]


@pytest.mark.parametrize(("steals", "order"), [(True, [2, 5, 0, 1, 3]), (False, [2, 5])])
def test_a_job_takes_its_own_pack_first_and_then_the_largest_of_any(steals, order):
    packs = {"a": [5, 2], "b": [3, 0], "c": [1]}
    shelf = board(*(opening(pack, files, steals) for pack, files in packs.items())).shelves["infer"]
    assert list(iter(lambda: shelf.take("a", ME), None)) == order


@pytest.mark.parametrize("opened_at", range(4))
def test_a_file_is_free_as_soon_as_the_stage_before_has_done_it(opened_at):
    records = [opening("c", range(3), stage="convert"), ["done", "convert", 1, 1.0]]
    records.append(["held", "convert", 2])
    records.insert(opened_at, opening("i", range(3), before="convert"))
    shelf = board(*records).shelves["infer"]
    assert (shelf.blocked, shelf.free, shelf.held) == ({0}, {1}, {2})
    assert shelf.unsettled["i"] == {0, 1}


@pytest.mark.parametrize("seed", range(20))
def test_a_file_is_free_only_when_every_stage_that_it_reads_has_done_it(seed):
    files = [0, 1, 2, 3]
    records = [
        ["open", "caf", "c", files, True, "infer", files, "pandora", [0, 1, 2]],
        ["open", "flat", "f", files, True, "caf", files],
        ["open", "other", "o", files, True, "infer", files],
        *(["done", "infer", file, None] for file in files),
        ["done", "pandora", 0, None],
        ["held", "pandora", 1],
    ]
    random.Random(seed).shuffle(records)
    shelves = board(*records).shelves
    assert (shelves["caf"].free, shelves["caf"].held, shelves["caf"].blocked) == ({0, 3}, {1}, {2})
    assert (shelves["flat"].free, shelves["flat"].held) == (set(), {1})
    assert shelves["other"].free == set(files)


@pytest.mark.parametrize("seed", range(10))
def test_every_file_is_settled_once_however_nodes_come_and_go(seed):
    chance, made = random.Random(seed), board(*(opening(str(p), range(p, 60, 3)) for p in range(3)))
    shelf, done = made.shelves["infer"], Counter()
    while any(shelf.unsettled.values()):
        job, node = chance.choice("ab"), chance.choice("xy")
        own = [file for file, taker in shelf.taken.items() if taker == (job, node)]
        if (draw := chance.random()) < 0.1:
            made.apply("end", "infer", job, chance.choice([node, None]))
        elif own and draw < 0.5:
            done[file := chance.choice(own)] += 1
            made.apply("done", "infer", file, None)
        else:
            made.apply("take", "infer", chance.choice("012"), job, node, "token")
        assert sorted([*shelf.free, *shelf.taken, *shelf.done]) == list(range(60))
    assert done == Counter(range(60))


def take_all(folder):
    pool = WorkQueue(Run(folder))
    return list(iter(lambda: pool.take("infer", "a", ME), None))


RACER = """
import pathlib, sys
from spineboard.runs.work_queue import WorkQueue, Run, WorkerId

pool = WorkQueue(Run(pathlib.Path.cwd()))
print(flush=True), input()
print(*iter(lambda: pool.take("infer", "a", WorkerId("1", "node")), None))
"""


def test_processes_that_race_never_get_the_same_file(tmp_path):
    (pool := WorkQueue(Run(tmp_path))).create()
    pool.tell(opening("a", range(4000)))
    options = {"cwd": tmp_path, "stdin": PIPE, "stdout": PIPE, "bufsize": 0}
    racers = [Popen([sys.executable, "-c", RACER], **options) for _ in range(3)]
    assert [racer.stdout.readline() for racer in racers] == [b"\n"] * 3
    for racer in racers:
        racer.stdin.write(b"\n")
    taken = [int(file) for racer in racers for file in racer.communicate()[0].split()]
    assert sorted(taken) == list(range(4000))


def test_a_record_that_a_full_disk_tore_costs_no_other(tmp_path, monkeypatch):
    (pool := WorkQueue(Run(tmp_path))).create()
    pool.tell(opening("a", range(2)))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        write = os.write
        patch.setattr("os.write", lambda descriptor, data: write(descriptor, data[:20]))
        pool.take("infer", "a", ME)
    assert take_all(tmp_path) == [0, 1]


def test_a_file_that_is_done_before_its_pack_opens_is_not_handed_out():
    shelf = board(["done", "infer", 0, None], opening("a", range(2))).shelves["infer"]
    assert shelf.free == shelf.unsettled["a"] == {1}
