"""The search for the number of processes on a GPU, against a model of their times."""

import random

import pytest

from spineboard.node.per_gpu import MOST, REST_SECONDS, BatchTiming, Memory, PerGpuSearch


class Node:
    """One GPU. A batch holds it for `busy` of its time, and files differ tenfold."""

    def __init__(self, seed, busy, memory=0.01, start=1, batches_per_file=124, share=1):
        self.chance, self.busy, self.memory = random.Random(seed), busy, memory
        self.search, self.now, self.length = PerGpuSearch(start), 0.0, batches_per_file
        self.files, self.most, self.share = [], 0, share

    def new_file(self):
        return {"id": self.chance.random(), "cost": 10 ** self.chance.random(), "left": self.length}

    def run(self, seconds):
        end, search = self.now + seconds, self.search
        while self.now < end:
            # A process past the level finishes its file, and one past the limit does not.
            self.files = [file for file in self.files if file["left"]][: search.limit]
            self.files += [self.new_file() for _ in range(search.level - len(self.files))]
            crowd = len(self.files)
            self.most = max(self.most, crowd)
            self.now += (turn := 0.4 * max(1, crowd * self.busy))
            for file in self.files:
                file["left"] -= 1
                seconds = turn * file["cost"] * self.chance.lognormvariate(0, 0.2)
                memories = {"GPU": Memory(1, self.memory)}
                search.saw(BatchTiming(crowd, file["id"], seconds, memories, self.share), self.now)
        return search.best

    def efficiency(self):
        return min(self.search.best, 1 / self.busy) / min(MOST, 1 / self.busy)


@pytest.mark.parametrize("batches_per_file", [3, 124, 10_000])
@pytest.mark.parametrize("busy", [0.2, 0.41, 1.0])
def test_it_finds_the_number_that_fills_the_gpu(busy, batches_per_file):
    nodes = [Node(seed, busy, batches_per_file=batches_per_file) for seed in range(10)]
    found = [node.run(500) for node in nodes]
    assert sum(node.efficiency() for node in nodes) / len(nodes) > 0.93, found
    assert sum(found) / len(found) < 1 / busy + 1.2, found


def test_a_few_dozen_batches_are_enough_to_try_a_second_process():
    node = Node(0, 0.41)
    node.run(20)
    assert node.most > 1


def test_it_leaps_to_the_number_that_the_model_s_share_leaves_room_for():
    node = Node(0, 0.25, share=0.25)
    node.run(5)
    assert node.most == 4


def test_a_leap_that_did_not_pay_is_taken_back():
    nodes = [Node(seed, 1.0, share=0.25) for seed in range(10)]
    found = [node.run(7 * REST_SECONDS) for node in nodes]
    assert {node.most for node in nodes} >= {4} and sum(found) / len(found) < 2.2, found


@pytest.mark.parametrize("share", [0.05, 1])
@pytest.mark.parametrize(("memory", "most"), [(0.45, 1), (0.3, 2), (0.2, 4)])
def test_it_never_tries_more_than_fit_with_a_margin(memory, most, share):
    node = Node(0, 0.05, memory, share=share)
    assert (node.run(3 * REST_SECONDS), node.most) == (most, most)


def test_it_takes_processes_away_at_once_when_they_grow():
    node = Node(0, 0.05, memory=0.15)
    assert node.run(300) == 5
    node.memory = 0.3
    assert (node.run(0.1), node.search.limit) == (2, 2)


def test_it_follows_the_work_in_both_directions():
    node = Node(0, 1.0, start=4)
    assert node.run(6 * REST_SECONDS) == 1
    node.busy = 0.25
    assert node.run(4 * REST_SECONDS) >= 4


def test_processes_that_run_out_of_memory_together_count_once_and_not_for_ever():
    node = Node(0, 0.25)
    crowd = node.run(300)
    assert [bool(node.search.ran_out(crowd, node.now)) for _ in range(3)] == [True, False, False]
    assert node.run(0.9 * REST_SECONDS) == crowd - 1
    assert node.run(REST_SECONDS) >= 4


def test_running_out_of_memory_alone_says_nothing_of_sharing():
    search = PerGpuSearch(3)
    assert not search.ran_out(1, 0) and search.level == 3
