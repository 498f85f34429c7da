"""Compare two sides, and give the verdict.

1. `sides` lists each side's outputs, and pairs the files.
2. In worker processes, `file_pair` pairs each file's events (`identity`) and their objects
   (`matching`), and sums (`tally`) the changes of each quantity (`measuring`).
3. The sums of all files are added here, and `judging` says which quantities changed.

A rerun goes through the same steps against the old side first, and its sums set the floors.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Literal

from spineboard.comparison import file_pair, judging, sides
from spineboard.comparison.fields import BOOKKEEPING
from spineboard.comparison.file_pair import Findings, Stored
from spineboard.comparison.result import (
    Comparison,
    EventCounts,
    FieldChange,
    FileCounts,
    LeftOut,
    Reason,
    Side,
    Verdict,
)
from spineboard.comparison.sides import ListedOutput, Listing
from spineboard.comparison.tally import Noise, add_all, noise_for
from spineboard.core import formatting, isolated
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import Stamp, stamp

FORMAT = 1
_MOST_LONE_EVENTS = 100
# Results wait for the slowest file of their round, so this bounds their memory.
_PAIRS_IN_A_ROUND = 128

_Path = str | os.PathLike[str]
_Pair = tuple[ListedOutput, ListedOutput]


def compare(
    old: _Path,
    new: _Path,
    *,
    rerun: _Path | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Comparison:
    """Compare two campaigns, folders of outputs or SPINE files. Nothing is written.

    `rerun` is a second run of the old settings, which shows what is noise. `progress` is told how
    many pairs of files are done, and of how many.
    """
    before, after = sides.list_outputs(old), sides.list_outputs(new)
    again = None if rerun is None else sides.list_outputs(rerun)
    main, control = _Pass(before, after), _Pass(before, again) if again else None
    total, done = len(main.pairs) + (len(control.pairs) if control else 0), -1

    def step() -> None:
        nonlocal done
        done += 1
        if progress:
            progress(done, total)

    step()
    noises = control.as_noise(after, step) if control else {}
    main.run(noises, step)
    return main.result(noises, control)


class _Pass:
    """The comparison of two listings, and the sum of its findings so far."""

    def __init__(self, old: Listing, new: Listing) -> None:
        self.old, self.new = old, new
        self.found = Findings()
        self.stored: list[tuple[Stored, Stored]] = []
        self.in_one_file: set[str] = set()
        self.pairs: list[_Pair] = []
        candidates = sides.pair_outputs(old, new)
        self.total = max(len(candidates), len(old.outputs), len(new.outputs))
        for ours, theirs in candidates:
            if ours and theirs and not (ours.problem or theirs.problem):
                self.pairs.append((ours, theirs))
            else:
                self.found.left_out += _why_left_out(ours, theirs)

    def run(self, noises: Mapping[str, Noise], step: Callable[[], None]) -> None:
        def compare_pair(pair: _Pair) -> Findings:
            return file_pair.compare_pair(*pair, noises)

        for start in range(0, len(self.pairs), _PAIRS_IN_A_ROUND):
            pairs = self.pairs[start : start + _PAIRS_IN_A_ROUND]
            with closing(isolated.results(compare_pair, pairs)) as results:
                for pair, result in zip(pairs, results, strict=True):
                    if isinstance(result, isolated.Died):
                        result = Findings(left_out=_blame(pair, result))
                    self._add(result, noises)
                    step()

    def _add(self, more: Findings, noises: Mapping[str, Noise]) -> None:
        found = self.found
        found.paired += more.paired
        found.changed += more.changed
        found.beyond_noise += more.beyond_noise
        found.only_old += more.only_old
        found.only_new += more.only_new
        found.fixed += more.fixed
        found.broken += more.broken
        found.lone_old = (found.lone_old + more.lone_old)[:_MOST_LONE_EVENTS]
        found.lone_new = (found.lone_new + more.lone_new)[:_MOST_LONE_EVENTS]
        found.left_out += more.left_out
        found.fields += more.fields
        found.keep_most_changed(more.most_changed)
        for name, tally in more.tallies.items():
            if judging.stands_out(tally.sums, noise_for(name, noises)):
                self.in_one_file.add(name)
        add_all(found.tallies, more.tallies)
        if more.stored:
            self.stored.append(more.stored)

    def as_noise(self, new: Listing, step: Callable[[], None]) -> dict[str, Noise]:
        """Run, and return each quantity's floors. Other settings would hide a real change."""
        self.run({}, step)
        tallies, paired = self.found.tallies, self.found.paired
        weights = [(ours.origin.weights, theirs.origin.weights) for ours, theirs in self.pairs]
        shifted = [n for n, own in tallies.items() if judging.has_shifted(own, Noise())]
        flipped = [name for name, own in tallies.items() if judging.flips_too_often(name, own)]
        if _files(self.new) & (_files(self.old) | _files(new)):
            cause = "it holds the very same files as one of the sides"
        elif not paired:
            cause = "no event of the two could be paired"
        elif any(ours.version != theirs.version for ours, theirs in self.stored):
            cause = "another release of SPINE made it"
        elif any(ours and theirs and ours != theirs for ours, theirs in weights):
            cause = "it was made with other weights"
        elif shifted:
            cause = f"{formatting.some(shifted)} moved one way, which noise does not do"
        elif flipped:
            cause = f"{flipped[0]} differs in too many particles for noise"
        else:
            measured = {name: own for name, own in tallies.items() if own.sums.compared}
            return {name: judging.noise_of(own, paired) for name, own in measured.items()}
        raise SetupError(
            f"{self.new.path} cannot serve as a second run of {self.old.path}: {cause}. "
            "Run the old settings again on some of the same files, or compare with no rerun."
        )

    def result(self, noises: Mapping[str, Noise], control: "_Pass | None") -> Comparison:
        found = self.found
        quantities = judging.judge(found.tallies, noises, found.paired, self.in_one_file)
        fields = [replace(change, files=files) for change, files in found.fields.items()]
        fields.sort(key=lambda change: (change.change, change.name, str(change)))
        has_moved = any(quantity.changed for quantity in quantities)
        causes: dict[Reason, object] = {
            "broken": found.broken,
            "quantities": has_moved,
            "only_old": found.lone_old,
            "fields": any(map(_matters, fields)),
            "fixed": found.fixed,
            "only_new": found.lone_new,
        }
        reasons = [reason for reason, holds in causes.items() if holds]

        paired_verdict: Verdict = "equivalent" if found.changed else "identical"
        if has_moved:
            paired_verdict = "different"
        elif not found.tallies:
            paired_verdict = "not_comparable"
        verdict = paired_verdict
        if reasons:
            verdict = "different"
        elif any(row.why != "unfinished" for row in found.left_out):
            verdict = "not_comparable"
        elif fields and verdict == "identical":
            verdict = "equivalent"

        left_out = sorted(found.left_out, key=lambda row: row.file)
        if control:
            damaged = (row for row in control.found.left_out if row.why == "damaged")
            left_out += [replace(row, side="rerun") for row in damaged if row.side != "old"]
        return Comparison(
            format=FORMAT,
            verdict=verdict,
            paired_verdict=paired_verdict,
            reasons=reasons,
            old=_side(self.old, [ours for ours, _ in self.stored]),
            new=_side(self.new, [theirs for _, theirs in self.stored]),
            rerun=str(control.new.path) if control else None,
            files=FileCounts(len(self.stored), self.total),
            events=EventCounts(
                found.paired, found.changed, found.beyond_noise, found.only_old, found.only_new
            ),
            left_out=left_out,
            fixed=found.fixed,
            broken=found.broken,
            only_old=found.lone_old,
            only_new=found.lone_new,
            quantities=quantities,
            fields=fields,
            most_changed=found.most_changed,
            same_files=sum(
                os.path.realpath(ours.path) == os.path.realpath(theirs.path)
                for ours, theirs in self.pairs
            ),
        )


