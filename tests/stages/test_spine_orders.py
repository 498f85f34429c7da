"""The stage's own orders on real SPINE: how a batch was loaded, witnesses, and exceptions."""

import itertools
import json
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kit.compare import differences
from kit.spine import Faults, Rule, make_input, write_config
from spineboard.config import Spine
from spineboard.core.task import Borrowed, standalone
from spineboard.formats import spine_hdf5
from spineboard.policy.plans import Batch, Plan, Role
from spineboard.process.attempt import Attempt, Ending
from spineboard.stages.spine.shim import protocol
from spineboard.stages.spine.stage import SpineStage

pytestmark = pytest.mark.slow

SAVE = {"obj_type": "particle", "run_mode": "reco", "match_mode": None, "particle": ["calo_ke"]}
SURVIVED = Ending(over=True, failed=True, status=1, survived=True)
DIED = Ending(over=True, failed=True, status=1)


class Driver:
    """Gives the stage its orders, as the supervisor's loop does."""

    def __init__(self, folder, faults, **config):
        self.folder, self.faults, self._numbers = folder, faults, itertools.count(1)
        self.attempts = []
        path = write_config(folder / "c.yaml", batch_size=4, ana={"save": SAVE}, **config)
        self.stage = SpineStage(Spine(config=str(path), env=faults.env), folder, folder)
        self.own, self.other = (self._task(name, first) for name, first in (("a", 0), ("b", 100)))

    def _task(self, name, first_event):
        source = make_input(self.folder / f"{name}.h5", "TTTTTTTL", first_event)
        return standalone("infer", source, self.folder / f"{name}.out", self.folder)

    def start(self, *rules):
        self.stage.retire()
        self.faults.set(rules, fixed="all")
        self._launches, self._batches = self.faults.launches, len(self.faults.batches)
        assert self.open() == Ending()

    def open(self, task=None):
        self.task = task or self.own
        self.attempt = Attempt(
            next(self._numbers),
            self.task.state,
            stall_seconds=None,
            checkpoint_seconds=600,
            stop=threading.Event(),
            on_step=lambda _: None,
            startup_seconds=600,
        )
        self.attempts.append(self.attempt)
        return self.stage.open(self.task, self.attempt)

    def run(self, *keeps, workers=0, survive=True):
        batches = [Batch(Role.BULK, keep) for keep in keeps]
        return self.follow(Plan(batches, "a test", workers, survive=survive))

    def witness(self, *escort):
        return self.follow(Plan([Batch(Role.WITNESS, (), escort)], "a test", workers=2))

    def follow(self, plan):
        self.attempt.begin_order()
        return self.stage.run(self.task, plan, self.attempt)

    def close(self):
        self.attempt.begin_order()
        assert self.stage.close(self.attempt) == Ending()

    def steps(self, kind):
        return [SimpleNamespace(**step) for step in self.attempt.steps if step["t"] == kind]

    def part(self):
        """Return the part that the last order closed."""
        [step] = self.steps("part")
        return self.attempt.folder / step.part

    @property
    def launches(self):
        return self.faults.launches - self._launches

    @property
    def batches(self):
        return [(batch.events, batch.workers) for batch in self.faults.batches[self._batches :]]


def driver_of(folder, **config):
    driver = Driver(folder, Faults(folder / "faults"), **config)

    yield driver
    driver.stage.shut_down()
    for attempt in driver.attempts:
        attempt.close_log()


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    yield from driver_of(tmp_path_factory.mktemp("orders"))


@pytest.fixture
def format_2(tmp_path):
    yield from driver_of(tmp_path, **{"io.writer.format_version": 2})


def stored_rows(part):
    lines = part.with_name(part.name + protocol.ROWS_SUFFIX).read_bytes().splitlines(keepends=True)
    return [protocol.decode_row(line) for line in lines[1:]]


def test_each_batch_says_how_it_was_loaded_and_no_part_mixes_two_ways(driver):
    driver.start()
    seen = []
    for keeps, workers in ([(0,), (1,)], 2), ([(2,)], 2), ([(3,)], 0), ([(4,)], 2):
        assert driver.run(*keeps, workers=workers) == Ending()
        for batch, done in zip(driver.steps("batch"), driver.steps("done"), strict=True):
            seen.append((batch.workers, batch.as_configured, done.part[-4:]))
    first = [(2, True, "1.h5"), (2, True, "1.h5"), (1, True, "1.h5")]
    assert seen == [*first, (0, False, "2.h5"), (1, False, "3.h5")]
    assert [workers for _, workers in driver.batches] == [2, 2, 1, 0, 1]


def test_small_file_in_a_warm_process_keeps_its_workers(driver):
    driver.start()
    driver.run((0, 1, 2, 3), (4, 5, 6, 7), workers=2)
    driver.close()
    driver.open(driver.other)
    driver.run((0, 1, 2, 3), (4, 5, 6, 7), workers=2)
    assert all(workers for _, workers in driver.batches) and driver.launches == 1
    assert all(step.as_configured for step in driver.steps("batch"))


