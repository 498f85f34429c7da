"""Which files a run takes through which stage, and in which packs. It knows no Snakemake."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.core.errors import SetupError
from spineboard.runs.folder import ADOPT, CLOSE, HELD, Manifest, pack_name, receipt_line

# In place of a number of files per job.
BY_WORK = 0


@dataclass(frozen=True)
class PlannedWork:
    """What a run is to do."""

    # Each stage's files, with the stages in the order of the chain.
    files: Mapping[str, Sequence[InputFile]]
    # Files whose products the `adopt` job looks at.
    to_check: Sequence[InputFile] = ()
    # Files that get no job, and fail the run.
    held: Sequence[InputFile] = ()
    # For each stage, the names of the files that it gave up on in an earlier run.
    failed_before: Mapping[str, Collection[str]] = field(default_factory=dict)
    # The bytes of their inputs.
    sizes: dict[InputFile, int] = field(default_factory=dict)
    # For each stage, the stages whose products it reads. By default that is the one before it.
    reads: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For each stage, groups of files of which the rest are run only if the first one passes.
    one_first: Mapping[str, Sequence[Sequence[InputFile]]] = field(default_factory=dict)


def pack_sizes(campaign: CampaignLayout, of_profile: Mapping[str, object]) -> dict[str, int]:
    """Return the files per job of each stage that runs in packs. The others have a job per file."""
    sizes: dict[str, int] = {}
    later: int | str | None = None
    for stage in reversed(campaign.stages):
        # A file's own job, if it failed, would hold up its whole pack of a later stage.
        size = campaign.tool(stage).files_per_job or of_profile.get(stage) or later
        if size == "auto":
            sizes[stage], later = BY_WORK, "auto"
        elif isinstance(size, int) and size > 0:
            sizes[stage] = later = size
        elif size:
            raise SetupError(f"files_per_job is {size!r}. Give the profile a number, or `auto`.")
    return sizes


def fill_in_sizes(sizes: dict[InputFile, int]) -> None:
    """Let an input that is gone or empty count as of the usual size."""
    usual = max(1, sum(sizes.values()) // max(1, sum(map(bool, sizes.values()))))
    sizes.update((file, usual) for file, size in sizes.items() if not size)


def _evenly(count: int, size: int) -> Iterable[range]:
    return (range(at, at + size) for at in range(0, count, size))


class RunPlan:
    """The jobs of one run, each known by the name of its manifest and receipt.

    `cuts` has the packs of each stage whose size is `BY_WORK`. Those of `pooled` stages are run
    through the pool.
    """

    def __init__(
        self,
        work: PlannedWork,
        sizes: dict[str, int],
        cuts: Mapping[str, Sequence[range]] | None = None,
        pooled: Collection[str] = (),
    ) -> None:
        self.work, self.sizes = work, sizes
        self._stages = list(work.files)
        self._reads = {
            stage: work.reads.get(stage, self._stages[:at][-1:])
            for at, stage in enumerate(self._stages)
        }
        self._to_check = set(work.to_check)
        self._packs: dict[str, list[InputFile]] = {}
        self._pack_of: dict[str, dict[InputFile, str]] = {stage: {} for stage in self._stages}
        self._names: dict[str, list[str]] = {stage: [] for stage in self._stages}
        # The file that each pack's files follow, if they follow one.
        self._follows: dict[str, InputFile] = {}
        for stage, files in work.files.items():
            size = sizes.get(stage, 1)
            rows = cuts[stage] if cuts and size == BY_WORK else _evenly(len(files), size)
            self._pack(stage, [files[row.start : row.stop] for row in rows])
        self._pooled = {pack for stage in pooled for pack in self._names[stage]}
        # Files that are added later get packs of their own, which nothing else waits for.
        self._last: dict[str, str] = {}
        self.jobs = list(self._packs)
        if work.to_check:
            self.jobs.append(ADOPT)

    def _pack(self, stage: str, rows: list[Sequence[InputFile]]) -> None:
        """Make a pack of each row. A file that goes first gets its own, as do those that follow."""
        planned = set(self.work.files[stage])
        first_of: dict[InputFile, InputFile] = {}
        for group in self.work.one_first.get(stage, ()):
            if members := [file for file in group if file in planned]:
                first_of |= dict.fromkeys(members, members[0])
        for row in rows:
            parts: dict[tuple[InputFile | None, bool], list[InputFile]] = {}
            for file in row:
                first = first_of.get(file)
                parts.setdefault((first, file == first), []).append(file)
            for (first, is_first), files in (parts or {(None, False): []}).items():
                name = self._new_pack(stage, files)
                if first and not is_first:
                    self._follows[name] = first

    def _new_pack(self, stage: str, files: list[InputFile]) -> str:
        name = pack_name(stage, f"{len(self._names[stage]) + 1:04}")
        self._names[stage].append(name)
        self._packs[name] = files
        self._pack_of[stage].update(dict.fromkeys(files, name))
        return name

    @property
    def needs_closing(self) -> bool:
        """Whether a file can be left unfinished though every job succeeds."""
        packed = any(self.work.files[stage] for stage in self.sizes)
        return bool(packed or self.work.to_check or self.work.held)

    def add(self, stage: str, file: InputFile) -> str:
        """Put a file into the stage's last pack, or into a new one, and return the pack's name."""
        name = self._last.get(stage)
        if name is None or len(self._packs[name]) == self.sizes.get(stage, 1):
            name = self._last[stage] = self._new_pack(stage, [])
        self._packs[name].append(file)
        self._pack_of[stage][file] = name
        return name

    def pack_of(self, stage: str, file: InputFile) -> str | None:
        """Return the pack that takes the file through the stage, if one does."""
        return self._pack_of[stage].get(file)

    def packs_of(self, stage: str) -> list[str]:
        """Return a stage's packs."""
        return self._names[stage]

    def waits_for(self, stage: str, pack: str, file_by_file: bool = False) -> list[str]:
        """Return the jobs that must end before a pack starts.

        `file_by_file` leaves out those whose files the pool hands on as each is finished.
        """
        files, jobs = self._packs[pack], set()
        by_pool = file_by_file and pack in self._pooled and self.sizes[stage] == BY_WORK
        for other in self._reads[stage]:
            for job in filter(None, set(map(self._pack_of[other].get, files))):
                if by_pool and job in self._pooled:
                    jobs.update(self.waits_for(other, job, file_by_file))
                else:
                    jobs.add(job)
        if first := self._follows.get(pack):
            jobs.add(self._pack_of[stage][first])
        if not self._to_check.isdisjoint(files):
            jobs.add(ADOPT)
        return sorted(jobs)

    @functools.cached_property
    def priorities(self) -> dict[str, int]:
        """Rank the pooled packs: each just behind those that make its inputs.

        Only so many jobs are active at once. In this order they are of every stage, and none holds
        a place while it waits for one that has none.
        """
        order: dict[str, None] = {}

        def visit(stage: str, pack: str) -> None:
            if pack not in order:
                for other in self._reads[stage]:
                    makers = set(map(self._pack_of[other].get, self._packs[pack]))
                    for maker in sorted(filter(None, makers)):
                        visit(other, maker)
                order[pack] = None

        for stage in reversed(self._stages):
            for pack in self._names[stage] if self._pooled else ():
                visit(stage, pack)
        return {pack: len(order) - at for at, pack in enumerate(order)}

    def lacks_every_input(
        self, stage: str, pack: str, finished: Callable[[str], Collection[str] | None]
    ) -> bool:
        """Say whether the stages that it reads have left all of a pack's files.

        See `Run.finished`.
        """
        read = functools.cache(finished)

        def was_left(before: str, file: InputFile) -> bool:
            lines = read(job) if (job := self.pack_of(before, file)) else None
            return lines is not None and receipt_line(before, file.name) not in lines

        reads, files = self._reads[stage], self._packs[pack]
        return bool(reads) and all(any(was_left(s, file) for s in reads) for file in files)

    def manifest(self, stage: str, pack: str) -> Manifest:
        """Return a pack's manifest."""
        failed = self.work.failed_before.get(stage, ())
        first = self._follows.get(pack)
        follows = (self._pack_of[stage][first], receipt_line(stage, first.name)) if first else None
        return Manifest(self._packs[pack], failed, pack in self._pooled, follows)

    def manifests(self) -> dict[str, Manifest]:
        """Return every manifest of the run."""
        work = self.work
        touched = dict.fromkeys(f for files in (*work.files.values(), work.to_check) for f in files)
        manifests = {
            pack: self.manifest(stage, pack)
            for stage in self._stages
            for pack in self._names[stage]
        }
        others = {ADOPT: work.to_check, CLOSE: touched, HELD: work.held}
        return manifests | {name: Manifest(list(files)) for name, files in others.items()}
