"""The gate between a job's slots."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.wrapper import wait_for
from spineboard.node.memory_lock import Exclusivity, MemoryLock, Slot


def seats(*gpus):
    gate = MemoryLock(len(gpus))
    return gate, [Slot(gate, number, gpu) for number, gpu in enumerate(gpus)]


@pytest.mark.parametrize("seed", range(5))
def test_every_slot_finishes_and_no_claim_is_shared(seed):
    gate, everyone = seats("0", "1", "0", "1", "0", None)
    in_memory, never = {}, threading.Event()

    def work(seat):
        chance = random.Random(f"{seed} {seat.number}")
        for _ in range(30):
            claim = chance.choices(list(Exclusivity), [6, 1, 1])[0]
            while not seat.try_enter(claim):
                in_memory.pop(seat, None)
                seat.wait(claim, never)
            in_memory[seat] = True
            time.sleep(0.001)
            others = [other for other in list(in_memory) if other is not seat]
            assert not (claim is Exclusivity.HOST and (others or seat.most_on_host > 1))
            assert not (claim and seat.gpu and any(other.gpu == seat.gpu for other in others))
            if chance.random() < 0.03:
                seat.ran_out_of_host_memory()
            if chance.random() < 0.3:
                seat.rest(lambda: in_memory.pop(seat))
        # Like a slot that waits for a lease, it rests and never looks at the gate again.
        seat.rest(lambda: in_memory.pop(seat))

    with ThreadPoolExecutor(len(everyone)) as pool:
        try:
            list(pool.map(work, everyone, timeout=120))
        finally:
            never.set()
    assert not gate.waiters


def test_a_claim_on_a_gpu_moves_only_that_gpus_slots_and_is_not_overtaken():
    gate, (claimant, far, near, late) = seats("0", "1", "0", "0")
    assert all(seat.try_enter(Exclusivity.NONE) for seat in (claimant, far, near))
    assert (claimant.most_on_gpu, far.most_on_gpu) == (2, 1)
    waiter = threading.Thread(target=claimant.wait, args=[Exclusivity.GPU, threading.Event()])
    waiter.start()
    wait_for(lambda: gate.waiters, "the claim")
    assert near.in_the_way() and not far.in_the_way()
    assert not late.try_enter(Exclusivity.NONE) and far.try_enter(Exclusivity.NONE)
    near.leave()
    waiter.join()
    assert gate.holders[claimant] is Exclusivity.GPU and claimant.most_on_gpu == 1


def test_a_stop_request_ends_the_wait():
    gate, (holder, waiter) = seats(None, None)
    assert holder.try_enter(Exclusivity.HOST)
    stop = threading.Event()
    threading.Timer(0.05, stop.set).start()
    waiter.wait(Exclusivity.NONE, stop)
    assert (list(gate.holders), gate.waiters) == ([holder], {})


def test_fewer_run_after_a_kill_unless_the_work_does_not_fit_even_alone():
    _, everyone = seats(*[None] * 8)
    assert all(seat.try_enter(Exclusivity.NONE) for seat in everyone)
    assert [seat.ran_out_of_host_memory() for seat in everyone[:3]] == [6, 6, 6]
    assert [seat.number for seat in everyone if seat.in_the_way()] == [6, 7]
    for seat in everyone[6:]:
        seat.leave()
    assert not everyone[7].try_enter(Exclusivity.NONE)
    for seat in everyone:
        seat.leave()
    assert everyone[0].try_enter(Exclusivity.HOST)
    assert everyone[0].ran_out_of_host_memory() == 8
