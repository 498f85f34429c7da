"""The policy against 200,000 seeded mixes of faults, in its simulation.

    python benchmarks/verdicts.py

It fails at the first plan that quarantines an innocent event, misses a guilty one, or holds a file
that could have borrowed an escort. The plans and the checks are those of tests/policy.
"""

import sys
from pathlib import Path

PLANS = 200_000


def run() -> list[dict]:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from policy.judge import check_all

    seen = check_all(range(PLANS))
    return [{"outcome": outcome, "count": count} for outcome, count in seen.most_common()]


if __name__ == "__main__":
    for row in run():
        print(f"{row['outcome']}: {row['count']:,}")