def _files(listing: Listing) -> set[Stamp]:
    """Return what tells its files from others, whatever the paths or links that lead to them."""
    return {own for output in listing.outputs if (own := stamp(output.path))}


def _matters(change: FieldChange) -> bool:
    """Say whether some of an event's values could not be compared."""
    return change.change != "type" and change.name not in BOOKKEEPING


def _why_left_out(old: ListedOutput | None, new: ListedOutput | None) -> Iterator[LeftOut]:
    if old and new and old.problem == new.problem and old.problem:
        yield LeftOut(new.name, "both", *old.problem)
        return
    both: tuple[tuple[Literal["old", "new"], ListedOutput | None, ListedOutput | None], ...]
    both = ("old", old, new), ("new", new, old)
    for side, output, other in both:
        if output and output.problem:
            yield LeftOut(output.name, side, *output.problem)
        elif output and not other:
            yield LeftOut(output.name, side, "unmatched", "")


def _blame(pair: _Pair, died: isolated.Died) -> list[LeftOut]:
    """Read each file of a pair alone, to find the one that crashed or hung the reader."""

    def read(output: ListedOutput) -> sides.Problem | None:
        try:
            file_pair.read_through(output)
        except sides.READ_ERRORS as error:
            return sides.damage(output, error)
        return None

    old, new = (
        output._replace(
            problem=sides.damage(output, result) if isinstance(result, isolated.Died) else result
        )
        for output, result in zip(pair, list(isolated.results(read, pair)), strict=True)
    )
    return list(_why_left_out(old, new)) or [LeftOut(new.name, "both", *sides.damage(new, died))]


def _side(listing: Listing, stored: list[Stored]) -> Side:
    events = sum(own.events for own in stored)
    times = [own.seconds_per_event for own in stored if own.events]
    seconds = sum((own.seconds_per_event or 0) * own.events for own in stored)
    return Side(
        path=str(listing.path),
        kind=listing.kind,
        files=len(listing.outputs),
        events=events,
        versions=sorted({own.version for own in stored if own.version}),
        bytes_per_event=sum(own.size for own in stored) / events if events else None,
        seconds_per_event=seconds / events if events and all(times) else None,
    )
