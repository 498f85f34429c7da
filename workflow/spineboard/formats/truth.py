"""Tell data from simulation."""

from pathlib import Path

from spineboard.formats import events, flow, larcv

# How the names of LArCV's truth products begin.
TREES = ("particle_", "neutrino_", "cluster3d_")


def is_data(path: Path) -> bool:
    """Say whether a readable file of events is known to hold no truth."""
    kind = events.kind(path)
    if kind == "larcv":
        return not any(name.startswith(TREES) for name in larcv.products(path))
    return kind == "flow" and not flow.is_simulation(path)
