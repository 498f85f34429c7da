"""Finding good events: the first one, and those fit to escort a suspect."""

from itertools import chain, zip_longest

from spineboard.core.positions import Positions, chunks
from spineboard.policy.history import History
from spineboard.policy.plans import Batch, Role


def next_search(history: History, left: list[int]) -> Positions:
    """Choose the batch most likely to pass, when none has yet.

    Other batches escape a bad event, single events escape a fault of size, and halves escape
    one that a sparse event has without company.
    """
    size, sizes = history.pace.size, history.sizes
    # Reversed bits spread the picks over the file.
    spread = sorted(left, key=lambda p: f"{p + 1:b}"[::-1])
    ranked = sorted(spread, key=lambda p: -sizes[p]) if sizes else spread
    suspects = {position for group in history.suspects for position in group}
    # Sizes can mislead, so every other pick ignores them.
    singles = chunks(list(chain(*zip(ranked, spread, strict=True))), 1)
    if history.takes_ranges:
        options = sorted(singles, key=lambda single: single[0] in suspects)
    else:
        top = ranked[:size]
        halves = [
            tuple(sorted(p for rank, p in enumerate(top) if rank >> bit & 1 == side))
            for bit in range((len(top) - 1).bit_length())
            for side in (1, 0)
        ]
        others = chunks([position for position in left if position not in suspects], size)
        options = list(filter(None, chain(*zip_longest(others, singles, halves))))
    # A choice that failed goes far back but comes again, since its node may have been at fault.
    ranks = {option: rank for rank, option in enumerate(dict.fromkeys(options), 2)}
    return min(ranks, key=lambda option: ranks[option] * 8 ** history.searched[option])


def best_escorts(history: History) -> list[Positions]:
    """Return proven escorts that share no event, cheapest first."""
    chosen: list[Positions] = []
    taken: set[int] = set()
    for escort in sorted(history.proven, key=len):
        if taken.isdisjoint(escort):
            chosen.append(escort)
            taken.update(escort)
    return chosen


def escorted(role: Role, keep: Positions, escort: Positions) -> Batch:
    """Put an escort beside a batch. After a lost part, the batch may hold some of it already."""
    return Batch(role, keep, tuple(position for position in escort if position not in keep))


def next_proof(history: History, accusing: bool) -> Positions | None:
    """Choose an escort to prove, or None when there are enough or more would cost too much.

    Two are wanted, so that a suspect is never judged beside one event only. A second one is
    worth more failed launches once a suspect has failed beside the first.
    """
    proven, rejected = best_escorts(history), history.rejected
    if proven and len(proven[0]) > 1 and len(proven[0]) >= history.pace.largest_pass:
        # With a suspect beside it this batch would be larger than any that passed.
        for half in chunks(proven[0], (len(proven[0]) + 1) // 2):
            if half not in rejected:
                return half
    allowed = 2 if not proven else 6 if accusing else 1
    if len(proven) >= 2 or len(rejected) >= allowed:
        return None
    taken = set(proven[0] if proven else ())
    fresh = [p for p in history.yields if (p,) not in rejected and p not in taken]
    productive = [p for p in fresh if history.yields[p]]
    if proven and not productive and rejected and any(history.yields.values()):
        # Events do yield particles here, so those that are left are most likely sparse.
        return None
    if proven and not productive and len(rejected) > 1:
        # Single events keep failing, and a batch needs only one good event in it.
        rest = tuple(fresh[-max(1, history.pace.largest_pass // 2) :])
        if rest and rest not in rejected:
            return rest
    if not (candidates := productive or fresh):
        return None
    sizes = history.sizes
    candidates.sort(key=lambda p: (sizes[p] if sizes else history.yields[p] or 0, p))
    # A modest event is quick. Without yields, a large one is least likely to be sparse.
    return (candidates[len(candidates) // 2 if productive else -1],)
