"""What the rule files ask: each job's inputs, resources and command.

Parsing reads the config and nothing else. The run is planned when Snakemake builds its graph.
A job, which parses the Snakefile again, only reads the run's folder.
"""

import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from snakemake.io import ancient, report

from spineboard import SNAKEFILE, WORKFLOW_DIR
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import FILE_NAME
from spineboard.process.gpu_driver import visible_gpus
from spineboard.runs import record
from spineboard.runs.folder import CLOSE, Run, note_name, pack_name
from spineboard.scheduler.submission import SubmissionPolicy
from spineboard.smk import invocation
from spineboard.smk.executor import POLICIES
from spineboard.smk.internals import Workflow
from spineboard.smk.product_targets import ByName, InBulk, Products
from spineboard.smk.resources import share_out
from spineboard.smk.run import SnakemakeRun, plain_errors
from spineboard.state import lease

Inputs = Callable[[Any], list[str]]
_PAGE = Path(".snakemake/spineboard.html")


class StageRules:
    """Answers rules/stages.smk, for packs that wait for nothing."""

    def __init__(self, workflow: Workflow, run: Run, files: FileSet) -> None:
        self._workflow, self.run = workflow, run
        self.stages, self._kinds = files.stages, files.kinds
        share_out(workflow, files)
        self.receipt, self.log = run.receipt, run.log
        self.job = f"{shlex.quote(sys.executable)} -m spineboard job"

    @property
    def _is_local(self) -> bool:
        return bool(self._workflow.executor) and self._workflow.is_local

    def _waits_for(self, stage: str, pack: str) -> list[str]:
        return []

    def _priority(self, stage: str, pack: str) -> int:
        """On one machine the earlier stages go first, so that a file can always gain an escort."""
        return len(self.stages) - 1 - self.stages.index(stage) if self._is_local else 0

    def _runs_in_packs(self, stage: str) -> bool:
        return True

    def pack_receipt(self, stage: str) -> str:
        """Return the pattern of a stage's receipts, with the one wildcard `pack`."""
        return self.receipt(pack_name(stage, r"{pack,\d+}"))

    def pack_log(self, stage: str) -> str:
        """Return the pattern of a stage's logs. The tools' own logs are in the state."""
        return self.log(pack_name(stage, "{pack}"))

    def pack_inputs(self, stage: str) -> Inputs:
        """Return a stage's input function. Snakemake sees no input's name or date."""

        def inputs(wildcards: Any) -> list[str]:
            return list(map(self.receipt, self._waits_for(stage, pack_name(stage, wildcards.pack))))

        return inputs

    def pack_threads(self, stage: str) -> Callable[[Any], int]:
        """A pack on the controller's own machine takes all of it, and shares it among its slots."""

        def threads(_: Any) -> int:
            if not (self._is_local and self._workflow.is_controller):
                return 1
            # A job cannot clear a GPU of another job's work, so it must have no neighbour.
            if self._kinds[stage].wants_gpu and visible_gpus():
                return self._workflow.cores
            if self._runs_in_packs(stage):
                return min(self._workflow.cores, len(os.sched_getaffinity(0)))
            return 1

        return threads

    @staticmethod
    def pack_cpus(_: Any, threads: int, resources: Any) -> int:
        """Return the CPUs that a pack may fill."""
        return int(resources.get("cpus_per_task") or min(threads, len(os.sched_getaffinity(0))))

    def pack_priority(self, stage: str) -> Callable[[Any], int]:
        """Return a pack's place among those that could start."""
        return lambda wildcards: self._priority(stage, pack_name(stage, wildcards.pack))

    @staticmethod
    def own_environment(_: Any) -> None:
        """Keep a rule in the controller's environment, even with Snakemake's conda support."""

    def environment(self, stage: str) -> str | Callable[[Any], None]:
        """Return the conda environment that is shipped for the stage's tool, if one is."""
        path = WORKFLOW_DIR / "envs" / f"{self._kinds[stage].block}-cpu.yaml"
        return str(path) if path.is_file() else self.own_environment


