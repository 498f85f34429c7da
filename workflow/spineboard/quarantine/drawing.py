"""Draw an event from three sides as SVG, with some of its hits ringed."""

from collections.abc import Iterator, Sequence
from html import escape

import numpy as np
from numpy.typing import NDArray

from spineboard.core import formatting
from spineboard.core.messages import printable
from spineboard.formats.framing import PictureFrame, frame

_SIDE, _GAP, _TOP = 320, 40, 60
_VIEWS = ((2, 1), (2, 0), (0, 1))
# More rings than this would hide the event, so the hits become dots.
_MOST_RINGS = 40
_PLAIN, _GUILTY = "#7b8794", "#d1242f"


def _text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {more}>{escape(printable(text))}</text>'


def _dots(pixels: NDArray[np.int64], colour: str, width: int) -> str:
    """Each pixel is drawn once, which bounds the size of the file."""
    path = "".join(f"M{x} {y}h0" for x, y in np.unique(pixels, axis=0).tolist())
    return f'<path d="{path}" stroke="{colour}" stroke-width="{width}" stroke-linecap="round"/>'


def _view(
    box: PictureFrame, guilty: NDArray[np.bool_], ringed: bool, across: int, up: int
) -> Iterator[str]:
    places = np.column_stack([box.places[:, across], 1 - box.places[:, up]])
    pixels = (places * _SIDE).round().astype(np.int64)
    yield f'<rect width="{_SIDE}" height="{_SIDE}" fill="none" stroke="#c8d0d8"/>'
    yield _dots(pixels[~guilty], _PLAIN, 2)
    yield _dots(pixels[guilty], _GUILTY, 4)
    if ringed and guilty.sum() <= _MOST_RINGS:
        for x, y in pixels[guilty].tolist():
            yield f'<circle cx="{x}" cy="{y}" r="8" fill="none" stroke="{_GUILTY}"/>'
    labels = [
        f"{'xyz'[axis]} from {box.low[axis]:.4g} to {box.low[axis] + box.span:.4g}"
        for axis in (across, up)
    ]
    yield _text(_SIDE / 2, _SIDE + 20, labels[0], 'text-anchor="middle"')
    yield _text(-_SIDE / 2, -12, labels[1], 'text-anchor="middle" transform="rotate(-90)"')


def svg(hits: NDArray[np.float64], rows: Sequence[int], title: str, ringed: bool = True) -> str:
    """Draw (x, y, z, charge) hits in grey, and these rows of them in red."""
    guilty = np.zeros(len(hits), bool)
    guilty[list(rows)] = True
    placed = np.isfinite(hits[:, :3]).all(axis=1)
    key, views = [f"Red: {len(rows):,} of {formatting.count(len(hits), 'hit')}."], []
    if placed.any():
        box = frame(hits[placed, :3])
        if far := int(box.far.sum()):
            key.append(f"On the edge, for lying far outside: {far:,}.")
        for at, axes in enumerate(_VIEWS):
            start = f'<g transform="translate({_GAP + at * (_SIDE + _GAP)} {_TOP})">'
            views += [start, *_view(box, guilty[placed], ringed, *axes), "</g>"]
    if not placed.all():
        key.append(f"Not drawn, for having no position: {int((~placed).sum()):,}.")
    width, height = len(_VIEWS) * (_SIDE + _GAP) + _GAP, _TOP + _SIDE + _GAP
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_GAP, 24, title, 'font-weight="bold"'),
        _text(_GAP, 44, " ".join(key)),
        *views,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
