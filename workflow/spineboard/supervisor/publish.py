"""Turn a file's parts into its output, which appears whole or not at all."""

import errno
import glob
import secrets
import shutil
from pathlib import Path
from typing import Any

from spineboard import __version__
from spineboard.core import durable
from spineboard.core.errors import StorageFault
from spineboard.core.fingerprint import fingerprint
from spineboard.core.node import boot_id
from spineboard.stage.attempt import PARTS
from spineboard.stage.base import BadPart, Piece, UnlikeParts
from spineboard.supervisor import parts, resume
from spineboard.supervisor.state import FileState

RECORD_FORMAT = 1


class PartsLost(StorageFault):
    """Some finished work cannot be trusted, and must be done again."""


def is_current(state: FileState) -> bool:
    """Say whether the published output already accounts for every event as the ledger does."""
    published, ledger = state.timeline.published, state.history.ledger
    if published is None or state.timeline.renumbered:
        return False
    same_losses = published["quarantined"] == sorted(ledger.quarantined)
    return bool(same_losses and published["events"] == len(ledger.written))


def _pieces(state: FileState) -> list[Piece]:
    runs: list[tuple[str, int, int]] = []
    for _, (part, row) in sorted(state.history.ledger.written.items()):
        if runs and runs[-1][0] == part and runs[-1][2] == row:
            runs[-1] = (part, runs[-1][1], row + 1)
        else:
            runs.append((part, row, row + 1))
    return [(state.part_path(part), start, stop) for part, start, stop in runs]


def _record(state: FileState) -> dict[str, Any]:
    """Say, inside the output, what made it and which events it lacks."""
    timeline, task = state.timeline, state.task
    keys = ("id", "entry", "flow_row", "trigger_id", "kind", "signature", "headline")

    def missing(stage: str, events: list[Any]) -> list[dict[str, Any]]:
        return [
            {"stage": stage, "reason": "quarantined", **{k: e[k] for k in keys}} for e in events
        ]

    lost = [timeline.convictions[p] for p in sorted(state.history.ledger.quarantined)]
    upstream = resume.maker_of_source(task)
    return {
        "format": RECORD_FORMAT,
        "spineboard": __version__,
        "source": str(task.source),
        "source_fingerprint": timeline.source["fingerprint"],
        "entries": state.history.ledger.total,
        "missing": missing(state.stage.name, lost),
        "missing_upstream": missing(upstream["stage"], upstream["quarantined"]) if upstream else [],
        "dropped_upstream": upstream["dropped"] if upstream else [],
        "provenance": timeline.provenance,
    }


def _move(path: Path, output: Path) -> None:
    """Rename, across file systems too. A symlink is replaced, and the copy behind it is left."""
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        durable.replace(path, output)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        for leftover in output.parent.glob(f".{glob.escape(output.name)}.*.tmp"):
            leftover.unlink(missing_ok=True)
        copy = durable.temporary_beside(output)
        try:
            shutil.copyfile(path, copy)
            durable.replace(copy, output)
        finally:
            copy.unlink(missing_ok=True)


def _assemble(state: FileState, parts_kept: bool) -> Path:
    ledger, pieces = state.history.ledger, _pieces(state)
    name = next(iter(ledger.parts), "")
    whole = pieces == [(state.task.state / PARTS / name, 0, ledger.parts[name])]
    if whole and not parts_kept and name not in state.timeline.torn_parts:
        # The part is about to change, so after a kill it must be read back, not checksummed.
        state.record("part", part=name, adler32=None, boot=boot_id())
        return pieces[0][0]
    target = state.task.state / PARTS / f"merged-{secrets.token_hex(3)}{state.task.output.suffix}"
    target.parent.mkdir(exist_ok=True)
    try:
        state.stage.merge(pieces, target)
    except BaseException:
        target.unlink(missing_ok=True)
        raise
    return target


def publish(state: FileState) -> None:
    """Merge, verify and rename."""
    ledger, timeline, task = state.history.ledger, state.timeline, state.task
    again = "The same command does that work again."
    if task.source.is_file() and fingerprint(task.source) != timeline.source["fingerprint"]:
        # Each attempt opens the input anew, so the parts may come from both versions.
        resume.start_over(state)
        raise PartsLost(f"{task.name}: the input changed while it was being read. {again}")
    if parts.settle(state, parts.inspect_closed_parts(state)):
        raise PartsLost(f"{task.name}: a part was damaged after it was written. {again}")
    parts_kept = not state.stage.cuts_parts and bool(ledger.quarantined)
    try:
        path = _assemble(state, parts_kept)
        state.stage.finish(path, sorted(ledger.written), _record(state), timeline.renumbered)
    except (BadPart, UnlikeParts) as error:
        # No checksum failed, so some part was wrong from the start, and none can be trusted.
        names = [name for name in ledger.parts if state.part_path(name) != task.output]
        parts.settle(state, [{"t": "lost", "part": name, "events": 0} for name in names])
        if isinstance(error, UnlikeParts):
            raise
        raise PartsLost(f"{task.name}: the output failed its check: {error}. {again}") from None
    durable.sync(path)
    facts = {
        "events": len(ledger.written),
        "size": path.stat().st_size,
        "adler32": durable.adler32(path),
        "fingerprint": fingerprint(path),
        "quarantined": sorted(ledger.quarantined),
        "request": timeline.run["request"],
        "parts_kept": parts_kept,
    }
    state.record("publishing", **facts)
    _move(path, task.output)
    state.record("published", **facts)
