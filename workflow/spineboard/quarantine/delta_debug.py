"""Delta debugging: find hits that give a crash, of which none can be left out.

Each needed cluster, and then each needed hit, is found by bisection, at one trial a step. A set is
only ever adopted when it has been seen to crash. The search is a pure function of its trials'
outcomes, so feeding it those of an earlier run resumes it.
"""

import bisect
import contextlib
import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Hits = NDArray[np.int64]

# How often a set must crash to be believed. Any input may meet a crash once or twice by chance.
_BELIEVED = 4
# A part of the event is given this many times the trials that the whole took to be believed.
_PATIENCE = 3
# How often the whole is tried for its first crash, unless the user asks for more repeats.
_FIRST_TRIES = 10
# The chance to aim for, that a flaky crash stays away in all of an input's repeats.
_MISS = 0.01
_NONE: Hits = np.empty(0, np.int64)
# The side of a cell, in pitches of the detector. Hits in neighbouring cells are joined.
_CELL = 2
_AROUND = list(itertools.product((-1, 0, 1), repeat=3))


class NoCrash(Exception):
    """The whole event does not give the crash, or too rarely to follow."""


class _StartAgain(Exception):
    """Earlier answers are in doubt, or a smaller set has turned up."""


@dataclass
class TrialCount:
    """The trials of one set of hits."""

    runs: int = 0
    crashes: int = 0


def digest(hits: Hits) -> str:
    """Name a sorted set of hits."""
    return hashlib.sha256(hits.astype("<i8").tobytes()).hexdigest()[:12]


def _joined(groups: Sequence[Hits]) -> Hits:
    return np.sort(np.concatenate([_NONE, *groups]))


def _pitch(points: NDArray[np.float64]) -> float:
    """Hits lie on a grid, whose step is the usual gap between two values of a coordinate."""
    gaps = np.concatenate([np.diff(np.unique(axis)) for axis in points.T])
    return float(np.quantile(gaps, 0.25)) if len(gaps) else 1.0


def clusters(hits: NDArray[np.float64]) -> list[Hits]:
    """Group hits that nearly touch. Each cluster's rows are ordered along its longest side."""
    is_finite = np.isfinite(hits[:, :3]).all(axis=1)
    cells: dict[tuple[float, ...], list[int]] = {}
    with np.errstate(all="ignore"):
        grid = np.floor(hits[is_finite, :3] / (_CELL * _pitch(hits[is_finite, :3])))
        for row, cell in zip(np.flatnonzero(is_finite).tolist(), grid.tolist(), strict=True):
            cells.setdefault(tuple(cell), []).append(row)
        groups = []
        while cells:
            first, rows = cells.popitem()
            waiting = [first]
            while waiting:
                x, y, z = waiting.pop()
                for near in ((x + dx, y + dy, z + dz) for dx, dy, dz in _AROUND):
                    if near in cells:
                        rows += cells.pop(near)
                        waiting.append(near)
            points = hits[rows, :3]
            along = points[:, np.ptp(points, axis=0).argmax()]
            groups.append(np.array(rows, np.int64)[along.argsort(kind="stable")])
    return [*groups[::-1], *np.flatnonzero(~is_finite).reshape(-1, 1)]


