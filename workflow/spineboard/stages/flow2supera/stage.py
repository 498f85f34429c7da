"""Run flow2supera by its own command line, one range of rows per process."""

import hashlib
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from spineboard.config import Flow2supera
from spineboard.core import durable, formatting
from spineboard.core.errors import FileError, InputError, Interrupted
from spineboard.core.fingerprint import sample
from spineboard.core.records import Provenance
from spineboard.core.task import Task
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import diagnose
from spineboard.formats import events, flow, larcv
from spineboard.formats.unreadable import Unreadable
from spineboard.policy import Batch, Plan, Role
from spineboard.process import runtime, storage
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.follow import BANNER_SECONDS, STOP_SECONDS, TRACE_SECONDS, Process
from spineboard.process.run import blamed
from spineboard.stage.base import BadPart, Piece, Stage
from spineboard.stage.probe import Probe
from spineboard.stage.reproducer import CrashingBatch, Recipe, Remake
from spineboard.stages.flow2supera import command_line, contents, hadd, probe
from spineboard.stages.flow2supera.drops import DropList
from spineboard.stages.flow2supera.markers import RowMarkers
from spineboard.stages.flow2supera.plain_path import plain_path
from spineboard.stages.flow2supera.version import versions


@dataclass(frozen=True)
class _Launch:
    """One process, once it is over. Its output starts at `log_offset` in the attempt's log."""

    ending: Ending
    progress: RowMarkers
    log_offset: int


