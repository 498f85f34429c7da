"""Results that are written only to be compared: a witness's, and those from around an exception.

A sample is a file of SPINE's writer, with its events' `ana` rows in a JSON file beside it.
"""

from __future__ import annotations

import json
import random
import sys
from typing import Any, NamedTuple

import numpy as np

from . import compat, protocol
from .parts import cut, new_writer


class WriterResult(NamedTuple):
    """What one call of SPINE's writer was given, and the `ana` rows of each of its events."""

    data: dict[str, Any]
    tables: list[dict[str, list[str]]]


class Reference(NamedTuple):
    """Events that have passed, by input and position, with their result and their workers."""

    events: list[tuple[str, int]]
    result: WriterResult
    workers: int


def particle_counts(result: WriterResult) -> list[int] | None:
    """Return how many particles each event of a loader's batch yielded, if SPINE builds them."""
    particles = result.data.get("reco_particles")
    return None if particles is None else [len(event) for event in particles]


def smallest_reference(
    events: list[tuple[str, int]], result: WriterResult, workers: int, stored: list[str] | None
) -> Reference:
    """Return the least of a batch that should pass again: its richest event, or else all of it.

    It copies nothing, and lets go of all but the `stored` keys and the indexes.
    """
    data, tables = result
    if len(events) > 1 and (counts := particle_counts(result)) and max(counts):
        best = counts.index(max(counts))
        one = slice(best, best + 1)
        data, tables, events = cut(data, len(events), one), tables[one], events[one]
    if stored is not None:
        data = {key: value for key, value in data.items() if key in stored or _is_scalars(value)}
    return Reference(events, WriterResult(data, tables), workers)


def _is_scalars(value: Any) -> bool:
    is_list = isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return all(map(np.isscalar, value)) if is_list else np.isscalar(value)


def write(path: str, results: list[WriterResult], block: dict[str, Any], io: Any) -> None:
    """Write a sample, with the writer that the user's `block` describes."""
    writer = new_writer(block, path, io)
    for result in results:
        # Writers change the dictionary that they are given.
        writer(dict(result.data), {})
    compat.close_writer(writer)
    with open(path + protocol.TABLES_SUFFIX, "w", encoding="utf-8") as stream:
        json.dump([tables for result in results for tables in result.tables], stream)


class RandomState:
    """The state of Python's, NumPy's and torch's generators, when this was made."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._torch = self._device = None
        if torch := sys.modules.get("torch"):
            self._torch = torch.get_rng_state()
            if torch.cuda.is_initialized():
                self._device = torch.cuda.get_rng_state()

    def restore(self) -> None:
        """Put the generators back."""
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        if self._torch is not None:
            sys.modules["torch"].set_rng_state(self._torch)
        if self._device is not None:
            sys.modules["torch"].cuda.set_rng_state(self._device)
