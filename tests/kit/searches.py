"""Play the tool for the reducer's search, on events of 10,000 hits whose guilty ones are known."""

import numpy as np

from spineboard.quarantine.delta_debug import HitSearch

HITS = 10_000
# How the hits fall into clusters: where the sequence of all hits is cut.
LAYOUTS = {
    "one cluster": [],
    "no two touch": range(1, HITS),
    "one large among strays": [*range(1, 2501), *range(7500, HITS)],
    "doubling sizes": [2**power for power in range(14)],
    "200 tracks": np.sort(np.random.default_rng(0).choice(HITS - 1, 199, replace=False) + 1),
}


def clusters_of(layout):
    return np.split(np.arange(HITS), LAYOUTS[layout])


def needing(guilty):
    """Return a test of whether sorted hits hold all the guilty ones."""
    guilty = np.asarray(guilty)
    return lambda hits: bool(
        (hits.searchsorted(guilty, "right") - hits.searchsorted(guilty) == 1).all()
    )


def searched(clusters, crashes, **options):
    """Return the finished search, and how many trials it made."""
    trials = 0

    def trial(hits):
        nonlocal trials
        trials += 1
        assert trials < 20_000, "the search does not end"
        return crashes(hits)

    search = HitSearch(clusters, trial, **options)
    search.run()
    return search, trials
