"""The lock on the memory that a job's slots share."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.wrapper import wait_for
from spineboard.node.memory_lock import Exclusivity, MemoryLock, Slot


def make_slots(*gpus):
    lock = MemoryLock(len(gpus))
    return lock, [Slot(lock, number, gpu) for number, gpu in enumerate(gpus)]


@pytest.mark.parametrize("seed", range(5))
def test_every_slot_finishes_and_no_claim_is_shared(seed):
    lock, everyone = make_slots("0", "1", "0", "1", "0", None)
    in_memory, never = {}, threading.Event()

    def work(slot):
        chance = random.Random(f"{seed} {slot.number}")
        for _ in range(30):
            claim = chance.choices(list(Exclusivity), [6, 1, 1])[0]
            while not slot.try_enter(claim):
                in_memory.pop(slot, None)
                slot.wait(claim, never)
            in_memory[slot] = True
            time.sleep(0.001)
            others = [other for other in list(in_memory) if other is not slot]
            assert not (claim is Exclusivity.HOST and (others or slot.most_on_host > 1))
            assert not (claim and slot.gpu and any(other.gpu == slot.gpu for other in others))
            if chance.random() < 0.03:
                slot.ran_out_of_host_memory()
            if chance.random() < 0.3:
                slot.rest(lambda: in_memory.pop(slot))
        # Like a slot that waits for a lease, it rests and never looks at the lock again.
        slot.rest(lambda: in_memory.pop(slot))

    with ThreadPoolExecutor(len(everyone)) as pool:
        try:
            list(pool.map(work, everyone, timeout=120))
        finally:
            never.set()
    assert not lock.waiters


def test_a_claim_on_a_gpu_moves_only_that_gpus_slots_and_is_not_overtaken():
    lock, (claimant, far, near, late) = make_slots("0", "1", "0", "0")
    assert all(slot.try_enter(Exclusivity.NONE) for slot in (claimant, far, near))
    assert (claimant.most_on_gpu, far.most_on_gpu) == (2, 1)
    waiter = threading.Thread(target=claimant.wait, args=[Exclusivity.GPU, threading.Event()])
    waiter.start()
    wait_for(lambda: lock.waiters, "the claim")
    assert near.in_the_way() and not far.in_the_way()
    assert not late.try_enter(Exclusivity.NONE) and far.try_enter(Exclusivity.NONE)
    near.leave()
    waiter.join()
    assert lock.holders[claimant] is Exclusivity.GPU and claimant.most_on_gpu == 1


def test_a_stop_request_ends_the_wait():
    lock, (holder, waiter) = make_slots(None, None)
    assert holder.try_enter(Exclusivity.HOST)
    stop = threading.Event()
    threading.Timer(0.05, stop.set).start()
    waiter.wait(Exclusivity.NONE, stop)
    assert (list(lock.holders), lock.waiters) == ([holder], {})


def test_fewer_run_after_a_kill_unless_the_work_does_not_fit_even_alone():
    _, everyone = make_slots(*[None] * 8)
    assert all(slot.try_enter(Exclusivity.NONE) for slot in everyone)
    assert [slot.ran_out_of_host_memory() for slot in everyone[:3]] == [6, 6, 6]
    assert [slot.number for slot in everyone if slot.in_the_way()] == [6, 7]
    for slot in everyone[6:]:
        slot.leave()
    assert not everyone[7].try_enter(Exclusivity.NONE)
    for slot in everyone:
        slot.leave()
    assert everyone[0].try_enter(Exclusivity.HOST)
    assert everyone[0].ran_out_of_host_memory() == 8
