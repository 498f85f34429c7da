"""Make a bundle: a small folder that reproduces one crash without the campaign."""

import contextlib
import json
import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from spineboard import __version__
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.suggest import Commands
from spineboard.core import durable, stored
from spineboard.core.errors import FileError, SetupError
from spineboard.core.messages import printable
from spineboard.core.records import Summary
from spineboard.core.textfile import MEGABYTE
from spineboard.core.vocabulary import SitePattern
from spineboard.diagnosis import Diagnosis, as_hang, diagnose, same_failure
from spineboard.formats import events
from spineboard.formats.record import try_reading
from spineboard.process.attempt import DEFAULT_STALL_SECONDS
from spineboard.process.run import run_tool
from spineboard.process.runtime import ToolCommand
from spineboard.process.scrubber import Scrubber
from spineboard.quarantine import listing, script, views
from spineboard.quarantine.advice import check_source
from spineboard.quarantine.rows import Crash, FoldedBack, Row, failure_of
from spineboard.stage import reproducer
from spineboard.stage.base import Stage
from spineboard.stage.reproducer import CrashingBatch, Recipe, Remake
from spineboard.state.on_disk import relocated
from spineboard.state.stage_status import StageStatus, State
from spineboard.state.summary import written_entries
from spineboard.state.upgrade import former_signature

logger = logging.getLogger(__name__)

REPORT, RECORD, LOG, CHECK_LOG = "report.md", "event.json", "crash.log", "reproduced.log"


@dataclass(frozen=True)
class BundleCheck:
    """The result of `run.sh` when the bundle was made. `signature` is that of its own failure."""

    reproduced: bool | None
    verdict: str
    signature: str | None = None


@dataclass(frozen=True)
class CrashContext:
    """A crash, and the stage as it was on that day. `seconds` is how long a run may take."""

    row: Row
    stage: Stage
    crash: CrashingBatch
    remake: Remake | None
    patterns: Sequence[SitePattern]
    seconds: int
    # The state folder that the tool left its files in, which may be a reused campaign's.
    evidence: Path


def export(context: CrashContext, target: Path, run: bool = True) -> BundleCheck:
    """Write the bundle of a quarantined event or a recovered crash."""
    refuse_used(target)

    def fill(bundle: Path) -> Recipe:
        return context.stage.reproduce(context.evidence, context.crash, bundle, context.remake)

    what = "one batch" if isinstance(context.row, Crash) else "one event"
    return write(context, target, fill, run, what=what)


def refuse_used(target: Path) -> None:
    """Refuse a target that holds anything of the user's."""
    if target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise SetupError(f"{target} exists already. Name a new folder, or an empty one.")


def locate(file_set: FileSet, wanted: str) -> CrashContext:
    """Find what it takes to run the crash with this id again, or say why that cannot be done."""
    row, file = listing.find(file_set, wanted)
    status = listing.stage_of(file, row)
    record = relocated(status.facts)
    crash = replace(_batch(row, Path(record["base"])), task=file_set.task(file.file, row.stage))
    stage = _stage_that_ran(file_set, status)
    check_source(Commands(file_set), file, status)
    if stage.reads:
        try_reading(crash.source)
    # Only where spineboard knows the input's format are its entries those of the stage before.
    producers = file.reads(status) if stage.reads else []
    remake = _remake(file_set, producers[0]) if producers else None
    patterns = file_set.options().patterns
    seconds, evidence = _time_limit(row, record, stage), Path(status.paths.evidence)
    return CrashContext(row, stage, crash, remake, patterns, seconds, evidence)


@contextlib.contextmanager
def folder_beside(target: Path) -> Iterator[Path]:
    """Make a temporary, hidden folder on the target's file system."""
    folder = durable.temporary_beside(target.resolve())
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write(
    context: CrashContext,
    target: Path,
    fill: Callable[[Path], Recipe],
    run: bool = True,
    *,
    what: str,
    repeats: int = 1,
    lead: Sequence[str] = (),
) -> BundleCheck:
    """Make a bundle of what `fill` puts into a folder. It appears whole."""
    row, stage = context.row, context.stage
    with folder_beside(target) as bundle:
        recipe = fill(bundle)
        scrubber = _scrubber(stage, run)
        _write_evidence(row, recipe, bundle, scrubber)
        script.write(bundle, stage, recipe, bool(row.weights), context.seconds, repeats)
        for note in recipe.notes:
            logger.info(note)
        check = BundleCheck(None, "`run.sh` has not been run.")
        if run:
            logger.info(f"running {script.NAME}, to see whether the crash reproduces")
            check = _check(context, recipe, bundle, 2 * repeats * context.seconds, scrubber)
        record = {
            "format": stored.FORMAT,
            "spineboard": __version__,
            **vars(row),
            "check": asdict(check),
        }
        durable.write_text(bundle / RECORD, json.dumps(scrubber.scrub_all(record), indent=2) + "\n")
        report = _bug_report(stage, row, recipe, check.verdict, what, lead)
        durable.write_text(bundle / REPORT, scrubber.scrub_text(report))
        _move_into_place(bundle, target.resolve())
    return check