class HitSearch:
    """A search for the hits that a crash needs.

    1. Run the whole event until it crashes, and again to learn how flaky the crash is.
    2. Bisect the clusters, and then the hits of those that are needed.
    3. Leave out each remaining hit in turn, to check that it is needed.
    4. Go back to 2 whenever a crash proves a fluke, or flakier than was thought.

    `trial` says whether some sorted hits give the crash. It may raise, to stop the search.
    """

    def __init__(
        self, clusters: Sequence[Hits], trial: Callable[[Hits], bool], least_repeats: int = 1
    ) -> None:
        self._clusters, self._trial = clusters, trial
        # How often a set must pass to be called harmless.
        self.repeats = least_repeats
        self._tallies: dict[str, TrialCount] = {}
        # The sets that have crashed, each smaller than the one before.
        self._crashed: list[Hits] = []
        self._first_tries = max(_FIRST_TRIES, least_repeats)
        # How many trials a set has, to be believed.
        self._patience = _BELIEVED * self._first_tries

    @property
    def best(self) -> Hits | None:
        """The fewest hits that have given the crash."""
        return self._crashed[-1] if self._crashed else None

    def tally(self, hits: Hits) -> TrialCount:
        """Return how these hits have fared."""
        return self._tallies.setdefault(digest(hits), TrialCount())

    def run(self) -> None:
        """Search until every hit of `best` is needed."""
        whole = _joined(self._clusters)
        while not self._once(whole):
            if self.tally(whole).runs >= self._first_tries:
                raise NoCrash
        with contextlib.suppress(_StartAgain):
            self._confirm()
        self._patience = _PATIENCE * self.tally(whole).runs
        while self._crashed:
            with contextlib.suppress(_StartAgain):
                self._confirm()
                self._narrow(self._parts())
                self._narrow([hit for part in self._parts() for hit in part.reshape(-1, 1)])
                self._confirm()
                self._leave_out_each()
                return
        raise NoCrash

    def _parts(self) -> list[Hits]:
        """What is left of each cluster, in its own order."""
        left = np.zeros(sum(map(len, self._clusters)), bool)
        left[self._crashed[-1]] = True
        return [part for cluster in self._clusters if len(part := cluster[left[cluster]])]

    def _once(self, hits: Hits) -> bool:
        crashed, tally = self._trial(hits), self.tally(hits)
        tally.runs += 1
        tally.crashes += crashed
        if crashed and (self.best is None or len(hits) < len(self.best)):
            self._crashed.append(hits)
        return crashed

    def _is_fluke(self, tally: TrialCount) -> bool:
        return tally.crashes < _BELIEVED and tally.runs >= self._patience

    def _crashes(self, hits: Hits, repeats: int) -> bool:
        tally = self.tally(hits)
        while not tally.crashes and tally.runs < repeats:
            self._once(hits)
        crashes = bool(tally.crashes) and not self._is_fluke(tally)
        if crashes and len(hits) < len(self._crashed[-1]):
            self._crashed.append(hits)
        return crashes

    def _confirm(self) -> None:
        """Run the best set again, to learn whether it really crashes, and how surely."""
        tally = self.tally(best := self._crashed[-1])
        while tally.crashes < _BELIEVED and tally.runs < self._patience:
            self._once(best)
        if self._is_fluke(tally):
            self._crashed.pop()
            raise _StartAgain
        if tally.crashes < tally.runs:
            # The first crash chose the set, so it does not count towards the rate.
            rate = (tally.crashes - 1) / tally.runs
            needed = math.ceil(math.log(_MISS) / math.log(1 - rate))
            if needed > self.repeats:
                self.repeats, self._patience = needed, max(self._patience, _BELIEVED * needed)
                raise _StartAgain

    def _narrow(self, groups: list[Hits]) -> None:
        """Keep the last group of the shortest crashing prefix, then search before it for more."""
        needed: list[Hits] = []
        reach = 0
        while groups:
            length = self._shortest_prefix(needed, groups, reach)
            if not length:
                return
            # When many are needed they tend to lie close together, so look nearby first.
            reach = len(groups) - length + 1 if len(needed) > 1 else 0
            needed.append(groups[length - 1])
            groups = groups[: length - 1]
            if not reach and self._crashes(_joined(needed), self.repeats):
                return
            # After a false answer every group seems needed, so doubt a growing number of them.
            if len(needed) > 1 and len(needed).bit_count() == 1:
                self._confirm()

    def _shortest_prefix(self, needed: list[Hits], groups: list[Hits], reach: int) -> int:
        """All of the groups are known to crash. Each step halves their hits, not their number."""
        flat = np.concatenate([*needed, *groups])
        ends = list(itertools.accumulate(map(len, groups), initial=sum(map(len, needed))))
        passes, crashes = -1, len(groups)
        while crashes - passes > 1:
            length = bisect.bisect_left(ends, (ends[max(passes, 0)] + ends[crashes]) / 2)
            if reach:
                length, reach = max(crashes - reach, length), 2 * reach
            length = min(max(length, passes + 1), crashes - 1)
            if self._crashes(np.sort(flat[: ends[length]]), self.repeats):
                crashes = length
            else:
                passes = length
        return crashes

    def _leave_out_each(self) -> None:
        """Bisection takes for granted that more hits crash no less. This takes nothing so."""
        best = self._crashed[-1]
        for at in range(len(best)):
            if self._crashes(np.delete(best, at), 2 * self.repeats):
                raise _StartAgain
