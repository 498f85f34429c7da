"""The tests that every stage must pass. Subclass `StageContract` in a file that pytest collects."""

import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import pytest

from spineboard import config
from spineboard.campaign.file_status import assess
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import FILE_NAME
from spineboard.core.errors import FileError, InputError, Interrupted
from spineboard.core.records import Summary
from spineboard.core.task import Task
from spineboard.core.vocabulary import Unit
from spineboard.node.stop_request import StopRequest
from spineboard.state.stage_status import StageStatus, State
from spineboard.supervisor.file_run import Retry
from spineboard.supervisor.supervisor import Supervisor

EVENTS, BAD = 6, 3


class _Bench:
    """A campaign of one file, of which only one stage is run."""

    def __init__(self, contract: "StageContract", folder: Path, bad: int | None) -> None:
        # Whatever a path holds must stay text.
        self.folder, self._stage = folder / "it's a $folder", contract.stage
        self.folder.mkdir(parents=True)
        values = {"spine": {"config": "unused"}} | contract.prepare(self.folder, EVENTS, bad)
        self.campaign = CampaignLayout(config.parse(values, self.folder / FILE_NAME))
        (self._file,) = self.campaign.files()
        self.task: Task = self.campaign.task(self._file, self._stage)

    def run(self, retry: Retry = None, **options: Any) -> Summary:
        stage = self.campaign.stage(self._stage)
        with Supervisor(stage, self.campaign.options(campaign=False, **options)) as supervisor:
            return supervisor.run(self.task, retry)

    @property
    def status(self) -> StageStatus:
        status = assess(self.campaign, self._file, self.campaign.settings_today()).at(self._stage)
        assert status is not None
        return status

    def state(self) -> State:
        return self.status.state

    def has_no_output(self) -> bool:
        return not any(Path(path).exists() for path in self.status.paths.outputs)


class StageContract(ABC):
    """The tests of one stage. `stage` is its name in the config that `prepare` returns."""

    stage: str

    @abstractmethod
    def prepare(self, folder: Path, events: int, bad: int | None) -> dict[str, Any]:
        """Write one input of this many events, and return the campaign's config.

        The entry `bad` must make the tool fail, until `mend` is called. The stage must read no
        other stage's product. The config needs no `spine` block.
        """

    @abstractmethod
    def mend(self, folder: Path) -> None:
        """Make the tool take the bad event, with no change to the input or to the config."""

    @abstractmethod
    def read(self, product: Path) -> list[Any]:
        """Return something of each event of a product, by which events can be told apart."""

    def test_a_healthy_file_is_made_once_and_its_product_vouches_for_itself(
        self, tmp_path: Path
    ) -> None:
        bench = _Bench(self, tmp_path, None)
        assert bench.campaign.stage(self.stage).probe().problems == []
        assert len(bench.run()["attempts"]) == 1
        events = self.read(bench.task.output)
        assert len(events) == len(set(map(repr, events))) == EVENTS
        whole = bench.task.output.read_bytes()
        assert (len(bench.run()["attempts"]), bench.state()) == (1, State.CURRENT)

        bench.task.output.write_bytes(whole[: len(whole) // 2])
        assert bench.state() is State.STALE
        bench.task.output.write_bytes(whole)
        shutil.rmtree(bench.campaign.state_root)
        assert bench.state() is State.CURRENT
        with bench.task.source.open("ab") as stream:
            stream.write(b"\n")
        assert bench.state() is State.STALE

    def test_a_bad_event_costs_no_other_and_comes_back_once_fixed(self, tmp_path: Path) -> None:
        bench = _Bench(self, tmp_path, BAD)
        if bench.campaign.kinds[self.stage].unit is Unit.FILE:
            with pytest.raises(FileError):
                bench.run()
            assert bench.has_no_output() and bench.state() is State.FAILED
            self.mend(bench.folder)
            assert bench.run()["quarantined"] == []
            assert len(self.read(bench.task.output)) == EVENTS
            return
        (lost,) = bench.run()["quarantined"]
        kept = self.read(bench.task.output)
        assert (lost["entry"], len(kept), bench.state()) == (BAD, EVENTS - 1, State.CURRENT)
        self.mend(bench.folder)
        assert bench.run(retry=[(lost["id"], lost["time"])])["quarantined"] == []
        folded_back = self.read(bench.task.output)
        assert folded_back[:BAD] + folded_back[BAD + 1 :] == kept
        bench.task.output.unlink()
        bench.run()
        assert self.read(bench.task.output) == folded_back

    def test_nothing_is_published_after_a_stop_or_without_the_input(self, tmp_path: Path) -> None:
        bench = _Bench(self, tmp_path, None)
        stop = StopRequest()
        stop.set()
        with pytest.raises(Interrupted):
            bench.run(stop=stop)
        assert bench.has_no_output() and bench.state() is State.PARTIAL
        bench.task.source.unlink()
        with pytest.raises(InputError, match="is missing"):
            bench.run()
        assert bench.has_no_output()
