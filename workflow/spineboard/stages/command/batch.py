"""Run a stage's command on one batch, and decide what came of it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spineboard.config import shell
from spineboard.core import vocabulary
from spineboard.core.errors import FileError
from spineboard.core.task import Task
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import diagnose
from spineboard.policy.plans import Batch, Role
from spineboard.process import storage
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.run import Ran
from spineboard.stage.added import PRODUCT, fault, outputs
from spineboard.stages.command.folder import CommandFolder, fresh_folder
from spineboard.stages.command.hidden import CHECK_ADVICE, HiddenFailure
from spineboard.stages.command.outputs import (
    IF_SELECTION,
    SAYS_NO,
    blank_keys,
    events_in,
    is_blank,
    is_crash,
    miscount,
)
from spineboard.stages.command.runner import CommandRunner
from spineboard.supervisor.failure_report import describe_failure
from spineboard.supervisor.file_state import FileLog

_PASSED = Ending(over=True, status=0)


def _failure(problem: str | None) -> Ending:
    return Ending(over=True, failed=True, status=0, problem=problem)


@dataclass(frozen=True)
class _Range:
    """One run of the command: its rows, its folder, where it is to write, and its fields."""

    rows: Sequence[int]
    folder: CommandFolder
    files: dict[str, Path]
    values: dict[str, Any]


class BatchRun:
    """One attempt of a command stage. The exit status alone does not decide how it ends.

    - A failure while the storage is exhausted is the storage's.
    - A failure that only the log shows is a failure.
    - A crash or a hang passes if the outputs are shown to be whole.
    - A product that can be counted holds the range's events, less those that give none alone too.
    - A range may leave an output blank, if each of its events does so alone too, and others do not.
    - A failure that comes with no events as well is the file's, and no event's.
    """

    def __init__(self, runner: CommandRunner, task: Task, attempt: Attempt, batch: Batch) -> None:
        self._runner, self._stage, self._settings = runner, runner.stage, runner.settings
        self._task, self._attempt, self._batch = task, attempt, batch

    def run(self) -> Ending:
        """Run the batch, and keep its outputs as a part if it passes."""
        stage, task, attempt, batch = self._stage, self._task, self._attempt, self._batch
        with self._prepare(batch.keep or batch.escort) as launch:
            ending = self._run_and_check(launch, lambda: stage.begin(attempt, batch))
            if not ending.failed and blank_keys(launch.files):
                ending = self._confirm_blanks(launch)
            if not ending.failed and batch.keep:
                ending, batch = self._confirm_count(launch)
            if not ending.failed:
                if batch.keep:
                    self._runner.ends_well_on = task.state
                if stage.unit is Unit.RANGE and events_in(launch.files[PRODUCT]) != 0:
                    self._runner.seen.learn(launch.folder.work, launch.files, task, launch.rows)
                return stage.finish(task, attempt, batch, launch.files, blank_keys(launch.files))
        self._hold_if_no_event_is_needed(ending)
        return replace(ending, at=ending.at if ending.at in batch.keep else None)

    @contextlib.contextmanager
    def _prepare(self, rows: Sequence[int], of: Task | None = None) -> Iterator[_Range]:
        task = of or self._task
        with fresh_folder(self._attempt.folder) as folder:
            files = folder.assign_outputs(outputs(task))
            values = self._runner.values(task, files, first=rows[0], count=len(rows))
            if borrowed := task.borrowed.get(rows[0]):
                values |= {
                    task.io.inputs[0].key: str(borrowed.source),
                    "first": str(borrowed.entry),
                }
            if self._batch.role != Role.BULK:
                temporary = storage.temporary_folders(self._settings)
                folder.gauge = storage.Gauge([folder.work, *temporary])
            yield _Range(rows, folder, files, values)

    @contextlib.contextmanager
    def _rerun(
        self, rows: Sequence[int], of: Task | None = None
    ) -> Iterator[tuple[_Range, Ending]]:
        """Run some rows only to see what they give, perhaps those `of` another file."""
        with self._prepare(rows, of) as launch:
            self._attempt.touch(self._stage.recovery.startup_seconds)
            yield launch, self._run_and_check(launch, self._attempt.clock.expect)

    def _run_and_check(self, launch: _Range, on_start: Callable[[], None]) -> Ending:
        """Run the command and its check. It passes with blank outputs only if they may be right."""
        folder = launch.folder
        ending, hidden = self._runner.follow(
            "command", launch.values, folder, self._attempt, on_start
        )
        if hidden:
            ending = replace(ending, failed=True, status=hidden.status)
        problem = None if ending.failed else fault(launch.files)
        if (ending.failed or problem) and (shortage := folder.shortage(self._settings)):
            return replace(_failure(problem) if problem else ending, shortage=shortage)
        if ending.failed and self._failed_only_at_exit(launch, ending, hidden):
            return _PASSED
        if hidden:
            return self._explain(ending, hidden)
        if ending.failed:
            return ending
        if problem and not self._may_be_blank(launch):
            return _failure(problem + folder.describe_missing())
        return self._check(launch)

    def _explain(self, ending: Ending, hidden: HiddenFailure) -> Ending:
        problem = "the command exited with 0, but something failed inside it"
        self._attempt.write_log(f"\n[spineboard] {problem}. {CHECK_ADVICE}.\n".encode())
        FileLog(self._task, self._stage).warning(
            f"{problem} ({hidden.line[:200]}). {CHECK_ADVICE}."
        )
        return replace(ending, shortage=hidden.line if hidden.of_storage else None)

    def _events_in(self, launch: _Range) -> int | None:
        """Count a range's product, if it can be counted. A blank one has no events."""
        product = launch.files[PRODUCT]
        count = 0 if is_blank(product) else events_in(product)
        if count is not None and count > len(launch.rows):
            raise FileError(
                f"`{self._stage.block}.command` wrote {count} events for a range of "
                f"{len(launch.rows)}.",
                file=self._task.name,
                detail="Make it keep to {first} and {count}, or take out `entries` and "
                "`join`. Then run the same command.",
            )
        return count

    def _confirm_count(self, launch: _Range) -> tuple[Ending, Batch]:
        """Account for the events that the product lacks. Return the batch without them.

        A selection leaves out the same events when each is run alone. A tool that stopped does not.
        """
        stage, attempt, batch = self._stage, self._attempt, self._batch
        product = launch.files[PRODUCT]
        if stage.unit is Unit.FILE:
            inputs = [Path(path) for paths in self._task.io.files().values() for path in paths]
            problem = None if self._settings.check else miscount(launch.files, inputs)
            return (_failure(problem) if problem else _PASSED), batch
        count = None if is_blank(product) else self._events_in(launch)
        if count is None or count == len(launch.rows):
            return _PASSED, batch
        short = _failure(f"{{output}} holds {count} events, not {len(launch.rows)}")
        kept = []
        # A range of one event has just been run alone.
        to_rerun = launch.rows if len(launch.rows) > 1 else ()
        for row in to_rerun:
            with self._rerun((row,)) as (alone, ending):
                if ending.failed:
                    return replace(ending, at=row), batch
                if self._events_in(alone):
                    kept.append(row)
            if len(kept) > count:
                return short, batch
        if len(kept) < count:
            return short, batch
        if not (kept or self._may_give_no_events()):
            return _failure(f"{{output}} holds no events. {IF_SELECTION}"), batch
        if not kept and launch.files.keys() - blank_keys(launch.files) - {PRODUCT}:
            raise FileError(
                f"`{stage.block}.command` puts no event of a range into {{output}}, but fills a "
                "further output, so its events cannot be accounted for.",
                file=self._task.name,
                detail="Take out `entries` and `join`, then run the same command.",
            )
        attempt.report({"t": "dropped", "positions": sorted(set(launch.rows).difference(kept))})
        return _PASSED, replace(batch, keep=tuple(kept))

    def _may_give_no_events(self) -> bool:
        """A tool that has stopped working may write a valid file with no events for anything."""
        if PRODUCT in self._runner.seen.examples:
            return self._still_writes(PRODUCT, ())
        return bool(self._settings.check)

    def _check(self, launch: _Range) -> Ending:
        stage, attempt, blank = self._stage, self._attempt, blank_keys(launch.files)
        for key in blank:
            launch.files[key].touch()
        if not self._settings.check:
            return _PASSED
        # With no output to examine, only a check that counts events has anything to say.
        if len(blank) == len(launch.files) and "count" not in shell.fields(self._settings.check):
            return _PASSED
        attempt.touch(stage.recovery.startup_seconds)
        values, folder = launch.values, launch.folder
        ending, _ = self._runner.follow("check", values, folder, attempt, attempt.clock.expect)
        if not ending.failed:
            return _PASSED
        if ending.status in SAYS_NO and not ending.problem:
            ending = _failure("the outputs failed `check`")
        return replace(ending, shortage=launch.folder.shortage(self._settings))

    def _failed_only_at_exit(
        self, launch: _Range, ending: Ending, hidden: HiddenFailure | None
    ) -> bool:
        stage, attempt = self._stage, self._attempt
        if ending.problem or attempt.stop.is_set() or not self._settings.check:
            return False
        last_entry = int(launch.values["first"]) + len(launch.rows) - 1
        if stage.unit is Unit.RANGE and ending.at is not None and ending.at < last_entry:
            return False
        diagnosis = diagnose(attempt.log, ending.status, stalled=ending.stalled, started=True)
        if not (hidden or is_crash(diagnosis, ending.status)):
            return False
        doubt = self._runner.why_not_whole(
            launch.values, launch.files, launch.folder, len(launch.rows)
        )
        log = FileLog(self._task, stage)
        if not doubt:
            log.info(f"its outputs are whole, though it failed at exit ({diagnosis.headline})")
            attempt.write_log(b"\n[spineboard] kept the outputs, which `check` shows to be whole\n")
        elif stage.unit is Unit.FILE:
            log.info(f"what it wrote before it failed is not kept, since {doubt}")
        return not doubt

    def _may_be_blank(self, launch: _Range) -> bool:
        """Say whether the only thing wrong is outputs that the command may rightly leave blank."""
        stage, task, files = self._stage, self._task, launch.files
        blank = blank_keys(files)
        if stage.unit is Unit.FILE or fault({key: files[key] for key in files.keys() - blank}):
            return False
        if not all(self._runner.seen.has_written(task, key) for key in blank):
            return False
        # With no output to show for it, even a handled error is a reason to doubt.
        if diagnose(self._attempt.log, None, started=True).kind != "none":
            return False
        stray = self._runner.seen.stray(launch.folder.work, files)
        if stray and self._runner.seen.known:
            raise FileError(
                f"`{stage.block}.command` wrote {stray}, and nothing to {files[min(blank)].name} "
                f"(see {self._attempt.log}).",
                file=task.name,
                detail=f"Finished work is kept. Make it write to {{{min(blank)}}}, or delete "
                f"{stray} if that is scratch, then run the same command.",
            )
        return not stray

    def _confirm_blanks(self, launch: _Range) -> Ending:
        """Run each event alone, since a tool may give up a whole range in silence, or just once.

        It must give the output for other events before and after, or it may be down for a while.
        """
        attempt, blank = self._attempt, blank_keys(launch.files)
        if self._batch.keep and (silent := self._writes_nothing(blank, launch.rows)):
            return silent
        for row in self._batch.keep:
            with self._rerun((row,)) as (alone, ending):
                if ending.failed:
                    return replace(ending, at=row)
                if filled := blank - blank_keys(alone.files):
                    return _failure(f"{{{min(filled)}}} was not written")
        if silent := self._writes_nothing(blank, launch.rows):
            return silent
        if self._batch.keep and len(blank) == len(launch.files):
            attempt.report({"t": "dropped", "positions": list(launch.rows)})
        return _PASSED

    def _writes_nothing(self, blank: set[str], rows: Sequence[int]) -> Ending | None:
        for key in sorted(blank):
            if not self._still_writes(key, rows):
                return _failure(f"{{{key}}} was not written, not even for events that give one")
        return None

    def _still_writes(self, key: str, blank_rows: Sequence[int]) -> bool:
        """A tool that has lost its database may write nothing for anything, and exit with 0."""
        task = self._task
        if example := self._runner.seen.examples.get(key):
            task, ranges = example[0], [example[1]]
        else:
            # An earlier run wrote it, for some other rows of this file.
            others = sorted(set(range(self._stage.entries(task))).difference(blank_rows))
            ranges = [*vocabulary.ranges(others)]
        # One row is quicker, and most often enough.
        for rows in dict.fromkeys([*(tuple(span[:1]) for span in ranges), *map(tuple, ranges)]):
            with self._rerun(rows, task) as (control, ending):
                is_filled = not ending.failed and key not in blank_keys(control.files)
                if is_filled and events_in(control.files[key]) != 0:
                    return True
        return False

    def _hold_if_no_event_is_needed(self, ending: Ending) -> None:
        """Raise if the command fails alike on none of this file's events, but not of a lender's.

        Borrowed events would otherwise show the tool to be sound, and each of this file's guilty.
        """
        stage, task, attempt = self._stage, self._task, self._attempt
        if (
            len(self._batch.keep) != 1
            or not task.borrowed
            or self._runner.ends_well_on == task.state
        ):
            return
        if ending.problem or ending.shortage or attempt.stop.is_set():
            return
        total, log = stage.entries(task), task.state / "empty.log"

        def fails_alike() -> bool:
            ran = self._run_no_events(total, log)
            return (ran.status, ran.stalled) == (ending.status, ending.stalled)

        # The second time rules out chance.
        if fails_alike() and self._passes_for_lender(log) and fails_alike():
            failure = describe_failure(attempt, ending, ())
            if failure["blame"] not in ("storage", "node", "scheduler"):
                raise FileError(
                    f"`{stage.block}.command` fails on this file even when given no events "
                    f"({failure['headline']}; see {log}), so none is to blame.",
                    file=task.name,
                    detail="Fix the tool or the input. If it fails only as it exits, give it a "
                    "`check` that counts its events. Then run the same command.",
                    failure=failure,
                    log=attempt.log.name,
                )
        else:
            log.unlink(missing_ok=True)
            self._runner.ends_well_on = task.state

    def _passes_for_lender(self, log: Path) -> bool:
        task = self._task
        source = {task.io.inputs[0].key: str(next(iter(task.borrowed.values())).source)}
        try:
            total = self._runner.count_by_command(task, self._runner.values(task, {}) | source)
        except FileError:
            return False
        return self._run_no_events(total, log, **source).status == 0

    def _run_no_events(self, total: int, log: Path, /, **fields: str) -> Ran:
        """Give it a `first` past the last entry, since some tools take a count of 0 for all."""
        with fresh_folder(self._attempt.folder) as folder:
            return self._runner.call_on_range(self._task, folder, log, total, 0, **fields)
