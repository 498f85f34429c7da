"""Read one event for drawing. A damaged file may crash this, so call it through `core.isolated`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from spineboard.comparison.result import Place
from spineboard.formats.open_files import files_kept_open
from spineboard.formats.spine_hdf5.columns import ColumnReader, KeyData
from spineboard.formats.spine_hdf5.tables import Rows


class Display(NamedTuple):
    """An event's hits, particles and vertices. A place that is unset is not finite."""

    # x, y, z and charge. A lite output has none.
    hits: Rows
    # For each hit, the row of the particle that owns it, or -1.
    particle: Rows
    # For each particle.
    types: list[str]
    starts: Rows
    ends: Rows
    vertices: Rows


def read(place: Place) -> Display:
    """Return what an output stores of one event."""
    keys = ("points", "depositions", "reco_particles", "reco_interactions")
    with files_kept_open():
        products = ColumnReader(Path(place.path)).read([place.entry], keys)
    nothing = KeyData(np.zeros(1, np.int64), {})
    points, charges, particles, interactions = (products.get(key, nothing) for key in keys)

    hits = np.column_stack([_places(points, ""), np.ones(points.counts[0])])
    if "" in charges.columns and charges.columns[""].values.shape == (len(hits),):
        hits[:, 3] = charges.columns[""].values
    owner = np.full(len(hits), -1)
    if (index := particles.columns.get("index")) and index.lengths is not None:
        rows = np.repeat(np.arange(len(index.lengths)), index.lengths)
        is_stored = (index.values >= 0) & (index.values < len(hits))
        owner[index.values[is_stored].astype(int)] = rows[is_stored]
    types = ["unknown"] * int(particles.counts[0])
    if pid := particles.columns.get("pid"):
        types = [(pid.labels or {}).get(code, str(code)).lower() for code in pid.values.tolist()]
    starts, ends = _places(particles, "start_point"), _places(particles, "end_point")
    return Display(hits, owner, types, starts, ends, _places(interactions, "vertex"))


def _places(product: KeyData, field: str) -> Rows:
    column = product.columns.get(field)
    if column is None or column.values.shape[1:] != (3,):
        return np.full((product.counts[0], 3), np.nan)
    return column.values.astype(float)
