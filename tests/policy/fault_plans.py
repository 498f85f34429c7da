"""Draw a file and a mix of faults from a seed."""

import random

from policy import simulation as sim
from policy.simulation import Faults
from spineboard.core.vocabulary import Unit

# The seeds from here on give files with a common bug.
COMMON_BUGS = 1_000_000

CRASHES = [sim.SEGFAULT, sim.SEGFAULT, sim.EXCEPTION, sim.HANG, sim.GPU_OOM, sim.HOST_OOM]
WORKER_CRASHES = [sim.WORKER_SEGFAULT, sim.WORKER_DIED, sim.HANG, sim.SEGFAULT]


def some(draw, faults, most=2):
    """Pick events, with a leaning to the ends of the file."""
    anywhere = [draw.randrange(faults.events) for _ in range(8)]
    return draw.sample([0, faults.events - 1, *anywhere], draw.randint(1, most))


def early_batch(draw, faults):
    batches = 1 if faults.in_ranges else faults.events // faults.batch_size
    return draw.randrange(batches + draw.choice([1, 4, 20]))


def guilty(draw, faults):
    faults.guilty = {event: draw.choice(CRASHES) for event in some(draw, faults, 3)}


def unloadable(draw, faults):
    faults.unloadable = {event: draw.choice(WORKER_CRASHES) for event in some(draw, faults)}


def delayed(draw, faults):
    faults.delayed = {row: draw.choice([1, 3, sim.NEVER]) for row in some(draw, faults)}


