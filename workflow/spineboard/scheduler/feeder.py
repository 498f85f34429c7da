"""The files that the controller puts into a run's pool: their numbers, sizes and packs."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from spineboard.campaign.file_status import look
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.core import formatting
from spineboard.runs import work_queue
from spineboard.runs.folder import CLOSE, Manifest, Run
from spineboard.scheduler.lost_nodes import LostNodes
from spineboard.scheduler.new_inputs import Arrivals
from spineboard.scheduler.other_runs import OtherRuns
from spineboard.scheduler.plan import RunPlan
from spineboard.scheduler.throughput import Throughput

logger = logging.getLogger(__name__)


class QueueFeeder:
    """`steals` has each pooled stage, and whether its jobs may take each other's files."""

    def __init__(
        self,
        campaign: CampaignLayout,
        run: Run,
        plan: RunPlan,
        steals: Mapping[str, bool],
    ) -> None:
        self._campaign, self._steals, self.run = campaign, steals, run
        self.stages = [stage for stage in campaign.stages if stage in steals]
        self.paces = {stage: Throughput(campaign.stage(stage)) for stage in self.stages}
        self.pool = work_queue.WorkQueue(run)
        self.pool.create()
        self.lost_nodes = LostNodes(campaign, self.pool)
        # By number. Only the end of a lot may be unused.
        self.files: dict[int, InputFile] = {}
        self.sizes: dict[int, int] = {}
        failed = {name for names in plan.work.failed_before.values() for name in names}
        number = self._planned = self._number(plan.work.sizes, failed)
        # Each pack's stage, and its files.
        self.packs = {pack: stage for stage in self.stages for pack in plan.packs_of(stage)}
        self._manifests = {pack: plan.manifest(stage, pack) for pack, stage in self.packs.items()}
        self.numbers = {p: [number[f] for f in own.files] for p, own in self._manifests.items()}
        # The packs whose one file is tried before others.
        self.first_tries = {own.follows[0] for own in self._manifests.values() if own.follows}
        self._at = {stage: {number[file] for file in plan.work.files[stage]} for stage in steals}
        self._opened: set[str] = set()
        self._arrivals: Arrivals | None = None
        self._others = OtherRuns(campaign, run)

    def _number(
        self, sizes: Mapping[InputFile, int], failed: Collection[str]
    ) -> dict[InputFile, int]:
        """Large files go first, so that no node is left alone with one at the end."""
        files = sorted(sizes, key=lambda file: (file.name in failed, -sizes[file]))
        first = (max(self.files, default=-1) // work_queue.LOT + 1) * work_queue.LOT
        work_queue.write_files(self.run, first, files, failed)
        self.files.update(enumerate(files, first))
        self.sizes.update(enumerate(map(sizes.__getitem__, files), first))
        return {file: number for number, file in enumerate(files, first)}

    def _opening(self, pack: str, numbers: list[int]) -> list[Any]:
        stage = self.packs[pack]
        record = ["open", stage, pack, numbers, self._steals[stage]]
        # Snakemake has waited for a stage that is not pooled.
        for before in filter(self._at.__contains__, self._campaign.reads[stage]):
            record += [before, [number for number in numbers if number in self._at[before]]]
        return record

    def _lacks_files_of(self, pack: str) -> bool:
        shelf = self.pool.board.shelves[self.packs[pack]]
        return not all(map(shelf.knows, self.numbers[pack]))

    def open(self, packs: Sequence[str]) -> None:
        """Read the log, and see that it offers the jobs every file of these packs."""
        new = [pack for pack in packs if pack not in self._opened or self._lacks_files_of(pack)]
        records: list[list[Any]] = []
        for pack in new:
            # First, so that no job can take them in between.
            if not self.may_try(pack):
                records += (["held", self.packs[pack], number] for number in self.numbers[pack])
            records.append(self._opening(pack, self.numbers[pack]))
        self.pool.tell(*records)
        # A pack with no file on the board would pass for finished.
        if any(map(self._lacks_files_of, new)):
            self.pool.reconcile()
            raise OSError(f"{self.pool.path} has lost what was just appended to it")
        self._opened.update(new)

    def may_try(self, pack: str) -> bool:
        """Say whether the file that was to be tried before a pack's, if any, has passed."""
        return self.run.may_try(self._manifests[pack])

    def follow_other_runs(self) -> None:
        """Settle the files that another run's jobs have finished, so that no job waits for them."""
        done, today, on_change = [], None, self.run.on_change
        for stage, file in self._others.finished():
            shelf, number = self.pool.board.shelves[stage], self._planned.get(file)
            if number in self._at.get(stage, ()) and number not in shelf.done:
                today = today or self._campaign.settings_today(on_change)
                found = look(self._campaign, file, today)
                needed = found.needed(redo=on_change == "redo")
                if not found.stale and stage not in (each.place.stage for each in needed):
                    done.append(["done", stage, number, None])
        if done:
            self.pool.tell(*done)
        self._others.free_lost_files()

    def learn_pace(self, stage: str) -> None:
        """Bring a stage's pace up to date."""
        costs = self.pool.board.shelves[stage].costs
        self.paces[stage].learn([(self.sizes[number], seconds) for number, seconds in costs])

    def expect_arrivals(self) -> None:
        """Take new inputs into the run from now on, if every stage's jobs size themselves."""
        if not self._arrivals and all(map(self._steals.get, self._campaign.stages)):
            self._arrivals = Arrivals(self._campaign)

    @property
    def takes_arrivals(self) -> bool:
        """Whether new inputs are taken."""
        return self._arrivals is not None

    def take_arrivals(self, packs: Sequence[str], now_or_never: bool) -> bool:
        """Add the new inputs to these packs, one of each stage, and say whether there were any."""
        if not self._arrivals or not (sizes := self._arrivals.find(now_or_never)):
            return False
        files = list(sizes)
        # First, so that the run cannot end well without them.
        self.run.write_manifest(CLOSE, Manifest(self.run.manifest(CLOSE).files + files))
        numbers = list(self._number(sizes, ()).values())
        for at in self._at.values():
            at.update(numbers)
        for pack in packs:
            self.numbers[pack] += numbers
            known = self.run.manifest(pack)
            self.run.write_manifest(pack, known._replace(files=known.files + files))
        self.open(packs)
        names = formatting.some([file.name for file in files])
        logger.info(f"This run also takes {formatting.count(len(files), 'new input')}: {names}.")
        return True
