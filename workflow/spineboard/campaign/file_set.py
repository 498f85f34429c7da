"""What commands work on: a campaign, or the state that single-file commands have left."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from spineboard.campaign import sidecar
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.reuse import OldCampaign
from spineboard.config import Config, OnChange, StageBlock
from spineboard.core.task import StagePaths, Task, Upstream
from spineboard.core.vocabulary import Unit
from spineboard.stage.base import Stage
from spineboard.state.stage_status import StageStatus
from spineboard.state.staleness import CurrentSettings
from spineboard.supervisor.options import Options

# For each stage, some keys of its block of the config.
Changes = Mapping[str, Mapping[str, Any]]


class FileSet(ABC):
    """Some files, and the chain of stages that each goes through."""

    folder: Path
    state_root: Path
    # Each stage comes after those that it reads. Its class has its traits.
    stages: tuple[str, ...]
    kinds: Mapping[str, type[Stage]]
    # The blocks under the config's `stages`, which may ask for resources of their own.
    blocks: Mapping[str, StageBlock]
    # For each stage, the stages whose products it reads.
    reads: Mapping[str, Sequence[str]]
    # Single-file commands have no config, and no folder by which they know their own products.
    config: Config | None = None
    owner: str | None = None
    brake_after: int = Config.model_fields["brake_after"].default

    @property
    def records(self) -> Path:
        """The folder of what is known about runs and jobs. No stage can have its name."""
        return self.state_root / "campaign.d"

    @property
    def reuse(self) -> OldCampaign | None:
        """The campaign whose products are taken at some stages, if there is one."""
        return None

    @abstractmethod
    def files(self) -> list[InputFile]:
        """Return the files in name order."""

    def archived(self) -> list[InputFile]:
        """Return the files that were run once, and are no longer among the inputs."""
        return []

    def excluded(self) -> list[InputFile]:
        """Return the inputs that the config leaves out. No run takes them."""
        return []

    @abstractmethod
    def stage_paths(self, file: InputFile) -> list[StagePaths]:
        """Return the file's own paths at each of its stages, in order.

        Where a product is reused, its `FileStatus` has the paths that it is read from.
        """

    def forget(self, file: InputFile) -> None:  # noqa: B027
        """Let go of what was worked out about a file, which in a large campaign adds up."""

    @abstractmethod
    def stage_for(self, paths: StagePaths) -> Stage:
        """Make the stage that runs a file."""

    @abstractmethod
    def changed(self, changes: Changes) -> "FileSet":
        """Return the same files, with some of the stages' settings replaced."""

    def stage_of(self, file: InputFile, stage: str, gpu: str | None = None) -> Stage:
        """Make one of a file's stages. Each `Supervisor` needs its own."""
        runner = self.stage_for(
            next(paths for paths in self.stage_paths(file) if paths.stage == stage)
        )
        runner.gpu = gpu
        return runner

    def write_sidecars(self, chain: Sequence[StageStatus]) -> None:
        """Make the sidecars of a file's products describe them as they are now."""
        sidecar.write(chain, self.kinds, self.config)

    def settings_today(self, on_change: OnChange | None = None) -> dict[str, CurrentSettings]:
        """Return each stage's settings, where a config says what they should be."""
        return {}

    def options(self) -> Options:
        """Return the supervisor's options."""
        return Options()

    def raised_limit(self, file: InputFile) -> tuple[int, float]:
        """Return the events, and the share of them, that the user lets this one file lose."""
        return 0, 0

    def task(self, file: InputFile, stage: str) -> Task:
        """Describe one file at one stage."""
        chain, reused = self.stage_paths(file), None
        if self.reuse:
            chain, reused = self.reuse.for_task(file, chain, stage)
        paths = next(paths for paths in chain if paths.stage == stage)
        upstream = tuple(_upstream(chain[: chain.index(paths)], paths.source))
        return Task(
            name=paths.name,
            source=Path(paths.source),
            output=Path(paths.output),
            state=Path(paths.state),
            upstream=upstream[0].state if upstream else None,
            log_dir=Path(paths.state),
            io=paths.io,
            campaign=Path(self.owner) if self.owner else None,
            lineage=upstream,
            raised_limit=self.raised_limit(file),
            reused=reused,
        )


def _upstream(earlier: Sequence[StagePaths], source: str) -> Iterator[Upstream]:
    """Yield the stage that made `source`, the one that made that one's source, and so on."""
    for paths in reversed(earlier):
        if paths.output == source:
            # A stage that runs whole files says nothing of the events in its product.
            if paths.unit is Unit.FILE:
                return
            yield Upstream(Path(paths.source), Path(paths.output), Path(paths.state))
            source = paths.source