def _scrubber(stage: Stage, run: bool) -> Scrubber:
    """`run.sh` sources the set-up itself and tells no secrets, so another launch must tell them."""
    if not run:
        return Scrubber.of(stage.settings, stage.base)
    return stage.call(ToolCommand(["true"])).scrubber


def _move_into_place(bundle: Path, target: Path) -> None:
    if not target.exists():
        durable.replace(bundle, target)
        return
    # The user's shell may be in the folder, so it must stay the same one.
    for path in sorted(bundle.rglob("*")):
        moved = target / path.relative_to(bundle)
        if path.is_dir():
            moved.mkdir(exist_ok=True)
        else:
            shutil.move(path, moved)


def _batch(row: Row, base: Path) -> CrashingBatch:
    """Return the entries to run again, with the escort that they last failed beside."""
    source, tried = Path(row.source), row.settings_tried
    if isinstance(row, FoldedBack):
        raise SetupError(f"{row.id} passed a retry, so there is no crash left to reproduce.")
    if isinstance(row, Crash):
        if not row.entries:
            raise SetupError(f"{row.id} failed outside any batch. Pass on its log: {row.log}")
        return CrashingBatch(source, row.entries, workers=tried[0]["workers"])
    if escorts := [trial["escort"] for trial in tried if trial["escort"]]:
        return CrashingBatch(source, [row.entry], escorts[-1])
    borrowed = [pair for trial in tried for pair in trial["borrowed"].items()]
    for other, escort in reversed(borrowed):
        with contextlib.suppress(FileError):
            if max(escort) < events.guarded(events.count, base / other):
                return CrashingBatch(source, [row.entry], escort, lender=base / other)
    if borrowed:
        logger.warning(
            f"The bundle has no escort, since {borrowed[-1][0]} no longer holds the one that was "
            "borrowed. If the event is sparse, it will go on crashing after the fix."
        )
    return CrashingBatch(source, [row.entry])


def _stage_that_ran(file_set: FileSet, status: StageStatus) -> Stage:
    """The crash came from the settings of that day, but only the config has `env` and `prelude`."""
    today = file_set.stage_for(status.paths).settings
    tool: dict[str, Any] = dict(status.summary["tool"] if status.summary else {}, env=today.env)
    if "container" in tool:
        tool["container"] = tool["container"] | {"prelude": today.container.prelude}
    return file_set.changed({status.paths.stage: tool}).stage_for(status.paths)


def _remake(file_set: FileSet, maker: StageStatus) -> Remake | None:
    """Return a way to make entries of the crash's input again, if their making is on record."""
    record, source = maker.summary, Path(maker.paths.source)
    if not record or record["adopted"] or maker.state is not State.CURRENT or not source.is_file():
        return None
    stage, rows = _stage_that_ran(file_set, maker), written_entries(record)
    return lambda entries, into: stage.remake(source, [rows[entry] for entry in entries], into)


def _time_limit(row: Row, record: Summary, stage: Stage) -> int:
    """A hang is given twice the time that it took to be called one."""
    for attempt in record["attempts"]:
        if (
            row.kind == "hang"
            and Path(row.state, attempt["log"]) == Path(row.log)
            and attempt["ended"]
        ):
            return round(2 * (attempt["ended"] - attempt["started"])) + 30
    return round(stage.recovery.startup_seconds + DEFAULT_STALL_SECONDS)


def _write_evidence(row: Row, recipe: Recipe, bundle: Path, scrubber: Scrubber) -> None:
    if Path(row.log).is_file():
        # Releases up to 1.1.0 kept a log as it was printed.
        with open(row.log, "rb") as log, (bundle / LOG).open("wb") as copy:
            while printed := log.readlines(MEGABYTE):
                copy.write(scrubber.scrub(b"".join(printed)))
        recipe.contents[LOG] = "the log of the attempt that failed"
    if row.weights:
        lines = (
            f"{sha}  {recipe.renamed.get(Path(path), path)}\n" for path, sha in row.weights.items()
        )
        durable.write_text(bundle / script.WEIGHTS, "".join(lines))
        recipe.contents[script.WEIGHTS] = "the hashes of the weights that it ran with"
    recipe.contents[RECORD] = "the facts above, as JSON"


