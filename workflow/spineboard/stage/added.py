"""The base class of a stage under the config's `stages`, and the outputs of such a stage."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from spineboard.config import StageBlock, Tool
from spineboard.core import durable
from spineboard.core.records import Provenance
from spineboard.core.task import Task, companion_name
from spineboard.core.vocabulary import Unit
from spineboard.formats import closed
from spineboard.policy.plans import Batch
from spineboard.process.attempt import Attempt, Ending
from spineboard.stage.base import BadPart, JoinedParts, Piece, Stage
from spineboard.stage.probe import Probe

# The key of the product among a stage's outputs.
PRODUCT = "output"


def outputs(task: Task) -> dict[str, Path]:
    """Return where each output is published, the product first."""
    return {PRODUCT: task.output} | {key: Path(path) for key, path in task.io.outputs}


def beside(part: Path, key: str, output: Path) -> Path:
    """Return where a part keeps its share of an output."""
    return part if key == PRODUCT else part.with_name(f"{part.name}.{key}{output.suffix}")


def resolve_link(output: Path) -> None:
    """Replace a link by a copy, since what it points to may go with the tool's folder."""
    if output.is_symlink():
        with durable.replacing(output) as copy:
            shutil.copyfile(output, copy)


def fault(files: Mapping[str, Path]) -> str | None:
    """Say why these outputs are not whole. The words name no file, so that alike faults group."""
    for key, path in files.items():
        if path.is_dir():
            return f"{{{key}}} is a folder, not a file"
        if not path.is_file():
            return f"{{{key}}} was not written"
        if not path.stat().st_size:
            return f"{{{key}}} is empty"
        if cause := closed.fault(path):
            return f"{{{key}}} {cause}"
    return None


class AddedStage(Stage):
    """A stage that a block under `stages` describes, with named inputs and outputs.

    A subclass has only to `run`: call `begin`, write the `outputs`, and call `finish`. Its unit is
    the file. One that takes ranges overrides `entries` and `merge` as well.
    """

    schema: ClassVar[type[Tool]] = StageBlock
    unit = Unit.FILE
    commands: ClassVar[tuple[str, ...]] = ()
    holds_record = reads_yaml = False
    follows_upstream = runs_shell_lines = True
    settings: StageBlock

    @classmethod
    def traits(cls, settings: Any) -> dict[str, object]:
        """Return the traits that the stage's block sets, by their names in `Stage`."""
        return {"wants_gpu": settings.wants_gpu}

    @property
    def deciding_keys(self) -> list[str]:
        own = [
            key for key in type(self.settings).model_fields if key not in StageBlock.model_fields
        ]
        return [*own, "type", "inputs", "outputs"]

    def deciding(self) -> dict[str, Any]:
        # Files may move, and their content is compared anyway.
        names = {key: sorted(getattr(self.settings, key)) for key in ("inputs", "outputs")}
        return super().deciding() | names

    def versions(self) -> dict[str, str]:
        """Return the versions of what it runs. A campaign mixes them only if the user agrees."""
        return {}

    def provenance(self) -> Provenance:
        return {"versions": self.versions(), "config_hash": self.request(), "weights": {}}

    def comparable(self, provenance: Provenance) -> Provenance:
        # Release 1.1.0 counted the variables and the scripts in, so a renewed token changed it.
        versions = {k: v for k, v in provenance["versions"].items() if k in self.versions()}
        return provenance | {"versions": versions, "config_hash": ""}

    @property
    def has_check(self) -> bool:
        return bool(getattr(self.settings, "check", None))

    def ask_tool(self, scratch: Path, sample: Path | None) -> Probe:
        return Probe(provenance=self.provenance())

    def count(self, source: Path) -> int:
        return 1

    def finish(
        self,
        task: Task,
        attempt: Attempt,
        batch: Batch,
        files: Mapping[str, Path],
        blank: Collection[str] = (),
    ) -> Ending:
        """Take the files that a batch has made, one for each of `outputs`, and end the attempt.

        `blank` names those that are rightly empty. If all are, first report the events `dropped`.
        """
        if problem := fault({key: path for key, path in files.items() if key not in blank}):
            return Ending(over=True, failed=True, status=0, problem=problem)
        if not batch.keep or len(blank) == len(files):
            attempt.report_part(None, 0)
            return Ending(over=True, status=0)
        part = attempt.folder / f"{attempt.prefix}{task.output.suffix}"
        for key, output in outputs(task).items():
            resolve_link(files[key])
            durable.replace(files[key], beside(part, key, output))
        attempt.report_part(part, len(batch.keep))
        return Ending(over=True, status=0)

    def readable(self, part: Path, events: int) -> int:
        # A part gets its name only when it is whole.
        return events

    def merge(self, pieces: Sequence[Piece], target: Path) -> None:
        ((part, _, _),) = pieces
        shutil.copyfile(part, target)

    def can_extend(self, task: Task, renumbered: bool) -> bool:
        return False

    def companions(self, joined: JoinedParts) -> dict[str, Path]:
        task, pieces, product, files = joined.task, joined.pieces, joined.product, {}
        for key, path in task.io.outputs:
            output = Path(path)
            # Never the part's own, which a publication that is cut short would need again.
            target = beside(product.with_name(f"joined-{product.name}"), key, output)
            shares = [(beside(part, key, output), start, stop) for part, start, stop in pieces]
            if not all(share.is_file() for share, _, _ in shares):
                raise BadPart(f"a part of {{{key}}} is missing")
            if shares:
                self.merge(shares, target)
            else:
                os.replace(beside(product, key, output), target)
            files[companion_name(task.output, output)] = target
        return files

    def validate(
        self, path: Path, source: Path, entries: Sequence[int], positions: Sequence[int]
    ) -> None:
        if entries and (problem := fault({PRODUCT: path})):
            raise BadPart(problem)

    def inspect(self, task: Task, events: int) -> None:
        if events and (problem := fault(outputs(task))):
            raise BadPart(problem)
