"""The controller's side of a run: it plans once, and writes the run's folder if the run is real."""

import contextlib
import functools
import gc
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError, print_exception

from snakemake_executor_plugin_spineboard import Executor
from snakemake_executor_plugin_spineboard.advice import ADVISERS
from spineboard.campaign import backlog, pause, repair, suggest
from spineboard.campaign import on_change as consent
from spineboard.campaign.layout import InputFile
from spineboard.core import formatting, messages
from spineboard.core.errors import Interrupted, SetupError, SpineboardError, TryAgain
from spineboard.runs.folder import ADOPT, CLOSE, HELD, Manifest, Run
from spineboard.scheduler import sizing
from spineboard.scheduler.feeder import QueueFeeder
from spineboard.scheduler.plan import BY_WORK, PlannedWork, RunPlan, fill_in_sizes, pack_sizes
from spineboard.scheduler.sizing import JobLimits
from spineboard.scheduler.submission import SubmissionPolicy
from spineboard.scheduler.throughput import Throughput
from spineboard.smk import invocation, partial, selection, settings
from spineboard.smk.run_monitor import RunMonitor, keeping_signal_handlers, refused_config
from spineboard.smk.timers import cancel_wake_ups

logger = logging.getLogger(__name__)

# Our own rule, and that of the Snakefile which `init` writes.
_WHOLE = {"all", "campaign"}
_MANY_FILES, _LOCAL_PACK = 1000, 100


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
        try:
            chosen = settings.load(path, given, workflow.config_settings.config_args or ())
        except SetupError as error:
            if invocation.means_to_run():
                refused_config(path, str(error))
            raise
        self._workflow, self._chosen, self._variable = workflow, chosen, variable
        self.campaign, self.run = chosen.campaign, Run.new()
        self._path, self.on_change = path, chosen.on_change
        self._attendant: RunMonitor | None = None
        self._plan: RunPlan | None = None
        # The files that get no job, and fail the run.
        self._failing: Sequence[InputFile] = ()
        self._stock: QueueFeeder | None = None
        self._begun = self.is_whole = self._is_braked = self._asked_for_all = False
        self._restore = contextlib.ExitStack()
        # Snakemake has no hook for the end of a run. `onsuccess` and `onerror` miss one with
        # nothing to do, and a user's own would replace ours.
        workflow.execute = functools.partial(self._execute, workflow.execute)

    @keeping_signal_handlers()
    def _execute(self, execute: Callable[..., None], *args: Any, **options: Any) -> None:
        """Let Snakemake build its graph and run the jobs, and then end the run."""
        if self._plan is not None:
            raise WorkflowError("spineboard plans a workflow once. Make a new one for each run.")
        graph = self._workflow.dag_settings
        graph.until = partial.furthest(graph.until, self.campaign.reads)
        try:
            execute(*args, **options)
            if problem := self._shortfall_of_partial_run():
                raise WorkflowError(problem)
        except Exception as error:
            if not (self._workflow.is_main_process and invocation.is_command_line()):
                raise
            # Snakemake would print it after the summary, and show this frame as the user's code.
            below = error.__traceback__ and error.__traceback__.tb_next
            print_exception(error.with_traceback(below), self._workflow.linemaps)
            raise SystemExit(1) from None
        finally:
            cancel_wake_ups()
            self._restore.close()
            if self._attendant and self._attendant.end():
                # Snakemake's 1 would not let a script tell a pause from a failure.
                raise SystemExit(TryAgain.exit_status)
        if self._attendant and self._attendant.left_stale_files:
            # The summary has said why.
            if invocation.is_command_line():
                raise SystemExit(1)
            raise WorkflowError("files turned stale during the run. `spineboard status` says why.")

    def _shortfall_of_partial_run(self) -> str | None:
        """Do the work of `close`, for the stages that are asked for, if the graph has lost it."""
        campaign, graph, run = self.campaign, self._workflow.dag_settings, self.run
        if not (self._is_real and self._plan and partial.is_cut(graph)):
            return None
        # A rule of the user's has `confirm` for the products that it takes.
        is_ours = self._asked_for_all or partial.names_a_stage(graph, campaign.stages)
        if not is_ours or run.finished(CLOSE) is not None:
            return None
        work = self._plan.work
        stages = partial.stages_asked(graph, campaign.reads)
        files = {*self._failing, *work.to_check}.union(*work.files.values())
        with plain_errors(), messages.shown():
            if stages and work.to_check and run.finished(ADOPT) is None:
                repair.look_after(campaign, list(work.to_check))
            return partial.shortfall(campaign, files, stages, self.on_change)

    def _find_work(self) -> PlannedWork:
        campaign, (_, on_change, retry_failed, texts) = self.campaign, self._chosen
        # Without an executor Snakemake only describes the graph, which nothing need refuse.
        find = consent.plan if self._workflow.executor_plugin else backlog.find
        left = find(campaign, on_change, retry_failed)
        to_check = left.to_adopt + left.to_describe
        work = PlannedWork(
            left.work, to_check, left.held, left.failed_before, left.sizes, campaign.reads
        )
        whole = work = replace(work, one_first=left.one_first)
        self._is_braked = bool(left.braked) and not retry_failed
        if texts:
            work = selection.narrowed(work, selection.named(campaign, work, texts))
        if asked := selection.of_targets(campaign, self._workflow.dag_settings.targets):
            work = selection.narrowed(work, asked)
        if self._is_real:
            consent.begin(campaign, left)
        graph = self._workflow.dag_settings
        # What a rule of the user's will ask for is not known yet.
        if self._workflow.executor_plugin and (asked or set(graph.targets) <= _WHOLE):
            every_stage = not (asked or partial.is_cut(graph))
            _show(f"spineboard: {selection.describe(work, len(campaign.files()), every_stage)}")
        self._failing = work.held
        if work is whole:
            return work
        # A rule that asks for the product of a file that is left out must not get a stale one.
        left_out = set(whole.held).union(*whole.files.values()) - selection.unfinished(work)
        return replace(work, held=[*work.held, *sorted(left_out)])

    def _remember_launch(self, began: bool, is_over: bool = False) -> None:
        """A `--config` that was refused is not to be suggested."""
        if now := invocation.read():
            # Partly done files are changed only as the run reaches them.
            pending = not is_over and "on_change" in self._workflow.config_settings.config
            if pending and self.on_change in ("keep", "mix"):
                now.config.append(f"on_change={self.on_change}")
            suggest.remember(self.campaign, now.flags, now.config if began else None)

    def _refuse_if_paused(self) -> None:
        if pause.is_paused(self.campaign.folder):
            resume = suggest.Commands(self.campaign).spineboard("resume")
            text = f"{pause.WHY}, so nothing is started until `{resume}`."
            if self._is_real:
                raise Interrupted(text)
            _show(f"spineboard: {text}")

    def _plan_attended(self) -> RunPlan:
        """Plan a real run, and put it on record."""
        attendant = self._attendant = RunMonitor(
            self._workflow, self.campaign, self._path, self.run
        )
        attendant.begin()
        try:
            self._remember_launch(began=False)
            plan = self._check_and_plan()
            self._refuse_if_paused()
        except KeyboardInterrupt:
            attendant.withdraws()
            raise Interrupted("interrupted before any job was started.") from None
        except (SpineboardError, OSError) as error:
            # Somebody who types `only` is there to read the answer.
            if isinstance(error, Interrupted) or self._chosen.only:
                attendant.withdraws()
            else:
                attendant.refuses(str(error))
            raise
        self._remember_launch(began=True)
        attendant.on_whole_run = lambda: self._remember_launch(began=True, is_over=True)
        if any(plan.work.files.values()):
            attendant.runs_files()
        return plan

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
        sizes = pack_sizes(self.campaign, of_profile)
        is_open = not sizes and all(size is None for size in of_profile.values())
        # Snakemake takes about 2 ms to plan a job. On a cluster, a job's wall time may be a file's.
        if is_open and self._workflow.local_exec and len(self.campaign.files()) > _MANY_FILES:
            return dict.fromkeys(self.campaign.stages, _LOCAL_PACK)
        return sizes

    @cached_property
    def pooled(self) -> dict[str, bool]:
        """The stages whose files go through the pool, and whether their jobs size themselves."""
        plugin = self._workflow.executor_plugin
        if not (self._is_real and issubclass(plugin.executor, Executor)):
            return {}
        return {
            stage: size == BY_WORK
            for stage, size in self._sizes.items()
            if size == BY_WORK or JobLimits.of(self._resources(stage)).most_nodes > 1
        }

    def _make_plan(self) -> RunPlan:
        for stage in self.campaign.stages:
            sizing.check_nodes(stage, self._resources(stage))
        campaign, work = self.campaign, self._find_work()
        by_work = [stage for stage, size in self._sizes.items() if size == BY_WORK]
        fill_in_sizes(sizes := work.sizes)
        cuts = {}
        for stage in by_work:
            shape, pace = (
                JobLimits.of(self._resources(stage)),
                Throughput(campaign.stage(stage)).value,
            )
            cuts[stage] = sizing.cut(shape, [sizes[file] for file in work.files[stage]], pace)
            if sizes and not cuts[stage] and all(map(self.pooled.get, campaign.stages)):
                # It gets a job only if inputs arrive during the run.
                cuts[stage] = [range(0)]
        plan = RunPlan(work, self._sizes, cuts, self.pooled)
        if self._is_real and (plan.jobs or plan.needs_closing):
            self._begin()
            manifests = plan.manifests() | {HELD: Manifest(list(self._failing))}
            for name, manifest in manifests.items():
                self.run.write_manifest(name, manifest)
            if any(map(plan.packs_of, self.pooled)):
                self._stock = QueueFeeder(campaign, self.run, plan, self.pooled)
                ADVISERS.append(adviser := SubmissionPolicy(self._stock))
                self._restore.callback(ADVISERS.remove, adviser)
        return plan

    def runs_every_job(self) -> None:
        """Note that the whole campaign is asked for, and not only some products."""
        self.plan()
        self._asked_for_all = True
        # Snakemake must then know which packs wait for which, to cut the graph in the right place.
        if partial.is_cut(self._workflow.dag_settings):
            return
        self.is_whole = True
        if self._chosen.only:
            return
        if self._attendant:
            self._attendant.is_whole()
        # An input that arrived would get past the brake.
        if self._stock and not self._is_braked:
            self._stock.expect_arrivals()

    def _check_and_plan(self) -> RunPlan:
        workflow, campaign = self._workflow, self.campaign
        sources = [Path(str(path)) for path in (*workflow.linemaps, *workflow.configfiles)]
        for warning in settings.check_keys(workflow.config_settings.config, sources):
            _show(warning)
        if not campaign.files():
            if campaign.excluded():
                raise SetupError("`exclude` leaves out every input. Check it in the config.")
            given = formatting.some(campaign.config.inputs)
            raise SetupError(f"no file matches {given}. Check `inputs`.")
        for warning in campaign.unmatched_patterns():
            _show(f"spineboard: {warning}.")
        return self._make_plan()

    def plan(self) -> RunPlan:
        """Return the plan. The first call, as Snakemake builds its graph, begins a real run."""
        if self._plan is None:
            with plain_errors(), _without_collecting():
                self._refuse_if_paused()
                self._plan = self._plan_attended() if self._is_real else self._check_and_plan()
        return self._plan

    def add(self, stage: str, file: InputFile) -> str:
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
            asked = self._chosen.retry_failed
            self.run.begin(self.campaign, self.on_change, self._sizes, None, retries, asked)
            os.environ[self._variable] = str(self.run.folder)
            self._restore.callback(os.environ.pop, self._variable, None)
            self._begun = True
            if self._attendant:
                self._attendant.has_work = True
