"""Keep a remedy from changing the physics.

Recovery turns the loader's workers off, and on some releases of SPINE results depend on them. So
known good events are run both ways, as a witness. If they differ, or cannot be run both ways, then
events are made again until the file has one setting throughout: the config's, if it can be.
"""

from dataclasses import replace

from spineboard.core.records import Loading
from spineboard.policy.facts import OUTPUT, Facts, Loaded
from spineboard.policy.plans import REPEATS, Batch, Finish, JobContext, Plan, Redo, Role

# The most events in a witness, when their yields show which ones are worth comparing.
WITNESSES = 16
# How often a witness may fail before work is done again, and where crashes come by chance.
TRIES, TRIES_IF_FLAKY = 5, 16


def _differences(facts: Facts, context: JobContext) -> tuple[str, ...] | None:
    # A difference that one witness has shown is not undone by another that shows none.
    known = [fields for fields in (facts.differences, context.differences) if fields is not None]
    return max(known, key=len, default=None)


def guard(facts: Facts, plan: Plan, context: JobContext) -> Plan:
    """Put the witness before a first batch with no workers, while that costs no launch."""
    differences = _differences(facts, context)
    if plan.workers:
        return replace(plan, fresh=True) if differences and facts.has_loaded else plan
    can_compare = facts.known_good and facts.sizing.workers and not facts.witness_failures
    if differences is None and can_compare and not (facts.has_loaded or plan.fresh):
        why = f"{plan.why}, after checking whether workers change results"
        return replace(_witness(facts), why=why)
    return plan


def _witness(facts: Facts) -> Plan:
    events = facts.known_good
    if any(map(facts.yields.get, events)):
        events = tuple(sorted(events, key=lambda p: -(facts.yields.get(p) or 0))[:WITNESSES])
    why = "running good events with and without workers, to see whether that changes results"
    return Plan([Batch(Role.WITNESS, (), events)], why, workers=1, fresh=facts.has_loaded)


def finish(facts: Facts, context: JobContext) -> Finish | Plan | Redo:
    """Let a file whose events are all accounted for be published, if they are of one kind."""
    ledger, sizing, differences = facts.ledger, facts.sizing, _differences(facts, context)
    configured = Loaded.BY_WORKERS if sizing.full_workers else Loaded.BY_MAIN_PROCESS

    def not_loaded(how: Loaded) -> list[int]:
        return sorted(p for p in ledger.written if ledger.loaded[p] is not how)

    if differences == () or all(part == OUTPUT for part, _ in ledger.written.values()):
        return Finish()
    if not (unlike := not_loaded(configured)):
        workers = configured is Loaded.BY_WORKERS
        return Finish(Loading(workers=workers, differences=[*differences]) if differences else None)

    with_workers = not_loaded(Loaded.BY_MAIN_PROCESS)
    # A worker's death may have been the doing of an event that is now quarantined.
    explained = sizing.worker_faults and ledger.quarantined and not facts.without_workers
    usable = sizing.full_workers and (explained or not sizing.workers_barred)
    tries = 1
    if with_workers:
        # The alternative is to make all of these again.
        flaky = context.other_files.crashes + facts.evidence.tally.crashes > facts.witness_failures
        tries = TRIES_IF_FLAKY if flaky else TRIES
    if differences is None and (usable or with_workers) and facts.witness_failures < tries:
        return _witness(facts)
    why = "it could not be shown that loader workers leave the results alone"
    if differences:
        why = f"loader workers change {', '.join(differences[:REPEATS])}"
    if differences and usable and facts.redone < REPEATS:
        return Redo(unlike, True, why)
    if with_workers:
        return Redo(with_workers, False, why)
    return Finish(Loading(workers=False, differences=[*(differences or ())]))
