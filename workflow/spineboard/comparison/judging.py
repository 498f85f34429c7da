"""Say which quantities changed, and rank them. Every test counts events, never objects.

A quantity must pass both a test and a floor on its size, in one of three ways:

1. shift: more events' means move one way than chance allows, and they move past a floor.
2. scatter: more events have moved values than noise gives, and more values moved than may.
3. outliers: some events changed grossly, or one file shows scatter by itself.
"""

import math
from collections.abc import Collection, Mapping

from spineboard.comparison import fields, histograms
from spineboard.comparison.result import Change, Quantity
from spineboard.comparison.tally import TOLERANCES, Noise, QuantityTally, Sums, noise_for

# With no rerun, this share of the decisions about objects is taken to flip.
_FLIPS = 1e-3
_MOST_CHANCE, _MOST_MEASURED_CHANCE = 0.25, 0.4
# The level of each test. There are hundreds of quantities, but a flip moves many of them together.
_SHIFT_LEVEL, _SCATTER_LEVEL, _GROSS_LEVEL = 1e-5, 1e-3, 1e-2
# One file of many must stand out by more.
_FILE_FACTOR, _FILE_LEVEL = 4, 1e-9
# A rerun's floor is this many times what it shows, at a tolerance that nearly all its values keep.
_MARGIN, _MOST_MOVED, _NOISIER_LEVEL = 2, 0.05, 0.05
# No noise moves more than this share of the values.
_MOST_NOISE = 0.5
_FEWEST_MOVED, _FEWEST_FLIPS_TO_REFUSE = 5, 20


def _at_least(count: float, trials: float, chance: float) -> float:
    """Return the binomial chance of this many events or more."""
    if count < 1:
        return 1.0
    from scipy.special import bdtrc

    return float(bdtrc(count - 1, int(trials), chance))


def _one_way(sums: Sums) -> float:
    """Return the sign test's p-value."""
    return 2 * _at_least(max(sums.up, sums.down), sums.up + sums.down, 0.5)


def _usual_chance(sums: Sums) -> float:
    """Return the default chance that noise makes an event notable."""
    return min(_FLIPS * sums.objects / sums.events, _MOST_CHANCE)


def _scatter(sums: Sums, noise: Noise) -> float:
    """Return the chance that noise makes so many events notable."""
    return _at_least(sums.notable, sums.events, noise.chance or _usual_chance(sums))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _ratio(top: float, bottom: float) -> float | None:
    return _finite(top / bottom) if bottom else None


def _shift(sums: Sums) -> float | None:
    if not (sums.old_count and sums.new_count):
        return None
    gap = sums.new_sum / sums.new_count - sums.old_sum / sums.old_count
    return _ratio(gap, sums.old_magnitude / sums.old_count) if gap else 0.0


def _drift(sums: Sums) -> float | None:
    """Return the events' mean shift, each bounded so that no wild value hides or makes one."""
    drift = _ratio(sums.drift, sums.with_means)
    return None if drift is None else _ratio(2 * drift, 1 - drift)


def has_shifted(tally: QuantityTally, noise: Noise) -> bool:
    """Say whether the events' means have moved, as no noise would move them."""
    shift = _drift(tally.sums)
    is_large = shift is None or abs(shift) > noise.shift_floor
    return tally.kind in ("count", "value") and is_large and _one_way(tally.sums) < _SHIFT_LEVEL


def stands_out(sums: Sums, noise: Noise) -> bool:
    """Say whether one file shows a change that the many others would drown."""
    floor = min(_FILE_FACTOR * sums.floor, _MOST_NOISE * sums.compared)
    return sums.moved > floor and _scatter(sums, noise) < _FILE_LEVEL


def _how(
    tally: QuantityTally, noise: Noise, paired: int, is_outlier: bool, exact: bool
) -> Change | None:
    sums = tally.sums
    if has_shifted(tally, noise):
        return "shift"
    if sums.moved > sums.floor:
        # Too few events for a test are no reason to pass a change in most of what there is.
        is_most = sums.moved >= _MOST_NOISE * sums.compared and sums.notable >= min(3, paired / 2)
        # Decisions flip because of rounding. Where there is none, they need no test.
        is_no_flip = exact and sums.moved >= _FEWEST_MOVED
        if is_most or is_no_flip or _scatter(sums, noise) < _SCATTER_LEVEL:
            is_one_way = abs(sums.up - sums.down) > 0.8 * max(sums.touched, sums.up + sums.down)
            return "shift" if is_one_way else "scatter"
    if is_outlier or _at_least(sums.gross, paired, noise.gross) < _GROSS_LEVEL:
        return "outliers"
    return None


