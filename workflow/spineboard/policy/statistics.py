"""How likely it is that crashes at random make an event look guilty. See docs/recovery.md."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import exp, lgamma, log
from typing import NamedTuple

# A conviction needs evidence that chance gives against an innocent event this rarely at most.
ALLOWED = 1e-6
# The weight that is given beforehand to hardware that never crashes at random.
SOUND = 0.9
# More controls than this are never bought at once. Another failure is then the better evidence.
MOST_CONTROLS = 128
# A GPU is retired after this many crashes, if it also has this many times the others' rate.
RETIRING = 5


class Tally(NamedTuple):
    """Batches that passed, and crashes that no event turned out to cause."""

    passes: int = 0
    crashes: int = 0

    def plus(self, passes: int = 0, crashes: int = 0) -> "Tally":
        """Return the tally with these added."""
        return Tally(self.passes + passes, self.crashes + crashes)

    def since(self, earlier: "Tally") -> "Tally":
        """Return what has been added to an earlier tally."""
        return Tally(self.passes - earlier.passes, self.crashes - earlier.crashes)


@lru_cache(1 << 14)
def chance(failures: int, others: Tally) -> float:
    """Weigh a suspect's failures, with no pass among them, against how other work has fared.

    It is the likelihood of it all at whichever rate of random crashes suits innocence best, over
    its likelihood if the suspect always fails and the rate is either zero or anything.
    """
    passes, crashes = others
    runs = failures + crashes + passes
    innocent = sum(count * log(count / runs) for count in (failures + crashes, passes) if count)
    guilty = lgamma(passes + 1) + lgamma(crashes + 1) - lgamma(passes + crashes + 2)
    guilty += log(1 - SOUND)
    if not crashes:
        guilty = log(SOUND + exp(guilty))
    return exp(min(0, innocent - guilty))


def chance_if_it_went_bad(marks: Sequence[Tally], now: Tally) -> float:
    """Return `chance`, allowing that the GPU began to crash just before any one of the failures.

    `marks` has the GPU's tally at each failure. What passed before such a turn says nothing of
    the failures after it, so each side of the turn is weighed by itself.
    """
    worst = 0.0
    for earlier, before in enumerate(marks):
        later, after = len(marks) - earlier, now.since(before)
        # A turn for the worse is one after which crashes are more frequent.
        if later * (earlier + sum(before)) >= earlier * (later + sum(after)):
            worst = max(worst, chance(earlier, before) * chance(later, after))
    return worst


def has_long_record(record: Tally) -> bool:
    """Say whether a GPU or host has passed so much that two failures stand out from it."""
    return chance(2, record) <= ALLOWED


def passes_wanted(odds_after: Callable[[int], float], most: int) -> int | None:
    """Return how many more passes would make a conviction safe, or None if `most` would not."""
    if odds_after(most) > ALLOWED:
        return None
    return bisect_left(range(most), True, key=lambda passes: odds_after(passes) <= ALLOWED)


def share_is_above(share: float, bad: int, good: int) -> bool:
    """Say whether a random sample shows that more than this share of all events is bad.

    As in `chance`, the ratio of likelihoods keeps its bound however often one looks.
    """
    if bad <= share * (bad + good):
        return False
    at_the_share = bad * log(share) + good * log(1 - share)
    at_any_share = lgamma(bad + 1) + lgamma(good + 1) - lgamma(bad + good + 2)
    return at_the_share - at_any_share <= log(ALLOWED)


def far_worse(gpu: Tally, others: Tally) -> bool:
    """Say whether a GPU crashes far more often than the others, granting them one crash more."""
    usual = (others.crashes + 1) / (sum(others) + 1)
    return gpu.crashes >= RETIRING * max(1, usual * sum(gpu))
