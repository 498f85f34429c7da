"""Any sequence of runs, kills, redos, retries, cleans, purges, moves and changes, against a model.

The model knows only what an output that is called finished must hold, what it was made from, and
that a neighbour in its folders changes none of its files. The campaign has an added stage.
Set SPINEBOARD_TEST_EXAMPLES for a longer search.
"""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import HealthCheck, settings, strategies
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from kit import campaign as kit
from kit.agreement import command
from kit.toy import ToyCampaign, charges
from spineboard.campaign import repair
from spineboard.campaign.file_status import assessments
from spineboard.core import fingerprint
from spineboard.core.errors import SetupError
from spineboard_demo.flow_file import write_flow

NAME = "a"
PATTERNS = strategies.sampled_from(["TXTPT", "TDXT", "TTPD", "TT"])
KILLS = strategies.none() | strategies.integers(1, 90)
# Primes, so that a product of them tells which settings made it.
SETTINGS = {"gain": 2, "spine": 3, "include": 5, "weights": 7}
# What the added stage's result depends on, beside SPINE's output. Each holds a number.
TOOLS = {
    "sum.sh": '#!/bin/sh\n. "$(dirname "$0")/lib.sh"\n'
    'echo {} $LIB $GAIN $(cat "$2") $(cksum <"$1")\n',
    "lib.sh": "LIB={}\n",
    "table.txt": "{}\n",
}
SUM = {
    "inputs": {"reco": "infer"},
    "command": "./sum.sh {reco} ./table.txt >{output}",
    "output": "{name}.sum.txt",
}


