"""Which events and files are paired, and what is left out."""

import os
import shutil
import signal
import subprocess
import sys
import time

import h5py
import pytest
from spine.data import RunInfo, Trigger

from kit import made_up
from kit.made_up import events, write
from spineboard import SpineboardError
from spineboard.comparison.result import EventCounts, FileCounts
from spineboard.core import isolated
from spineboard.formats import record
from spineboard.formats.spine_hdf5.columns import ColumnReader

OLD, NEW = [0, 1, 3, 4, 5], [0, 2, 3, 4, 5, 6]
SMALL = {"particles": 2}


@pytest.fixture
def pair(compare, tmp_path):
    def run(old, new, **options):
        paths = write(tmp_path / "a.h5", old, **options), write(tmp_path / "b.h5", new, **options)
        return compare(*paths)

    return run


def made(numbers, *changes, **products):
    """Return small events. Each keyword makes a product from the event's number."""
    own = zip(numbers, events(numbers, *changes, **SMALL), strict=True)
    return [event | {key: make(n) for key, make in products.items()} for n, event in own]


def left_out(result):
    return [(row.file, row.side, row.why) for row in result.left_out]


NO_IDS = {"run_info": lambda _: RunInfo(run=0, subrun=0, event=0), "trigger": lambda _: Trigger()}


@pytest.mark.parametrize("lite", [False, True], ids=["full", "lite"])
def test_events_are_paired_across_gaps_and_in_any_order(pair, lite):
    result = pair(made(OLD), made(NEW[::-1]), lite=lite)
    assert result.events == EventCounts(4, changed=0, beyond_noise=0, only_old=1, only_new=2)
    assert [(event.event, event.entry) for event in result.only_old] == [(1, 1)]
    assert (result.verdict, result.paired_verdict) == ("different", "identical")
    assert [(field.name, field.change) for field in result.fields] == [("index", "renumbered")]


