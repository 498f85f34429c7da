"""Run flow2supera: on a range of rows, for `check`, and for a reproducer."""

import contextlib
import hashlib
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spineboard.config import Flow2supera
from spineboard.core import durable, formatting
from spineboard.core.errors import FileError, InputError, Interrupted, SetupError
from spineboard.core.fingerprint import sample
from spineboard.core.records import Provenance
from spineboard.core.task import Task
from spineboard.core.textfile import read_yaml
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import diagnose
from spineboard.formats import events, flow, larcv
from spineboard.formats.open_files import Unreadable
from spineboard.policy.plans import Batch, Plan, Role
from spineboard.process import runtime, storage
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.follow import BANNER_SECONDS, STOP_SECONDS, TRACE_SECONDS
from spineboard.process.run import Ran, blamed
from spineboard.process.runtime import ToolCommand
from spineboard.stage import reproducer
from spineboard.stage.base import BadPart, Piece, Stage
from spineboard.stage.probe import Probe
from spineboard.stage.reproducer import CrashingBatch, Recipe, Remake
from spineboard.stages.flow2supera import parts
from spineboard.stages.flow2supera.rows import END, DropList, RowMarkers

_SIMULATION_KEYWORDS = ("2x2", "2x2_mpvmpr", "fsd_sim", "ndlar_beam", "ndlar_mpvmpr")
# The files of a reproducer.
_INPUT, _CONFIG, _OUTPUT = "input.hdf5", "config.yaml", f"{reproducer.SCRATCH}/output.root"


@dataclass(frozen=True)
class _Launch:
    """One process, once it is over. Its output starts at `log_offset` in the attempt's log."""

    ending: Ending
    markers: RowMarkers
    log_offset: int


