"""The controller's side of a run: find the work, cut it into packs, and write the run's folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from spineboard.campaign import backlog, on_change
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import OnChange
from spineboard.core.errors import SetupError
from spineboard.process.gpu_driver import visible_gpus
from spineboard.runs.folder import ADOPT, CLOSE, HELD, Run
from spineboard.scheduler import sizing
from spineboard.scheduler.plan import PlannedWork, RunPlan
from spineboard.scheduler.sizing import JobLimits
from spineboard.scheduler.throughput import Throughput

# Snakemake takes about 2 ms to plan a job, so a large campaign on one machine runs in packs.
# So does one with GPUs, since only the slots of one job can share them.
_MANY_FILES, _LOCAL_PACK = 1000, 100


@dataclass(frozen=True)
class Engine:
    """What the controller needs to know of whatever starts its jobs."""

    # For each stage, what the profile or the command line sets for its rule.
    resources: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    is_local: bool = True
    # Whether a `SubmissionPolicy` will steer the jobs. Only then can they share their packs.
    is_steered: bool = False
    # How often a failed job is submitted again.
    retries: int = 0


class Controller:
    """Plans one run of a campaign. Call these in order:

    1. `find_work` asks where each file stands, and refuses if `on_change` forbids a change.
       Once it is known which of those files are asked for, `refuse_if_only_stale` may too.
    2. `make_plan` cuts that work, or a part of it, into packs. A dry run ends here.
    3. `begin` writes the run's folder, from which the jobs take everything.

    Something else then starts the plan's jobs, and `close` after them. That is Snakemake, by way of
    `smk.run.SnakemakeRun`.
    """

    plan: RunPlan

    def __init__(
        self, campaign: CampaignLayout, run: Run, choice: OnChange, retry_failed: bool = False
    ) -> None:
        self.campaign, self.run = campaign, run
        self.on_change, self._retry_failed = choice, retry_failed
        self._is_written = False

    def find_work(self, may_refuse: bool = True) -> PlannedWork:
        """Return all that is left to do."""
        find = on_change.plan if may_refuse else backlog.find
        self._backlog = left = find(self.campaign, self.on_change, self._retry_failed)
        sizes = left.sizes
        # An input that is gone or empty counts as of the usual size.
        usual = max(1, sum(sizes.values()) // max(1, sum(map(bool, sizes.values()))))
        sizes.update((file, usual) for file, size in sizes.items() if not size)
        return PlannedWork(
            files=left.work,
            reads=self.campaign.reads,
            sizes=sizes,
            to_check=left.to_adopt + left.to_describe,
            held=left.held,
            failed_before=left.failed_before,
            one_first=left.one_first,
            lossy=left.lossy,
        )

    def refuse_if_only_stale(self, work: PlannedWork) -> None:
        """Raise if all that is left of the work that was asked for waits for the user's choice."""
        if self._backlog.stale:
            on_change.refuse_if_only_stale(self.campaign, self._backlog, work.unfinished)

    def describe_reuse(self) -> list[str]:
        """Say what is taken from another campaign, and what it lacks."""
        return self._backlog.describe_reuse(self.campaign)

    @property
    def is_braked(self) -> bool:
        """Whether an earlier run's brake still holds a stage."""
        return bool(self._backlog.braked) and not self._retry_failed

    def _choose_files_per_job(self, engine: Engine) -> dict[str, int | None]:
        """Return each stage's files per job, or None where packs are fitted to the wall time."""
        stages = self.campaign.stages
        of_profile = {s: engine.resources.get(s, {}).get("files_per_job") for s in stages}
        chosen: dict[str, int | None] = {}
        later: object = None
        for stage in reversed(stages):
            # A pack waits for the jobs that make its inputs, so they had better be few.
            later = self.campaign.tool(stage).files_per_job or of_profile[stage] or later
            if later == "auto":
                chosen[stage] = None
            elif isinstance(later, int) and later > 0:
                chosen[stage] = later
            elif later:
                raise SetupError(
                    f"files_per_job is {later!r}. Give the profile a number, or `auto`."
                )
        is_unset = not chosen and all(size is None for size in of_profile.values())
        # On a cluster, a job's wall time may be meant for one file.
        if is_unset and engine.is_local:
            has_gpu = any(self.campaign.kinds[s].wants_gpu for s in stages) and visible_gpus()
            if has_gpu or len(self.campaign.files()) > _MANY_FILES:
                return dict.fromkeys(stages, _LOCAL_PACK)
        return {stage: chosen.get(stage, 1) for stage in stages}

    def make_plan(self, work: PlannedWork, engine: Engine) -> RunPlan:
        """Cut the work into packs."""
        self._engine, self.files_per_job = engine, self._choose_files_per_job(engine)
        fitted = [stage for stage, size in self.files_per_job.items() if size is None]
        shared = fitted if engine.is_steered else []
        cuts: dict[str, list[range]] = {}
        for stage, files in work.files.items():
            resources = engine.resources.get(stage, {})
            sizing.check_nodes(stage, resources)
            if size := self.files_per_job[stage]:
                cuts[stage] = [range(at, at + size) for at in range(0, len(files), size)]
                continue
            cost = Throughput(self.campaign.stage(stage)).cpu_seconds_per_byte
            cuts[stage] = sizing.cut(JobLimits.of(resources), [work.sizes[f] for f in files], cost)
            if not files and any(work.files.values()) and set(shared) == set(work.files):
                # It gets a job only if inputs arrive during the run.
                cuts[stage] = [range(0)]
        self.plan = RunPlan(work, cuts, shared)
        return self.plan

    @property
    def has_work(self) -> bool:
        """Whether the plan needs any job, if only `close` to say that files are held."""
        return bool(self.plan.jobs or self.plan.work.held)

    def begin(self) -> None:
        """Make the run real: record the choice about changed settings, and write the plan."""
        on_change.begin(self.campaign, self._backlog)
        if self.has_work:
            self.write_folder()

    def write_folder(self) -> None:
        """Write all that the jobs will read."""
        run, work, self._is_written = self.run, self.plan.work, True
        run.begin(
            self.campaign,
            self.on_change,
            retries=self._engine.retries,
            retry_failed=self._retry_failed,
            pilot=self.files_per_job if work.left_out else None,
        )
        for stage in work.files:
            for name in self.plan.packs_of(stage):
                run.write_pack(self.plan.pack(stage, name))
        run.write_list(ADOPT, work.to_check)
        run.write_list(HELD, work.held)
        run.write_list(CLOSE, sorted(replace(work, held=()).unfinished))

    def add(self, stage: str, file: InputFile, is_real: bool) -> str:
        """Plan a product that is asked for though the campaign has no need of it."""
        name = self.plan.add(stage, file, self.files_per_job[stage])
        if is_real:
            if not self._is_written:
                self.write_folder()
            self.run.write_pack(replace(self.plan.pack(stage, name), shared=False))
        return name
