"""What is found and what is passed over, on made-up events that SPINE's own writer stored."""

import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

from formats import test_spine_hdf5 as every_kind
from kit import made_up
from kit.made_up import events, jitter, write
from spineboard import SpineboardError
from spineboard.comparison import display, file_pair, histograms
from spineboard.comparison.histograms import Sketch
from spineboard.formats.spine_hdf5 import Slice, merge

EVENTS = 200
FEW = range(12)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return write(tmp_path_factory.mktemp("old") / "old.h5", events(range(EVENTS)), 2)


@pytest.fixture(scope="module")
def few(old):
    merge([Slice(old, 0, len(FEW))], old.with_name("few.h5"))
    return old.with_name("few.h5")


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new.h5"


def edited(source, target, edit, key="reco_particles"):
    """Copy a file, and let a function edit its objects, given the event of each."""
    shutil.copy(source, target)
    with h5py.File(target, "r+") as file:
        group = file[f"products/{key}"]
        rows, counts = group["fixed"][:], np.diff(group["event_offsets"][:])
        edit(rows, np.repeat(np.arange(len(counts)), counts))
        group["fixed"][:] = rows
    return target


def spliced(old, target, changes):
    """Copy `old`, with a change to each of some events."""
    own = [made_up.event(number, change) for number, change in changes.items()]
    other, slices, start = write(target.with_suffix(".few"), own, 2), [], 0
    for place, number in enumerate(changes):
        slices += [Slice(old, start, number), Slice(other, place, place + 1)]
        start = number + 1
    merge([*slices, Slice(old, start, EVENTS)], target)
    return target


def changed(result):
    return {quantity.name: quantity for quantity in result.quantities if quantity.changed}


