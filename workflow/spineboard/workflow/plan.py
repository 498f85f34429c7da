"""Which files a run takes through which stage, and in which packs. It knows no Snakemake."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from spineboard.campaign.layout import Campaign, File
from spineboard.core.errors import SetupError
from spineboard.jobs.run import ADOPT, CLOSE, HELD, Manifest, pack_name, receipt_line


@dataclass(frozen=True)
class Work:
    """What a run is to do."""

    # Each stage's files, with the stages in the order of the chain.
    files: Mapping[str, Sequence[File]]
    # Files whose products the `adopt` job looks at.
    to_check: Sequence[File] = ()
    # Files that get no job, and fail the run.
    held: Sequence[File] = ()
    # For each stage, the names of the files that it gave up on in an earlier run.
    failed_before: Mapping[str, Collection[str]] = field(default_factory=dict)


def pack_sizes(campaign: Campaign, of_profile: Mapping[str, object]) -> dict[str, int]:
    """Return the files per job of each stage that runs in packs. The others have a job per file."""
    sizes: dict[str, int] = {}
    later = None
    for stage in reversed(campaign.stages):
        # A file's own job, if it failed, would hold up its whole pack of a later stage.
        size = campaign.tool(stage).files_per_job or of_profile.get(stage) or later
        if size:
            if not (isinstance(size, int) and size > 0):
                raise SetupError(f"files_per_job is {size!r}. Give the profile a number of files.")
            sizes[stage] = later = size
    return sizes


class Plan:
    """The jobs of one run, each known by the name of its manifest and receipt."""

    def __init__(self, work: Work, sizes: dict[str, int]) -> None:
        self.work, self.sizes = work, sizes
        self._stages = list(work.files)
        self._to_check = set(work.to_check)
        self._packs: dict[str, list[File]] = {}
        self._pack_of: dict[str, dict[File, str]] = {stage: {} for stage in self._stages}
        self._counts = dict.fromkeys(self._stages, 0)
        self._last: dict[str, str] = {}
        for stage, files in work.files.items():
            for file in files:
                self.add(stage, file)
        # Files that are added later get packs of their own, which nothing else waits for.
        self._last.clear()
        self.jobs = list(self._packs)
        if work.to_check:
            self.jobs.append(ADOPT)

    @property
    def needs_closing(self) -> bool:
        """Whether a file can be left unfinished though every job succeeds."""
        packed = any(self.work.files[stage] for stage in self.sizes)
        return bool(packed or self.work.to_check or self.work.held)

    def add(self, stage: str, file: File) -> str:
        """Put a file into the stage's last pack, or into a new one, and return the pack's name."""
        name = self._last.get(stage)
        if name is None or len(self._packs[name]) == self.sizes.get(stage, 1):
            self._counts[stage] += 1
            name = self._last[stage] = pack_name(stage, f"{self._counts[stage]:04}")
            self._packs[name] = []
        self._packs[name].append(file)
        self._pack_of[stage][file] = name
        return name

    def pack_of(self, stage: str, file: File) -> str | None:
        """Return the pack that takes the file through the stage, if one does."""
        return self._pack_of[stage].get(file)

    def waits_for(self, stage: str, pack: str) -> list[str]:
        """Return the jobs that must end before a pack starts."""
        files = self._packs[pack]
        earlier = self._stages[: self._stages.index(stage)]
        jobs = {self.pack_of(other, file) for other in earlier for file in files}
        if not self._to_check.isdisjoint(files):
            jobs.add(ADOPT)
        return sorted(filter(None, jobs))

    def lacks_every_input(
        self, stage: str, pack: str, finished: Callable[[str], Collection[str] | None]
    ) -> bool:
        """Say whether the stage before has left all of a pack's files. See `Run.finished`."""
        if not (at := self._stages.index(stage)):
            return False
        before, read = self._stages[at - 1], functools.cache(finished)
        for file in self._packs[pack]:
            job = self.pack_of(before, file)
            lines = read(job) if job else None
            if lines is None or receipt_line(before, file.name) in lines:
                return False
        return True

    def manifest(self, stage: str, pack: str) -> Manifest:
        """Return a pack's manifest."""
        return Manifest(self._packs[pack], self.work.failed_before.get(stage, ()))

    def manifests(self) -> dict[str, Manifest]:
        """Return every manifest of the run."""
        work = self.work
        touched = dict.fromkeys(f for files in (*work.files.values(), work.to_check) for f in files)
        manifests = {
            pack: self.manifest(stage, pack)
            for stage in self._stages
            for pack in dict.fromkeys(self._pack_of[stage].values())
        }
        others = {ADOPT: work.to_check, CLOSE: touched, HELD: work.held}
        return manifests | {name: Manifest(list(files)) for name, files in others.items()}
