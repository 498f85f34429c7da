"""Give a rule all of a stage's products at once. See rules/products.smk.

By name, each product costs Snakemake two jobs. Here the rule waits for one checkpoint, and then
takes the products as plain files.
"""

import os
from collections.abc import Iterable
from typing import Any

from snakemake.ioflags import before_update

from spineboard.jobs import confirmation
from spineboard.jobs.run import ADOPT, Manifest, Run
from spineboard.workflow.by_name import ByName
from spineboard.workflow.controller import Controller

_CHECKPOINT = "confirm_all"


class InBulk:
    """`checkpoint` is set by the rule file. In a job there is no controller."""

    checkpoint: Any

    def __init__(
        self, workflow: Any, run: Run, controller: Controller | None, by_name: ByName
    ) -> None:
        self._workflow, self._run = workflow, run
        self._controller, self._by_name = controller, by_name
        self._waits: dict[str, bool] = {}

    def receipt(self, stage: str) -> str:
        """Return the checkpoint's output."""
        return self._run.receipt(f"{_CHECKPOINT}/{stage}")

    def jobs(self, wildcards: Any) -> list[str]:
        """Return the checkpoint's inputs. The packs bring in those that they wait for."""
        if not self._controller:
            return []
        plan = self._controller.plan()
        jobs = [*plan.packs_of(wildcards.stage), *([ADOPT] if plan.work.to_check else [])]
        return list(map(self._run.receipt, jobs))

    def _has_to_wait(self, controller: Controller, stage: str) -> bool:
        if stage not in self._waits:
            work = controller.plan().work
            held = (file for file in work.held if self._by_name.is_held(file, stage))
            files = list(dict.fromkeys([*work.files[stage], *work.to_check, *held]))
            self._waits[stage] = bool(files)
            # Only a real run has a folder.
            if files and self._run.folder.is_dir():
                self._run.write_manifest(confirmation.manifest_name(stage), Manifest(files))
        return self._waits[stage]

    def _force_those_waiting(self, stage: str) -> None:
        """Snakemake would now go by dates, and another file system's clock may be ahead."""
        dag, receipt = self._workflow.dag, self.receipt(stage)
        for checkpoint in (job for job in dag.jobs if job.is_checkpoint and receipt in job.output):
            for job in dag.depending[checkpoint]:
                dag.forcefiles.update(job.output)

    def inputs(self, stage: str, paths: list[str]) -> list[str]:
        """Return the products once they are finished. Until then, tell Snakemake to ask again."""
        if not (controller := self._controller):
            return list(map(before_update, paths))
        if self._has_to_wait(controller, stage):
            # Snakemake would skip it for a rule whose output exists.
            self._workflow.dag.forcefiles.add(self.receipt(stage))
            self.checkpoint.get(stage=stage)
            if controller.plan().work.files[stage]:
                self._force_those_waiting(stage)
        # With this flag Snakemake seeks no rule for it. One that was cleaned away goes by name.
        return [before_update(path) if os.path.isfile(path) else path for path in paths]


class Products(list[str]):
    """A list of paths, which a rule's `input` takes for a function."""

    def __init__(self, paths: Iterable[str], stage: str, in_bulk: InBulk) -> None:
        super().__init__(paths)
        self._stage, self._in_bulk = stage, in_bulk

    def __call__(self, wildcards: Any, input: Any = None) -> list[str]:
        """Snakemake gives `input` to the functions of `params`, which have no need to wait."""
        return list(self) if input is not None else self._in_bulk.inputs(self._stage, self)