@pytest.mark.slow
@pytest.mark.parametrize("count", [30, pytest.param(EVENTS, marks=pytest.mark.extended)])
@pytest.mark.parametrize(
    ("fault", "first", "shift"),
    [
        (made_up.more_energy, "reco_particles.*ke", 0.02),
        (made_up.lengths_in_mm, "reco_particles.length", 9),
        (made_up.dead_module, "points.count", None),
        (made_up.nothing, "points.count", -1),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_found_and_named_first(compare, old, new, fault, first, shift, count):
    merge([Slice(old, 0, count)], before := new.with_name("old.h5"))
    result = compare(before, jitter(write(new, events(range(count), fault), 2), _rng()))
    assert (result.verdict, result.reasons, result.exit_status) == ("different", ["quantities"], 1)
    start, _, end = first.partition("*")
    named = result.quantities[0]
    assert named.changed and named.name.startswith(start) and named.name.endswith(end or first)
    if shift:
        assert (named.how, named.shift) == ("shift", pytest.approx(shift, rel=1e-3))
    if fault is made_up.dead_module:
        modules = changed(result)["reco_particles.module_ids"]
        assert (modules.label, modules.new_mean) == ("2", 0)
    if fault is made_up.lengths_in_mm:
        assert list(changed(result)) == [first]


def test_one_particle_in_a_hundred_of_another_type_is_found_and_named_first(compare, old, new):
    def retype(rows, _):
        rows["pid"][::100] = (rows["pid"][::100] + 1) % 5
        rows["mass"][::100] += 100

    first = compare(old, jitter(edited(old, new, retype), _rng())).quantities[0]
    assert (first.name, first.how, first.events) == ("reco_particles.pid", "scatter", 21)
    assert first.moved == pytest.approx(0.01, abs=1e-3)


def _rng(seed=0):
    return np.random.default_rng(seed)


def test_rounding_and_a_few_flipped_decisions_are_noise(compare, old, new):
    flipped = [3, 50, 51, 120, 190]
    result = compare(old, jitter(spliced(old, new, dict.fromkeys(flipped, made_up.flip)), _rng()))
    assert (result.verdict, result.exit_status, changed(result)) == ("equivalent", 0, {})
    assert (result.events.changed, result.events.beyond_noise) == (EVENTS, len(flipped))
    assert sorted(event.event for event in result.most_changed) == flipped


@pytest.mark.parametrize("lite", [False, True], ids=["full", "lite"])
def test_objects_in_another_order_with_other_ids_are_the_same(compare, tmp_path, new, lite):
    old = write(tmp_path / "old.h5", events(FEW), lite=lite)
    result = compare(old, write(new, events(FEW, order=_rng()), 2, lite=lite))
    assert (result.verdict, result.events.beyond_noise) == ("equivalent", 0)


def test_a_change_that_leaves_the_distribution_alone_is_found(compare, old, new):
    def swap(rows, _):
        rows["start_dedx"] = rows["start_dedx"][::-1]

    (quantity,) = changed(compare(old, edited(old, new, swap))).values()
    assert (quantity.name, quantity.how) == ("reco_particles.start_dedx", "scatter")
    assert quantity.shift == pytest.approx(0) and quantity.histogram.old == quantity.histogram.new


def test_a_trivial_shift_is_not_a_difference_unless_a_rerun_shows_less_noise(
    compare, old, new, tmp_path
):
    def scale(rows, _):
        rows["calo_ke"] *= 1.002

    edited(old, new, scale)
    assert compare(old, new).verdict == "equivalent"
    rerun = jitter(shutil.copy(old, tmp_path / "rerun.h5"), _rng())
    result = compare(old, new, rerun=rerun)
    assert (result.quantities[0].name, result.rerun) == ("reco_particles.calo_ke", str(rerun))
    assert (result.verdict, result.quantities[0].shift_floor) == ("different", 1e-4)


def test_a_noisy_rerun_raises_the_floor_and_one_of_other_settings_is_refused(
    compare, old, tmp_path
):
    new, rerun = (
        jitter(shutil.copy(old, tmp_path / f"{seed}.h5"), _rng(seed), 5e-3) for seed in (1, 2)
    )
    assert compare(old, new).verdict == "different"
    assert compare(old, new, rerun=rerun).verdict == "equivalent"

    def scale(rows, _):
        rows["length"] *= 1.02

    with pytest.raises(SpineboardError, match=r"reco_particles\.length moved one way"):
        compare(old, new, rerun=edited(old, rerun, scale))


def test_a_shift_is_seen_through_a_wild_value_and_a_noisy_rerun(compare, old, new, tmp_path):
    def wild(rows, _):
        rows["start_dedx"][5] = 1e30

    def scale(rows, _):
        rows["start_dedx"] *= 1.01

    before = edited(old, tmp_path / "old.h5", wild)
    rerun = jitter(shutil.copy(before, tmp_path / "rerun.h5"), _rng(1), 1e-2)
    result = compare(before, jitter(edited(before, new, scale), _rng(2), 1e-2), rerun=rerun)
    quantity = changed(result)["reco_particles.start_dedx"]
    assert (quantity.how, quantity.typical_shift) == ("shift", pytest.approx(0.01, rel=0.1))
    assert quantity.tolerance > 0.01 and quantity.histogram.edges[-1] < 100


def test_with_no_rounding_at_all_a_few_events_are_enough(compare, few, new):
    def retype(rows, owners):
        rows["pid"][np.flatnonzero(owners == 2)[:2]] = 5
        rows["pid"][np.flatnonzero(owners == 7)[:3]] = 5

    assert list(changed(compare(few, edited(few, new, retype)))) == ["reco_particles.pid"]
    assert compare(few, jitter(new, _rng())).verdict == "equivalent"


def test_a_rerun_that_is_a_side_or_flips_too_much_is_refused(compare, old, new, tmp_path):
    def shuffle(rows, _):
        rows["pid"] = _rng().permutation(rows["pid"])

    edited(old, new, shuffle)
    copy = shutil.copy(new, tmp_path / "copy.h5")
    for rerun, cause in (old, "same files"), (new, "same files"), (copy, "pid differs"):
        with pytest.raises(SpineboardError, match=cause):
            compare(old, new, rerun=rerun)


def test_rounding_passes_beside_a_rerun_that_shows_none(compare, few, new, tmp_path):
    rerun = shutil.copy(few, tmp_path / "rerun.h5")
    assert compare(few, jitter(shutil.copy(few, new), _rng()), rerun=rerun).verdict == "equivalent"


def test_a_time_is_judged_by_the_spread_of_times(compare, few, new, tmp_path):
    def at(start):
        def stamp(rows, owners):
            rows["time_abs"] = start + 1.2 * owners

        return stamp

    before = edited(few, tmp_path / "old.h5", at(1.7e9), "flashes")
    result = compare(before, edited(few, new, at(1.7e9 + 1), "flashes"))
    assert list(changed(result)) == ["flashes.time_abs"]


@pytest.mark.parametrize("harm", ["scaled", "retyped", "unset"])
def test_one_large_event_may_not_change_throughout(compare, tmp_path, new, harm):
    products = [made_up.event(99, particles=40), *events(range(7))]
    old = write(tmp_path / "old.h5", products, 2)

    def edit(rows, owners):
        own = np.flatnonzero(owners == 0)
        if harm == "scaled":
            rows["calo_ke"][own[:-10]] *= 1.2
        elif harm == "retyped":
            rows["pid"][own[:-10]] = 5
        else:
            rows["calo_ke"][own[np.argsort(rows["calo_ke"][own])[-12:]]] = np.nan

    first = compare(old, jitter(edited(old, new, edit), _rng())).quantities[0]
    assert first.name.split(".")[1] in ("calo_ke", "pid") and first.how == "outliers"


def test_a_directions_part_is_judged_by_its_length_and_a_score_by_one(compare, few, new, tmp_path):
    def near_zero(noise):
        def edit(rows, _):
            rows["start_dir"] = [1, 0, 0] + 1e-5 * noise * _rng().normal(size=(len(rows), 3))
            rows["pid_scores"][:, 5] = 1e-4 * (1 + 0.1 * noise * _rng().normal(size=len(rows)))

        return edit

    before = edited(few, tmp_path / "old.h5", near_zero(0))
    assert compare(before, edited(few, new, near_zero(1))).verdict == "equivalent"


def test_what_no_network_makes_is_held_to_rounding(compare, few, new):
    def brighter(rows, _):
        rows["total_pe"][3] *= 1.002

    result = compare(few, jitter(edited(few, new, brighter, "flashes"), _rng()))
    assert list(changed(result)) == ["flashes.total_pe"]


def test_a_small_change_of_gain_is_found(compare, few, new):
    with h5py.File(shutil.copy(few, new), "r+") as file:
        file["products/depositions/values"][:] *= 1.004
    assert compare(few, new).quantities[0].changed


def test_a_quiet_rerun_hides_nothing_that_the_default_finds(compare, old, few, new, tmp_path):
    def retype(rows, _):
        rows["pid"][::100] = (rows["pid"][::100] + 1) % 5

    rerun = jitter(shutil.copy(few, tmp_path / "rerun.h5"), _rng(1))
    result = compare(old, jitter(edited(old, new, retype), _rng()), rerun=rerun)
    assert list(changed(result)) == ["reco_particles.pid"]


def test_with_no_rounding_at_all_no_hits_may_move(compare, few, new):
    with h5py.File(shutil.copy(few, new), "r+") as file:
        file["products/points/values"][:6, 0] += 30
    assert list(changed(compare(few, new))) == ["points[0]"]


def test_one_flipped_type_may_rule_its_events_energy(compare, few, new, tmp_path):
    def with_energy(ke):
        def edit(rows, owners):
            rows["ke"][owners == 2] = 0.1
            rows["ke"][np.argmax(owners == 2)] = ke

        return edit

    before = edited(few, tmp_path / "old.h5", with_energy(50))
    after = jitter(edited(few, new, with_energy(1)), _rng())
    assert compare(before, after).verdict == "equivalent"


def test_the_typical_shift_is_the_mean_of_the_events_changes(compare, few, new):
    def quarter(rows, owners):
        rows["start_dedx"][owners < 3] *= 0.01

    (quantity,) = changed(compare(few, edited(few, new, quarter))).values()
    assert quantity.typical_shift == pytest.approx(-0.99 * 3 / len(FEW))


def test_the_share_left_unset_is_a_quantity(compare, old, new):
    def unset(rows, _):
        rows["calo_ke"][::10] = np.nan

    first = compare(old, edited(old, new, unset)).quantities[0]
    assert (first.name, first.changed) == ("reco_particles.calo_ke.unset", True)
    assert (first.old_mean, first.new_mean) == (0, pytest.approx(0.1, abs=1e-3))


def test_one_wild_value_is_a_difference(compare, old, new):
    def wild(rows, owners):
        rows["vertex"][np.argmax(owners == 77), 1] = 1e9

    result = compare(old, edited(old, new, wild, "reco_interactions"))
    assert {name: own.how for name, own in changed(result).items()} == {
        "reco_interactions.vertex[1]": "outliers"
    }
    assert [event.event for event in result.most_changed] == [77]


@pytest.mark.parametrize(
    "change", [made_up.nothing, lambda drawn, _: [replace(s, energy_scale=3) for s in drawn]]
)
def test_a_gross_change_in_one_event_is_a_difference(compare, old, new, change):
    result = compare(old, spliced(old, new, {77: change}))
    assert (result.verdict, result.quantities[0].how) == ("different", "outliers")
    (event,) = result.most_changed
    assert (event.event, event.old.entry, event.new.path) == (77, 77, str(new))
    drawn, expected = display.read(event.old), made_up.sketches(77)
    assert np.bincount(drawn.particle).tolist() == [len(sketch.points) for sketch in expected]
    assert (len(drawn.types), drawn.hits[0, 3]) == (
        len(expected),
        pytest.approx(expected[0].charges[0]),
    )


def test_too_few_events_for_a_test_pass_no_change(compare, tmp_path, new):
    old = write(tmp_path / "old.h5", events([4]))
    assert compare(old, write(new, events([4], made_up.more_energy))).verdict == "different"


def test_one_bad_file_is_not_drowned_by_many_good_ones(compare, old, few, tmp_path, monkeypatch):
    # Ten times the default floor stands in for ten times as many good files.
    monkeypatch.setattr("spineboard.comparison.tally._SHARE_OF_OBJECTS", 0.05)
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        for name, source in {"a": old, "b": old, "c": few}.items():
            shutil.copy(source, tmp_path / side / f"{name}.h5")

    def swap(rows, _):
        rows["start_dedx"] *= 1 + 0.05 * _rng().choice([-1, 1], len(rows))

    edited(few, tmp_path / "new/c.h5", swap)
    result = compare(tmp_path / "old", tmp_path / "new")
    assert [own.how for own in changed(result).values()] == ["outliers"]
    assert {event.file for event in result.most_changed} == {"c.h5"}


def test_blocks_add_up_to_the_whole(compare, few, new, monkeypatch):
    write(new, events(FEW, made_up.more_energy))
    whole = compare(few, new)
    monkeypatch.setattr(file_pair, "_BLOCK_BYTES", 400_000)
    blocks = compare(few, new)
    assert (blocks.events, changed(blocks).keys()) == (whole.events, changed(whole).keys())
    for name, quantity in changed(blocks).items():
        assert quantity.histogram == changed(whole)[name].histogram
        assert quantity.new_mean == pytest.approx(changed(whole)[name].new_mean)


def _of_every_kind(path, version, edit=lambda event: None):
    products = [every_kind.event(entry, 1) for entry in range(every_kind.EVENTS)]
    edit(products[5])
    return every_kind.write(path, products, version)


EDITS = {
    "text": lambda event: event.update(name="other"),
    "array": lambda event: event["points"].__setitem__(
        (2, 1), np.nextafter(event["points"][2, 1], 2)
    ),
    "list": lambda event: event["clusters"][1].__setitem__(0, 99),
    "list of unequal widths": lambda event: event["layers"][1].__setitem__((0, 3), 0.5),
    "field": lambda event: setattr(event["reco_particles"][1], "is_primary", True),
    "field of text": lambda event: setattr(event["reco_particles"][1], "units", "px"),
    "field of varying length": lambda event: event["reco_particles"][2].index.__setitem__(1, 0),
}


@pytest.mark.parametrize("version", [2, pytest.param(1, marks=pytest.mark.extended)])
def test_identical_means_every_stored_value_in_either_format(compare, tmp_path, new, version):
    old = _of_every_kind(tmp_path / "old.h5", 3 - version)
    same = compare(old, _of_every_kind(new, version))
    assert (same.verdict, same.fields, same.events.paired) == ("identical", [], 8)
    for name, edit in EDITS.items():
        new.unlink()
        result = compare(old, _of_every_kind(new, version, edit))
        assert (result.verdict != "identical", result.events.changed) == (True, 1), name


def test_fields_that_came_went_or_changed_are_named(compare, tmp_path, new):
    def store(path, **more):
        return write(path, [event | more for event in events(range(3))])

    old = store(tmp_path / "old.h5", a=np.ones(2), b=np.ones(2), c=np.ones((2, 3)))
    result = compare(old, store(new, b=np.ones(2, "f4"), c=np.ones((2, 4)), d=np.ones(2, int)))
    assert [(f.name, f.change, f.old_type, f.new_type) for f in result.fields] == [
        ("d", "came", None, "int64"),
        ("c", "incomparable", "float64[3]", "float64[4]"),
        ("b", "type", "float64", "float32"),
        ("a", "went", "float64", None),
    ]
    assert (result.verdict, result.reasons) == ("different", ["fields"])
    store(new, a=np.ones(2), b=np.ones(2, "f4"), c=np.ones((2, 3)))
    assert compare(old, new).verdict == "equivalent"


@pytest.mark.parametrize("seed", range(12))
def test_a_histogram_is_that_of_the_values_themselves(seed):
    rng = _rng(seed)
    draw = [
        lambda: rng.lognormal(3, 2, 5000),
        lambda: rng.normal(rng.choice([0, 1300, -268]), 30, 5000),
        lambda: rng.poisson(rng.choice([2, 90]), 5000) - 1,
        lambda: np.ceil(rng.lognormal(4, 1.5, 5000)),
    ][seed % 4]
    old, new = draw().astype(np.float32), draw().astype(np.float32)
    found = histograms.of_numbers(Sketch.of(old[:99]).joined(Sketch.of(old[99:])), Sketch.of(new))
    expected = np.histogram(old, [-np.inf, *found.edges, np.inf])[0].tolist()
    assert [found.old_outside[0], *found.old, found.old_outside[1]] == expected
    assert sum(found.new) > 0.98 * len(new) and 5 < len(found.old) <= 64
