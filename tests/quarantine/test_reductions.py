"""What becomes of a reduction's result. The campaign is the toy's, and the trials a stand-in."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from kit import toy as toys
from quarantine.scenes import finished_toy
from report.scenes import crashing_once
from spineboard import open_campaign
from spineboard.campaign.file_status import assessments
from spineboard.core.errors import FileError
from spineboard.quarantine import reduce, reductions
from spineboard.quarantine.listing import file_rows
from spineboard.quarantine.rows import failure_of
from spineboard.report.evidence import ReportRows

HITS, GUILTY = 16, 11


@pytest.fixture
def toy(tmp_path_factory, monkeypatch):
    return finished_toy(tmp_path_factory, monkeypatch, {"a": "TXTPTT"})


@pytest.fixture
def row(toy):
    return open_campaign(toy.path).quarantined(stage="infer")[0]


def search(row, guilty=GUILTY, repeats=1, deadline=math.inf):
    def run(hits):
        return failure_of(row) if guilty in hits else None

    earlier, trials = reductions.latest(row), SimpleNamespace(run=run)
    return reduce._Reducer(row, [np.arange(HITS)], trials, repeats, deadline).run(earlier, False)


def reported(toy, kind="events"):
    evidence = ReportRows(file_set := open_campaign(toy.path).file_set())
    evidence.add(next(file_rows(assessments(file_set))))
    guilty = [hit for request in evidence.requests.values() for hit in request.guilty]
    return getattr(evidence, kind)[-1]["reduced"], guilty


def crash_in(row, signature, caller, line=7):
    layers = ["/e/MinkowskiEngine/conv.py:3 in forward", "/e/spine/layers.py:5 in forward"]
    stack = [*layers, f"/e/spine/{caller}:{line} in forward"]
    return replace(row, signature=signature, python_stack=stack)


@pytest.mark.parametrize(
    "other",
    [("s2", "uresnet.py"), ("s1", "embedder.py", 9)],
    ids=["another caller", "another line"],
)
@pytest.mark.parametrize("stored", ["s1", "s0"], ids=["signed today", "signed by 1.1.0"])
def test_a_search_ends_on_the_crash_that_it_started_from(row, stored, other):
    def run(hits):
        return failure_of(crash_in(row, *(("s1", "embedder.py") if GUILTY in hits else other)))

    start, trials = crash_in(row, stored, "embedder.py"), SimpleNamespace(run=run)
    found = reduce._Reducer(start, [np.arange(HITS)], trials, 1, math.inf).run(None, False)
    assert (found["hits"], found["signature"]) == ([GUILTY], stored)


def test_a_finished_search_is_not_replayed_once_its_hits_pass(row):
    search(row)
    with pytest.raises(FileError, match="in 0 of 10 trials"):
        search(row, guilty=None)
    assert reductions.load(row)["hits"] == [GUILTY]
    assert search(row, guilty=3)["hits"] == reductions.load(row)["hits"] == [3]


def test_a_result_outlasts_a_longer_search_a_failed_retry_and_the_fix(toy, row):
    first = search(row)
    assert not search(row, repeats=3, deadline=0)["finished"]
    assert reductions.load(row) == first and reductions.latest(row)["trials"] > first["trials"]
    search(row, repeats=3)
    search(row)
    assert reductions.load(row)["repeats"] == 3

    # Folding a row back changes SPINE's input, and shifts the event.
    toy.fix("X")
    assert "still fails" in toy.command("quarantine", "retry", "--all")
    shown = toy.command("quarantine", "show", row.id)
    assert f"from {HITS} hits to 1" in shown and "pass 3 times" in shown and "flaky" not in shown
    assert reported(toy)[1] == [GUILTY]
    toy.fix("XP")
    toy.command("quarantine", "retry", "--all")
    assert reported(toy, "folded_back")[0]["rows"] == [GUILTY]


def test_a_result_is_not_taken_for_that_of_a_remade_input(toy, row):
    search(row)
    toy.set("gain", 2)
    toy.run(on_change="redo")
    assert "Reduced" not in toy.command("quarantine", "show", row.id)


def test_clean_keeps_the_result_of_a_recovered_crash(tmp_path, monkeypatch):
    toys.install(monkeypatch)
    toy = toys.ToyCampaign.make(tmp_path, {"a": "TTTPTT"})
    with crashing_once():
        toy.run()
    search(row := open_campaign(toy.path).recovered()[0])
    toy.command("clean", "--intermediates")
    shown = toy.command("quarantine", "show", row.id)
    assert f"from {HITS} hits to 1" in shown and "quarantine export" not in shown


def test_no_hit_is_called_guilty_before_the_search_ends(toy, row, tmp_path):
    found = search(row, deadline=0)
    told, marked = reported(toy)
    assert (told["finished"], told["rows"], marked) == (False, [], [])
    hits = np.arange(4.0 * HITS).reshape(-1, 4)
    recipe = SimpleNamespace(contents={}, notes=[])
    reducible = SimpleNamespace(hits=[hits], notes=[], reproduce=lambda *_: recipe)
    left = reduce._guilty(reducible, SimpleNamespace(entries=[2]), found["hits"])
    reduce._fill(tmp_path, reducible, found, left)
    picture = (tmp_path / reduce.PICTURE).read_text()
    assert "not finished" in picture and "<circle" not in picture
    assert "charge" not in str(reduce.findings(found, left))
