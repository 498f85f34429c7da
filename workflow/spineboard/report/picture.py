"""Reduce an event's hits, however odd, to a few bytes that the page can draw."""

import base64
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A drawn hit is four bytes: x, y, z and a shade. The last two shades mark odd hits.
BAD_CHARGE, FAR = 254, 255
_STEPS = 255
# Hits beyond a gap this many times the size of the rest would shrink the rest to a dot.
_GAP = 10
# Keeps differences of coordinates finite.
_LARGEST = 1e30


class Picture(TypedDict):
    """A cube of side `span` from the corner `low`. `points` is base64, four bytes a hit."""

    hits: int
    no_position: int
    bad_charge: int
    far: int
    low: list[float]
    span: float
    points: str


def reduce(hits: "NDArray[np.float64]", most: int) -> Picture:
    """Keep at most `most` of the (x, y, z, charge) rows, the odd ones first."""
    import numpy as np

    placed = hits[np.isfinite(hits[:, :3]).all(axis=1)]
    picture = Picture(
        hits=len(hits),
        no_position=len(hits) - len(placed),
        bad_charge=int((~np.isfinite(hits[:, 3])).sum()),
        far=0,
        low=[0.0, 0.0, 0.0],
        span=1.0,
        points="",
    )
    if not len(placed):
        return picture

    places, charges = placed[:, :3].clip(-_LARGEST, _LARGEST), placed[:, 3]
    far = _far(places)
    lowest, highest = places[~far].min(axis=0), places[~far].max(axis=0)
    # The margin sets far hits, which are drawn on the edge, apart from the others.
    span = 1.15 * float((highest - lowest).max()) or 1.0
    low = (lowest + highest - span) / 2

    odd = far | ~np.isfinite(charges)
    marked = _spread(np.flatnonzero(odd), max(most // 2, most - int((~odd).sum())))
    plain = _spread(np.flatnonzero(~odd), most - len(marked))
    # Shading by rank keeps one enormous charge from washing out the others.
    ranks = np.searchsorted(np.sort(charges[plain]), charges[plain], side="right")
    shades = [
        ranks * (BAD_CHARGE - 1) // max(len(plain), 1),
        np.where(far[marked], FAR, BAD_CHARGE),
    ]
    cells = (places[np.concatenate([plain, marked])] - low).clip(0, span) / span * _STEPS
    points = np.column_stack([cells.round(), np.concatenate(shades)]).astype(np.uint8)

    picture["far"], picture["low"], picture["span"] = int(far.sum()), low.tolist(), span
    picture["points"] = base64.b64encode(points.tobytes()).decode()
    return picture


def _far(places: "NDArray[np.float64]") -> "NDArray[np.bool_]":
    """Mark the minority that lies beyond the first wide gap, going out from the median."""
    import numpy as np

    distances = np.abs(places - np.median(places, axis=0)).max(axis=1)
    outer = np.sort(distances)[len(distances) // 2 :]
    gaps = np.flatnonzero((outer[:-1] > 0) & (outer[1:] > _GAP * outer[:-1]))
    far: NDArray[np.bool_] = distances > (outer[gaps[0]] if len(gaps) else np.inf)
    return far


def _spread(rows: "NDArray[np.intp]", most: int) -> "NDArray[np.intp]":
    import numpy as np

    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