def _check(
    context: CrashContext, recipe: Recipe, bundle: Path, seconds: int, scrubber: Scrubber
) -> BundleCheck:
    """Run the script in the tool's container. It sources the set-up script itself."""
    stage = context.stage
    log, mounts = bundle / CHECK_LOG, [bundle, *(path.parent for path in recipe.borrowed.values())]
    if stage.settings.setup:
        mounts.append((stage.base / stage.settings.setup).parent)
    with stage.caches() as caches:
        command = ToolCommand(
            ["env", "-u", recipe.variable, "-u", "REPEATS", "bash", str(bundle / script.NAME)],
            mounts=[*mounts, *caches.values()],
            defaults={variable: str(folder) for variable, folder in caches.items()},
        )
        tool = stage.settings.model_copy(update={"setup": None})
        # The script has a time limit of its own, and the whole trace is wanted.
        status = run_tool(
            tool, command, stage.base, seconds, log=log, banner_seconds=seconds
        ).status
    # The signature on record is that of a scrubbed log too.
    for path in filter(Path.is_file, [log, bundle / reproducer.LOG]):
        path.write_bytes(scrubber.scrub(path.read_bytes()))
    recipe.contents[CHECK_LOG] = f"what `{script.NAME}` printed when the bundle was made"
    if status == 0:
        check = BundleCheck(False, f"The crash did not reproduce: `{script.NAME}` passed.")
    elif (bundle / script.STATUS).is_file():
        ended = int((bundle / script.STATUS).read_text())
        was_hang = context.row.kind == "hang"
        hung = ended == script.TIMED_OUT or (was_hang and ended == script.KILLED)
        diagnosis = diagnose(
            bundle / reproducer.LOG, None if hung else ended, context.patterns, stalled=hung
        )
        if hung and diagnosis.signal == "SIGABRT":
            # The script aborts a tool that is out of time, which makes it print its stack.
            diagnosis = as_hang(diagnosis)
        check = _compare(context.row, diagnosis)
    else:
        check = BundleCheck(None, f"`{script.NAME}` could not run here; see {CHECK_LOG}.")
    shutil.rmtree(bundle / reproducer.SCRATCH, ignore_errors=True)
    for name in recipe.borrowed:
        (bundle / name).unlink(missing_ok=True)
    return check


def _compare(row: Row, diagnosis: Diagnosis) -> BundleCheck:
    signature, failure = diagnosis.signature, diagnosis.failure
    is_same = signature == row.signature or same_failure(failure_of(row), failure)
    other = f"another signature ({signature}, {diagnosis.kind}: {diagnosis.headline})"
    if not is_same:
        verdict = f"`{script.NAME}` failed with {other}, so it may be another fault."
    elif signature == row.signature:
        verdict = "The crash reproduced, with the same signature."
    elif former_signature(failure) == row.signature:
        verdict = (
            "The crash reproduced, with the same signature by the rules of the release that "
            f"stored it. Today it is signed {signature}."
        )
    else:
        verdict = f"The crash reproduced in the same place, with {other}."
    return BundleCheck(is_same, verdict, signature)


def fenced(lines: Iterable[str]) -> str:
    """Return a block of code. Log text may hold backticks of its own."""
    text = "\n".join(map(printable, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def _bug_report(
    stage: Stage, row: Row, recipe: Recipe, verdict: str, what: str, lead: Sequence[str]
) -> str:
    """Return text to paste into a bug report. The tool fails on `what`, and `lead` comes first."""
    container = stage.settings.container
    paragraphs = [
        f"# {recipe.tool} fails on {what} ({row.kind}, signature {row.signature})",
        *lead,
        fenced(views.details(row, brief=True).split("\n")),
        "## To reproduce",
        f"Run `./{script.NAME}` in this folder. It needs only {recipe.tool}, fails while the bug "
        f"lives, and passes once it is fixed. `{recipe.variable}='COMMAND' ./{script.NAME}` tries "
        "another version.",
    ]
    if container.runtime != "none":
        where = f"{container.runtime}, in `{container.image}`"
        paragraphs.append(f"It ran under {where}. Start the script there.")
    if variables := ", ".join(f"`{name}`" for name in stage.settings.env):
        paragraphs.append(
            f"It ran with {variables} set. The values may be secret, so they are left out."
        )
    if container.prelude:
        paragraphs.append(
            "Shell lines ran before it, which are left out too: they are the config's `prelude`."
        )
    files = [f"{name}: {meaning}" for name, meaning in recipe.contents.items()]
    files += [f"{name}: left out for its size; it was {at}" for name, at in recipe.borrowed.items()]
    paragraphs += ["When the bundle was made:", fenced([verdict, *recipe.notes])]
    return "\n\n".join([*paragraphs, "## Files", fenced(files)]) + "\n"