class RetryRules(StageRules):
    """Answers rules/retry.smk, for a run whose folder `quarantine retry` has written."""

    def __init__(self, workflow: Any, folder: str) -> None:
        run = Run(Path(folder))
        super().__init__(Workflow(workflow), run, run.file_set)
        self._lease = lease.Lease(record.lease_folder(run.file_set, run.folder.name))
        if self._workflow.is_controller:
            self._workflow.wrap_execution(self._execute)

    def _execute(self, execute: Callable[[], None]) -> None:
        # This keeps other runs from deleting the folder.
        with contextlib.suppress(OSError):
            self._lease.take()
        POLICIES.append(SubmissionPolicy(self.run))
        with plain_errors():
            invocation.refuse_official_executor(None)
        execute()

    def every_job(self, _: Any) -> list[str]:
        """Return every job's receipt."""
        return list(map(self.receipt, self.run.pack_names()))


class Wiring(StageRules):
    """Answers the Snakefile and all of its rules.

    `workflow` and `config` are Snakemake's. `config["spineboard"]` may name the config file.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        workflow = Workflow(workflow)
        given = workflow.given_config_files or [FILE_NAME]
        path = Path(config.get("spineboard") or given[-1])
        # The controller's environment reaches its jobs, and tells them their run.
        variable = f"SPINEBOARD_RUN_{note_name(os.path.abspath(path))}"
        # A job has none.
        self._main: SnakemakeRun | None = None
        with plain_errors():
            if not workflow.is_controller and variable in os.environ:
                run = Run(Path(os.environ[variable]))
                self.campaign = run.campaign
            else:
                self._main = SnakemakeRun(workflow, path, config, variable)
                run, self.campaign = self._main.run, self._main.campaign
            super().__init__(workflow, run, self.campaign)
        self.by_name = ByName(workflow, self.campaign, run, self._main)
        self.in_bulk = InBulk(workflow, run, self._main, self.by_name)

    def products(self, stage: str | None = None) -> list[str]:
        """Return all of a stage's products, by default the last stage's, for a rule of your own."""
        campaign, stage = self.campaign, stage or self.stages[-1]
        with plain_errors():
            # This refuses a stage that the campaign does not have.
            campaign.tool(stage)
            return Products(campaign, stage, self.by_name, self.in_bulk)

    def targets(self, _: Any) -> list[str]:
        """Return the inputs of `all`."""
        if self._main and self._main.has_work:
            return [self.receipt(CLOSE)]
        if self._main:
            self._main.mark_whole_campaign()
        # Snakemake always runs a rule with no input, in place of "Nothing to be done".
        return [str(SNAKEFILE)]

    def every_job(self, _: Any) -> list[str]:
        """Return the inputs of `close`."""
        if not self._main:
            return []
        self._main.mark_whole_campaign()
        return list(map(self.receipt, self._main.plan().jobs))

    def _waits_for(self, stage: str, pack: str) -> list[str]:
        if not self._main:
            return []
        # Short of the whole campaign, it is these inputs that bring the earlier packs into the run.
        return self._main.plan().waits_for(stage, pack, file_by_file=self._main.is_whole)

    def _priority(self, stage: str, pack: str) -> int:
        if self._main and self._main.plan().shared:
            return self._main.plan().priorities.get(pack, 0)
        return super()._priority(stage, pack)

    def _runs_in_packs(self, stage: str) -> bool:
        return bool(self._main and self._main.runs_in_packs(stage))

    def page(self, write: Callable[[Path, CampaignLayout], dict[str, str]]) -> Inputs:
        """Return an input function that gives the page, which `write` makes and labels.

        A report runs no job, and a job's output would be missing just when files have failed.
        But only a report asks for a file's labels, and it does so before it reads the file.
        """
        written = functools.cache(lambda: write(_PAGE, self.campaign))

        def inputs(_: Any) -> list[str]:
            if self._workflow.is_dry_run or not self._main:
                return []
            with plain_errors():
                _PAGE.open("a").close()
            return [ancient(report(str(_PAGE), category="Campaign", labels=lambda _: written()))]

        return inputs
