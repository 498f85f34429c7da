"""Run the commands of a stage's block: `command`, `entries`, `join` and `check`."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from spineboard.config import CommandBlock, shell
from spineboard.core.errors import FileError, SetupError, SpineboardError, StorageFault
from spineboard.core.task import Task
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import STARTED, diagnose
from spineboard.process.attempt import PARTS, Attempt, Ending
from spineboard.process.run import Ran, blamed
from spineboard.stage.added import AddedStage, outputs
from spineboard.stages.command import script
from spineboard.stages.command.folder import CommandFolder, fresh_folder
from spineboard.stages.command.hidden import CHECK_ADVICE, HiddenFailure
from spineboard.stages.command.launch import CommandLaunch
from spineboard.stages.command.outputs import SAYS_NO, OutputCheck, SeenOutputs, why_not_whole
from spineboard.stages.command.script import Values
from spineboard.stages.command.watch import ProgressWatch

MOST_ENTRIES = 1_000_000


class CommandRunner:
    """Runs a stage's commands, each named by its key, and remembers what they have shown."""

    def __init__(self, stage: AddedStage, settings: CommandBlock) -> None:
        self.stage, self.settings = stage, settings
        self.seen = SeenOutputs()
        # The state folder of the last file on which the command is known to be able to end well.
        self.ends_well_on: Path | None = None

    def own_values(self) -> dict[str, Any]:
        """Return the value of each field that is the same for all files."""
        own = self.settings.model_dump(mode="json", include=set(self.settings.own_keys))
        values: dict[str, Any] = {
            key: list(map(str, value)) if isinstance(value, list) else str(value)
            for key, value in own.items()
        }
        return values | {"config": str(self.stage.config_path or self.settings.config)}

    def values(self, task: Task, files: Mapping[str, Path], **numbers: int) -> dict[str, Any]:
        """Return the value of each field. An optional input that is absent is an empty text."""
        values = self.own_values() | dict(task.io.words)
        for stage_input in task.io.inputs:
            paths = stage_input.find()[0]
            values[stage_input.key] = paths if stage_input.is_list else "".join(paths)
        return values | {key: str(value) for key, value in {**files, **numbers}.items()}

    def follow(
        self,
        key: str,
        values: Values,
        folder: CommandFolder,
        attempt: Attempt,
        on_start: Callable[[], None],
    ) -> tuple[Ending, HiddenFailure | None]:
        """Run a command as part of an attempt. Say how it ended, and what an exit with 0 hides."""
        settings = self.settings
        launch = CommandLaunch(self.stage, key, values, folder, None)
        shown = script.shown(getattr(settings, key), values)
        pattern = settings.progress if key == "command" else None
        with closing(self.stage.start(attempt, launch.command, shown)) as process:
            watch = ProgressWatch(process, attempt, folder, pattern, settings.stall_seconds)
            ending = watch.follow(on_start)
        return ending, launch.review(attempt.log, passed=not ending.failed)

    def call(
        self,
        key: str,
        values: Values,
        folder: CommandFolder,
        log: Path,
        stdout: Path | None = None,
    ) -> Ran:
        """Run a command outside any attempt. Its log stays only if it fails.

        It gets as long as a start-up, but `command` and `join` then have `stall_seconds`.
        A failure that an exit with 0 hides counts as one, except in `check`, whose word is final.
        """
        launch = CommandLaunch(self.stage, key, values, folder, stdout)
        startup = self.stage.recovery.startup_seconds
        seconds = (key in ("command", "join") and self.settings.stall_seconds) or startup
        start_by = time.time() + startup

        def progress() -> float:
            setting_up = seconds < startup and not folder.limits.exists()
            return min(time.time(), start_by) if setting_up else folder.size()

        ran = self.stage.call(launch.command, log, progress, seconds)
        hidden = launch.review(log, passed=ran.status == 0)
        if hidden and key != "check":
            advice = "" if key == "entries" else f". {CHECK_ADVICE}"
            ran = replace(ran, status=hidden.status, hidden=hidden.line + advice)
        if ran.status == 0:
            log.unlink()
        elif STARTED in ran.text:
            # A command that fails in silence does not show the set-up to be at fault.
            diagnosis = diagnose(log, ran.status, stalled=ran.stalled, started=True)
            ran = replace(ran, diagnosis=diagnosis)
        return ran

    def call_on_range(
        self, task: Task, folder: CommandFolder, log: Path, first: int, count: int, /, **fields: str
    ) -> Ran:
        """Run `command` outside any attempt, to write the folder's `outputs`."""
        values = self.values(task, folder.assign_outputs(outputs(task)), first=first, count=count)
        return self.call("command", values | fields, folder, log)

    def error(
        self, key: str, what: str, ran: Ran, log: Path, otherwise: type[SpineboardError]
    ) -> SpineboardError:
        """Return the error for a command that failed on `what`."""
        return blamed(ran.diagnosis, otherwise)(
            f"`{self.stage.block}.{key}` failed on {what} ({_why(ran)}; see {log}).",
            detail="Finished work is kept. Fix that, then run the same command.",
        )

    def raise_shortage(self, key: str, folder: CommandFolder) -> None:
        """Raise if a command that has failed ran out of storage."""
        if shortage := folder.shortage(self.settings):
            raise StorageFault(
                f"`{self.stage.block}.{key}` failed for want of storage ({shortage}).",
                detail="Finished work is kept. Free space, then run the same command.",
            )

    def count_by_command(self, task: Task, values: Values) -> int:
        """Run `entries` with these fields, and return what it prints."""
        with fresh_folder(task.state / PARTS) as folder:
            log, stdout = task.state / "entries.log", folder.path / "entries.txt"
            ran = self.call("entries", values, folder, log, stdout)
            if ran.status != 0:
                self.raise_shortage("entries", folder)
                raise self.error("entries", task.name, ran, log, FileError)
            printed = stdout.read_text(errors="replace") if stdout.exists() else ""
        last = ran.scrubber.scrub_text(printed[-4096:]).strip().rpartition("\n")[2].strip()
        if not re.fullmatch("[0-9]{1,9}", last) or int(last) > MOST_ENTRIES:
            raise SetupError(
                f"`{self.stage.block}.entries` printed {last[:80]!r} last for {task.name}.",
                remedy=f"Make it print the number of events, at most {MOST_ENTRIES:,}, alone on "
                "its last line.",
            )
        return int(last)

    def why_not_whole(
        self, values: Values, files: Mapping[str, Path], folder: CommandFolder, events: int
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
        check = OutputCheck(verdict, events, self.stage.unit is Unit.RANGE, reads_input)
        return why_not_whole(files, check)

    def check(self, task: Task, files: Mapping[str, Path], events: int) -> str | None:
        """Run `check` on finished outputs, and say what is wrong with them, if anything."""
        if not self.settings.check:
            return None
        with fresh_folder(task.state / PARTS) as folder:
            log = task.state / "check.log"
            ran = self.call("check", self.values(task, files, count=events), folder, log)
            if ran.status == 0:
                return None
            self.raise_shortage("check", folder)
        said_no = ran.status in SAYS_NO and STARTED in ran.text
        if not said_no and (error := blamed(ran.diagnosis, FileError)) is not FileError:
            raise self.error("check", task.name, ran, log, error)
        return f"`check` failed ({_why(ran)}; see {log})"


def _why(ran: Ran) -> str:
    if ran.hidden:
        return f"it exited with 0, but: {ran.hidden}"
    return replace(ran, text=ran.text.replace(STARTED, "")).why