class Flow2superaStage(Stage):
    """The convert stage: flow2supera, run by its own command line on one range of rows at a time.

    flow2supera writes its trees as it ends, so a part is one whole range or nothing. A range can
    write a row that a run of the whole file drops, so it is checked against the `DropList`.
    """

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
                f"{source} is not a flow file, so flow2supera cannot read it.",
                remedy="Check the path. A LArCV file is converted already, and goes to `infer`.",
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
        """Start flow2supera as a job would, if there is an input that it should take."""
        needs_truth = self._needs_truth()
        if sample is None or (needs_truth and events.is_data(sample)):
            fault = self._fault_at_start()
        else:
            fault = self._fault_on_input(sample, scratch)
        return Probe([fault] if fault else [], [], self.provenance(), needs_truth)

    def _needs_truth(self) -> bool:
        if (path := self.config_path) is None:
            return self.settings.config in _SIMULATION_KEYWORDS
        try:
            return bool(read_yaml(path)["Flow2Supera"]["DataType"][0] == "sim")
        except (LookupError, TypeError, SetupError):
            return False

    def _fault_at_start(self) -> str | None:
        """With no input to give, see that its imports work."""
        tool = self.settings
        ran = self.call(ToolCommand([*shlex.split(tool.command), "--help"]))
        # Not by its status: some builds crash whenever they exit.
        if "--config" in ran.text:
            return None
        return f"`{tool.command}` does not start ({ran.why}). Fix its set-up."

    def _fault_on_input(self, sample: Path, scratch: Path) -> str | None:
        """Convert no rows, which loads the config and opens the input, and join the result."""
        tool, output = self.settings, scratch / "empty.root"
        ran = self._convert(output, sample, 0, 0)
        if "Invalid configuration" in ran.text:
            keywords = "".join(re.findall(r"predefined config keys:( .*)", ran.text)[:1])
            return (
                f"the config {tool.config} is neither a file nor one of the keywords{keywords}. "
                "Fix `config`."
            )
        if END not in ran.text or not output.is_file():
            return (
                f"`{tool.command}` does not start on {sample} ({ran.why}). "
                "Fix its set-up or its config, or leave that input out."
            )
        both = [output, shutil.copyfile(output, scratch / "empty-too.root")]
        if failed := parts.try_to_join(self, tool.hadd, both, scratch / "joined.root"):
            return (
                f"`{tool.hadd}` cannot join two files ({failed.why}), as recovery must. "
                "Name ROOT's hadd with `hadd`."
            )
        return None

    def try_alone(self, source: Path, entries: int, scratch: Path) -> Path:
        """Convert the first rows, and raise unless some are written."""
        output, log = scratch / f"trial{self.ending}", scratch / f"{self.name}.log"
        ran = self._convert(output, source, 0, entries)
        log.write_text(ran.text, encoding="utf-8")
        # flow2supera may crash as it exits, after good work.
        with contextlib.suppress(FileError):
            if larcv.count_entries(output):
                return output
        why = "it dropped them all" if END in ran.text else ran.why
        raise blamed(ran.diagnosis, FileError)(
            f"flow2supera converted none of the first {formatting.count(entries, 'row')} "
            f"of {source} ({why}). "
            f"Read {log}, or try another number of rows."
        )

    @contextlib.contextmanager
    def _command(
        self, output: Path, source: Path, skip: int, count: int | None
    ) -> Iterator[ToolCommand]:
        """Yield the command that converts `count` rows, or all, after the first `skip`."""
        config = str(self.config_path or self.settings.config)
        with parts.plain_path(output.parent) as plain:
            arguments = _arguments(str(plain / output.name), config, str(source), skip, count)
            yield ToolCommand(
                [*shlex.split(self.settings.command), *arguments],
                mounts=[output.parent, plain.parent, *runtime.folders_of(source)],
                defaults={"OMP_NUM_THREADS": "1"},
            )

    def _convert(self, output: Path, source: Path, skip: int, count: int) -> Ran:
        """Convert a few rows outside any attempt. The caller must check what comes out."""
        with self._command(output, source, skip, count) as command:
            return self.call(command)

    def run(self, task: Task, plan: Plan, attempt: Attempt) -> Ending:
        (batch,) = plan.batches
        rows = batch.keep or batch.escort
        if borrowed := task.borrowed.get(rows[0]):
            task, rows = replace(task, source=borrowed.source), (borrowed.entry,)
        ids = flow.trigger_ids(task.source)
        if rows[-1] >= len(ids):
            raise Interrupted(
                f"{task.source} was replaced by a shorter file while it was being read.",
                file=task.name,
                detail="Run the same command.",
            )
        to_the_end = rows[-1] == len(ids) - 1
        part = attempt.folder / f"{attempt.prefix}.root"
        count = None if to_the_end else len(rows)
        launch = self._launch(task, attempt, part, rows[0], count, batch=batch)
        markers = launch.markers
        written = [row for row in rows if row not in markers.dropped]
        if not markers.started:
            problem: str | None = "flow2supera ended before its first row"
        elif not markers.ended:
            problem = "flow2supera ended before its work was done"
        else:
            problem = parts.wrong_rows(part, len(written), [ids[row] for row in written])

        to_drop: set[int] = set()
        if batch.keep and markers.started and (problem or len(rows) < len(ids)):
            drops = DropList(task.state, sample(task.source) + self.request(), len(ids))
            if to_the_end:
                _learn(drops, attempt, launch)
            if not problem and not to_the_end:
                if not self._settle_doubts(task, attempt, drops, written):
                    return Ending(over=True, failed=True)
                to_drop = drops.dropped.intersection(written)
            # A row that would be dropped anyway is no loss, even if it crashes first.
            elif markers.in_flight in drops.dropped:
                to_drop = {markers.in_flight}

        if to_drop:
            # A part cannot be cut, so the policy will run the ranges around these rows.
            attempt.report({"t": "dropped", "positions": sorted(to_drop)})
        # Deleting the part would hide that it had filled the disk.
        shortage = storage.exhausted(attempt.folder, ()) if problem else None
        if problem or to_drop or not batch.keep or not written:
            part.unlink(missing_ok=True)
        if problem:
            at = None if borrowed else markers.in_flight
            return replace(launch.ending, failed=True, at=at, problem=problem, shortage=shortage)
        if not to_drop:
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
        markers, offset = RowMarkers(), attempt.log.stat().st_size

        def on_line(line: bytes) -> Ending | None:
            started, ended = markers.started, markers.ended
            if markers.read(line):
                if batch and not started:
                    self.begin(attempt, batch)
                attempt.touch()
            elif markers.ended and not ended:
                # Its file is closed, so a hang at exit is not worth waiting out.
                attempt.touch(STOP_SECONDS)
            far_enough = until is not None and (markers.in_flight or 0) >= until
            return Ending(over=True) if far_enough and markers.started else None

        on_trial = batch is not None and batch.role == Role.TRIAL
        with (
            self._command(output, task.source, skip, count) as command,
            contextlib.closing(self.start(attempt, command)) as process,
        ):
            ending = process.follow(
                attempt,
                on_line,
                banner_seconds=TRACE_SECONDS if on_trial else BANNER_SECONDS,
                wants_trace=lambda: markers.at_work,
            )
        return _Launch(ending, markers, offset)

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
            if launch.markers.started:
                _learn(drops, attempt, launch)
            if attempt.stop.is_set():
                return False
            if before == (drops.scanned, len(drops.doubtful)):
                diagnosis = diagnose(attempt.log, launch.ending.status)
                cause = "" if diagnosis.kind == "none" else f"{diagnosis.headline}; "
                raise blamed(diagnosis, FileError)(
                    "flow2supera did not say whether a run of the whole file keeps rows "
                    f"{formatting.spans(doubtful)}, so the file is held ({cause}see "
                    f"{attempt.log}).",
                    file=task.name,
                    detail="Finished work is kept. Read the log, then run the same command.",
                )
        return True

    def reproduce(
        self, state: Path, crash: CrashingBatch, bundle: Path, remake: Remake | None
    ) -> Recipe:
        """The bundle gets a flow file in which one row has hits, under its own number."""
        if len(crash.entries) != 1:
            raise SetupError("flow2supera was not on any one row when it failed. Pass on its log.")
        (row,) = crash.entries
        events.guarded(flow.extract_row, crash.source, row, bundle / _INPUT)
        config = _CONFIG if self.config_path else self.settings.config
        recipe = Recipe(
            tool="flow2supera",
            usual_command=Flow2supera.model_fields["command"].default,
            variable="FLOW2SUPERA",
            arguments=_arguments(_OUTPUT, config, _INPUT, row, 1),
            # Some builds crash at exit on every file, after closing it. That is another bug.
            passed=f"[ -s {_OUTPUT} ] && grep -qF '{END}' {reproducer.LOG}",
            contents={_INPUT: f"a flow file in which only row {row} has hits and truth"},
        )
        if self.config_path:
            recipe.add(self.config_path, bundle, _CONFIG, "flow2supera's config")
        return recipe

    def remake(self, source: Path, entries: Sequence[int], into: Path) -> list[Path]:
        outputs = {row: into / f"row-{row}.root" for row in entries}
        for row, output in outputs.items():
            self._convert(output, source, row, 1)
        return [outputs[row] for row in entries]

    def readable(self, part: Path, events: int) -> int:
        try:
            return events if larcv.count_entries(part) == events else 0
        except FileError:
            return 0

    def merge(self, pieces: Sequence[Piece], target: Path) -> None:
        sources = [path for path, _, _ in pieces]
        if len(sources) > 1:
            parts.join(self, self.settings.hadd, sources, target)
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
        if problem := parts.wrong_rows(path, len(entries), ids):
            raise BadPart(problem)
        if cause := parts.damage(path):
            raise BadPart(f"the output {cause}")


