"""How likely it is that crashes at random make an event look guilty. See docs/recovery.md."""

from bisect import bisect_left
from functools import lru_cache
from math import exp, lgamma, log
from typing import NamedTuple

# A conviction needs evidence that chance gives against an innocent event this rarely at most.
ALLOWED = 1e-6
# The weight that is given beforehand to hardware that never crashes at random.
SOUND = 0.9
# A GPU is retired after this many crashes, if it also has this many times the others' rate.
RETIRING = 5


class Tally(NamedTuple):
    """Batches that passed, and crashes that no event turned out to cause."""

    passes: int = 0
    crashes: int = 0

    def plus(self, passes: int = 0, crashes: int = 0) -> "Tally":
        """Return the tally with these added."""
        return Tally(self.passes + passes, self.crashes + crashes)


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


def passes_wanted(failures: int, others: Tally, most: int) -> int | None:
    """Return how many more passes would make a conviction safe, or None if `most` would not."""
    counts = range(most + 1)
    wanted = bisect_left(counts, True, key=lambda n: chance(failures, others.plus(n)) <= ALLOWED)
    return wanted if wanted in counts else None


def far_worse(gpu: Tally, others: Tally) -> bool:
    """Say whether a GPU crashes far more often than the others, granting them one crash more."""
    usual = (others.crashes + 1) / (sum(others) + 1)
    return gpu.crashes >= RETIRING * max(1, usual * sum(gpu))