def sparse(draw, faults):
    share = draw.choice([0.1, 0.3, 0.5])
    last_batch = range((faults.events - 1) // faults.batch_size * faults.batch_size, faults.events)
    chosen = {event for event in range(faults.events) if draw.random() < share}
    faults.sparse = frozenset(chosen.union(last_batch if last_batch[0] else ()))


def mostly_sparse(draw, faults):
    share = draw.choice([0.7, 0.9, 0.99, 1])
    faults.sparse = frozenset(event for event in range(faults.events) if draw.random() < share)


def pairs(draw, faults):
    firsts = [event for event in some(draw, faults) if event]
    faults.pairs = tuple((event - draw.randint(1, min(event, 5)), event) for event in firsts)


def batch_size(draw, faults):
    full = min(faults.events, sim.NEVER if faults.in_ranges else faults.batch_size)
    faults.largest_batch = draw.randint(max(1, full // 32), max(1, full - 1))
    faults.too_large = draw.choice([sim.GPU_OOM, sim.HOST_OOM, sim.SEGFAULT])


def age(draw, faults):
    faults.lifetime = draw.choice([1, 2, 3, 5, 10, 30])


def one_off(draw, faults):
    faults.one_offs[early_batch(draw, faults)] = draw.choice([*CRASHES, *WORKER_CRASHES])


def another_one_off(draw, faults):
    one_off(draw, faults)


def failed_start(draw, faults):
    faults.failed_starts = frozenset({draw.randint(1, 5)})


def broken_workers(draw, faults):
    faults.broken_workers = draw.choice([sim.CUDA_IN_WORKER, sim.HOST_OOM, *WORKER_CRASHES])


def warm(draw, faults):
    faults.warm_until = draw.choice([0, 0, 1, 5, sim.NEVER])


def bad_node(draw, faults):
    faults.node_dies = draw.choice([0, early_batch(draw, faults), early_batch(draw, faults)])
    faults.node_log = draw.choice([*CRASHES, sim.NODE_FAULT, sim.WORKER_DIED])
    faults.node_starts = draw.random() < 0.8


def lost_parts(draw, faults):
    faults.lost_parts = draw.randint(1, 2)


def misread(draw, faults):
    faults.misread = draw.choice([0.3, 1])


def kills(draw, faults):
    faults.kills = frozenset(early_batch(draw, faults) for _ in range(2))


def drops(draw, faults):
    share = draw.choice([0.1, 0.3, 0.9])
    for row in range(faults.events):
        if draw.random() < share:
            faults.drops[row] = min(faults.events - 1, row + draw.choice([0, 0, 0, 1, 4]))


def flaky(draw, faults):
    places = [(node, gpu) for node in range(faults.nodes) for gpu in range(faults.gpus)]
    for place in draw.choice([places, places[:1]]):
        faults.flaky[place] = draw.choice([0.3, draw.uniform(0, 0.3), draw.uniform(0, 0.05)])
    faults.flaky_from = draw.choice([0, 0, early_batch(draw, faults)])
    faults.flaky_logs = draw.choice([[sim.SEGFAULT], [sim.SEGFAULT], CRASHES])


def spell(draw, faults):
    first = early_batch(draw, faults)
    faults.spell = range(first, first + draw.randint(2, 6))


def crowded(draw, faults):
    faults.too_large_in_a_crowd = frozenset(some(draw, faults, 4))
    faults.too_large = draw.choice([sim.GPU_OOM, sim.HOST_OOM, sim.SEGFAULT])


def small_node(draw, faults):
    """One GPU, or a whole node, fails large events. Only another can tell, so there is one."""
    faults.large = frozenset(some(draw, faults, 4))
    faults.too_large = draw.choice([sim.GPU_OOM, sim.HOST_OOM, sim.SEGFAULT])
    gpus = draw.choice([1, faults.gpus])
    faults.small_places = frozenset((0, gpu) for gpu in range(gpus))
    if gpus == faults.gpus:
        faults.nodes = max(2, faults.nodes)


def guilty_like_a_node(draw, faults):
    faults.guilty = faults.guilty | dict.fromkeys(some(draw, faults, 1), sim.NODE_FAULT)
    faults.nodes = max(2, faults.nodes)


BOTH = [guilty, guilty, guilty, pairs, batch_size, age, one_off, another_one_off, failed_start]
BOTH += [bad_node, lost_parts, misread, kills, flaky, flaky, crowded, small_node]
BOTH += [guilty_like_a_node]
INFER = [*BOTH, unloadable, sparse, sparse, mostly_sparse, broken_workers, warm, flaky, spell]
CONVERT = [*BOTH, delayed, drops, drops]


def common_bug(draw, faults):
    """One or two bugs, each with a stack of its own, in 1% to 20% of the events."""
    kinds = ["native_crash", "native_crash", "python_exception", "python_exception", "hang"]
    bugs = [sim.bug(name, draw.choice(kinds)) for name in "ab"[: draw.choice([1, 1, 2])]]
    share = draw.choice([0.01, 0.02, 0.05, 0.1, 0.2])
    events = draw.sample(range(faults.events), max(1, round(share * faults.events)))
    faults.guilty = {event: draw.choice(bugs) for event in events}
    faults.known_bugs = frozenset(bug["signature"] for bug in bugs if draw.random() < 0.5)


def too_common(draw, faults):
    share, crash = draw.choice([0.25, 0.4, 0.7]), draw.choice(list(faults.guilty.values()))
    events = draw.sample(range(faults.events), round(share * faults.events))
    faults.guilty = faults.guilty | dict.fromkeys(events, crash)


def goes_bad(draw, faults):
    """A GPU with a clean record begins to crash in mid-file.

    It may even copy a bug's signature, unless its record is long and it still passes some
    batches. The manual gives that case among those that no experiment can tell apart.
    """
    faults.flaky_from = 1 + draw.randrange(faults.events // faults.batch_size + 40)
    copies = draw.choice(list(faults.guilty.values()))
    if draw.random() < 0.3:
        faults.node_dies, faults.node_log = faults.flaky_from, draw.choice([copies, sim.SEGFAULT])
        return
    faults.flaky[0, 0] = draw.choice([0.02, 0.05, 0.1, 0.3])
    faults.flaky_logs = draw.choice([[sim.SEGFAULT], [sim.bug("driver")], CRASHES, [copies]])
    if faults.flaky_logs == [copies]:
        faults.earlier_batches = min(faults.earlier_batches, 100)


def flaky_known_bug(draw, faults):
    """A known bug also strikes at random, on every GPU."""
    crash, rate = draw.choice(list(faults.guilty.values())), 0.3 * 0.003 ** draw.random()
    faults.flaky = {(n, g): rate for n in range(faults.nodes) for g in range(faults.gpus)}
    faults.flaky_logs, faults.flaky_from = [crash], 0
    faults.known_bugs |= {crash["signature"]}


def workers_matter(draw, faults):
    faults.workers_matter, faults.workers = True, 2


def exceptions_break(draw, faults):
    faults.exceptions_break = True


# One of the first kind at most, since they set the same fields.
AT_RANDOM = [None, goes_bad, flaky_known_bug]
BESIDE_A_BUG = [too_common, one_off, kills, lost_parts, crowded, small_node]
BESIDE_A_BUG_AT_INFER = [*BESIDE_A_BUG, sparse, sparse, workers_matter, workers_matter, spell]
BESIDE_A_BUG_AT_INFER += [exceptions_break, warm, broken_workers, unloadable, pairs, batch_size]


def draw_common_bug(draw, unit):
    size = draw.choice([1, 4, 16, 16, 16, 64])
    workers = 0 if unit is Unit.RANGE else draw.choice([0, 2])
    faults = Faults(draw.randint(20, 120), size, workers, unit, has_yields=draw.random() < 0.7)
    draw_campaign(draw, faults)
    faults.earlier_batches = draw.choice([0, 100, 800, 3000])
    faults.pack, faults.witnessed = draw.choice([0, 0, 100, 2000]), draw.random() < 0.5
    faults.launch_seconds = draw.choice([1, 15])
    others = BESIDE_A_BUG if faults.in_ranges else BESIDE_A_BUG_AT_INFER
    chosen = [common_bug, *draw.sample(others, draw.choice([0, 1, 1, 2])), draw.choice(AT_RANDOM)]
    return faults, list(filter(None, chosen))


def draw_campaign(draw, faults):
    faults.nodes, faults.gpus = draw.choice([1, 1, 1, 2, 3]), draw.choice([1, 1, 1, 2, 4])
    if faults.in_ranges:
        faults.gpus = 1
    faults.earlier_batches = draw.choice([0, 0, 10, 100])
    faults.lenders_from = draw.choice([1, 1, 2])


def draw_lenders(draw, faults):
    """Each lends a batch that passed, so one of its events at least is not sparse."""
    most = 1 if faults.in_ranges else min(faults.batch_size, faults.largest_batch)
    lenders = []
    for _ in range(draw.choice([0, 1, 1, 3])):
        events = [False, *(draw.random() < 0.5 for _ in range(draw.randrange(min(most, 16))))]
        lenders.append(draw.sample(events, len(events)))
    if len(lenders) > 1 and draw.random() < 0.3:
        lenders[0] = None
    faults.lenders = tuple(lenders)


def draw_any_faults(draw, unit):
    size = draw.choice([1, 2, 4, 8, 16, 16, 16, 32, 64])
    events = draw.choice([1, 2, 3, 13, 13, size, size, *(draw.randint(4, 100) for _ in range(5))])
    if draw.random() < 0.02:
        events, size = draw.choice([200, 1024]), 1024
    workers = 0 if unit is Unit.RANGE else draw.choice([0, 2, 2, 4])
    faults = Faults(events, size, workers, unit, has_yields=draw.random() < 0.7)
    draw_campaign(draw, faults)
    return faults, draw.sample(CONVERT if faults.in_ranges else INFER, draw.choice([1, 2, 2, 3]))


def draw_faults(seed):
    """Return a fault plan, and the names of its faults."""
    draw = random.Random(seed)
    unit = Unit.BATCH if seed % 3 else Unit.RANGE
    faults, chosen = (draw_common_bug if seed >= COMMON_BUGS else draw_any_faults)(draw, unit)
    events = faults.events
    for fault in chosen:
        fault(draw, faults)
    draw_lenders(draw, faults)
    sizes = draw.choice(["telling", "telling", "unknown", "misleading"])
    if sizes != "unknown":
        small = [(event in faults.sparse) == (sizes == "telling") for event in range(events)]
        faults.sizes = [draw.randint(0, 50) if s else draw.randint(40, 900) for s in small]
        for event in faults.large:
            faults.sizes[event] = draw.randint(901, 2000)
    return faults, sorted({fault.__name__ for fault in chosen})


def cannot_pass(faults):
    """Return the events that crash everywhere, in every batch that the campaign could make."""
    bad = {*faults.guilty, *faults.unloadable, *faults.delayed}
    company = set(range(faults.events)) - bad - faults.sparse
    for event in faults.sparse:
        partners = {other for pair in faults.pairs if event in pair for other in pair}
        if faults.largest_batch == 1 or (company <= partners and not faults.lenders):
            bad.add(event)
    return bad