def _learn(drops: DropList, attempt: Attempt, launch: _Launch) -> None:
    with attempt.log.open("rb") as log:
        log.seek(launch.log_offset)
        drops.learn(log, launch.markers)


def _arguments(output: str, config: str, source: str, skip: int, count: int | None) -> list[str]:
    """Return flow2supera's arguments, in the form that every version takes."""
    # The old command line takes its first argument for the output, so -o goes first.
    words = ["-o", output, "-c", config]
    if skip:
        words += ["-s", str(skip)]
    if count is not None:
        words += ["-n", str(count)]
    return [*words, source]


def versions(settings: Flow2supera, base: Path) -> dict[str, str]:
    """Return the hash of the command's script, and the version installed beside it.

    flow2supera has no version flag.
    """
    name = shlex.split(settings.command)[-1]
    script = runtime.working_folder(settings, base) / name
    # A set-up script or a container brings a PATH that cannot be seen from here.
    if not script.is_file() and not settings.setup and settings.container.runtime == "none":
        script = Path(shutil.which(name, path=settings.env.get("PATH")) or script)
    if not script.is_file():
        return {}
    known = {"script": hashlib.sha256(script.read_bytes()).hexdigest()[:12]}
    prefix = script.resolve().parent.parent
    for info in sorted(prefix.glob("lib*/python*/*-packages/flow2supera-*.dist-info")):
        known["flow2supera"] = info.stem.partition("-")[2]
    return known


def _report_done(attempt: Attempt, batch: Batch, written: Sequence[int], part: Path) -> None:
    if dropped := sorted(set(batch.keep).difference(written)):
        attempt.report({"t": "dropped", "positions": dropped})
    if batch.keep and written:
        durable.sync(part)
        durable.sync(part.parent)
        attempt.report_part(part, len(written))
    else:
        attempt.report_part(None, 0)
