"""What rules/stages.smk asks of a run: each pack's files, resources and command.

What the rule files ask of a campaign.

Parsing reads the config and nothing else. The controller plans when Snakemake builds its graph.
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

from snakemake_executor_plugin_spineboard import released_profiles
from spineboard import SNAKEFILE, WORKFLOW_DIR
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import FILE_NAME
from spineboard.runs import record
from spineboard.runs.brake import Brake
from spineboard.runs.folder import BAD_NODES, CLOSE, FIRST_FAILED, Run, note_name, pack_name
from spineboard.smk.controller import Controller, plain_errors
from spineboard.smk.product_targets import ByName, InBulk, Products
from spineboard.smk.resources import share_out
from spineboard.state import lease
from spineboard.worker.deferred import node_to_avoid

Inputs = Callable[[Any], list[str]]


class Packs:
    """As it stands, this serves a run whose manifests are all written, such as a retry."""

    def __init__(self, workflow: Any, run: Run | str, subject: FileSet | None = None) -> None:
        self._workflow = workflow
        self.run = run if isinstance(run, Run) else Run(Path(run))
        subject = subject or self.run.subject
        self.stages, self._kinds = subject.stages, subject.kinds
        share_out(workflow, subject)
        self.receipt, self.log = self.run.receipt, self.run.log
        self.job = f"{shlex.quote(sys.executable)} -m spineboard job"
        released_profiles.take_over()

    @property
    def _is_local(self) -> bool:
        """Snakemake has no executor yet while it parses the rules."""
        return bool(self._workflow.executor_plugin and self._workflow.local_exec)

    def _waits_for(self, stage: str, pack: str) -> list[str]:
        return []

    def _priority(self, stage: str, pack: str) -> int:
        """On one machine the earlier stages go first, so that a file can always gain an escort."""
        return len(self.stages) - 1 - self.stages.index(stage) if self._is_local else 0

    def _has_many_files(self, stage: str) -> bool:
        return True

    def _why_idle(self, stage: str, pack: str) -> str | None:
        return f"the brake has stopped {stage}" if Brake(self.run, stage).reason else None

    def every_job(self, _: Any) -> list[str]:
        """Return every job's receipt, and keep other runs from deleting this one's folder."""
        self._lease = lease.Lease(record.lease_folder(self.run.subject, self.run.folder.name))
        with contextlib.suppress(OSError):
            self._lease.take()
        return list(map(self.receipt, self.run.manifest_names()))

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
        workflow = self._workflow

        def threads(_: Any) -> int:
            if self._is_local and workflow.is_main_process and self._has_many_files(stage):
                return int(min(workflow.cores, len(os.sched_getaffinity(0))))
            return 1

        return threads

    @staticmethod
    def pack_cpus(_: Any, threads: int, resources: Any) -> int:
        """Return the CPUs that a pack may fill."""
        return int(resources.get("cpus_per_task") or threads)

    def pack_is_idle(self, stage: str) -> Callable[[Any], str | None]:
        """Tell the executor why a pack would start no file, so that it is given no allocation."""
        return lambda wildcards: self._why_idle(stage, pack_name(stage, wildcards.pack))

    def bad_nodes(self, _: Any) -> str | None:
        """Return the nodes to keep submissions off. Snakemake asks again after a failure."""
        return ",".join(sorted(self.run.notes(BAD_NODES))) or None

    def pack_avoids(self, stage: str) -> Callable[[Any], str | None]:
        """Return the node to keep one pack off, since its files want a second opinion."""
        return lambda wildcards: node_to_avoid(self.run, stage, pack_name(stage, wildcards.pack))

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

    def page(self, write: Callable[[Path, CampaignLayout], dict[str, str]]) -> Inputs:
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