def flips_too_often(name: str, tally: QuantityTally) -> bool:
    """Say whether more decisions about particles differ than any GPU would flip."""
    sums = tally.sums
    is_decision = tally.kind == "category" and name.startswith("reco_particles.")
    return is_decision and sums.moved > max(_MOST_MOVED * sums.compared, _FEWEST_FLIPS_TO_REFUSE)


def noise_of(tally: QuantityTally, paired: int) -> Noise:
    """Return the floors that a second run of the same settings sets."""
    sums = tally.sums
    # What is left at the widest tolerance is flipped decisions. The rest is rounding.
    rounding = (tally.ladder[:, 0] - tally.ladder[-1, 0]) / sums.compared
    step = int((rounding > _MOST_MOVED).sum())
    if rounding[step] > _FLIPS:
        # The next one holds its tail too.
        step += 1
    tolerance, (values, events) = TOLERANCES[step], tally.ladder[step].tolist()
    # What was seen a few times, or never, may by chance be commoner than it seems.
    likely = events + 1 + math.sqrt(events)
    chance = min(_MARGIN * likely / sums.events, _MOST_MEASURED_CHANCE)
    gross = min(max(Noise().gross, _MARGIN * sums.gross / paired), _MOST_NOISE)
    usual = _usual_chance(sums)
    if chance > usual and _at_least(events, sums.events, usual) > _NOISIER_LEVEL:
        # The rerun is too small to show less noise than the default, and does not show more.
        return Noise(tolerance, gross=gross)
    return Noise(tolerance, min(_MARGIN * (values + 1) / sums.compared, _MOST_NOISE), chance, gross)


def _is_worth_listing(tally: QuantityTally) -> bool:
    """Leave out what is never there, and the count of what is always there once."""
    sums = tally.sums
    if tally.kind in ("unset", "count") and not sums.moved:
        is_single = tally.kind == "count" and tally.sketches[0].values.tolist() == [1]
        return bool(sums.old_sum or sums.new_sum) and not is_single
    return bool(sums.old_count or sums.new_count)


def _quantity(name: str, tally: QuantityTally, noise: Noise, how: Change | None) -> Quantity:
    sums, label, histogram = tally.sums, None, None
    if tally.labels:
        old, new = tally.labels
        histogram = histograms.of_labels(old, new)
        label = max(old, key=lambda label: (abs(new[label] - old[label]), old[label]))
        sums = sums._replace(old_sum=old[label], new_sum=new[label], old_magnitude=old[label])
    elif tally.sketches:
        histogram = histograms.of_numbers(*tally.sketches)
    return Quantity(
        name=name,
        kind=tally.kind,
        label=label,
        old_mean=_ratio(sums.old_sum, sums.old_count),
        new_mean=_ratio(sums.new_sum, sums.new_count),
        shift=_shift(sums),
        typical_shift=_ratio(sums.relative, sums.with_means) if tally.sketches else None,
        changed=how is not None,
        how=how,
        moved=_ratio(sums.moved, sums.compared) or 0.0,
        events=int(sums.touched),
        shift_floor=noise.shift_floor,
        tolerance=noise.tolerance,
        moved_floor=_ratio(sums.floor, sums.compared) or 0.0,
        histogram=histogram,
    )


def judge(
    tallies: Mapping[str, QuantityTally],
    noises: Mapping[str, Noise],
    paired: int,
    in_one_file: Collection[str],
) -> list[Quantity]:
    """Return the quantities, with the likeliest cause first.

    A cause reaches about as many events as its effects do, and comes earlier in the reconstruction.
    """
    exact = all(own.sums.rounded <= _MOST_MOVED * own.sums.compared for own in tallies.values())
    quantities = []
    for name, tally in tallies.items():
        if _is_worth_listing(tally):
            noise = noise_for(name, noises)
            # With no rounding, nothing excuses hits that have moved.
            has_moved = exact and fields.is_of_hits(name) and tally.sums.moved >= _FEWEST_MOVED
            how = _how(tally, noise, paired, has_moved or name in in_one_file, exact)
            quantities.append(_quantity(name, tally, noise, how))
    widest = max((quantity.events for quantity in quantities if quantity.changed), default=0)

    def rank(quantity: Quantity) -> tuple[object, ...]:
        tally = tallies[quantity.name]
        is_narrow = 3 * quantity.events < widest or not quantity.events
        size = _ratio(tally.sums.distance, tally.sums.compared) or 0
        return not quantity.changed, is_narrow, tally.depth, -size, quantity.name

    return sorted(quantities, key=rank)
