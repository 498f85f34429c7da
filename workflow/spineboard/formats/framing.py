"""Choose what a picture of an event shows, however odd its hits are."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Hits beyond a gap this many times the size of the rest would shrink the rest to a dot.
_GAP = 10
# Keeps differences of coordinates finite.
_LARGEST = 1e30


class PictureFrame(NamedTuple):
    """A cube of side `span` from the corner `low`, and each hit's place in it, from 0 to 1."""

    low: list[float]
    span: float
    places: "NDArray[np.float64]"
    # The hits that lie far outside, and are put on its edge.
    far: "NDArray[np.bool_]"


def frame(places: "NDArray[np.float64]") -> PictureFrame:
    """Frame one or more finite (x, y, z) rows."""
    places = places.clip(-_LARGEST, _LARGEST)
    far = _far(places)
    lowest, highest = places[~far].min(axis=0), places[~far].max(axis=0)
    # The margin sets far hits apart from the others.
    span = 1.15 * float((highest - lowest).max()) or 1.0
    low = (lowest + highest - span) / 2
    return PictureFrame(low.tolist(), span, (places - low).clip(0, span) / span, far)


def _far(places: "NDArray[np.float64]") -> "NDArray[np.bool_]":
    """Mark the minority that lies beyond the first wide gap, going out from the median."""
    import numpy as np

    distances = np.abs(places - np.median(places, axis=0)).max(axis=1)
    outer = np.sort(distances)[len(distances) // 2 :]
    gaps = np.flatnonzero((outer[:-1] > 0) & (outer[1:] > _GAP * outer[:-1]))
    far: NDArray[np.bool_] = distances > (outer[gaps[0]] if len(gaps) else np.inf)
    return far
