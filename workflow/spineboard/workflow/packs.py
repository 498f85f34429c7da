"""What rules/stages.smk asks of a run: each pack's files, resources and command."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_spineboard import released_profiles
from spineboard import WORKFLOW_DIR
from spineboard.campaign import runs
from spineboard.campaign.subject import Subject
from spineboard.jobs.brake import Brake
from spineboard.jobs.run import BAD_NODES, Run, pack_name
from spineboard.jobs.waiting import node_to_avoid
from spineboard.store import lease
from spineboard.workflow.resources import share_out

Inputs = Callable[[Any], list[str]]


class Packs:
    """As it stands, this serves a run whose manifests are all written, such as a retry."""

    def __init__(self, workflow: Any, run: Run | str, subject: Subject | None = None) -> None:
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
        self._lease = lease.Lease(runs.lease_folder(self.run.subject, self.run.folder.name))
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
