"""SIGKILL at each durable write of a conversion, a fold-back, an adoption and a redo."""

import itertools
import shutil

import pytest

from kit import campaign as kit
from kit.agreement import command
from kit.toy import ToyCampaign
from spineboard_demo import larcv_file

pytestmark = pytest.mark.slow
# A long sweep is dealt out among three tests, by the first write that each is killed at.
IN_THIRDS = pytest.mark.parametrize(
    "first", [1, *(pytest.param(first, marks=pytest.mark.extended) for first in (2, 3))]
)


def sweep(toy, work, first=1, step=1):
    """Yield a copy of the campaign for each write, after the work was killed at that one."""
    for nth in itertools.count(first, step):
        shutil.rmtree(path := toy.path.with_name("killed"), ignore_errors=True)
        copy = ToyCampaign(shutil.copytree(toy.path, path))
        if not copy.killed_at(nth, lambda: work(copy)):  # noqa: B023
            break
        yield copy
    assert nth > 5


def only(toy, pattern):
    """Leave the campaign one new input."""
    for name in "flow", "results":
        shutil.rmtree(toy.path / name)
    kit.add_inputs(toy.path, {"a": pattern})


@IN_THIRDS
def test_conversion(toy, first):
    def convert(toy):
        kit.run_here(toy.path, stages=["convert"], agree=False)

    # With this many good rows the verdict needs no further launches, each with writes of its own.
    only(toy, "TXD" + "T" * 120)
    for killed in sweep(toy, convert, first, 3):
        convert(killed)
        converted = [entry.trigger_id for entry in larcv_file.read(killed.larcv("a"))[1]]
        assert converted == [0, *range(3, 123)]
        account = killed.account()
        assert (account.vetoed, account.status["events"]["dropped"]) == ([("a", "convert", 1)], 1)


@IN_THIRDS
def test_fold_back(toy, first):
    def retry(toy):
        assert command(toy.path, "quarantine", "retry", "--all")[0] == 0

    only(toy, "TXT")
    toy.run()
    toy.fix("X")
    for killed in sweep(toy, retry, first, 3):
        assert (killed.account().vetoed == []) == (1 in killed.held("a"))
        retry(killed)
        assert list(killed.held("a")) == [0, 1, 2]
        killed.command("verify")


def test_adoption(toy):
    only(toy, "TDT")
    toy.run()
    kit.disown(toy.path)
    before = toy.output("a").read_bytes()
    for killed in sweep(toy, lambda toy: kit.run_here(toy.path, agree=False)):
        killed.account()
        account = killed.run()
        assert (account.code, account.status["events"]["dropped"]) == (0, 1)
        assert killed.output("a").read_bytes() == before


@pytest.mark.extended
def test_redo(toy):
    def redo(toy):
        kit.run_here(toy.path, on_change="redo", agree=False)

    only(toy, "TT")
    toy.run()
    toy.set("gain", 100)
    for killed in sweep(toy, redo):
        assert killed.account().code != 0 or killed.factors("a") == {100}
        redo(killed)
        assert killed.factors("a") == {100}
        killed.command("verify")
