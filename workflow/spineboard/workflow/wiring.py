"""What the rule files ask of a campaign: each job's files, resources and command.

Parsing reads the config and nothing else. The controller plans when Snakemake builds its graph.
A job, which parses the Snakefile again, only reads the run's folder.
"""

import functools
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from snakemake.io import ancient, report

from snakemake_executor_plugin_spineboard import released_profiles
from spineboard import SNAKEFILE, WORKFLOW_DIR
from spineboard.campaign.layout import Campaign
from spineboard.jobs.job import BAD_NODES
from spineboard.jobs.run import CLOSE, Run, note_name, pack_name
from spineboard.stages import STAGES
from spineboard.workflow import settings
from spineboard.workflow.by_name import ByName
from spineboard.workflow.controller import Controller, plain_errors

_PAGE = Path(".snakemake/spineboard.html")

Inputs = Callable[[Any], list[str]]


def bad_nodes(run: Run) -> str | None:
    """Return the resource `bad_nodes`, which the executor keeps later submissions off."""
    return ",".join(sorted(run.notes(BAD_NODES))) or None


class Wiring:
    """`workflow` and `config` are Snakemake's. `config["spineboard"]` may name the config file."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow = workflow
        given = workflow.overwrite_configfiles or ["config.yaml"]
        path = Path(config.get("spineboard") or given[-1])
        # The controller's environment reaches its jobs, and tells them their run.
        variable = f"SPINEBOARD_RUN_{note_name(os.path.abspath(path))}"
        self._controller: Controller | None = None
        with plain_errors():
            if not workflow.is_main_process and variable in os.environ:
                self.run = Run(Path(os.environ[variable]))
                self.campaign = self.run.campaign
            else:
                self._controller = Controller(workflow, settings.load(path, config), variable)
                self.run, self.campaign = self._controller.run, self._controller.campaign
        released_profiles.take_over()
        self.by_name = ByName(workflow, self.campaign, self.run, self._controller)
        self.stages = self.campaign.stages
        self.receipt, self.log = self.run.receipt, self.run.log
        self.job = f"{shlex.quote(sys.executable)} -m spineboard job"

    def products(self, stage: str | None = None) -> list[str]:
        """Return all of a stage's products, by default the last stage's, for a rule of your own."""
        campaign, stage = self.campaign, stage or self.stages[-1]
        with plain_errors():
            campaign.tool(stage)
            return [self.by_name.as_typed(campaign.output(f, stage)) for f in campaign.files()]

    def targets(self, _: Any) -> list[str]:
        """Return the inputs of `all`."""
        if self._controller and self._controller.plan().needs_closing:
            return [self.receipt(CLOSE)]
        # Snakemake always runs a rule with no input, in place of "Nothing to be done".
        return self.every_job(_) or [str(SNAKEFILE)]

    def every_job(self, _: Any) -> list[str]:
        """Return the inputs of `close`."""
        return list(map(self.receipt, self._controller.plan().jobs)) if self._controller else []

    def pack_receipt(self, stage: str) -> str:
        """Return the pattern of a stage's receipts, with the one wildcard `pack`."""
        return self.receipt(pack_name(stage, r"{pack,\d+}"))

    def pack_log(self, stage: str) -> str:
        """Return the pattern of a stage's logs. The tools' own logs are in the state."""
        return self.log(pack_name(stage, "{pack}"))

    def pack_inputs(self, stage: str) -> Inputs:
        """Return a stage's input function. Snakemake sees no input's name or date."""

        def inputs(wildcards: Any) -> list[str]:
            if not self._controller:
                return []
            jobs = self._controller.plan().waits_for(stage, pack_name(stage, wildcards.pack))
            return list(map(self.receipt, jobs))

        return inputs

    def pack_threads(self, stage: str) -> Callable[[Any], int]:
        """A pack on the controller's own machine takes all of it, and shares it among its slots."""
        workflow, controller = self._workflow, self._controller

        def threads(_: Any) -> int:
            here = workflow.executor_plugin and workflow.local_exec
            if here and controller and stage in controller.plan().sizes:
                return int(min(workflow.cores, len(os.sched_getaffinity(0))))
            return 1

        return threads

    @staticmethod
    def pack_cpus(_: Any, threads: int, resources: Any) -> int:
        """Return the CPUs that a pack may fill."""
        return int(resources.get("cpus_per_task") or threads)

    def bad_nodes(self, _: Any) -> str | None:
        """Snakemake asks again before each submission."""
        return bad_nodes(self.run)

    @staticmethod
    def own_environment(_: Any) -> None:
        """Keep a rule in the controller's environment, even with Snakemake's conda support."""

    @classmethod
    def environment(cls, stage: str) -> str | Callable[[Any], None]:
        """Return the conda environment that is shipped for the stage's tool, if one is."""
        path = WORKFLOW_DIR / "envs" / f"{STAGES[stage].block}-cpu.yaml"
        return str(path) if path.is_file() else cls.own_environment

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

    def summarise(self) -> None:
        """Show how the campaign stands."""
        if self._controller:
            self._controller.summarise()
