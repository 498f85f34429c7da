"""Run a command on a whole file, or on one range of its entries, in a fresh folder."""

import os
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from spineboard.config import CommandBlock, shell
from spineboard.core.errors import FileError, SetupError, SpineboardError, StorageFault
from spineboard.core.fingerprint import sample, stamp
from spineboard.core.records import Provenance
from spineboard.core.task import Task, companion_name, joint_stamp
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import STARTED, diagnose
from spineboard.policy import Plan
from spineboard.process import runtime
from spineboard.process.attempt import PARTS, Attempt, Ending
from spineboard.process.run import Ran, blamed, run_tool
from spineboard.stage.added import PRODUCT, AddedStage, beside, fault, outputs
from spineboard.stage.base import BadPart, Piece
from spineboard.stage.probe import Probe
from spineboard.stage.reproducer import CrashingBatch, Recipe, Remake
from spineboard.stages.command import counts, independence, probe, proof, script
from spineboard.stages.command.batch import BatchRun
from spineboard.stages.command.blanks import Habits, is_blank
from spineboard.stages.command.folder import Folder, fresh
from spineboard.stages.command.hidden import WAY_OUT, Hidden
from spineboard.stages.command.launch import BOOT, CommandLaunch
from spineboard.stages.command.proof import SAYS_NO
from spineboard.stages.command.script import Values
from spineboard.stages.command.trials import CommandTraits
from spineboard.stages.command.watch import Watched

MOST_ENTRIES = 1_000_000