class Campaigns(RuleBasedStateMachine):
    @initialize(pattern=PATTERNS, finished=strategies.booleans(), large=strategies.booleans())
    def begin(self, pattern, finished, large):
        # With tiny blocks every file counts as large: a sample misses most of it, and only a job
        # reads it.
        self.large, self.blocks = (
            large,
            mock.patch.object(fingerprint, "_BLOCK", 8 if large else 1 << 18),
        )
        self.blocks.start()
        self.top, self.numbers = Path(tempfile.mkdtemp()), itertools.count(1)
        self.toy = ToyCampaign.make(self.top / "0", {NAME: pattern})
        self.pattern, self.fixed = pattern, ""
        self.values = dict.fromkeys(SETTINGS, 1)
        self.tools = dict.fromkeys([*TOOLS, "GAIN"], 0)
        self._write_tools()
        # A retry uses today's settings, so it may mix them on request.
        self.may_mix = False
        if finished:
            self.run(None, None)

    def teardown(self):
        if hasattr(self, "top"):
            self.blocks.stop()
            shutil.rmtree(self.top)

    def account(self):
        if self.large:
            campaign = kit.load(self.toy.path)
            unread = [status.file for status in assessments(campaign) if status.unread]
            repair.repair_and_adopt(campaign, unread)
        return self.toy.account()

    def _write_tools(self):
        for name, text in TOOLS.items():
            (self.toy.path / name).write_text(text.replace("{}", str(self.tools[name])))
        (self.toy.path / "sum.sh").chmod(0o755)
        # Each time, the token is renewed and the threads are changed.
        idle = dict.fromkeys(["BEARER_TOKEN", "OMP_NUM_THREADS"], str(next(self.numbers)))
        env = {"GAIN": str(self.tools["GAIN"]), **idle}
        kit.edit(self.toy.path, stages={"sum": SUM | {"env": env}})

    def _results(self):
        return {p: p.read_bytes() for p in (self.toy.path / "results").glob("*") if p.is_file()}

    def _do(self, work, kill):
        if kill is None:
            work()
            return True
        return not self.toy.killed_at(kill, work)

    @rule(on_change=strategies.sampled_from([None, "redo"]), kill=KILLS)
    def run(self, on_change, kill):
        def work():
            with contextlib.suppress(SetupError):
                kit.run_here(self.toy.path, on_change=on_change, agree=False)

        account, output = self.account(), self.toy.output(NAME)
        before = account.code == 0 and not on_change and output.read_bytes()
        if self._do(work, kill) and on_change:
            self.may_mix = False
            assert self.account().code == 0
        assert not before or output.read_bytes() == before

    @rule(letters=strategies.sampled_from(["", "X", "P", "XP"]), kill=KILLS)
    def retry(self, letters, kill):
        self.fixed += letters
        self.toy.fix(self.fixed)
        finished = self.account().code == 0
        self.may_mix |= not finished
        if (
            self._do(lambda: command(self.toy.path, "quarantine", "retry", "--all"), kill)
            and finished
        ):
            rows = [row for row, letter in enumerate(self.pattern) if letter in f"T{self.fixed}"]
            assert list(self.toy.held(NAME)) == rows

    @rule(name=strategies.sampled_from(list(SETTINGS)))
    def change_a_setting(self, name):
        self.values[name] = SETTINGS[name] // self.values[name]
        self.toy.set(name, self.values[name])

    @rule(pattern=PATTERNS)
    def change_the_input(self, pattern):
        self.pattern = pattern
        write_flow(self.toy.source(NAME), pattern, seed=next(self.numbers))

    @rule(name=strategies.sampled_from([*TOOLS, "GAIN"]))
    def edit_a_tool(self, name):
        self.tools[name] = 1 - self.tools[name]
        self._write_tools()

    @rule()
    def change_nothing_that_matters(self):
        finished, before = self.account().code == 0, self._results()
        self._write_tools()
        for path in [self.toy.source(NAME), *before]:
            shutil.copyfile(path, self.top / "copy")
            (self.top / "copy").replace(path)
        if finished:
            assert not self.account().stale
            kit.run_here(self.toy.path, agree=False)
            assert self.account().code == 0
            assert before.items() <= self._results().items()

    @rule(shares_state=strategies.booleans(), same_input=strategies.booleans())
    def let_a_neighbour_in(self, shares_state, same_input):
        if self.account().code or not self.toy.larcv(NAME).exists():
            return
        before, other = self._results(), ToyCampaign.make(self.top / "other", {NAME: "TTT"})
        if same_input:
            shutil.copyfile(self.toy.source(NAME), other.source(NAME))
        other.fix("XP")
        config = yaml.safe_load((other.path / "config.yaml").read_text())
        config["catalogue"] = {"namespace": "other"}
        if shares_state:
            config["output_dir"] = str(self.toy.path / "results")
        else:
            config["flow2supera"]["output"] = str(self.toy.larcv("{name}"))
        (other.path / "config.yaml").write_text(yaml.safe_dump(config))
        for on_change in None, "redo":
            with contextlib.suppress(SetupError):
                kit.run_here(other.path, on_change=on_change, agree=False)
            command(other.path, "quarantine", "retry", "--all")
            command(other.path, "clean", "--intermediates")
        shutil.rmtree(other.path)
        assert self._results() == before

    @rule()
    def clean(self):
        self.toy.command("clean", "--intermediates")

    @rule(what=strategies.sampled_from(["", "convert", "infer"]))
    def purge(self, what):
        shutil.rmtree(self.toy.state / what, ignore_errors=True)

    @rule()
    def move(self):
        self.toy.path = self.toy.path.rename(self.top / f"moved {next(self.numbers)}")

    @invariant()
    def a_finished_output_is_todays(self):
        account = self.account()
        if account.code:
            return
        held, vetoed = self.toy.held(NAME), [trigger for _, _, trigger in account.vetoed]
        assert all(self.pattern[row] in "XP" for row in vetoed)
        assert list(held) == [r for r, c in enumerate(self.pattern) if c != "D" and r not in vetoed]
        *tools, checksum, size = (self.toy.path / f"results/{NAME}.sum.txt").read_text().split()
        if not self.may_mix:
            assert tools == [
                str(self.tools[key]) for key in ("sum.sh", "lib.sh", "GAIN", "table.txt")
            ]
        with self.toy.output(NAME).open("rb") as stream:
            assert subprocess.check_output("cksum", stdin=stream, text=True).split() == [
                checksum,
                size,
            ]
        choices = ([1, SETTINGS[name]] if self.may_mix else [v] for name, v in self.values.items())
        factors = {a * b * c * d for a, b, c, d in itertools.product(*choices)}
        given = charges(self.toy.source(NAME))
        for row, value in held.items():
            assert any(abs(value - factor * given[row]) < 1.5 for factor in factors), (row, value)


@pytest.mark.slow
def test_no_history_passes_a_wrong_output_off_as_finished(toy_tools):
    chosen = settings(
        max_examples=int(os.environ.get("SPINEBOARD_TEST_EXAMPLES", 10)),
        stateful_step_count=12,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Campaigns, settings=chosen)
