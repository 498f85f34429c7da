"""Tie a `Controller` to Snakemake's workflow, from the plan to the end of the run."""

import contextlib
import gc
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from spineboard.campaign import pause, repair, suggest
from spineboard.campaign.inputs import InputFile
from spineboard.core import formatting, messages
from spineboard.core.errors import Interrupted, SetupError, SpineboardError, TryAgain
from spineboard.runs.folder import ADOPT, CLOSE, Run
from spineboard.runs.queue import WorkQueue
from spineboard.scheduler.controller import Controller, Engine
from spineboard.scheduler.new_inputs import NewInputs
from spineboard.scheduler.plan import PlannedWork, RunPlan
from spineboard.scheduler.sample import Sample, lost_in_old_campaign
from spineboard.scheduler.submission import SubmissionPolicy
from spineboard.smk import internals, invocation, selection, settings
from spineboard.smk.executor import MONITORS, POLICIES
from spineboard.smk.internals import Workflow
from spineboard.smk.invocation import OWN_EXECUTOR
from spineboard.smk.run_monitor import RunMonitor, keeping_signal_handlers, refused_config

logger = logging.getLogger(__name__)

# The targets that mean the whole campaign: our own rule, and that of the Snakefile of `init`.
_WHOLE = {"all", "campaign"}


