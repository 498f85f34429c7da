"""The policy against 210,000 seeded mixes of faults, in its simulation.

    python benchmarks/verdicts.py

It fails at the first plan that quarantines an innocent event, misses a guilty one, or holds a file
that could have borrowed an escort. The plans and the checks are those of tests/policy.
"""

import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Plans of any faults, plans with a common bug, and the plans that a process takes at a time.
PLANS, WITH_A_COMMON_BUG, SHARE = 200_000, 10_000, 500


def run() -> list[dict]:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from policy.fault_plans import COMMON_BUGS
    from policy.judge import check_all

    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        seeds = [*range(COMMON_BUGS, COMMON_BUGS + WITH_A_COMMON_BUG), *range(PLANS)]
        shares = (seeds[first : first + SHARE] for first in range(0, len(seeds), SHARE))
        seen = sum(pool.map(check_all, shares), Counter())
    return [{"outcome": outcome, "count": count} for outcome, count in seen.most_common()]


if __name__ == "__main__":
    for row in run():
        print(f"{row['outcome']}: {row['count']:,}")
