"""Run a stage's command on one batch, and decide what came of it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spineboard.config import shell
from spineboard.core import positions
from spineboard.core.errors import FileError
from spineboard.core.task import Task
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import diagnose
from spineboard.policy import Batch, Role
from spineboard.stage import storage
from spineboard.stage.added import fault, links, outputs
from spineboard.stage.attempt import Attempt, Ending
from spineboard.stage.run import Ran
from spineboard.stages.command import proof
from spineboard.stages.command.blanks import blank_keys
from spineboard.stages.command.folder import Folder, fresh
from spineboard.supervisor.evidence import describe_failure
from spineboard.supervisor.state import FileLog

if TYPE_CHECKING:
    from spineboard.stages.command.stage import CommandStage

_PASSED = Ending(over=True, status=0)


def _failure(problem: str | None) -> Ending:
    return Ending(over=True, failed=True, status=0, problem=problem)


@dataclass(frozen=True)
class _Launch:
    """One start of the command: its rows, its folder, where it is to write, and its fields."""

    rows: Sequence[int]
    folder: Folder
    made: dict[str, Path]
    values: dict[str, Any]


class BatchRun:
    """One attempt of a command stage. The exit status alone does not decide how it ends.

    - A failure while the storage is exhausted is the storage's.
    - A crash or a hang passes if the outputs are shown to be whole.
    - A range may leave an output blank, if each of its events does so alone too, and others do not.
    - A failure that comes with no events as well is the file's, and no event's.
    """

    def __init__(self, stage: "CommandStage", task: Task, attempt: Attempt, batch: Batch) -> None:
        self._stage, self._task, self._attempt, self._batch = stage, task, attempt, batch

    def run(self) -> Ending:
        """Run the batch, and keep its outputs as a part if it passes."""
        stage, task, attempt, batch = self._stage, self._task, self._attempt, self._batch
        with self._launch(batch.keep or batch.escort) as launch:
            ending = self._make(launch, lambda: stage.begin(attempt, batch))
            if not ending.failed and blank_keys(launch.made):
                ending = self._confirm_blanks(launch)
            if not ending.failed:
                if batch.keep:
                    stage.ends_well_on = task.state
                if stage.unit is Unit.RANGE:
                    stage.habits.learn(launch.folder.work, launch.made, (task, launch.rows))
                return stage.finish(task, attempt, batch, launch.made, blank_keys(launch.made))
        self._hold_if_no_event_is_needed(ending)
        return replace(ending, at=ending.at if ending.at in batch.keep else None)

    @contextlib.contextmanager
    def _launch(self, rows: Sequence[int], of: Task | None = None) -> Iterator[_Launch]:
        stage, task = self._stage, of or self._task
        with fresh(self._attempt.folder) as folder:
            made = folder.places(outputs(task))
            values = stage.values(task, made, first=rows[0], count=len(rows))
            if lent := task.borrowed.get(rows[0]):
                values |= {links(task).inputs[0].key: str(lent.source), "first": str(lent.entry)}
            if self._batch.role != Role.BULK:
                folder.gauge = storage.Gauge(
                    [folder.work, *storage.temporary_folders(stage.settings)]
                )
            yield _Launch(rows, folder, made, values)

    def _make(self, launch: _Launch, on_start: Callable[[], None]) -> Ending:
        """Run the command and its check. It passes with blank outputs only if they may be right."""
        stage, folder = self._stage, launch.folder
        before = stage.local_stamps()
        ending = stage.follow("command", launch.values, folder, self._attempt, on_start)
        problem = None if ending.failed else fault(launch.made)
        if (ending.failed or problem) and (shortage := folder.shortage(stage.settings)):
            return replace(_failure(problem) if problem else ending, shortage=shortage)
        # It was edited, or the command writes to it, as another slot's may have done.
        for name, _ in sorted(before.items() - stage.local_stamps().items()):
            changed = _failure(f"the campaign's own ./{name} changed as the command ran")
            return ending if ending.failed else changed
        if ending.failed:
            return _PASSED if self._failed_only_at_exit(launch, ending) else ending
        if problem and not self._may_be_blank(launch):
            return _failure(problem)
        return self._check(launch)

    def _check(self, launch: _Launch) -> Ending:
        stage, attempt, blank = self._stage, self._attempt, blank_keys(launch.made)
        for key in blank:
            launch.made[key].touch()
        if not stage.settings.check:
            return _PASSED
        # With no output to examine, only a check that counts events has anything to say.
        if len(blank) == len(launch.made) and "count" not in shell.fields(stage.settings.check):
            return _PASSED
        attempt.touch(stage.recovery.startup_seconds)
        ending = stage.follow("check", launch.values, launch.folder, attempt, attempt.clock.expect)
        if not ending.failed:
            return _PASSED
        if ending.status in proof.SAYS_NO and not ending.problem:
            ending = _failure("the outputs failed `check`")
        return replace(ending, shortage=launch.folder.shortage(stage.settings))

    def _failed_only_at_exit(self, launch: _Launch, ending: Ending) -> bool:
        stage, attempt = self._stage, self._attempt
        if ending.problem or attempt.stop.is_set() or not stage.settings.check:
            return False
        last_entry = int(launch.values["first"]) + len(launch.rows) - 1
        if stage.unit is Unit.RANGE and ending.at is not None and ending.at < last_entry:
            return False
        found = diagnose(attempt.log, ending.status, stalled=ending.stalled, started=True)
        if not proof.is_crash(found, ending.status):
            return False
        doubt = stage.why_not_whole(launch.values, launch.made, launch.folder, len(launch.rows))
        log = FileLog(self._task, stage)
        if not doubt:
            log.info(f"its outputs are whole, though it failed at exit ({found.headline})")
            attempt.write_log(b"\n[spineboard] kept the outputs, which `check` shows to be whole\n")
        elif stage.unit is Unit.FILE:
            log.info(f"what it wrote before it failed is not kept, since {doubt}")
        return not doubt

    def _may_be_blank(self, launch: _Launch) -> bool:
        """Say whether the only thing wrong is outputs that the command may rightly leave blank."""
        stage, task, made = self._stage, self._task, launch.made
        blank = blank_keys(made)
        if stage.unit is Unit.FILE or fault({key: made[key] for key in made.keys() - blank}):
            return False
        if not all(stage.habits.has_written(task, key) for key in blank):
            return False
        # A script can hide its tool's crash from the exit status, so the log is read without it.
        if diagnose(self._attempt.log, None, started=True).kind != "none":
            return False
        stray = stage.habits.stray(launch.folder.work, made)
        if stray and stage.habits.known:
            raise FileError(
                f"{task.name}: `{stage.block}.command` wrote {stray}, and nothing to "
                f"{made[min(blank)].name} (see {self._attempt.log}). Finished work is kept. "
                f"Make it write to {{{min(blank)}}}, or delete {stray} if that is scratch, "
                "then run the same command."
            )
        return not stray

    def _confirm_blanks(self, launch: _Launch) -> Ending:
        """Run each event alone, since a tool may give up a whole range in silence, or just once.

        It must give the output for other events before and after, or it may be down for a while.
        """
        attempt, blank = self._attempt, blank_keys(launch.made)
        if self._batch.keep and (silent := self._writes_nothing(blank, launch.rows)):
            return silent
        for row in self._batch.keep:
            with self._launch((row,)) as alone:
                attempt.touch(self._stage.recovery.startup_seconds)
                if (ending := self._make(alone, attempt.clock.expect)).failed:
                    return replace(ending, at=row)
                if filled := blank - blank_keys(alone.made):
                    return _failure(f"{{{min(filled)}}} was not written")
        if silent := self._writes_nothing(blank, launch.rows):
            return silent
        if self._batch.keep and len(blank) == len(launch.made):
            attempt.report({"t": "dropped", "positions": list(launch.rows)})
        return _PASSED

    def _writes_nothing(self, blank: set[str], rows: Sequence[int]) -> Ending | None:
        for key in sorted(blank):
            if not self._still_writes(key, rows):
                return _failure(f"{{{key}}} was not written, not even for events that give one")
        return None

    def _still_writes(self, key: str, blank_rows: Sequence[int]) -> bool:
        """A tool that has lost its database may write nothing for anything, and exit with 0."""
        task, attempt = self._task, self._attempt
        if example := self._stage.habits.examples.get(key):
            task, ranges = example[0], [example[1]]
        else:
            # An earlier run wrote it, for some other rows of this file.
            others = sorted(set(range(self._stage.entries(task))).difference(blank_rows))
            ranges = [*positions.ranges(others)]
        # One row is quicker, and most often enough.
        for rows in dict.fromkeys([*(tuple(each[:1]) for each in ranges), *map(tuple, ranges)]):
            with self._launch(rows, task) as control:
                attempt.touch(self._stage.recovery.startup_seconds)
                ending = self._make(control, attempt.clock.expect)
                if not ending.failed and key not in blank_keys(control.made):
                    return True
        return False

    def _hold_if_no_event_is_needed(self, ending: Ending) -> None:
        """Raise if the command fails alike on none of this file's events, but not of a lender's.

        Borrowed events would otherwise show the tool to be sound, and each of this file's guilty.
        """
        stage, task, attempt = self._stage, self._task, self._attempt
        if len(self._batch.keep) != 1 or not task.borrowed or stage.ends_well_on == task.state:
            return
        if ending.problem or ending.shortage or attempt.stop.is_set():
            return
        total, log = stage.entries(task), task.state / "empty.log"

        def fails_alike() -> bool:
            ran = self._run_no_events({"first": str(total)}, log)
            return (ran.status, ran.stalled) == (ending.status, ending.stalled)

        # The second time rules out chance.
        if fails_alike() and self._passes_for_lender(log) and fails_alike():
            failure = describe_failure(attempt, ending, ())
            if failure["blame"] not in ("storage", "node", "scheduler"):
                raise FileError(
                    f"{task.name}: `{stage.block}.command` fails on this file even when given "
                    f"no events ({failure['headline']}; see {log}), so none is to blame. Fix the "
                    "tool or the input. If it fails only as it exits, give it a `check` that "
                    "counts its events. Then run the same command.",
                    failure,
                    attempt.log.name,
                )
        else:
            log.unlink(missing_ok=True)
            stage.ends_well_on = task.state

    def _passes_for_lender(self, log: Path) -> bool:
        stage, task = self._stage, self._task
        source = {links(task).inputs[0].key: str(next(iter(task.borrowed.values())).source)}
        try:
            total = stage.count_by_command(task, stage.values(task, {}) | source)
        except FileError:
            return False
        return self._run_no_events(source | {"first": str(total)}, log).status == 0

    def _run_no_events(self, fields: dict[str, str], log: Path) -> Ran:
        """Give it a `first` past the last entry, since some tools take a count of 0 for all."""
        with fresh(self._attempt.folder) as folder:
            values = self._stage.values(self._task, folder.places(outputs(self._task)), count=0)
            return self._stage.call("command", values | fields, folder, log, stalls=True)
