"""Hand products to Snakemake, for a target or a rule of the user's. See rules/products.smk.

A product that is asked for by its path costs Snakemake two jobs: `ByName`. A rule that takes all of
a stage's products waits for one checkpoint, and then takes them as plain files: `InBulk`.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from snakemake.ioflags import before_update

from spineboard.campaign.file_status import assess
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import OnChange
from spineboard.core import messages
from spineboard.core.fingerprint import Reader
from spineboard.runs.folder import ADOPT, CONFIRM, Run, receipt_line
from spineboard.smk.internals import Workflow
from spineboard.smk.run import SnakemakeRun
from spineboard.state.staleness import CurrentSettings


def _literal(text: str) -> str:
    """Escape text for a wildcard's constraint, which may hold no brace and no line break."""
    return "".join(f"\\x{ord(c):02x}" if c in "{}\n" else re.escape(c) for c in text)


class ByName:
    """Gives Snakemake a product by its path. In a job, which has no `main`, it is a plain file."""

    def __init__(
        self, workflow: Workflow, campaign: CampaignLayout, run: Run, main: SnakemakeRun | None
    ) -> None:
        self._workflow, self._campaign, self._run = workflow, campaign, run
        self._main, self._reader = main, Reader(quick=True)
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
            self.as_typed(path): (paths.stage, file)
            for file in self._campaign.files()
            for paths in self._campaign.stage_paths(file)
            for path in paths.outputs
        }

    @cached_property
    def _held(self) -> set[InputFile]:
        assert self._main
        work = self._main.plan().work
        return {*work.held, *work.left_out}

    @cached_property
    def _to_check(self) -> set[InputFile]:
        return set(self._main.plan().work.to_check) if self._main else set()

    @cached_property
    def _today(self) -> dict[str, CurrentSettings]:
        return self._campaign.settings_today(self._on_change)

    @property
    def _on_change(self) -> OnChange:
        assert self._main
        return self._main.on_change

    def is_held(self, file: InputFile, stage: str) -> bool:
        """Say whether the run leaves a file's product unfinished. It may hold only another one."""
        return file in self._held and not self._is_done(file, stage)

    def _is_done(self, file: InputFile, stage: str) -> bool:
        status = assess(self._campaign, file, self._today, reader=self._reader)
        return status.is_done(stage, redo=self._on_change == "redo")

    def collect_inputs(self, wildcards: Any) -> list[str]:
        """Return the inputs of `collect`. With one that nothing makes, the rule does not apply."""
        path, workflow, main = wildcards.product, self._workflow, self._main
        plain_file = [f"(no input of the campaign is left to give {messages.printable(path)})"]
        if not main:
            return plain_file
        plan = main.plan()
        if path not in self._products:
            return plain_file
        stage, file = self._products[path]
        pack, held = plan.pack_of(stage, file), self.is_held(file, stage)
        if os.path.isfile(path):
            if not (pack or held) and file in self._to_check and not self._is_done(file, stage):
                # It is right only if the job that reads it, or its touched input, says so.
                pack = ADOPT
            # What is no rule's output is safe from `--forceall` and `--delete-all-output`.
            if not workflow.executor:
                return plain_file
            if not pack and not held:
                return [] if workflow.is_target(path) else plain_file
            # Unless forced, Snakemake remakes an existing file only by dates or by its own records,
            # and either could let a stale product pass.
            workflow.force(path)
        elif not pack and not held:
            pack = main.add(stage, file)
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


class InBulk:
    """Gives a rule all of a stage's products at once. The rule file sets `checkpoint`."""

    checkpoint: Any

    def __init__(
        self, workflow: Workflow, run: Run, main: SnakemakeRun | None, by_name: ByName
    ) -> None:
        self._workflow, self._run = workflow, run
        self._main, self._by_name = main, by_name
        self._waits: dict[str, bool] = {}

    def receipt(self, stage: str) -> str:
        """Return the checkpoint's output."""
        return self._run.receipt(f"{CONFIRM}.{stage}")

    def jobs(self, wildcards: Any) -> list[str]:
        """Return the checkpoint's inputs. The packs bring in those that they wait for."""
        if not self._main:
            return []
        plan = self._main.plan()
        jobs = [*plan.packs_of(wildcards.stage), *([ADOPT] if plan.work.to_check else [])]
        return list(map(self._run.receipt, jobs))

    def _has_to_wait(self, main: SnakemakeRun, stage: str) -> bool:
        if stage not in self._waits:
            work = main.plan().work
            held = (
                file
                for file in (*work.held, *sorted(work.left_out))
                if self._by_name.is_held(file, stage)
            )
            files = list(dict.fromkeys([*work.files[stage], *work.to_check, *held]))
            self._waits[stage] = bool(files)
            # Only a real run has a folder.
            if files and self._run.folder.is_dir():
                self._run.write_list(f"{CONFIRM}.{stage}", files)
        return self._waits[stage]

    def inputs(self, stage: str, paths: list[str]) -> list[str]:
        """Return the products once they are finished. Until then, tell Snakemake to ask again."""
        main = self._main
        if not main:
            return list(map(before_update, paths))
        if self._has_to_wait(main, stage):
            # Snakemake would skip it for a rule whose output exists.
            self._workflow.force(self.receipt(stage))
            self.checkpoint.get(stage=stage)
            if main.plan().work.files[stage]:
                # Snakemake would now go by dates, and another file system's clock may be ahead.
                self._workflow.force_jobs_after(self.receipt(stage))
        # With this flag Snakemake seeks no rule for it. One that was cleaned away goes by name.
        return [before_update(path) if os.path.isfile(path) else path for path in paths]


class Products(list[str]):
    """A list of paths, which a rule's `input` takes for a function."""

    def __init__(
        self, campaign: CampaignLayout, stage: str, by_name: ByName, in_bulk: InBulk
    ) -> None:
        self._campaign, self._stage = campaign, stage
        self._by_name, self._in_bulk = by_name, in_bulk
        self._is_reused = bool(campaign.reuse and stage in campaign.reuse.stages)
        super().__init__(self._paths())

    def _paths(self) -> Iterator[str]:
        campaign, reader = self._campaign, Reader(quick=True)
        for file in campaign.files():
            step = self._is_reused and assess(campaign, file, {}, reader=reader).at(self._stage)
            path = step.paths.output if step else campaign.output(file, self._stage)
            yield self._by_name.as_typed(path)

    def __call__(self, wildcards: Any, input: Any = None) -> list[str]:
        """Snakemake gives `input` to the functions of `params`, which have no need to wait."""
        if self._is_reused:
            # The run may have made its own in place of a reused one.
            self[:] = self._paths()
        return list(self) if input is not None else self._in_bulk.inputs(self._stage, self)
