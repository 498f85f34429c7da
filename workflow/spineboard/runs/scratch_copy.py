"""A stand-in for a campaign's state and products, on which `quarantine retry --dry-run` works."""

import dataclasses
import hashlib
import os
import shutil
from pathlib import Path

from spineboard.campaign.file_set import Changes, FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.core.task import StagePaths, Task, within
from spineboard.process.attempt import PARTS
from spineboard.stage.base import Stage
from spineboard.state import lease, product
from spineboard.state.journal import Journal
from spineboard.state.on_disk import relocated
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import write_summary
from spineboard.supervisor.escort_store import copy_escorts
from spineboard.supervisor.options import Options

# A state folder with this file has another campaign's product, which no event is to be added to.
_BORROWED = "borrowed"


def _is_at_rest(state: Path) -> bool:
    """Another campaign's unfinished work would pass for that of this one's settings."""
    records = Journal(state).records
    return bool(records) and records[-1]["t"] == "published"


def _copy_state(real: Path, copy: Path) -> None:
    """Copy no permissions, since it may be read-only. Any other folder in it is another file's."""
    for path in *real.glob("*"), *real.glob(f"{PARTS}/*"):
        if path.is_file() and path.suffix != ".log" and not path.name.startswith(lease.NAME):
            target = copy / path.relative_to(real)
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, target)


class ScratchCopy(FileSet):
    """The files and settings of `original`, with every product and all state in a scratch folder.

    It is empty until `copy_caches` and `copy_step` fill it. State is copied, since it is written
    in place. Products are linked, since a publication replaces a link and leaves what is behind it.
    """

    def __init__(self, original: FileSet, scratch: Path) -> None:
        self.original, self.scratch = original, scratch
        self.folder, self.state_root = original.folder, scratch / "state"
        self.stages, self.kinds, self.reads = original.stages, original.kinds, original.reads
        self.blocks, self.config = original.blocks, original.config
        self.brake_after = original.brake_after
        # Each product's own path follows this, so that outputs keep their places beside each other.
        self.products = f"{scratch}/products"
        # The real paths behind each state folder in here.
        self._originals: dict[str, StagePaths] = {}

    def files(self) -> list[InputFile]:
        return self.original.files()

    def stage_paths(self, file: InputFile) -> list[StagePaths]:
        chain = self.original.stage_paths(file)
        moved: dict[object, str] = {
            path: self.products + path for paths in chain for path in paths.outputs
        }
        copies = []
        for paths in chain:
            inputs = tuple(
                read._replace(paths=tuple(moved.get(path, path) for path in read.paths))
                for read in paths.io.inputs
            )
            outputs = tuple((key, moved[path]) for key, path in paths.io.outputs)
            copies.append(
                paths._replace(
                    source=moved.get(paths.source, paths.source),
                    output=moved[paths.output],
                    state=self._state(paths),
                    io=paths.io._replace(inputs=inputs, outputs=outputs),
                )
            )
        return copies

    def _state(self, paths: StagePaths) -> str:
        name = hashlib.sha256(os.fsencode(paths.state)).hexdigest()[:16]
        state = f"{self.state_root}/{paths.stage}/{name}"
        self._originals[state] = paths
        return state

    def stage_for(self, paths: StagePaths) -> Stage:
        stage = self.original.stage_for(self._originals[paths.state])
        stage.root = self.state_root
        return stage

    def changed(self, changes: Changes) -> "ScratchCopy":
        return ScratchCopy(self.original.changed(changes), self.scratch)

    def write_sidecars(self, chain: object) -> None:
        """Nothing here is for a catalogue."""

    def options(self) -> Options:
        return self.original.options()

    def raised_limit(self, file: InputFile) -> tuple[int, float]:
        return self.original.raised_limit(file)

    def task(self, file: InputFile, stage: str) -> Task:
        task = super().task(file, stage)
        reused = self.original.task(file, stage).reused if task.output.is_symlink() else None
        return dataclasses.replace(
            task,
            # With no folder of its own, SPINE's CSV log would go where the published one lies.
            log_dir=task.state / "logs",
            merges="never" if (task.state / _BORROWED).exists() else "if_alike",
            reused=reused,
        )

    def copy_caches(self) -> None:
        """Copy what the campaign has learnt, so that events are tried as a retry would try them."""
        root = self.original.state_root
        self.state_root.mkdir(parents=True)
        for path in root.glob("*"):
            if path.name.startswith(("findings-", "nodes-", "trials-")) and path.is_dir():
                shutil.copytree(path, self.state_root / path.name)
            elif path.name == "numba-cache.zip" or (path.suffix == ".json" and path.is_file()):
                shutil.copy(path, self.state_root)
        for stage in self.stages:
            copy_escorts(stage, root, self.state_root)

    def copy_step(self, file: InputFile, step: StageStatus, borrowed: bool = False) -> None:
        """Copy one file's state at one stage. A `borrowed` step is that of an older campaign."""
        paths = next(paths for paths in self.stage_paths(file) if paths.stage == step.stage)
        state, real = Path(paths.state), step.paths
        if state.exists():
            return
        state.mkdir(parents=True)
        if not real.reused or _is_at_rest(Path(real.evidence)):
            _copy_state(Path(real.evidence), state)
        if borrowed:
            (state / _BORROWED).touch()

        further = dict(real.io.outputs)
        links = {paths.output: real.output}
        links |= {path: further[key] for key, path in paths.io.outputs if key in further}
        links[str(product.path_beside(paths.output))] = str(product.path_beside(real.output))
        for link, target in links.items():
            # Outside a campaign, several files may share an intermediate.
            if os.path.exists(target) and not os.path.lexists(link):
                Path(link).parent.mkdir(parents=True, exist_ok=True)
                os.symlink(target, link)
        if step.summary:
            # By its own record, the product behind the link would count as another campaign's.
            summary = relocated(step.facts)
            summary.pop("owner", None)
            summary.pop("reused", None)
            write_summary(state, summary | {"state": within(paths.state, summary["base"])})
