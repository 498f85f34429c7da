"""Choosing the good events that escort a suspect."""

from spineboard.core.positions import Positions, chunks
from spineboard.policy.facts import Facts
from spineboard.policy.plans import REPEATS, Batch, Role


def best_escorts(facts: Facts) -> list[Positions]:
    """Return proven escorts that share no event, cheapest first."""
    chosen: list[Positions] = []
    taken: set[int] = set()
    for escort in sorted(facts.proven, key=len):
        if taken.isdisjoint(escort):
            chosen.append(escort)
            taken.update(escort)
    return chosen


def escorted(role: Role, keep: Positions, escort: Positions) -> Batch:
    """Put an escort beside a batch. After a lost part, the batch may hold some of it already."""
    return Batch(role, keep, tuple(position for position in escort if position not in keep))


def next_proof(facts: Facts, accusing: bool, wanted: int = 2) -> Positions | None:
    """Choose an escort to prove, or None when there are enough or more would cost too much.

    A new bug wants two, so that it is never judged beside one event only. A second one is
    worth more failed launches once a suspect has failed beside the first.
    """
    proven, rejected = best_escorts(facts), facts.rejected
    if proven and len(proven[0]) > 1 and len(proven[0]) >= facts.pace.largest_pass:
        # With a suspect beside it this batch would be larger than any that passed.
        for half in chunks(proven[0], (len(proven[0]) + 1) // 2):
            if half not in rejected:
                return half
    if len(proven) >= wanted:
        return None
    if accusing and proven:
        # A loan has passed elsewhere, so it gets another chance after each trial.
        chances = min(REPEATS, max(facts.failed_trials.values(), default=1))
        for loan in facts.loans:
            best = max(loan, key=lambda position: loan[position] or 0)
            escort = (best,) if loan[best] else tuple(loan)
            if rejected[escort] < chances and set(escort).isdisjoint(proven[0]):
                return escort
    allowed = 2 if not proven else 6 if accusing else 1
    if len(rejected) >= allowed:
        return None
    taken = set(proven[0] if proven else ())
    fresh = [p for p in facts.yields if (p,) not in rejected and p not in taken]
    productive = [p for p in fresh if facts.yields[p]]
    if proven and not productive and rejected and any(facts.yields.values()):
        # Events do yield particles here, so those that are left are most likely sparse.
        return None
    if proven and not productive and len(rejected) > 1:
        # Single events keep failing, and a batch needs only one good event in it.
        rest = tuple(fresh[-max(1, facts.pace.largest_pass // 2) :])
        if rest and rest not in rejected:
            return rest
    if not (candidates := productive or fresh):
        return None
    sizes = facts.sizes
    candidates.sort(key=lambda p: (sizes[p] if sizes and p >= 0 else facts.yields[p] or 0, p))
    # A modest event is quick. Without yields, a large one is least likely to be sparse.
    return (candidates[len(candidates) // 2 if productive else -1],)