def _show(text: str) -> None:
    with messages.shown():
        for line in text.split("\n"):
            logger.warning(line)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Show an error and exit. Snakemake would bury the message under a traceback."""
    try:
        yield
    except SpineboardError as error:
        _show(f"spineboard: {error}")
        raise SystemExit(error.exit_status) from None
    except OSError as error:
        _show(f"spineboard: {error}. Fix that, then run the same command.")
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


class SnakemakeRun:
    """One start of Snakemake on a campaign, in the controller's process.

    1. As the Snakefile is parsed, it reads the config, and nothing else.
    2. As Snakemake builds its graph, the first call of `plan` has the `Controller` plan the run.
       If the run is real, its folder is written, and a `RunMonitor` and a `SubmissionPolicy` start.
    3. When Snakemake's jobs have ended, `_execute` ends the run, and chooses its exit status.

    The environment's `variable` tells the jobs which run is theirs.
    """

    def __init__(
        self, workflow: Workflow, path: Path, given: Mapping[str, Any], variable: str
    ) -> None:
        try:
            self._settings = chosen = settings.load(path, given, workflow.typed_config)
        except SetupError as error:
            if invocation.means_to_run():
                refused_config(path, error)
            raise
        self._sample_size = settings.sample_size(workflow.given_config)
        self._workflow, self._path, self._variable = workflow, path, variable
        self.campaign, self.run, self.on_change = chosen.campaign, Run.new(), chosen.on_change
        self._controller = Controller(self.campaign, self.run, self.on_change, chosen.retry_failed)
        self._plan: RunPlan | None = None
        # A pilot's choice of files, once it is made.
        self._sample: Sample | None = None
        self._sampled: list[InputFile] = []
        self._monitor: RunMonitor | None = None
        self._policy: SubmissionPolicy | None = None
        # Whether `all` is asked for, and whether no flag then cuts its graph short.
        self._asked_for_all = self.is_whole = False
        # What the run's end undoes, since a program that uses Snakemake's API lives on.
        self._restore = contextlib.ExitStack()
        workflow.wrap_execution(self._execute)

    @keeping_signal_handlers()
    def _execute(self, execute: Callable[[], None]) -> None:
        """Let Snakemake build its graph and run the jobs, and then end the run."""
        if self._plan is not None:
            raise WorkflowError("spineboard plans a workflow once. Make a new one for each run.")
        graph = self._workflow.graph
        graph.until = selection.furthest(graph.until, self.campaign.reads)
        try:
            execute()
            WorkQueue(self.run).remove()
            if problem := self._shortfall_of_partial_run():
                raise WorkflowError(problem)
            if self._monitor and self._sample and self.is_whole and not self.plan().work.left_out:
                self._remember_command(began=True, is_over=True)
        except Exception as error:
            if not (self._workflow.is_controller and invocation.is_command_line()):
                raise
            # Snakemake would print it after the summary, and show this frame as the user's code.
            self._workflow.print_error(error)
            raise SystemExit(1) from None
        finally:
            internals.cancel_wake_ups()
            self._restore.close()
            if self._monitor and self._monitor.end():
                # Snakemake's 1 would not let a script tell a pause from a failure.
                raise SystemExit(TryAgain.exit_status)
        if self._monitor and self._monitor.left_stale_files:
            # The summary has said why.
            if invocation.is_command_line():
                raise SystemExit(1)
            raise WorkflowError("files turned stale during the run. `spineboard status` says why.")

    def _shortfall_of_partial_run(self) -> str | None:
        """Do the work of `close`, for the stages that are asked for, if the graph has lost it."""
        campaign, graph = self.campaign, self._workflow.graph
        if not (self._workflow.is_real and self._plan and selection.is_cut(graph)):
            return None
        # A rule of the user's has `confirm` for the products that it takes.
        is_ours = self._asked_for_all or selection.names_a_stage(graph, campaign.stages)
        if not is_ours or self.run.has_receipt(CLOSE):
            return None
        work, stages = self._plan.work, selection.stages_asked(graph, campaign.reads)
        with plain_errors(), messages.shown():
            if stages and work.to_check and not self.run.has_receipt(ADOPT):
                repair.repair_and_adopt(campaign, list(work.to_check))
            return selection.shortfall(campaign, work.unfinished, stages, self.on_change)

    def plan(self) -> RunPlan:
        """Return the plan. The first call, as Snakemake builds its graph, begins a real run."""
        if self._plan is None:
            with plain_errors(), _without_collecting():
                self._refuse_if_paused()
                self._plan = self._begin() if self._workflow.is_real else self._make_plan()
        return self._plan

    def _refuse_if_paused(self) -> None:
        if pause.is_paused(self.campaign.folder):
            resume = suggest.Commands(self.campaign).spineboard("resume")
            text = f"{pause.WHY}, so nothing is started until `{resume}`."
            if self._workflow.is_real:
                raise Interrupted(text)
            _show(f"spineboard: {text}")

    def _begin(self) -> RunPlan:
        """Plan a real run, and put it on record."""
        monitor = self._monitor = RunMonitor(self._workflow, self.campaign, self._path, self.run)
        monitor.begin()
        MONITORS.append(monitor)
        self._restore.callback(MONITORS.remove, monitor)
        try:
            invocation.refuse_official_executor(self._workflow.executor)
            self._remember_command(began=False)
            plan = self._make_plan()
            with self._reminding_of_sample():
                self._controller.begin()
            self._refuse_if_paused()
        except KeyboardInterrupt:
            monitor.discard()
            raise Interrupted("interrupted before any job was started.") from None
        except (SpineboardError, OSError) as error:
            # Somebody who types `only` or `sample` is there to read the answer.
            if isinstance(error, Interrupted) or self._is_for_some:
                monitor.discard()
            else:
                monitor.note_refusal(error)
            raise
        self._remember_command(began=True)
        monitor.on_whole_run = self._end_whole_run
        if self._sample:
            monitor.mark_pilot([file.name for file in self._sampled])
        if any(plan.work.files.values()):
            monitor.mark_unfinished()
            if self._sample and plan.work.left_out:
                self._sample.save()
        if self._controller.has_work:
            self._let_jobs_in()
        return plan

    @property
    def _is_for_some(self) -> bool:
        return bool(self._settings.only or self._sample_size)

    @contextlib.contextmanager
    def _reminding_of_sample(self) -> Iterator[None]:
        """The commands in a refusal are for the whole campaign, which a pilot must not start."""
        try:
            yield
        except SetupError as error:
            if size := self._sample_size:
                error.args = (f"{error}\nFor a pilot, keep `sample={size}` after `--config`.",)
            raise

    def _end_whole_run(self) -> None:
        self._remember_command(began=True, is_over=True)
        with contextlib.suppress(OSError):
            Sample(self.campaign).forget()

    def _let_jobs_in(self) -> None:
        """Call this once the run's folder is written."""
        assert self._monitor
        if self._monitor.has_work:
            return
        self._monitor.has_work = True
        os.environ[self._variable] = str(self.run.folder)
        self._restore.callback(os.environ.pop, self._variable, None)
        if self._workflow.executor == OWN_EXECUTOR:
            self._policy = SubmissionPolicy(self.run)
            POLICIES.append(self._policy)
            self._restore.callback(POLICIES.remove, self._policy)

    def _remember_command(self, began: bool, is_over: bool = False) -> None:
        """Keep the command line, to suggest it later. A `--config` that was refused is not kept."""
        if now := invocation.read():
            # Partly done files are changed only as the run reaches them.
            pending = not is_over and "on_change" in self._workflow.given_config
            if self._sample_size and not is_over:
                # Until somebody starts the whole campaign, advice is for the pilot.
                now.config.extend(now.for_one_run)
            elif pending and self.on_change in ("keep", "mix"):
                now.config.append(f"on_change={self.on_change}")
            suggest.remember(self.campaign, now.flags, now.config if began else None)

    def _make_plan(self) -> RunPlan:
        workflow, campaign = self._workflow, self.campaign
        if workflow.is_dry_run:
            invocation.refuse_official_executor(workflow.executor)
        for warning in settings.check_keys(workflow.given_config, workflow.sources):
            _show(warning)
        if not campaign.files():
            if campaign.excluded():
                raise SetupError("`exclude` leaves out every input. Check it in the config.")
            given = formatting.some(campaign.config.inputs)
            raise SetupError(f"no file matches {given}. Check `inputs`.")
        for warning in campaign.unmatched_patterns():
            _show(f"spineboard: {warning}.")
        engine = Engine(
            resources={
                rule: {name: resource.raw for name, resource in resources.items()}
                for rule, resources in workflow.rule_resources.items()
            },
            is_local=workflow.is_local,
            is_steered=workflow.is_real and workflow.executor == OWN_EXECUTOR,
            retries=0 if not workflow.is_real or workflow.is_local else workflow.retries,
        )
        return self._controller.make_plan(self._find_work(), engine)

    def _narrow_to_sample(self, work: PlannedWork, size: int) -> PlannedWork:
        sample, to_do = Sample(self.campaign), set().union(*work.files.values())
        lossy = lost_in_old_campaign(self.campaign, work).union(work.lossy)
        self._sample, self._sampled = sample, sample.choose(size, to_do, lossy, self._settings.only)
        if not self._sampled:
            # No file can run, and the run says why.
            return work
        if self._workflow.executor:
            _show(f"spineboard: {selection.describe_sample(self._sampled, sample.lossy)}")
        return work.narrowed(set(self._sampled))

    def _find_work(self) -> PlannedWork:
        campaign, graph = self.campaign, self._workflow.graph
        # Without an executor Snakemake only describes the graph, which nothing need refuse.
        with self._reminding_of_sample():
            work = self._controller.find_work(may_refuse=bool(self._workflow.executor))
        if self._settings.only:
            work = work.narrowed(selection.named(campaign, work, self._settings.only))
        if self._sample_size:
            work = self._narrow_to_sample(work, self._sample_size)
        if asked := selection.of_targets(campaign, graph.targets):
            work = work.narrowed(asked)
        # What a rule of the user's will ask for is not known yet.
        if self._workflow.executor and (asked or self._workflow.targets <= _WHOLE):
            self._controller.refuse_if_only_stale(work)
            for line in self._controller.describe_reuse():
                _show(f"spineboard: {line}")
            every_stage = not (asked or selection.is_cut(graph))
            _show(f"spineboard: {selection.describe(work, len(campaign.files()), every_stage)}")
        return work

    @property
    def has_work(self) -> bool:
        """Whether the campaign needs any job."""
        self.plan()
        return self._controller.has_work

    def runs_in_packs(self, stage: str) -> bool:
        """Say whether a stage's jobs may have several files."""
        self.plan()
        return self._controller.files_per_job[stage] != 1

    def mark_whole_campaign(self) -> None:
        """Note that the whole campaign is asked for, and not only some products."""
        plan, self._asked_for_all = self.plan(), True
        # Snakemake must then know which packs wait for which, to cut the graph in the right place.
        if selection.is_cut(self._workflow.graph):
            return
        self.is_whole = True
        if self._is_for_some:
            return
        if self._monitor:
            self._monitor.mark_whole_run()
        # An input that arrived would get past the brake.
        takes_more = (
            len(plan.shared) == len(self.campaign.stages) and not self._controller.is_braked
        )
        if takes_more and self._policy and not self._policy.new_inputs:
            self._policy.new_inputs = NewInputs(self.campaign)

    def add(self, stage: str, file: InputFile) -> str:
        """Plan a product that is asked for though the campaign has no need of it."""
        self.plan()
        with plain_errors():
            pack = self._controller.add(stage, file, self._workflow.is_real)
            if self._workflow.is_real:
                self._let_jobs_in()
        return pack
