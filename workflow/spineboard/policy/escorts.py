"""Finding good events: the first one, and those fit to escort a suspect."""

from itertools import islice, zip_longest

from spineboard.policy.history import History
from spineboard.policy.plans import Positions, chunks

# How far down each ranking the search for a first good batch goes.
SEARCH_DEPTH = 32


def next_search(history: History, left: list[int]) -> Positions:
    """Choose the batch most likely to pass, when none has yet.

    Other batches escape a bad event, single events escape a fault of size, and halves escape
    one that a sparse event has without company.
    """
    size, sizes = history.pace.size, history.sizes
    # Without sizes, reversed bits spread the picks over the file.
    ranked = sorted(left, key=lambda p: (-sizes[p] if sizes else 0, f"{p:b}"[::-1]))
    suspects = {position for group in history.suspects for position in group}
    others = [position for position in left if position not in suspects]
    singles: list[Positions] = [(position,) for position in ranked[:SEARCH_DEPTH]]
    if history.takes_ranges:
        options = [single for single in singles if single[0] not in suspects] or singles
    else:
        top = ranked[:size]
        halves = [
            tuple(sorted(p for rank, p in enumerate(top) if rank >> bit & 1 == side))
            for bit in range((len(top) - 1).bit_length())
            for side in (1, 0)
        ]
        turns = zip_longest(chunks(others, size), singles, halves)
        options = [option for turn in islice(turns, SEARCH_DEPTH) for option in turn if option]
    return min(options, key=history.searched.__getitem__)


def best_escorts(history: History) -> list[Positions]:
    """Return the proven escorts, cheapest first."""
    return sorted(history.proven, key=len)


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
    fresh = [p for p in history.yields if (p,) not in rejected and (p,) not in proven]
    productive = [p for p in fresh if history.yields[p]]
    if not (candidates := productive or fresh):
        return None
    sizes = history.sizes
    candidates.sort(key=lambda p: (sizes[p] if sizes else history.yields[p] or 0, p))
    # A modest event is quick. Without yields, a large one is least likely to be sparse.
    return (candidates[len(candidates) // 2 if productive else -1],)
