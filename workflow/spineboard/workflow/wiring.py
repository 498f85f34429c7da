"""What the rule files ask of a campaign: patterns, each job's inputs, and the closing summary.

The controller lists the inputs while it parses, and writes the run's folder when it builds the
graph of a real run. A job that parses the Snakefile again only reads that folder.
"""

import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from snakemake.io import ancient
from snakemake.utils import update_config
from snakemake_interface_storage_plugins.io import WILDCARD_REGEX

from spineboard import SNAKEFILE
from spineboard import config as configuration
from spineboard.campaign import backlog, drift, status
from spineboard.campaign.layout import Campaign, File
from spineboard.config import Config, OnChange
from spineboard.core.errors import SetupError, SpineboardError, TryAgain
from spineboard.core.textfile import read_yaml
from spineboard.jobs.brake import Brake
from spineboard.jobs.run import Manifest, Run, note_name
from spineboard.workflow import products, slurm

# Snakemake cannot name a path that holds `{word}`, so such a campaign runs in packs of this size.
FILES_PER_JOB_WITH_BRACES = 100

Inputs = Callable[[Any], list[str]]


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Snakemake would bury the message under a traceback."""
    try:
        yield
    except SpineboardError as error:
        print(f"spineboard: {error}", file=sys.stderr)
        raise SystemExit(error.exit_status) from None
    except OSError as error:
        print(f"spineboard: {error}. Mend that, then run the same command.", file=sys.stderr)
        raise SystemExit(TryAgain.exit_status) from None


def _load(path: Path, given: Mapping[str, Any]) -> tuple[Campaign, OnChange]:
    """Read the config file, under the keys of Snakemake's own config that are ours."""
    ours = {key: value for key, value in given.items() if key in Config.model_fields}
    redo = ours.get("on_change") == "redo" and bool(ours.pop("on_change"))
    if not path.exists() and "inputs" not in ours:
        configuration.load(path)
    values = read_yaml(path) if path.exists() else {}
    if isinstance(values, dict):
        update_config(values, ours)
    campaign = Campaign(configuration.parse(values, path))
    return campaign, "redo" if redo else campaign.config.on_change


