"""Give Snakemake a product that is asked for by its path. See rules/products.smk.

Give a rule all of a stage's products at once. See rules/products.smk.

By name, each product costs Snakemake two jobs. Here the rule waits for one checkpoint, and then
takes the products as plain files.
"""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from snakemake.ioflags import before_update

from spineboard.campaign.file_status import look
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.config import OnChange
from spineboard.core import messages
from spineboard.core.fingerprint import Reader
from spineboard.runs.folder import ADOPT, Manifest, Run, receipt_line
from spineboard.smk.controller import Controller
from spineboard.state.staleness import CurrentSettings
from spineboard.worker import entry_points


def _literal(text: str) -> str:
    """Escape text for a wildcard's constraint, which may hold no brace and no line break."""
    return "".join(f"\\x{ord(c):02x}" if c in "{}\n" else re.escape(c) for c in text)


class ByName:
    """In a job there is no controller, and a product is a plain file."""

    def __init__(
        self, workflow: Any, campaign: CampaignLayout, run: Run, controller: Controller | None
    ) -> None:
        self._workflow, self._campaign, self._run = workflow, campaign, run
        self._controller, self._reader = controller, Reader(quick=True)
        # The products that were asked for, and the receipts that should list them, by their keys.
        self._asked: dict[str, tuple[str, list[str]]] = {}

    def as_typed(self, path: str) -> str:
        """Snakemake matches paths as text, so a relative `output_dir` must stay relative."""
        if self._campaign.config.output_dir.is_absolute():
            return path
        return path.removeprefix(f"{os.getcwd()}/")

    @property
    def pattern(self) -> str:
        """What matches any product of any stage, with the one wildcard `product`."""
        ends = (template.fixed_ends() for template in self._campaign.templates)
        forms = (f"{_literal(self.as_typed(start))}(?s:.+){_literal(end)}" for start, end in ends)
        return f"{{product,(?:{'|'.join(forms)})}}"

    def confirmation(self, key: str) -> str:
        """Return the log of `confirm`."""
        return self._run.log(f"confirm/{key}")

    @cached_property
    def _products(self) -> dict[str, tuple[str, InputFile]]:
        return {
            self.as_typed(path): (place.stage, file)
            for file in self._campaign.files()
            for place in self._campaign.places(file)
            for path in place.outputs
        }

    @cached_property
    def _held(self) -> set[InputFile]:
        return set(self._controller.plan().work.held) if self._controller else set()

    @cached_property
    def _to_check(self) -> set[InputFile]:
        return set(self._controller.plan().work.to_check) if self._controller else set()

    @cached_property
    def _today(self) -> dict[str, CurrentSettings]:
        return self._campaign.settings_today(self._on_change)

    @property
    def _on_change(self) -> OnChange:
        assert self._controller
        return self._controller.on_change

    def is_held(self, file: InputFile, stage: str) -> bool:
        """Say whether the run leaves a file's product unfinished. It may hold only another one."""
        return file in self._held and not self._is_done(file, stage)

    def _is_done(self, file: InputFile, stage: str) -> bool:
        found = look(self._campaign, file, self._today, reader=self._reader)
        return found.is_done(stage, redo=self._on_change == "redo")

    def collect_inputs(self, wildcards: Any) -> list[str]:
        """Return the inputs of `collect`. With one that nothing makes, the rule does not apply."""
        path, workflow, controller = wildcards.product, self._workflow, self._controller
        plain_file = [f"(no input of the campaign is left to give {messages.printable(path)})"]
        if not controller:
            return plain_file
        plan = controller.plan()
        if path not in self._products:
            return plain_file
        stage, file = self._products[path]
        pack, held = plan.pack_of(stage, file), self.is_held(file, stage)
        if os.path.isfile(path):
            if not (pack or held) and file in self._to_check and not self._is_done(file, stage):
                # It is right only if the job that reads it, or its touched input, says so.
                pack = ADOPT
            # What is no rule's output is safe from `--forceall` and `--delete-all-output`.
            if not workflow.executor_plugin:
                return plain_file
            if not pack and not held:
                return [] if path in workflow.dag.targetfiles else plain_file
            # This is what `--forcerun` does, whose setting is read before a workflow can reach it.
            # Short of it, Snakemake remakes an existing file only by dates or by its own records,
            # and either could let a stale product pass.
            workflow.dag.forcefiles.add(path)
        elif not pack and not held:
            pack = controller.add(stage, file)
        key = receipt_line(stage, file.name)
        self._asked[key] = path, [self._run.receipt(pack)] if pack else []
        return [self.confirmation(key)]

    def confirm_inputs(self, wildcards: Any) -> list[str]:
        """Return the receipt that should list the file. A held file has none."""
        return self._asked[wildcards.key][1]

    def complaint(self, wildcards: Any) -> str:
        """Return what `confirm` says when it fails."""
        path = messages.printable(self._asked[wildcards.key][0])
        return f"{path} was not finished. `spineboard status` says why."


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
                self._run.write_manifest(entry_points.manifest_name(stage), Manifest(files))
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
