"""Run known good events again, to see whether a remedy or an exception changes their results."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict

from spineboard.policy import Plan
from spineboard.process.attempt import Attempt, Ending
from spineboard.stage.base import BadPart
from spineboard.stages.spine import comparison

# Gives the shim an order, by its name and fields, and waits for its end.
Order = Callable[..., Ending]

# A witness runs this often with a worker, and up to this often without, to tell noise apart.
_WITNESS_RUNS = 3


def run(order: Order, plan: Plan, attempt: Attempt, borrowed: Sequence[object]) -> Ending:
    """Run known good events with a worker and without, and report the fields that differ.

    Those with a worker come first, since a process that has loaded an event may be changed.
    Raises `BadPart` if a run does not read back.
    """
    [batch], samples, differences, seconds = plan.batches, [], [], 0.0
    for number, workers in enumerate([1] * _WITNESS_RUNS + [0] * _WITNESS_RUNS):
        path, began = attempt.folder / f"{attempt.prefix}-witness.h5", time.monotonic()
        # Each run has a batch's time. Parsers may compile when they first run with no worker.
        attempt.clock.expect(len(batch.escort), compiling=True)
        how = {"number": number, "workers": workers, "borrowed": borrowed}
        try:
            ending = order(attempt, "sample", batch=asdict(batch), path=str(path), **how)
            if ending.over or attempt.steps[-1]["t"] == "refused":
                return ending
            seconds = max(seconds, round(time.monotonic() - began, 3))
            samples.append(comparison.read(path))
        finally:
            comparison.remove([path])
        if not workers:
            with_worker, without = samples[:_WITNESS_RUNS], samples[_WITNESS_RUNS:]
            if not (differences := comparison.fields_that_follow(with_worker, without)):
                break
    step = {"t": "done", "part": "", "yields": [], "seconds": seconds}
    attempt.report(step | {"differences": differences})
    return Ending()


def repeats_result(order: Order, attempt: Attempt) -> bool:
    """Say whether events that passed before an exception still give the same result."""
    if attempt.steps[-1]["t"] != "ready":
        # The config is refused, so nothing will run.
        return True
    before, after = (attempt.folder / f"{attempt.prefix}-{w}.h5" for w in ("before", "after"))
    attempt.clock.expect(attempt.steps[-1]["batch_size"])
    ending = order(attempt, "repeat", before=str(before), after=str(after))
    try:
        if ending.over or attempt.steps[-1]["t"] == "refused":
            return False
        changed = comparison.changed_fields(comparison.read(before), comparison.read(after))
    except BadPart:
        return False
    finally:
        comparison.remove([before, after])
    if changed:
        attempt.write_log(f"[spineboard] a known result has changed: {changed}\n".encode())
    return not changed