class Flow2superaStage(Stage):
    """flow2supera writes its trees as it ends, so a part is one whole range or nothing."""

    name = "convert"
    block, schema, tool = "flow2supera", Flow2supera, "flow2supera"
    reads, writes, ending = ("flow",), "larcv", ".LARCV.root"
    unit = Unit.RANGE
    takes_escorts = True
    commands = ("command", "hadd")
    settings: Flow2supera

    def count(self, source: Path) -> int:
        if events.kind(source) != "flow":
            raise InputError(
                f"{source} is not a flow file, so flow2supera cannot read it. "
                "Check the path. A LArCV file is converted already, and goes to `infer`."
            )
        return flow.count_entries(source)

    def provenance(self) -> Provenance:
        path = self.config_path
        keyword = hashlib.sha256(self.settings.config.encode()).hexdigest()
        return {
            "versions": versions(self.settings, self.base),
            "config_hash": self.digest(path.read_bytes()) if path else keyword,
            "weights": {},
        }

    def ask_tool(self, scratch: Path, sample: Path | None) -> Probe:
        return probe.ask(self, scratch, sample)

    def try_alone(self, source: Path, entries: int, scratch: Path) -> Path:
        return probe.try_rows(self, source, entries, scratch)

    def open(self, task: Task, attempt: Attempt) -> Ending:
        total = flow.count_entries(task.source)
        sizes = {"total": total, "selection": None, "batch_size": total, "workers": 0}
        attempt.report({"t": "ready", **sizes, "provenance": self.provenance()})
        return Ending()

    def run(self, task: Task, plan: Plan, attempt: Attempt) -> Ending:
        (batch,) = plan.batches
        rows = batch.keep or batch.escort
        if lent := task.borrowed.get(rows[0]):
            task, rows = replace(task, source=lent.source), (lent.entry,)
        ids = flow.trigger_ids(task.source)
        if rows[-1] >= len(ids):
            raise Interrupted(
                f"{task.name}: {task.source} was replaced by a shorter file while it was being "
                "read. Run the same command."
            )
        to_the_end = rows[-1] == len(ids) - 1
        part = attempt.folder / f"{attempt.prefix}.root"
        count = None if to_the_end else len(rows)
        launch = self._launch(task, attempt, part, rows[0], count, batch=batch)
        progress = launch.progress
        written = [row for row in rows if row not in progress.dropped]
        if not progress.started:
            problem: str | None = "flow2supera ended before its first row"
        elif not progress.ended:
            problem = "flow2supera ended before its work was done"
        else:
            problem = contents.wrong_rows(part, len(written), [ids[row] for row in written])

        wrong: set[int] = set()
        if batch.keep and progress.started and (problem or len(rows) < len(ids)):
            drops = DropList(task.state, sample(task.source) + self.request(), len(ids))
            if to_the_end:
                _learn(drops, attempt, launch)
            if not problem and not to_the_end:
                if not self._settle_doubts(task, attempt, drops, written):
                    return Ending(over=True, failed=True)
                wrong = drops.dropped.intersection(written)
            # A row that would be dropped anyway is no loss, even if it crashes first.
            elif progress.in_flight in drops.dropped:
                wrong = {progress.in_flight}

        if wrong:
            # A part cannot be cut, so the policy will run the ranges around these rows.
            attempt.report({"t": "dropped", "positions": sorted(wrong)})
        # Deleting the part would hide that it had filled the disk.
        shortage = storage.exhausted(attempt.folder, ()) if problem else None
        if problem or wrong or not batch.keep or not written:
            part.unlink(missing_ok=True)
        if problem:
            at = None if lent else progress.in_flight
            return replace(launch.ending, failed=True, at=at, problem=problem, shortage=shortage)
        if not wrong:
            _report_done(attempt, batch, written, part)
        return Ending(over=True, status=launch.ending.status)

    def _launch(
        self,
        task: Task,
        attempt: Attempt,
        output: Path,
        skip: int,
        count: int | None,
        *,
        batch: Batch | None = None,
        until: int | None = None,
    ) -> _Launch:
        """Follow one process to its end, or until it begins the row `until`."""
        progress, offset = RowMarkers(), attempt.log.stat().st_size

        def on_line(line: bytes) -> Ending | None:
            started, ended = progress.started, progress.ended
            if progress.read(line):
                if batch and not started:
                    attempt.report({"t": "batch", **asdict(batch), "workers": 0, "first": True})
                attempt.touch()
            elif progress.ended and not ended:
                # Its file is closed, so a hang at exit is not worth waiting out.
                attempt.touch(STOP_SECONDS)
            far_enough = until is not None and (progress.in_flight or 0) >= until
            return Ending(over=True) if far_enough and progress.started else None

        with plain_path(output.parent) as plain:
            command = command_line.command(self, plain / output.name, task.source, skip, count)
            process = self._start(task, attempt, command, plain)
            try:
                on_trial = batch is not None and batch.role == Role.TRIAL
                wait = TRACE_SECONDS if on_trial else BANNER_SECONDS
                ending = process.follow(
                    attempt, on_line, banner_seconds=wait, wants_trace=lambda: progress.at_work
                )
                return _Launch(ending, progress, offset)
            finally:
                process.close()

    def _start(self, task: Task, attempt: Attempt, command: list[str], folder: Path) -> Process:
        attempt.write_log(f"RUNNING {shlex.join(command)}\n".encode(errors="replace"))
        argv = runtime.wrap(
            self.settings,
            command,
            self.base,
            mounts=[task.state, folder.parent, task.source.parent, task.source.resolve().parent],
            defaults={"OMP_NUM_THREADS": "1"},
            ends_with_input=True,
        )
        return Process(argv)

    def _settle_doubts(
        self, task: Task, attempt: Attempt, drops: DropList, written: Sequence[int]
    ) -> bool:
        """Learn whether the whole file keeps these rows. Return False if asked to stop meanwhile.

        A process that runs to the end scans everything, and is killed once it has told enough.
        """
        output = attempt.folder / f"{attempt.prefix}-scan.root"
        while doubtful := sorted(drops.doubtful.intersection(written)):
            # The first scan's warnings are most likely all that it takes.
            until = doubtful[-1] + 1 if drops.scanned else doubtful[0]
            before = (drops.scanned, len(drops.doubtful))
            # The scan takes as long as a start-up, which no stall limit is meant for.
            attempt.touch(self.recovery.startup_seconds)
            launch = self._launch(task, attempt, output, doubtful[0], None, until=until)
            output.unlink(missing_ok=True)
            if launch.progress.started:
                _learn(drops, attempt, launch)
            if attempt.stop.is_set():
                return False
            if before == (drops.scanned, len(drops.doubtful)):
                found = diagnose(attempt.log, launch.ending.status)
                cause = "" if found.kind == "none" else f"{found.headline}; "
                raise blamed(found, FileError)(
                    f"{task.name}: flow2supera did not say whether a run of the whole file keeps "
                    f"rows {formatting.spans(doubtful)}, so the file is held "
                    f"({cause}see {attempt.log}). "
                    "Finished work is kept. Read the log, then run the same command."
                )
        return True

    def reproduce(
        self, state: Path, crash: CrashingBatch, bundle: Path, remake: Remake | None
    ) -> Recipe:
        from spineboard.stages.flow2supera import reproduce

        return reproduce.prepare(self, crash, bundle)

    def remake(self, source: Path, entries: Sequence[int], into: Path) -> list[Path]:
        from spineboard.stages.flow2supera import reproduce

        return reproduce.convert_again(self, source, entries, into)

    def readable(self, part: Path, events: int) -> int:
        try:
            return events if larcv.count_entries(part) == events else 0
        except FileError:
            return 0

    def merge(self, pieces: Sequence[Piece], target: Path) -> None:
        sources = [path for path, _, _ in pieces]
        if len(sources) > 1:
            hadd.join(self, sources, target)
        elif sources:
            shutil.copyfile(sources[0], target)
        else:
            import uproot

            # flow2supera too leaves a file with no trees when it drops every row.
            with target.open("x+b") as stream:
                uproot.recreate(stream).close()

    def validate(
        self, path: Path, source: Path, entries: Sequence[int], positions: Sequence[int]
    ) -> None:
        try:
            known = flow.trigger_ids(source)
            ids = [known[row] for row in entries]
        except Unreadable:
            ids = None
        except IndexError:
            raise BadPart(f"it should hold row {max(entries)}, which {source} lacks") from None
        if problem := contents.wrong_rows(path, len(entries), ids):
            raise BadPart(problem)
        if cause := contents.damage(path):
            raise BadPart(f"the output {cause}")


def _learn(drops: DropList, attempt: Attempt, launch: _Launch) -> None:
    with attempt.log.open("rb") as log:
        log.seek(launch.log_offset)
        drops.learn(log, launch.progress)


def _report_done(attempt: Attempt, batch: Batch, written: Sequence[int], part: Path) -> None:
    kept = bool(batch.keep and written)
    if kept:
        durable.sync(part)
        durable.sync(part.parent)
    if dropped := sorted(set(batch.keep).difference(written)):
        attempt.report({"t": "dropped", "positions": dropped})
    name, count = (part.name, len(written)) if kept else (None, 0)
    attempt.report({"t": "done", "part": name, "events": count})
    if kept:
        attempt.report({"t": "part", "part": name, "adler32": durable.adler32(part)})
