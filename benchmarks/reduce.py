"""How many trials `quarantine reduce` needs for an event of 10,000 hits. The tool is simulated.

    python benchmarks/reduce.py

Guilty hits take 200 seeded places, in each of five layouts of clusters.
"""

import statistics
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from kit.searches import HITS, LAYOUTS, clusters_of, needing, searched
from spineboard.quarantine.delta_debug import NoCrash

PLACEMENTS = 200


def measure(name: str, placements: list[list[int]], chance: float = 1.0) -> None:
    rng, counts, inexact, refused = np.random.default_rng(1), [], 0, 0
    for clusters in map(clusters_of, LAYOUTS):
        for guilty in placements:
            holds = needing(guilty)
            try:
                search, trials = searched(
                    clusters, lambda hits, holds=holds: holds(hits) and rng.random() < chance
                )
            except NoCrash:
                refused += 1
                continue
            counts.append(trials)
            inexact += search.best.tolist() != guilty
    print(
        f"{name}: {len(counts) + refused:,} searches, median {statistics.median(counts):g} trials, "
        f"most {max(counts)}; {inexact} not exact, {refused} saw too few crashes",
        flush=True,
    )


def at_random(guilty: int) -> list[list[int]]:
    rng = np.random.default_rng(guilty)
    return [sorted(rng.choice(HITS, guilty, replace=False).tolist()) for _ in range(PLACEMENTS)]


if __name__ == "__main__":
    measure("one hit", at_random(1))
    measure("two hits", at_random(2))
    for chance in (0.9, 0.5):
        measure(f"one hit that crashes {chance:.0%} of the time", at_random(1), chance)
