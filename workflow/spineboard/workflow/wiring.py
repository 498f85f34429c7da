"""What the rule files ask of a campaign.

Parsing reads the config and nothing else. The controller plans when Snakemake builds its graph.
A job, which parses the Snakefile again, only reads the run's folder.
"""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from snakemake.io import ancient, report

from spineboard import SNAKEFILE
from spineboard.campaign.layout import Campaign
from spineboard.config import FILE_NAME
from spineboard.jobs.run import CLOSE, FIRST_FAILED, Run, note_name
from spineboard.workflow.by_name import ByName
from spineboard.workflow.controller import Controller, plain_errors
from spineboard.workflow.in_bulk import InBulk, Products
from spineboard.workflow.packs import Inputs, Packs

_PAGE = Path(".snakemake/spineboard.html")


class Wiring(Packs):
    """`workflow` and `config` are Snakemake's. `config["spineboard"]` may name the config file."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        given = workflow.overwrite_configfiles or [FILE_NAME]
        path = Path(config.get("spineboard") or given[-1])
        # The controller's environment reaches its jobs, and tells them their run.
        variable = f"SPINEBOARD_RUN_{note_name(os.path.abspath(path))}"
        self._controller: Controller | None = None
        with plain_errors():
            if not workflow.is_main_process and variable in os.environ:
                run = Run(Path(os.environ[variable]))
                self.campaign = run.campaign
            else:
                self._controller = Controller(workflow, path, config, variable)
                run, self.campaign = self._controller.run, self._controller.campaign
            super().__init__(workflow, run, self.campaign)
        self.by_name = ByName(workflow, self.campaign, self.run, self._controller)
        self.in_bulk = InBulk(workflow, self.run, self._controller, self.by_name)

    def products(self, stage: str | None = None) -> list[str]:
        """Return all of a stage's products, by default the last stage's, for a rule of your own."""
        campaign, stage = self.campaign, stage or self.stages[-1]
        with plain_errors():
            campaign.tool(stage)
            paths = (self.by_name.as_typed(campaign.output(f, stage)) for f in campaign.files())
            return Products(paths, stage, self.in_bulk)

    def targets(self, _: Any) -> list[str]:
        """Return the inputs of `all`."""
        if self._controller and self._controller.plan().needs_closing:
            return [self.receipt(CLOSE)]
        # Snakemake always runs a rule with no input, in place of "Nothing to be done".
        return self.every_job(_) or [str(SNAKEFILE)]

    def every_job(self, _: Any) -> list[str]:
        """Return the inputs of `close`."""
        if not self._controller:
            return []
        self._controller.runs_every_job()
        return list(map(self.receipt, self._controller.plan().jobs))

    def _waits_for(self, stage: str, pack: str) -> list[str]:
        if not (controller := self._controller):
            return []
        # Short of the whole campaign, it is these inputs that bring the earlier packs into the run.
        return controller.plan().waits_for(stage, pack, file_by_file=controller.is_whole)

    def _priority(self, stage: str, pack: str) -> int:
        if self._controller and self._controller.pooled:
            return self._controller.plan().priorities.get(pack, 0)
        return super()._priority(stage, pack)

    def _has_many_files(self, stage: str) -> bool:
        return bool(self._controller and stage in self._controller.plan().sizes)

    def _why_idle(self, stage: str, pack: str) -> str | None:
        # A file's own job is spared by Snakemake, since the job before it fails.
        if not self._controller or not self._has_many_files(stage):
            return None
        if not self.run.may_try(self._controller.plan().manifest(stage, pack)):
            return FIRST_FAILED
        if self._controller.plan().lacks_every_input(stage, pack, self.run.finished):
            return "the stage before finished none of its files"
        return super()._why_idle(stage, pack)

    def page(self, write: Callable[[Path, Campaign], dict[str, str]]) -> Inputs:
        """Return an input function that gives the page, which `write` makes and labels.

        A report runs no job, and a job's output would be missing just when files have failed.
        But only a report asks for a file's labels, and it does so before it reads the file.
        """
        written = functools.cache(lambda: write(_PAGE, self.campaign))

        def inputs(_: Any) -> list[str]:
            if self._workflow.dryrun or not self._controller:
                return []
            with plain_errors():
                _PAGE.open("a").close()
            return [ancient(report(str(_PAGE), category="Campaign", labels=lambda _: written()))]

        return inputs