def test_triggers_tell_apart_events_whose_numbers_repeat(pair):
    repeats = {"run_info": lambda number: RunInfo(run=0, subrun=0, event=number // 2)}
    result = pair(made(OLD, **repeats), made(NEW, **repeats))
    assert (result.events.paired, result.events.changed) == (4, 0)


@pytest.mark.parametrize(
    "converter",
    [
        {"run_info": lambda number: RunInfo(run=7, subrun=0, event=number + 1)},
        {"trigger": lambda n: Trigger(id=n, time_s=made_up.FIRST_TIME + 3 * n + 1, time_ns=5)},
    ],
    ids=["other numbers", "other times"],
)
def test_another_converters_events_are_paired(pair, converter):
    result = pair(made(OLD), made(NEW, **converter))
    assert result.events.paired == 4
    moved = {quantity.name.split(".")[0] for quantity in result.quantities if quantity.moved}
    assert moved == converter.keys()


def test_events_with_no_ids_are_paired_by_their_hits(pair):
    result = pair(made(OLD, **NO_IDS), made([0, 3, 4, 5], made_up.more_energy, **NO_IDS))
    assert (result.events.paired, result.events.only_old, result.left_out) == (4, 1, [])
    assert result.quantities[0].shift == pytest.approx(0.02)


def test_position_alone_pairs_nothing(pair):
    result = pair(made(OLD, **NO_IDS), made(OLD, made_up.more_energy, **NO_IDS), lite=True)
    assert (result.verdict, result.exit_status, result.events.paired) == ("not_comparable", 2, 0)
    assert left_out(result) == [("b.h5", "both", "no_identity")]
    assert pair(made(OLD, **NO_IDS), made(OLD, **NO_IDS), lite=True).verdict == "identical"


def test_events_in_doubt_keep_the_rest_from_passing(pair):
    result = pair(made([0, 1, 2], **NO_IDS), made([0, 3, 4], **NO_IDS))
    assert (result.verdict, result.events.paired) == ("not_comparable", 1)


def test_two_files_that_only_number_their_events_alike_are_not_paired(pair):
    from_zero = {
        "run_info": lambda number: RunInfo(run=0, subrun=0, event=number - 100),
        "trigger": lambda n: Trigger(id=n - 100, time_s=made_up.FIRST_TIME + 3 * n, time_ns=0),
    }
    result = pair(made(range(3)), made(range(100, 103), **from_zero))
    assert (result.verdict, left_out(result)) == ("not_comparable", [("b.h5", "both", "unmatched")])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    for number, name in enumerate(["a.h5", "night/a.h5", "night/b.hdf5"]):
        write(folder / name, made(range(10 * number, 10 * number + 4)), 1 + number % 2)
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "it's [a] cöpy")


def test_files_are_paired_by_name_and_else_by_their_events(compare, original, copy):
    (copy / "night/b.hdf5").rename(copy / "renamed.h5")
    with h5py.File(copy / "other.h5", "w") as file:
        file["segments"] = [1]
    (copy / "tmp/spineboard").mkdir(parents=True)
    shutil.copy(copy / "a.h5", copy / "tmp/spineboard/part.h5")
    steps = []
    result = compare(original, copy, progress=lambda *step: steps.append(step))
    assert (result.verdict, result.files) == ("identical", FileCounts(3, 3))
    assert steps == [(0, 3), (1, 3), (2, 3), (3, 3)]
    single = compare(original, copy / "renamed.h5")
    assert (single.verdict, single.files) == ("identical", FileCounts(1, 3))
    (copy / "a.h5").unlink()
    result = compare(original, copy)
    assert (result.verdict, left_out(result)) == ("not_comparable", [("a.h5", "old", "unmatched")])


def _rot(path):
    record.add_seal(path)
    with h5py.File(path) as file:
        start = file["products/points/values"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as stream:
        stream.seek(start)
        stream.write(b"\1")


def _unfinished(path):
    with h5py.File(path, "r+") as file:
        file["info"].attrs["complete"] = False


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 30_000),
        lambda path: path.write_bytes(bytes(100) + path.read_bytes()[100:]),
        lambda path: (path.unlink(), path.symlink_to("gone")),
        lambda path: (path.unlink(), os.mkfifo(path)),
        _unfinished,
        _rot,
    ],
)
def test_a_damaged_file_is_named_and_never_passes(compare, original, copy, harm):
    harm(copy / "night/a.h5")
    result = compare(copy, original)
    assert left_out(result) == [("night/a.h5", "old", "damaged")]
    assert str(copy / "night/a.h5") in result.left_out[0].detail
    assert (result.verdict, result.paired_verdict) == ("not_comparable", "identical")
    assert (result.files, result.events.paired) == (FileCounts(2, 3), 8)


@pytest.mark.parametrize(
    "stop",
    [lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: time.sleep(60)],
    ids=["dies", "hangs"],
)
def test_a_file_that_stops_the_reader_is_named(compare, original, copy, monkeypatch, stop):
    """The reader's death is a stand-in for one inside HDF5."""
    read = ColumnReader.read

    def stopping(self, entries, only=None):
        if only is None and self.path == copy / "a.h5":
            stop()
        return read(self, entries, only)

    monkeypatch.setattr(ColumnReader, "read", stopping)
    monkeypatch.setattr(isolated, "_LOOK_SECONDS", 0.1)
    monkeypatch.setattr(isolated, "IDLE_SECONDS", 1)
    result = compare(original, copy)
    assert (result.verdict, left_out(result)) == ("not_comparable", [("a.h5", "new", "damaged")])
    assert result.events.paired == 8


def test_a_side_with_no_output_is_refused(compare, original, tmp_path):
    with pytest.raises(SpineboardError, match="gone does not exist"):
        compare(original, tmp_path / "gone")
    with pytest.raises(SpineboardError, match="holds no SPINE output"):
        compare(tmp_path, original)


def test_compare_is_the_function_whatever_was_imported_first():
    code = (
        "import pkgutil, spineboard.cli, spineboard.comparison.engine as engine, spineboard\n"
        "assert 'compare' not in [m.name for m in pkgutil.iter_modules(spineboard.__path__)]\n"
        "from spineboard import compare\n"
        "assert compare is spineboard.compare is engine.compare"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
