"""A stage that runs a command on a whole file, or on one range of its entries at a time."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spineboard.config import CommandBlock, shell
from spineboard.core.errors import FileError, SetupError, SpineboardError
from spineboard.core.fingerprint import sample
from spineboard.core.records import Provenance
from spineboard.core.task import Task, companion_name, joint_stamp
from spineboard.core.vocabulary import Unit
from spineboard.policy.plans import Plan
from spineboard.process.attempt import PARTS, Attempt, Ending
from spineboard.stage.added import PRODUCT, AddedStage, beside, fault, outputs, resolve_link
from spineboard.stage.base import BadPart, JoinedParts, Piece
from spineboard.stage.probe import Probe
from spineboard.stage.reproducer import CrashingBatch, Recipe, Remake
from spineboard.stages.command import reproduce, script
from spineboard.stages.command.batch import BatchRun
from spineboard.stages.command.folder import fresh_folder
from spineboard.stages.command.launch import trial_results
from spineboard.stages.command.outputs import events_in, is_blank, is_crash
from spineboard.stages.command.runner import CommandRunner

_INDEPENDENCE = "ranges are independent"
_PLAIN_WORD = re.compile(r"[\w/.+-]+(?=\s|$)")


class CommandStage(AddedStage):
    """A stage whose block gives the shell commands to run. Each runs in a fresh folder.

    Its unit is the file, or a range if the block has `entries` and `join`. `BatchRun` runs each
    batch. This class counts the entries, joins the parts, and checks what was joined.
    """

    schema = CommandBlock
    commands = CommandBlock.COMMANDS
    settings: CommandBlock
    # The last count, under the stamp of the inputs that it is of.
    _counted: tuple[object, int] = (None, 0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._runner = CommandRunner(self, self.settings)
        # What `join` wrote before it crashed, and the error to raise unless that proves whole.
        self._crashed_joins: dict[Path, SpineboardError] = {}

    @classmethod
    def traits(cls, settings: Any) -> dict[str, object]:
        traits = super().traits(settings)
        if settings.entries:
            traits["unit"] = Unit.RANGE
            # An event of another file can be run only if nothing else has to come along with it.
            traits["takes_escorts"] = len(settings.inputs) == 1 and not settings.file_fields
        return traits

    @property
    def deciding_keys(self) -> list[str]:
        return [key for key in super().deciding_keys if key not in ("check", "progress")]

    def versions(self) -> dict[str, str]:
        commands = (self.settings.command, self.settings.join or "")
        words = [word for command in commands for word in script.local_files(command, self.base)]
        return {os.path.normpath(word): sample(self.base / word)[:12] for word in words}

    def comparable(self, provenance: Provenance) -> Provenance:
        # Its versions are only there to be read. The named files are compared in their own right.
        return super().comparable(provenance | {"versions": {}})

    def probe(self, visible: Sequence[Path] = (), sample: Path | None = None) -> Probe:
        if self.settings.config and not self.config_path:
            path = self.base / self.settings.config
            return Probe([f"the config {path} does not exist. Fix `config`."])
        return super().probe(visible, sample)

    def programs(self) -> dict[str, str]:
        programs = {
            key: _program(text or "", self.base) for key, text in super().programs().items()
        }
        return {key: shlex.quote(program) for key, program in programs.items() if program}

    def entries(self, task: Task) -> int:
        if self.unit is Unit.FILE:
            return 1
        key = (task.state, joint_stamp(task.io.files()))
        if self._counted[0] != key:
            self._counted = key, self._runner.count_by_command(task, self._runner.values(task, {}))
        return self._counted[1]

    def run(self, task: Task, plan: Plan, attempt: Attempt) -> Ending:
        (batch,) = plan.batches
        return BatchRun(self._runner, task, attempt, batch).run()

    def merge(self, pieces: Sequence[Piece], target: Path) -> None:
        # A range may rightly have put nothing into one of its outputs.
        pieces = [piece for piece in pieces if piece[0].stat().st_size] or pieces[:1]
        if len(pieces) == 1:
            super().merge(pieces, target)
            return
        runner, log = self._runner, target.parent.parent / "join.log"
        with fresh_folder(target.parent) as folder:
            files = folder.assign_outputs({PRODUCT: target})
            parts = [str(part) for part, _, _ in pieces]
            values = runner.own_values() | {PRODUCT: str(files[PRODUCT]), "parts": parts}
            ran = runner.call("join", values, folder, log)
            problem = fault(files)
            if ran.status != 0 or problem:
                runner.raise_shortage("join", folder)
            if ran.status != 0:
                error = runner.error("join", f"the parts in {target.parent}", ran, log, SetupError)
                if problem or not (ran.hidden or is_crash(ran.diagnosis, ran.status)):
                    raise error
                # `check` takes all the outputs at once, so it is asked when all are joined.
                self._crashed_joins[target] = error
            elif problem:
                raise SetupError(
                    f"`{self.block}.join` ended well, but {problem}{folder.describe_missing()}.",
                    detail="Finished work is kept. Fix it, then run the same command.",
                )
            resolve_link(files[PRODUCT])
            os.replace(files[PRODUCT], target)

    def write_empty(self, task: Task, target: Path) -> None:
        """Only the tool knows its format, so it is run on no events. It may then write nothing."""
        with fresh_folder(target.parent) as folder:
            files, log = folder.assign_outputs(outputs(task)), task.state / "empty.log"
            values = self._runner.values(task, files, first=0, count=0)
            ran = self._runner.call("command", values, folder, log)
            if ran.status != 0:
                self._runner.raise_shortage("command", folder)
                crashed = ran.hidden or is_crash(ran.diagnosis, ran.status)
                if not crashed or self._runner.why_not_whole(values, files, folder, 0):
                    what = f"no events of {task.name}"
                    raise self._runner.error("command", what, ran, log, FileError)
            for key, output in outputs(task).items():
                files[key].touch()
                resolve_link(files[key])
                os.replace(files[key], beside(target, key, output))

    def validate(
        self, path: Path, source: Path, entries: Sequence[int], positions: Sequence[int]
    ) -> None:
        # Every event may have gone to the further outputs.
        if not (self.settings.outputs and self.unit is Unit.RANGE and is_blank(path)):
            super().validate(path, source, entries, positions)
        if problem := self._miscount(path, len(entries)):
            raise FileError(
                f"the ranges of {source} passed, but once they were joined {problem}.",
                detail=f"Finished work is kept. Fix `{self.block}.join`, then run the same "
                "command.",
            )

    def _miscount(self, product: Path, events: int) -> str | None:
        """The record and the catalogue will say that a range stage's product has these events."""
        count = events_in(product) if self.unit is Unit.RANGE else None
        return None if count in (None, events) else f"{{output}} holds {count} events, not {events}"

    def companions(self, joined: JoinedParts) -> dict[str, Path]:
        task, further = joined.task, super().companions(joined)
        # Each part has been checked, so only what was joined needs it.
        if len(joined.pieces) > 1:
            files = {PRODUCT: joined.product}
            for key, path in task.io.outputs:
                files[key] = further[companion_name(task.output, path)]
            self._check_joined(task, files, sum(stop - start for _, start, stop in joined.pieces))
            self._refuse_dependence(task, files)
        return further

    def _check_joined(self, task: Task, files: Mapping[str, Path], events: int) -> None:
        runner = self._runner
        crashes = [self._crashed_joins.pop(path, None) for path in files.values()]
        if crash := next(filter(None, crashes), None):
            with fresh_folder(task.state / PARTS) as folder:
                if runner.why_not_whole(runner.values(task, files), files, folder, events):
                    raise crash
        elif problem := runner.check(task, files, events):
            raise FileError(
                f"its parts passed, but once they were joined {problem}.",
                file=task.name,
                detail="Finished work is kept. Fix `join` or `check`, then run the same command.",
            )

    def _refuse_dependence(self, task: Task, files: Mapping[str, Path]) -> None:
        """Run two good events together and apart, and raise if outputs like `files` then differ.

        A binary file holds times and ids, so only text can be compared, and only if it repeats.
        """
        trials = trial_results(self, "command", "join")
        texts = [key for key, path in files.items() if _is_text(path)]
        if not (texts and self._runner.seen.pair) or trials.has_passed(_INDEPENDENCE):
            return
        example, first = self._runner.seen.pair
        with fresh_folder(task.state / PARTS) as scratch:

            def run(first: int, count: int) -> dict[str, Path]:
                folder = scratch.another()
                ran = self._runner.call_on_range(example, folder, folder.path / "log", first, count)
                return folder.outputs if ran.status == 0 else {}

            runs = [run(first, 2), run(first, 1), run(first + 1, 1), run(first, 2)]
            if not all(runs):
                return
            for key in texts:
                together, one, two, again = (written[key] for written in runs)
                if not all(path.is_file() for path in (together, one, two, again)):
                    continue
                joined = scratch.another().path / one.name
                self.merge([(one, 0, 1), (two, 0, 1)], joined)
                if together.read_bytes() == again.read_bytes() != joined.read_bytes():
                    raise FileError(
                        f"`{self.block}.command` gives another {{{key}}} for entries {first} and "
                        f"{first + 1} of {example.name} together than apart and joined, so a "
                        "file made from several ranges would be wrong.",
                        file=task.name,
                        detail="Fix the command or `join`, or take out `entries` and `join`. "
                        "Then run the same command.",
                    )
        trials.record_pass(_INDEPENDENCE)

    def inspect(self, task: Task, events: int) -> None:
        super().inspect(task, events)
        if not events:
            return
        problem = self._miscount(task.output, events)
        problem = problem or self._runner.check(task, outputs(task), events)
        if problem:
            raise BadPart(problem)

    def reproduce(
        self, state: Path, crash: CrashingBatch, bundle: Path, remake: Remake | None
    ) -> Recipe:
        return reproduce.prepare(self._runner, crash, bundle)


def _is_text(path: Path) -> bool:
    with path.open("rb") as stream:
        return b"\0" not in stream.read(1 << 20)


def _program(command: str, base: Path) -> str | None:
    """Return what the command starts with, if it can be told without running it."""
    command = command.strip()
    first = next((p for p in shell.pieces(command) if p.text not in "'\""), None)
    if first and first.kind == "local":
        return str(base / first.text)
    word = _PLAIN_WORD.match(command)
    return word[0] if word else None