class Wiring:
    """`workflow` and `config` are Snakemake's. `config["spineboard"]` may name the config file."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow = workflow
        given = workflow.overwrite_configfiles or ["config.yaml"]
        path = Path(config.get("spineboard") or given[-1])
        # The controller's environment reaches its jobs, and tells them their run.
        self._variable = f"SPINEBOARD_RUN_{note_name(os.path.abspath(path))}"
        self._in_job = not workflow.is_main_process and self._variable in os.environ
        with _plain_errors():
            if self._in_job:
                self.run = Run(Path(os.environ[self._variable]))
                self.campaign, self._sizes = self.run.campaign, self.run.pack_sizes
            else:
                self.run = Run.new()
                self.campaign, self._on_change = _load(path, config)
                self._sizes = self._pack_sizes()
        slurm.mend_plugin(self.run)
        self.stages = self.campaign.stages
        self.job = f"{shlex.quote(sys.executable)} -m spineboard job"

    def _pack_sizes(self) -> dict[str, int]:
        campaign, sizes = self.campaign, dict[str, int]()
        if not (files := campaign.files()):
            raise SetupError(f"no file matches {campaign.config.inputs}. Check `inputs`.")
        paths = (
            path
            for file in files
            for path in (file.path, *(campaign.output(file, s) for s in campaign.stages))
        )
        braces = any("{" in path and WILDCARD_REGEX.search(path) for path in paths)
        resources = self._workflow.resource_settings.overwrite_resources
        for stage in reversed(campaign.stages):
            of_profile = dict(resources.get(stage, {}).items()).get("files_per_job")
            size = campaign.tool(stage).files_per_job or getattr(of_profile, "value", of_profile)
            # A file's own convert job, if it failed, would keep its whole pack from SPINE.
            size = size or sizes.get("infer") or (braces and FILES_PER_JOB_WITH_BRACES)
            if size and not (isinstance(size, int) and size > 0):
                raise SetupError(f"files_per_job is {size!r}. Give the profile a number of files.")
            if size:
                sizes[stage] = size
        return sizes

    @functools.cached_property
    def _backlog(self) -> backlog.Backlog:
        with _plain_errors():
            if self._on_change == "stop" and self._workflow.executor_plugin:
                drift.refuse(self.campaign)
            return backlog.find(self.campaign, redo=self._on_change == "redo")

    @property
    def _to_check(self) -> list[File]:
        return self._backlog.to_adopt + self._backlog.to_describe

    @functools.cached_property
    def _packs(self) -> dict[str, list[File]]:
        """Each pack's files, by its name. Reading this begins the run, unless it is a dry one."""
        work, workflow = self._backlog.work, self._workflow
        packs = {
            f"{stage}-{number:04}": work[stage][start : start + size]
            for stage, size in self._sizes.items()
            for number, start in enumerate(range(0, len(work[stage]), size), 1)
        }
        if workflow.executor_plugin and not (workflow.dryrun or workflow.touch):
            with _plain_errors():
                self._begin(packs)
        return packs

    def _begin(self, packs: dict[str, list[File]]) -> None:
        left, run = self._backlog, self.run
        drift.remember(self.campaign)
        # Any missing product may be asked for by name, even one that the campaign does not need.
        singles = {s: list(self._to_make(s).values()) for s in self.stages if not self.packed(s)}
        touched = list(dict.fromkeys(left.work["infer"] + self._to_check))
        if not touched and not any(singles.values()):
            return
        run.begin(self.campaign, self._on_change, self._sizes)
        for name, files in (packs | singles | {"adopt": self._to_check, "close": touched}).items():
            failed = left.failed_before.get(name.partition("-")[0], ())
            run.write_manifest(name, Manifest(files, failed))
        os.environ[self._variable] = str(run.folder)

    @functools.cache  # noqa: B019
    def _to_make(self, stage: str) -> dict[str, File]:
        """Return the files that the stage's per-file rule may take, by their products."""
        planned = set(self._backlog.work[stage])
        paths = ((self.campaign.output(file, stage), file) for file in self.campaign.files())
        return {path: file for path, file in paths if file in planned or not os.path.isfile(path)}

    @functools.cached_property
    def _receipts(self) -> dict[tuple[str, File], str]:
        """The receipt that says when a file has been through a pack, or through adoption."""
        receipts = {}
        for name, files in (self._packs | {"adopt": self._to_check}).items():
            step, receipt = name.partition("-")[0], self.receipt(name)
            receipts.update({(step, file): receipt for file in files})
        return receipts

    def _as_typed(self, path: str) -> str:
        """Snakemake matches paths as text, so a relative `output_dir` must stay relative."""
        here = f"{os.getcwd()}/"
        return path if self.campaign.config.output_dir.is_absolute() else path.removeprefix(here)

    def _made_by(self, file: File, stage: str) -> str:
        product = self._as_typed(self.campaign.output(file, stage))
        return self._receipts.get((stage, file), product)

    def _needs(self, file: File, stage: str) -> list[str]:
        """Return what must exist before the stage takes the file."""
        if adoption := self._receipts.get(("adopt", file)):
            return [adoption]
        if stage != self.stages[0]:
            needed = not self.packed(stage) or ("convert", file) in self._receipts
            return [self._made_by(file, "convert")] if needed else []
        # A missing input is one failed file, not a graph that cannot be built.
        return [file.path] if not self.packed(stage) and os.path.isfile(file.path) else []

    def packed(self, stage: str) -> bool:
        """Say whether the stage runs in packs."""
        return stage in self._sizes

    def receipt(self, name: str) -> str:
        """Return the file that a job without products of its own leaves."""
        return f"{self.run.folder}/receipts/{name}"

    def log(self, name: str) -> str:
        """Return a job's log. The tools' own logs are in the state, where they are kept."""
        return f"{self.run.folder}/logs/{name}.log"

    @property
    def names_products(self) -> bool:
        """Whether Snakemake can be given the outputs' paths at all."""
        return not any(map(WILDCARD_REGEX.search, self.campaign.outputs["infer"].fixed_ends()))

    def product(self, stage: str) -> str:
        """Return the pattern of a stage's products, with the one wildcard `file`."""
        folder, ending = self.campaign.outputs[stage].fixed_ends()
        return products.protect(f"{self._as_typed(folder)}{{file,.+}}{ending}")

    def products(self, stage: str = "infer") -> list[str]:
        """Return all of a stage's products, for a rule of your own."""
        return [self._as_typed(self.campaign.output(f, stage)) for f in self.campaign.files()]

    def file_inputs(self, stage: str) -> Inputs:
        """Return the input function of a rule whose output is one product."""
        folder, ending = self.campaign.outputs[stage].fixed_ends()

        def inputs(wildcards: Any) -> list[str]:
            if self._in_job:
                return []
            path = f"{folder}{wildcards.file}{ending}"
            file = self._to_make(stage).get(path)
            if file is None:
                # The rule does not apply, so to Snakemake a finished product is a plain file.
                return [f"(no input of the campaign is left to give {path})"]
            if os.path.isfile(path):
                self._workflow.dag.forcefiles.add(self._as_typed(path))
            needs = [self._made_by(file, stage)] if self.packed(stage) else self._needs(file, stage)
            return list(map(ancient, needs))

        return inputs

    def pack_inputs(self, stage: str) -> Inputs:
        """Return the input function of a pack's rule."""

        def inputs(wildcards: Any) -> list[str]:
            files = [] if self._in_job else self._packs[f"{stage}-{wildcards.pack}"]
            return sorted({path for file in files for path in self._needs(file, stage)})

        return inputs

    def every_job(self, _: Any) -> list[str]:
        """Return the inputs of `close`."""
        made = (self._made_by(file, "infer") for file in self._backlog.work["infer"])
        return sorted({*self._receipts.values(), *made})

    def targets(self, _: Any) -> list[str]:
        """Return the inputs of `all`. Packs and adoption leave receipts even for failed files."""
        closing = [self.receipt("close")] if self._receipts else []
        if not self.packed("infer"):
            return self.products() + closing
        # Snakemake always runs a rule with no input, in place of "Nothing to be done".
        return closing or [str(SNAKEFILE)]

    def pack_threads(self, _: Any) -> int:
        """A pack on the controller's own machine takes all of it, and shares it among its slots."""
        workflow = self._workflow
        if self._in_job or not (workflow.executor_plugin and workflow.local_exec):
            return 1
        return int(min(workflow.cores, len(os.sched_getaffinity(0))))

    @staticmethod
    def pack_cpus(_: Any, threads: int, resources: Any) -> int:
        """Return the CPUs that a pack may fill."""
        return int(resources.get("cpus_per_task") or threads)

    @staticmethod
    def own_environment(_: Any) -> None:
        """Keep a rule in the controller's environment, even with Snakemake's conda support."""

    def summarise(self) -> None:
        """Show the files and events, and why the run braked if it did."""
        with _plain_errors():
            reasons = [Brake(self.run, stage).reason for stage in self.stages]
            text = status.render(status.collect(self.campaign))
        print("", text, *(f"\n{r}" for r in reasons if r), "", sep="\n", file=sys.stderr)
