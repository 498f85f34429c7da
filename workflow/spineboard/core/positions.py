"""Cut lists of events. An event is named by its position in the user's selection."""

from collections.abc import Sequence
from itertools import pairwise

Positions = tuple[int, ...]


def chunks(positions: Sequence[int], size: int) -> list[Positions]:
    """Cut positions into batches of at most `size`."""
    return [tuple(positions[at : at + size]) for at in range(0, len(positions), size)]


def ranges(positions: Sequence[int]) -> list[Positions]:
    """Cut sorted positions at every gap."""
    gaps = [at for at in range(1, len(positions)) if positions[at] != positions[at - 1] + 1]
    edges = [0, *gaps, len(positions)]
    return [tuple(positions[a:b]) for a, b in pairwise(edges) if a < b]
