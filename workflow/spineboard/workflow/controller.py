"""The controller's side of a run: it plans once, and writes the run's folder if the run is real."""

import atexit
import contextlib
import gc
import logging
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_spineboard import Executor
from snakemake_executor_plugin_spineboard.advice import ADVISERS
from spineboard.campaign import backlog, consent, status
from spineboard.campaign.layout import Campaign, File
from spineboard.core import messages
from spineboard.core.errors import SetupError, SpineboardError, TryAgain
from spineboard.jobs.brake import Brake
from spineboard.jobs.run import Run
from spineboard.workflow import settings, sizing
from spineboard.workflow.adviser import Adviser
from spineboard.workflow.pace import Pace
from spineboard.workflow.plan import BY_WORK, Plan, Work, fill_in_sizes, pack_sizes
from spineboard.workflow.sizing import Shape
from spineboard.workflow.stock import Stock

logger = logging.getLogger(__name__)


def _show(text: str) -> None:
    with messages.shown():
        for line in text.split("\n"):
            logger.warning(line)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Snakemake would bury the message under a traceback."""
    try:
        yield
    except SpineboardError as error:
        _show(f"spineboard: {error}")
        raise SystemExit(error.exit_status) from None
    except OSError as error:
        _show(f"spineboard: {error}. Mend that, then run the same command.")
        raise SystemExit(TryAgain.exit_status) from None


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Planning keeps nearly all that it makes, so looking for garbage would only cost time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class Controller:
    """`workflow` is Snakemake's. The environment's `variable` will tell the jobs their run."""

    def __init__(self, workflow: Any, path: Path, given: Mapping[str, Any], variable: str) -> None:
        chosen = settings.load(path, given)
        self._workflow, self._chosen, self._variable = workflow, chosen, variable
        self.campaign, self.run = chosen.campaign, Run.new()
        self._plan: Plan | None = None
        self._stock: Stock | None = None
        self._begun = self.is_whole = False

    def _find_work(self) -> Work:
        campaign, (_, on_change, retry_failed) = self.campaign, self._chosen
        # Without an executor Snakemake only describes the graph, which nothing need refuse.
        find = consent.plan if self._workflow.executor_plugin else backlog.find
        left = find(campaign, on_change, retry_failed)
        if self._is_real:
            consent.begin(campaign, left)
            atexit.register(self.summarise)
        to_check = left.to_adopt + left.to_describe
        return Work(left.work, to_check, left.held, left.failed_before, left.sizes)

    def _campaign_today(self) -> Campaign:
        """Inputs may have arrived since the run listed them."""
        today = Campaign(self.campaign.config)
        try:
            today.files()
        except SetupError as error:
            _show(f"spineboard: {error} The summary has only the files that the run began with.")
            return self.campaign
        return today

    def summarise(self) -> None:
        """Show the files and events, and why the run braked if it did."""
        with plain_errors():
            parts = [status.render(status.collect(self._campaign_today()))]
            parts += filter(None, (Brake(self.run, s).reason for s in self.campaign.stages))
        _show("\n" + "\n\n".join(parts) + "\n")

    @property
    def _is_real(self) -> bool:
        workflow = self._workflow
        return bool(workflow.executor_plugin) and not (workflow.dryrun or workflow.touch)

    def _resources(self, stage: str) -> dict[str, object]:
        """Return what the profile or the command line sets for a stage's rule."""
        given = self._workflow.resource_settings.overwrite_resources.get(stage, {})
        return {name: resource.raw for name, resource in given.items()}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        of_profile = {s: self._resources(s).get("files_per_job") for s in self.campaign.stages}
        return pack_sizes(self.campaign, of_profile)

    @cached_property
    def pooled(self) -> dict[str, bool]:
        """The stages whose files go through the pool, and whether their jobs size themselves."""
        plugin = self._workflow.executor_plugin
        if not (self._is_real and issubclass(plugin.executor, Executor)):
            return {}
        return {
            stage: size == BY_WORK
            for stage, size in self._sizes.items()
            if size == BY_WORK or Shape.of(self._resources(stage)).most_nodes > 1
        }

    def _make_plan(self) -> Plan:
        for stage in self.campaign.stages:
            sizing.check_nodes(stage, self._resources(stage))
        campaign, work = self.campaign, self._find_work()
        by_work = [stage for stage, size in self._sizes.items() if size == BY_WORK]
        fill_in_sizes(sizes := work.sizes)
        cuts = {}
        for stage in by_work:
            shape, pace = Shape.of(self._resources(stage)), Pace(campaign.stage(stage)).value
            cuts[stage] = sizing.cut(shape, [sizes[file] for file in work.files[stage]], pace)
            if sizes and not cuts[stage] and all(map(self.pooled.get, campaign.stages)):
                # It gets a job only if inputs arrive during the run.
                cuts[stage] = [range(0)]
        plan = Plan(work, self._sizes, cuts, self.pooled)
        if self._is_real and (plan.jobs or plan.needs_closing):
            self._begin()
            for name, manifest in plan.manifests().items():
                self.run.write_manifest(name, manifest)
            if any(map(plan.packs_of, self.pooled)):
                self._stock = Stock(campaign, self.run, plan, self.pooled)
                ADVISERS.append(Adviser(self._stock))
        return plan

    def runs_every_job(self) -> None:
        """Note that the whole campaign is asked for, and not only some products."""
        self.plan()
        self.is_whole = True
        if self._stock:
            self._stock.expect_arrivals()

    def plan(self) -> Plan:
        """Return the plan. The first call, as Snakemake builds its graph, begins a real run."""
        if self._plan is None:
            workflow, campaign = self._workflow, self.campaign
            with plain_errors(), _without_collecting():
                sources = [Path(str(path)) for path in (*workflow.linemaps, *workflow.configfiles)]
                for warning in settings.check_keys(workflow.config_settings.config, sources):
                    _show(warning)
                if not campaign.files():
                    raise SetupError(f"no file matches {campaign.config.inputs}. Check `inputs`.")
                self._plan = self._make_plan()
        return self._plan

    def add(self, stage: str, file: File) -> str:
        """Make a product that is asked for though the campaign has no need of it."""
        plan = self.plan()
        pack = plan.add(stage, file)
        if self._is_real:
            with plain_errors():
                self._begin()
                self.run.write_manifest(pack, plan.manifest(stage, pack))
        return pack

    def _begin(self) -> None:
        if not self._begun:
            workflow = self._workflow
            retries = 0 if workflow.local_exec else workflow.execution_settings.retries
            self.run.begin(self.campaign, self._chosen.on_change, self._sizes, retries=retries)
            os.environ[self._variable] = str(self.run.folder)
            self._begun = True