def test_workers_that_fail_in_a_reused_process_cost_each_later_file_a_process(tmp_path):
    for driver in driver_of(tmp_path):
        driver.start()
        driver.run((0,), workers=2)
        driver.close()
        driver.faults.set([Rule("raise", "worker", text="CUDA error: initialization error")])
        driver.open(driver.other)
        assert driver.run((0,), workers=2) == DIED
        driver.start()
        driver.run((0,), workers=2)
        driver.close()
        assert not driver.stage.warm and driver.batches == [([0], 1)]


def test_witness_of_a_tool_that_ignores_the_setting_takes_four_batches_and_leaves_nothing(driver):
    driver.start(Rule("jitter"))
    assert driver.witness(1, 2) == Ending()
    [batch], [done] = driver.steps("batch"), driver.steps("done")
    assert (batch.role, batch.escort, done.differences) == ("witness", [1, 2], [])
    assert driver.batches == [([1, 2], 1)] * 3 + [([1, 2], 0)]
    driver.run((3,))
    driver.close()
    [event] = stored_rows(driver.part())
    assert spine_hdf5.read_scalars(driver.part(), "index") == [3]
    assert {row[0] for row in event["tables"]["save_reco_particles.csv"][1].split()} == {"3"}
    assert not list(driver.attempt.folder.glob("*witness*"))


def assert_witness_names_the_charges(driver):
    driver.start(Rule("double", "worker"), Rule("jitter"))
    driver.task = replace(driver.own, borrowed={-1: Borrowed(driver.other.source, 2, 2)})
    assert driver.witness(0, -1) == Ending()
    [found] = [done.differences for done in driver.steps("done")]
    assert {"depositions", "reco_particles.calo_ke", "save_reco_particles.calo_ke"} <= set(found)
    assert found == sorted(found) and not any("point" in name for name in found)
    assert driver.batches == [([0, 102], 1)] * 3 + [([0, 102], 0)] * 3


def test_witness_names_the_fields_that_follow_the_setting_and_not_the_noisy_ones(driver):
    assert_witness_names_the_charges(driver)


@pytest.mark.extended
def test_witness_reads_format_2(format_2):
    assert_witness_names_the_charges(format_2)


def test_witness_fails_in_a_process_that_has_loaded_an_event_itself(driver):
    driver.start()
    driver.run((0,))
    assert driver.witness(0) == DIED
    assert "never loaded an event itself" in driver.attempt.log.read_text()


@pytest.mark.parametrize("where", ["model", "worker"])
def test_process_outlives_an_exception_and_repeats_one_event_before_it_goes_on(driver, where):
    driver.start(Rule("raise", where, any_of=[5], text="no such shape"))
    assert driver.run((0, 1, 7), (4, 5), (6,), workers=2) == SURVIVED
    assert driver.stage.warm
    log, first = driver.attempt.log.read_text(), driver.part()
    assert "Traceback (most recent call last)" in log and "RuntimeError: no such shape" in log
    spine_hdf5.verify(first, 3)
    assert [event["position"] for event in stored_rows(first)] == [0, 1, 7]

    before = len(driver.batches)
    assert driver.open() == Ending()
    assert [step["t"] for step in driver.attempt.steps] == ["ready"]
    assert driver.batches[before:] in ([([0], 1)], [([1], 1)])
    assert driver.run((0, 1, 7), workers=2) == Ending()
    assert driver.steps("batch")[0].as_configured
    driver.close()
    assert differences(driver.part(), first) == [] and driver.launches == 1
    tables = [json.dumps([e["tables"] for e in stored_rows(p)]) for p in (first, driver.part())]
    assert tables[0] == tables[1]


def test_exception_in_a_files_first_batch_is_checked_with_an_event_of_the_file_before(driver):
    driver.start(Rule("raise", any_of=[100]))
    driver.run((3,))
    driver.close()
    driver.open(driver.other)
    assert driver.run((0,)) == SURVIVED
    assert driver.open(driver.other) == Ending()
    assert driver.batches == [([3], 0), ([100], 0), ([3], 0)]
    assert driver.run((0,)) == SURVIVED
    driver.stage.retire()
    assert not driver.stage.warm


@pytest.mark.parametrize(
    "harm",
    [
        Rule("spoil", any_of=[5]),
        Rule("raise", nth_batch=3),
        Rule("segfault", nth_batch=3),
        Rule("skip", "writer", nth_batch=3),
    ],
    ids=lambda rule: rule.action,
)
def test_process_that_an_exception_has_broken_is_not_reused(driver, harm):
    driver.start(harm, Rule("raise", any_of=[5]))
    assert driver.run((0,), (5,)) == SURVIVED
    assert driver.open() == Ending(over=True)
    assert not driver.stage.warm and driver.attempt.steps == []
    assert driver.open() == Ending() and driver.launches == 2


@pytest.mark.parametrize(
    ("rule", "keeps", "survive"),
    [
        (Rule("raise", any_of=[5]), [(5,)], True),
        (Rule("raise", any_of=[5]), [(0,), (5,)], False),
        (Rule("raise", any_of=[5], text="CUDA out of memory"), [(0,), (5,)], True),
        (Rule("raise", "written", any_of=[5]), [(0,), (5,)], True),
    ],
    ids=["no earlier result", "not allowed", "the device", "the writer"],
)
def test_exception_that_ends_the_process(driver, rule, keeps, survive):
    driver.start(rule)
    assert driver.run(*keeps, survive=survive) == DIED
    assert not driver.stage.warm
