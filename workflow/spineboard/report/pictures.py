"""Read quarantined events' hits, and shrink each event to a few bytes that the page can draw.

Such an event has already crashed one program, so the report never reads it in its own process.
"""

import base64
import contextlib
import resource
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import psutil

from spineboard.core import isolated
from spineboard.core.fingerprint import quick_fingerprint, same
from spineboard.formats import events
from spineboard.formats.framing import frame

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A drawn hit is four bytes: x, y, z and a shade. The last three shades are marks.
GUILTY, BAD_CHARGE, FAR = 253, 254, 255
STEPS = 255
MOST_GUILTY = 20
_FEWEST_HITS, _MOST_HITS = 20, 20_000
_MEMORY_BYTES = 4 << 30

# Why an event has no picture.
OUT_OF_TIME = "the time for pictures ran out (see --picture-seconds)"
NOT_ASKED = "--picture-seconds was 0"
_HUNG = "reading its input file hung"


class Budget(NamedTuple):
    """The limits on the pictures. The events share `hits`, or what fits in `page_bytes`."""

    seconds: float = 300
    seconds_each: float = 30
    hits: int = 1_500_000
    page_bytes: int = 14_500_000


class PictureRequest(NamedTuple):
    """An entry, and the fingerprint that its file had when the entry was quarantined."""

    source: str
    fingerprint: str | None
    entry: int
    # The hits that a reduction kept.
    guilty: Sequence[int] = ()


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


def fetch(requests: Sequence[PictureRequest], budget: Budget) -> list[Picture | str]:
    """Return a picture for each request, or why there is none. Earlier requests are read first."""
    if not requests or not budget.seconds:
        return [NOT_ASKED] * len(requests)
    most = min(max(budget.hits // len(requests), _FEWEST_HITS), _MOST_HITS)
    deadline = time.monotonic() + budget.seconds
    # A forked worker starts with this process's memory.
    memory = psutil.Process().memory_info().data + _MEMORY_BYTES
    # The worker that replaces a hung one inherits this, and so leaves that file alone.
    hung_files: set[str] = set()

    def read(request: PictureRequest) -> Picture | str:
        if time.monotonic() > deadline:
            return OUT_OF_TIME
        if request.source in hung_files:
            return _HUNG
        # The site's own limit may be lower already.
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        try:
            return _read(request, most)
        except Exception as error:
            return f"its hits could not be read ({type(error).__name__})"

    answers: list[Picture | str] = []
    with contextlib.closing(isolated.results(read, requests, budget.seconds_each)) as results:
        for request, result in zip(requests, results, strict=True):
            if not isinstance(result, isolated.Died):
                answers.append(result)
            elif result.status is None:
                hung_files.add(request.source)
                answers.append(_HUNG)
            else:
                answers.append("the reader crashed on it")
    return answers


def _read(request: PictureRequest, most: int) -> Picture | str:
    source = Path(request.source)
    if not source.is_file():
        return "its input file is gone"
    if request.fingerprint and not same(quick_fingerprint(source), request.fingerprint):
        return "its input file has changed, so the entry may be another event now"
    hits = events.hits(source, request.entry)
    return "its hits could not be read" if hits is None else shrink(hits, most, request.guilty)


def shrink(hits: "NDArray[np.float64]", most: int, guilty: Sequence[int] = ()) -> Picture:
    """Keep at most `most` of the (x, y, z, charge) rows, the odd ones first. Mark the guilty."""
    import numpy as np

    has_position = np.isfinite(hits[:, :3]).all(axis=1)
    placed, guilty = hits[has_position], [row for row in guilty[:MOST_GUILTY] if row < len(hits)]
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

    low, span, places, far = frame(placed[:, :3])
    charges = placed[:, 3]
    odd = far | ~np.isfinite(charges)
    marked = spread(np.flatnonzero(odd), max(most // 2, most - int((~odd).sum())))
    plain = spread(np.flatnonzero(~odd), most - len(marked))
    crossed = np.flatnonzero(np.isin(np.flatnonzero(has_position), guilty))
    # Shading by rank keeps one enormous charge from washing out the others.
    ranks = np.searchsorted(np.sort(charges[plain]), charges[plain], side="right")
    shades = [
        ranks * (GUILTY - 1) // max(len(plain), 1),
        np.where(far[marked], FAR, BAD_CHARGE),
        np.full(len(crossed), GUILTY),
    ]
    cells = places[np.concatenate([plain, marked, crossed])] * STEPS
    points = np.column_stack([cells.round(), np.concatenate(shades)]).astype(np.uint8)

    picture["far"], picture["low"], picture["span"] = int(far.sum()), low, span
    picture["points"] = base64.b64encode(points.tobytes()).decode()
    return picture


def spread(rows: "NDArray[np.intp]", most: int) -> "NDArray[np.intp]":
    """Return at most `most` of the rows, evenly spaced."""
    import numpy as np

    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
