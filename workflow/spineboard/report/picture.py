"""Reduce an event's hits, however odd, to a few bytes that the page can draw."""

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

from spineboard.formats.framing import frame

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A drawn hit is four bytes: x, y, z and a shade. The last three shades are marks.
GUILTY, BAD_CHARGE, FAR = 253, 254, 255
_STEPS = 255
MOST_GUILTY = 20


class Picture(TypedDict):
    """A cube of side `span` from the corner `low`. `points` is base64, four bytes a hit."""

    hits: int
    no_position: int
    bad_charge: int
    far: int
    low: list[float]
    span: float
    points: str
    # The first guilty hits: each one's number, x, y, z and charge. As text, since JSON has no NaN.
    guilty: list[list[str]]


def reduce(hits: "NDArray[np.float64]", most: int, guilty: Sequence[int] = ()) -> Picture:
    """Keep at most `most` of the (x, y, z, charge) rows, the odd ones first. Mark the guilty."""
    import numpy as np

    has_place = np.isfinite(hits[:, :3]).all(axis=1)
    placed, guilty = hits[has_place], [row for row in guilty[:MOST_GUILTY] if row < len(hits)]
    picture = Picture(
        hits=len(hits),
        no_position=len(hits) - len(placed),
        bad_charge=int((~np.isfinite(hits[:, 3])).sum()),
        far=0,
        low=[0.0, 0.0, 0.0],
        span=1.0,
        points="",
        guilty=[[str(row), *(f"{value:.6g}" for value in hits[row])] for row in guilty],
    )
    if not len(placed):
        return picture

    (low, span, places, far), charges = frame(placed[:, :3]), placed[:, 3]
    odd = far | ~np.isfinite(charges)
    marked = _spread(np.flatnonzero(odd), max(most // 2, most - int((~odd).sum())))
    plain = _spread(np.flatnonzero(~odd), most - len(marked))
    crossed = np.flatnonzero(np.isin(np.flatnonzero(has_place), guilty))
    # Shading by rank keeps one enormous charge from washing out the others.
    ranks = np.searchsorted(np.sort(charges[plain]), charges[plain], side="right")
    shades = [
        ranks * (GUILTY - 1) // max(len(plain), 1),
        np.where(far[marked], FAR, BAD_CHARGE),
        np.full(len(crossed), GUILTY),
    ]
    cells = places[np.concatenate([plain, marked, crossed])] * _STEPS
    points = np.column_stack([cells.round(), np.concatenate(shades)]).astype(np.uint8)

    picture["far"], picture["low"], picture["span"] = int(far.sum()), low, span
    picture["points"] = base64.b64encode(points.tobytes()).decode()
    return picture


def _spread(rows: "NDArray[np.intp]", most: int) -> "NDArray[np.intp]":
    import numpy as np

    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