class CommandStage(AddedStage):
    """Its block says what to run. With `entries` and `join` its unit is a range."""

    schema = CommandBlock
    commands = CommandBlock.COMMANDS
    settings: CommandBlock
    # The last count, under the stamp of the inputs that it is of.
    _counted: tuple[object, int] = (None, 0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.habits = Habits()
        # The state folder of the last file on which the command is known to be able to end well.
        self.ends_well_on: Path | None = None
        # What `join` wrote before it crashed, and the error to raise unless that proves whole.
        self._crashed_joins: dict[Path, SpineboardError] = {}

    @classmethod
    def traits(cls, settings: Any) -> dict[str, object]:
        if not settings.entries:
            return {}
        # Another file can lend an event only if nothing else has to come along with it.
        alone = len(settings.inputs) == 1 and not settings.file_fields
        return {"unit": Unit.RANGE, "takes_escorts": alone}

    @property
    def deciding_keys(self) -> list[str]:
        return [key for key in super().deciding_keys if key not in ("check", "progress")]

    def versions(self) -> dict[str, str]:
        commands = (self.settings.command, self.settings.join or "")
        words = [word for each in commands for word in script.local_files(each, self.base)]
        return {os.path.normpath(word): sample(self.base / word)[:12] for word in words}

    def comparable(self, provenance: Provenance) -> Provenance:
        # Its versions are only there to be read. The named files are compared in their own right.
        return super().comparable(provenance | {"versions": {}})

    def trials(self, *keys: str) -> CommandTraits:
        """Return what these commands have shown of themselves since they were last changed."""
        commands = [getattr(self.settings, key) or "" for key in keys]
        words = [word for each in commands for word in script.local_files(each, self.base)]
        stamps = [(stamp(self.base / word) or ())[:2] for word in words]
        return CommandTraits(
            self.root / f"trials-{self.name}", repr([commands, stamps, self.request()])
        )

    def probe(self, visible: Sequence[Path] = (), sample: Path | None = None) -> Probe:
        return probe.ask(self, visible)

    def _own_values(self) -> dict[str, Any]:
        own = self.settings.model_dump(mode="json", include=set(self.settings.own_keys))
        values: dict[str, Any] = {
            key: list(map(str, value)) if isinstance(value, list) else str(value)
            for key, value in own.items()
        }
        return values | {"config": str(self.config_path or self.settings.config)}

    def values(self, task: Task, made: Mapping[str, Path], **numbers: int) -> dict[str, Any]:
        """Return the value of each field. An optional input that is absent is an empty text."""
        values = self._own_values() | dict(task.links.words)
        for each in task.links.inputs:
            files = each.look()[0]
            values[each.key] = files if each.is_list else "".join(files)
        return values | {key: str(value) for key, value in {**made, **numbers}.items()}

    @property
    def _on_its_gpu(self) -> CommandBlock:
        device = {"CUDA_VISIBLE_DEVICES": self.gpu} if self.gpu else {}
        return self.settings.model_copy(update={"env": self.settings.env | device})

    def follow(
        self,
        key: str,
        values: Values,
        folder: Folder,
        attempt: Attempt,
        on_start: Callable[[], None],
    ) -> tuple[Ending, Hidden | None]:
        """Run a command as part of an attempt. Say how it ended, and what an exit with 0 hides."""
        launch = CommandLaunch(self, key, values, folder)
        shown = script.shown(getattr(self.settings, key), values)
        attempt.write_log(f"RUNNING {shown}\n".encode(errors="replace"))
        argv = runtime.wrap(
            self._on_its_gpu,
            launch.words,
            self.base,
            mounts=launch.mounts,
            python_path=BOOT,
            ends_with_input=True,
        )
        pattern = self.settings.progress if key == "command" else None
        limit = self.settings.stall_seconds
        process = Watched(argv, attempt, folder, pattern, limit, launch.writers)
        ending = replace(process.run(on_start), at=process.entry)
        if not process.started:
            ending = replace(ending, failed=True, problem="the set-up ended the shell")
        return ending, launch.settle(attempt.log, passed=not ending.failed)

    def call(
        self,
        key: str,
        values: Values,
        folder: Folder,
        log: Path,
        stdout: Path | None = None,
        stalls: bool = False,
    ) -> Ran:
        """Run a command outside any attempt. Its log stays only if it fails.

        It gets as long as a start-up. With `stalls`, `stall_seconds` holds once the set-up is over.
        A failure that an exit with 0 hides counts as one, except in `check`, whose word is final.
        """
        launch = CommandLaunch(self, key, values, folder, stdout)
        startup = self.recovery.startup_seconds
        seconds, start_by = (
            (stalls and self.settings.stall_seconds) or startup,
            time.time() + startup,
        )

        def progress() -> float:
            setting_up = seconds < startup and not folder.limits.exists()
            return min(time.time(), start_by) if setting_up else folder.size()

        ran = run_tool(
            self._on_its_gpu,
            launch.words,
            self.base,
            seconds,
            log=log,
            mounts=launch.mounts,
            python_path=BOOT,
            progress=progress,
            awaits=launch.writers,
        )
        if (hidden := launch.settle(log, passed=ran.status == 0)) and key != "check":
            advice = "" if key == "entries" else f". {WAY_OUT}"
            ran = replace(ran, status=hidden.status, hidden=hidden.line + advice)
        if ran.status == 0:
            log.unlink()
        elif STARTED in ran.text:
            # A command that fails in silence does not show the set-up to be at fault.
            return replace(
                ran, diagnosis=diagnose(log, ran.status, stalled=ran.stalled, started=True)
            )
        return ran

    def _failed(
        self, key: str, what: str, ran: Ran, log: Path, otherwise: type[SpineboardError]
    ) -> SpineboardError:
        return blamed(ran.diagnosis, otherwise)(
            f"`{self.block}.{key}` failed on {what} ({_why(ran)}; see {log}). Finished work is "
            "kept. Fix that, then run the same command."
        )

    def _raise_shortage(self, key: str, folder: Folder) -> None:
        if shortage := folder.shortage(self.settings):
            raise StorageFault(
                f"`{self.block}.{key}` failed for want of storage ({shortage}). Finished work is "
                "kept. Free space, then run the same command."
            )

    def entries(self, task: Task) -> int:
        if self.unit is Unit.FILE:
            return 1
        key = (task.state, joint_stamp(task.links.files()))
        if self._counted[0] != key:
            self._counted = key, self.count_by_command(task, self.values(task, {}))
        return self._counted[1]

    def count_by_command(self, task: Task, values: Values) -> int:
        """Run `entries` with these fields, and return what it prints."""
        with fresh(task.state / PARTS) as folder:
            log, stdout = task.state / "entries.log", folder.path / "entries.txt"
            ran = self.call("entries", values, folder, log, stdout)
            if ran.status != 0:
                self._raise_shortage("entries", folder)
                raise self._failed("entries", task.name, ran, log, FileError)
            printed = stdout.read_text(errors="replace") if stdout.exists() else ""
        last = ran.scrubber.scrub_text(printed[-4096:]).strip().rpartition("\n")[2].strip()
        if not re.fullmatch("[0-9]{1,9}", last) or int(last) > MOST_ENTRIES:
            raise SetupError(
                f"`{self.block}.entries` printed {last[:80]!r} last for {task.name}. Make it print "
                f"the number of events, at most {MOST_ENTRIES:,}, alone on its last line."
            )
        return int(last)

    def run(self, task: Task, plan: Plan, attempt: Attempt) -> Ending:
        (batch,) = plan.batches
        return BatchRun(self, task, attempt, batch).run()

    def why_not_whole(
        self, values: Values, files: Mapping[str, Path], folder: Folder, events: int
    ) -> str | None:
        """Say why outputs cannot be kept although their writer crashed, or None if they can."""
        if not self.settings.check:
            return "there is no `check`"

        def verdict(count: int) -> bool | None:
            log = folder.path / "check.log"
            ran = self.call("check", {**values, "count": str(count)}, folder, log)
            has_run = STARTED in ran.text and ran.status in (0, *SAYS_NO)
            return ran.status == 0 if has_run else None

        reads_input = not self.settings.inputs.keys().isdisjoint(shell.fields(self.settings.check))
        check = proof.OutputCheck(verdict, events, self.unit is Unit.RANGE, reads_input)
        return proof.why_not_whole(files, check)

    def merge(self, pieces: Sequence[Piece], target: Path) -> None:
        # A range may rightly have put nothing into one of its outputs.
        pieces = [piece for piece in pieces if piece[0].stat().st_size] or pieces[:1]
        if len(pieces) == 1:
            super().merge(pieces, target)
            return
        log = target.parent.parent / "join.log"
        with fresh(target.parent) as folder:
            made = folder.places({PRODUCT: target})
            parts = [str(part) for part, _, _ in pieces]
            values = self._own_values() | {PRODUCT: str(made[PRODUCT]), "parts": parts}
            ran = self.call("join", values, folder, log, stalls=True)
            problem = fault(made)
            if ran.status != 0 or problem:
                self._raise_shortage("join", folder)
            if ran.status != 0:
                error = self._failed("join", f"the parts in {target.parent}", ran, log, SetupError)
                if problem or not (ran.hidden or proof.is_crash(ran.diagnosis, ran.status)):
                    raise error
                # `check` takes all the outputs at once, so it is asked when all are joined.
                self._crashed_joins[target] = error
            elif problem:
                raise SetupError(
                    f"`{self.block}.join` ended well, but {problem}{folder.instead()}. Finished "
                    "work is kept. Fix it, then run the same command."
                )
            _keep(made[PRODUCT], target)

    def write_empty(self, task: Task, target: Path) -> None:
        """Only the tool knows its format, so it is run on no events. It may then write nothing."""
        with fresh(target.parent) as folder:
            made, log = folder.places(outputs(task)), task.state / "empty.log"
            values = self.values(task, made, first=0, count=0)
            if (ran := self.call("command", values, folder, log, stalls=True)).status != 0:
                self._raise_shortage("command", folder)
                crashed = ran.hidden or proof.is_crash(ran.diagnosis, ran.status)
                if not crashed or self.why_not_whole(values, made, folder, 0):
                    raise self._failed("command", f"no events of {task.name}", ran, log, FileError)
            for key, output in outputs(task).items():
                made[key].touch()
                _keep(made[key], beside(target, key, output))

    def validate(
        self, path: Path, source: Path, entries: Sequence[int], positions: Sequence[int]
    ) -> None:
        # Every event may have gone to the further outputs.
        if not (self.settings.outputs and self.unit is Unit.RANGE and is_blank(path)):
            super().validate(path, source, entries, positions)
        if problem := self._miscount(path, len(entries)):
            raise FileError(
                f"the ranges of {source} passed, but once they were joined {problem}. Finished "
                f"work is kept. Fix `{self.block}.join`, then run the same command."
            )

    def _miscount(self, product: Path, events: int) -> str | None:
        """The record and the catalogue will say that a range stage's product has these events."""
        held = counts.events_in(product) if self.unit is Unit.RANGE else None
        return None if held in (None, events) else f"{{output}} holds {held} events, not {events}"

    def companions(
        self,
        task: Task,
        pieces: Sequence[Piece],
        product: Path,
        *,
        renumbered: Sequence[int] | None,
        may_grow: bool,
    ) -> dict[str, Path]:
        made = super().companions(task, pieces, product, renumbered=renumbered, may_grow=may_grow)
        # Each part has been checked, so only what was joined needs it.
        if pieces[1:]:
            files = {key: made[companion_name(task.output, at)] for key, at in task.links.outputs}
            events = sum(stop - start for _, start, stop in pieces)
            files = {PRODUCT: product, **files}
            crashes = [self._crashed_joins.pop(path, None) for path in files.values()]
            if crash := next(filter(None, crashes), None):
                with fresh(task.state / PARTS) as folder:
                    if self.why_not_whole(self.values(task, files), files, folder, events):
                        raise crash
            elif problem := self._check(task, files, events):
                raise FileError(
                    f"{task.name}: its parts passed, but once they were joined {problem}. "
                    "Finished work is kept. Fix `join` or `check`, then run the same command."
                )
            independence.refuse_dependence(self, task, files)
        return made

    def _check(self, task: Task, files: Mapping[str, Path], events: int) -> str | None:
        if not self.settings.check:
            return None
        with fresh(task.state / PARTS) as folder:
            log = task.state / "check.log"
            ran = self.call("check", self.values(task, files, count=events), folder, log)
            if ran.status == 0:
                return None
            self._raise_shortage("check", folder)
        said_no = ran.status in SAYS_NO and STARTED in ran.text
        if not said_no and (error := blamed(ran.diagnosis, FileError)) is not FileError:
            raise self._failed("check", task.name, ran, log, error)
        return f"`check` failed ({_why(ran)}; see {log})"

    def inspect(self, task: Task, events: int) -> None:
        super().inspect(task, events)
        if events and (
            problem := self._miscount(task.output, events)
            or self._check(task, outputs(task), events)
        ):
            raise BadPart(problem)

    def reproduce(
        self, state: Path, crash: CrashingBatch, bundle: Path, remake: Remake | None
    ) -> Recipe:
        from spineboard.stages.command import reproduce

        return reproduce.prepare(self, crash, bundle)


def _keep(output: Path, target: Path) -> None:
    """Move an output out of its folder. What a link points to may go with the folder."""
    if output.is_symlink():
        shutil.copyfile(output, target)
    else:
        os.replace(output, target)


def _why(ran: Ran) -> str:
    if ran.hidden:
        return f"it exited with 0, but: {ran.hidden}"
    return replace(ran, text=ran.text.replace(STARTED, "")).why
