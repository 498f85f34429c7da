"""Write a comparison as a page. Every list on it is cut short, so its size has a bound.

assets/comparison.html holds all but the pictures of events, which assets/comparison.js draws.
"""

import os
from pathlib import Path

from spineboard.comparison.result import Comparison, Quantity
from spineboard.core import durable
from spineboard.core.errors import SetupError
from spineboard.report import comparison_text, event_pairs, overlay, page, quantity_text

_SCRIPTS = ("elements", "hits", "comparison")
_TONES = {"identical": "good", "equivalent": "good", "different": "loss", "not_comparable": "bad"}
# assets/frame.html puts this near the top.
_GENERATOR = "spineboard compare"
_HEAD_BYTES = 1000
_MOST_EVENTS = 12
# Of those that did not change, a physicist looks for these first.
_FAMILIAR = (
    *("reco_particles.count", "reco_particles.ke", "reco_particles.length", "reco_particles.pid"),
    *("reco_particles.shape", "reco_interactions.count"),
)


def check_target(output: Path) -> None:
    """Refuse a path at which a page cannot be written, or would replace anything but its like."""
    page.check_name(output, "changes.html")
    if os.path.lexists(output) and not _may_replace(output):
        raise SetupError(
            f"{output} exists, and is not the page of a comparison. Give `--output` another name."
        )
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SetupError(f"{output} cannot be written in {folder}. Give `--output` another place.")


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or f'<meta name="generator" content="{_GENERATOR}">'.encode() in head


def write(output: Path, result: Comparison) -> None:
    """Write the page, with pictures of the most changed events from the outputs themselves."""
    events = result.most_changed[:_MOST_EVENTS]
    filters: page.Filters = {
        "overlay": overlay.overlay,
        "categories": overlay.categories,
        "event_name": comparison_text.event_name,
    }
    text = page.render(
        page.template("comparison.html", filters),
        _SCRIPTS,
        generator=_GENERATOR,
        result=result,
        tone=_TONES[result.verdict],
        words=comparison_text,
        amounts=quantity_text,
        axes=overlay,
        changed=[quantity for quantity in result.quantities if quantity.changed],
        steady=sorted((each for each in result.quantities if not each.changed), key=_interest),
        events=events,
        drawn=page.pack(event_pairs.fetch(events)),
    )
    check_target(output)
    durable.write_text(output, text)


def _interest(quantity: Quantity) -> tuple[bool, float]:
    return quantity.name not in _FAMILIAR, -quantity.moved
