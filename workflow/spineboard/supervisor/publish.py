"""Turns a file's parts into its output, which appears whole or not at all.

It replaces only what this campaign published. Any other file in the way is kept under a new name.
"""

import contextlib
import copy
import errno
import glob
import itertools
import logging
import os
import secrets
import shutil
import time
from collections.abc import Collection
from pathlib import Path

from spineboard.core import durable
from spineboard.core.errors import FileError, StorageFault
from spineboard.core.fingerprint import (
    fingerprint,
    is_whole,
    quick_fingerprint,
    remember,
    same,
    stamp,
)
from spineboard.core.host import boot_id
from spineboard.core.journal_records import PublicationRecord
from spineboard.core.records import Summary, TrackedFile
from spineboard.core.task import Task, companion_name, companion_path
from spineboard.formats import record
from spineboard.formats.open_files import Unreadable, files_kept_open
from spineboard.process.attempt import PARTS
from spineboard.stage.base import BadPart, JoinedParts, Piece, UnlikeParts
from spineboard.state import product
from spineboard.supervisor import resume
from spineboard.supervisor.file_state import FileState

logger = logging.getLogger(__name__)

_ACCESS_LIST = "system.posix_acl_access"


class PartsLost(StorageFault):
    """Some finished work cannot be trusted, and must be done again."""

    def __init__(self, task: Task, why: str) -> None:
        super().__init__(f"{why}.", file=task.name, detail="The same command does that work again.")
        self.why = why


def require_same_input(state: FileState) -> None:
    """Give up all the work if anything has written to the input since the run took the file."""
    if state.stamp_of_inputs() not in (state.source_stamp, None):
        resume.start_over(state)
        raise PartsLost(state.task, "the input changed while it was being read")


def is_current(state: FileState) -> bool:
    """Say whether the published output already accounts for every event as the ledger does."""
    published, ledger = state.timeline.published, state.history.ledger
    if published is None or state.timeline.renumbered:
        return False
    same_losses = published["quarantined"] == sorted(ledger.quarantined)
    return same_losses and published["events"] == len(ledger.written)


def _pieces(state: FileState) -> list[Piece]:
    runs: list[tuple[str, int, int]] = []
    for _, (part, row) in sorted(state.history.ledger.written.items()):
        if runs and runs[-1][0] == part and runs[-1][2] == row:
            runs[-1] = (part, runs[-1][1], row + 1)
        else:
            runs.append((part, row, row + 1))
    return [(state.part_path(part), start, stop) for part, start, stop in runs]


def _as_it_will_be(state: FileState, published: PublicationRecord) -> Summary:
    """Return the summary after this publication. A product cannot hold its own checksums."""
    after = copy.deepcopy(state.timeline)
    after.apply(published.copy())
    return state.summarise(after)


def _move(state: FileState, path: Path, output: Path) -> None:
    """Rename, across file systems too. A symlink is replaced, and the copy behind it is left."""
    output.parent.mkdir(parents=True, exist_ok=True)
    known = quick_fingerprint(path)
    _make_way(state, path, output)
    try:
        durable.replace(path, output)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        for leftover in output.parent.glob(f".{glob.escape(output.name)}.*.tmp"):
            leftover.unlink(missing_ok=True)
        with durable.replacing(output) as beside:
            shutil.copyfile(path, beside)
            _copy_permissions(beside, like=output)
    # The new name gives it a new stamp, which is no reason to read it again.
    if (now := stamp(output)) and is_whole(known, now[0]):
        remember(now, known)


def _assemble(state: FileState, parts_kept: bool) -> Path:
    ledger, pieces = state.history.ledger, _pieces(state)
    name = next(iter(ledger.parts), "")
    whole = pieces == [(state.task.state / PARTS / name, 0, ledger.parts[name])]
    if whole and not parts_kept and name not in state.timeline.torn_parts:
        # The part is about to change, so after a kill it must be read back, not checksummed.
        state.record({"t": "part", "part": name, "adler32": None, "boot": boot_id()})
        durable.detach(pieces[0][0])
        return pieces[0][0]
    target = state.task.state / PARTS / f"merged-{secrets.token_hex(3)}{state.task.output.suffix}"
    target.parent.mkdir(exist_ok=True)
    try:
        if pieces:
            state.stage.merge(pieces, target)
        else:
            state.stage.write_empty(state.task, target)
    except BaseException:
        target.unlink(missing_ok=True)
        raise
    return target


def _remove_outdated_companions(state: FileState, coming: Collection[str]) -> None:
    """Delete what earlier publications put beside the product, and the next one will not."""
    for name, checksums in state.timeline.companions.items():
        path = companion_path(state.task.output, name)
        if name not in coming and path.is_file() and durable.adler32(path) in checksums:
            path.unlink()


def _settle_fates(state: FileState, standing: PublicationRecord) -> None:
    """Journal a dry run's events as if they had been merged into the output."""
    ledger = state.history.ledger
    lost = sorted(ledger.quarantined)
    state.record(standing | {"events": len(ledger.written), "quarantined": lost})


def publish(state: FileState) -> None:
    """Publish a file whose events are all accounted for.

    1. Check the parts' checksums, and that the input has not changed.
    2. Merge the parts, add the product's record of itself, and check the result against the input.
    3. Journal `publishing`, by which the next run can finish after a kill.
    4. Rename the companions and then the product into place, and journal `published`.
    """
    ledger, timeline, task = state.history.ledger, state.timeline, state.task
    if state.record_parts(resume.inspect_closed_parts(state)):
        raise PartsLost(task, "a part was damaged after it was written")
    resume.note_checksums(state, wait=True)
    require_same_input(state)
    if timeline.published and task.merges == "never":
        _settle_fates(state, timeline.published)
        return
    refuse_foreign_files(state)
    # Unless this is set, `History` drops the parts from its ledger, and they are then deleted.
    parts_kept = not state.stage.cuts_parts and bool(ledger.quarantined)
    published: PublicationRecord = {
        "t": "published",
        "size": 0,
        "adler32": None,
        "fingerprint": "",
        "time": round(time.time(), 3),
        "events": len(ledger.written),
        "extends": timeline.extends,
        "quarantined": sorted(ledger.quarantined),
        "request": timeline.run["request"],
        "parts_kept": parts_kept,
        "inherited": [] if task.upstream and state.upstream else product.inherited(task.io),
    }
    try:
        path, positions = _assemble(state, parts_kept), sorted(ledger.written)
        if timeline.renumbered:
            record.remove_seal(path)
            state.stage.renumber(path, positions)
        checksum = None
        if state.stage.holds_record:
            record.write(path, product.describe(_as_it_will_be(state, published), state.upstream))
            checksum = record.add_seal(path)
        with files_kept_open():
            state.stage.validate(path, task.source, list(map(timeline.entry, positions)), positions)
        renumbered = positions if timeline.renumbered else None
        may_grow = bool(ledger.quarantined or (state.upstream and state.upstream["quarantined"]))
        joined = JoinedParts(task, _pieces(state), path, renumbered, may_grow)
        companions = state.stage.companions(joined)
    except (BadPart, UnlikeParts, Unreadable) as error:
        if isinstance(error, UnlikeParts) and timeline.published and task.merges == "if_alike":
            state.log.info(error.problem)
            _settle_fates(state, timeline.published)
            return
        # No checksum failed, so some part was wrong from the start, and none can be trusted.
        names = [name for name in ledger.parts if state.part_path(name) != task.output]
        state.record_parts([{"t": "lost", "part": name, "events": 0} for name in names])
        if isinstance(error, UnlikeParts):
            raise
        raise PartsLost(task, f"the output failed its check: {error}") from None
    durable.sync(path)
    published["size"], published["adler32"] = path.stat().st_size, checksum or durable.adler32(path)
    published["fingerprint"] = fingerprint(path)
    if companions:
        published["companions"] = {name: durable.adler32(new) for name, new in companions.items()}
    state.lease.check()
    if further := {key: companion_name(task.output, path) for key, path in task.io.outputs}:
        published["outputs"] = {
            key: TrackedFile(path=name, fingerprint=fingerprint(companions[name]))
            for key, name in further.items()
        }
    if not state.stage.holds_record:
        product.write_beside(task.output, _as_it_will_be(state, published))
    _remove_outdated_companions(state, companions)
    state.record(published | {"t": "publishing"})
    # The product comes last, so that none is newer than its companions.
    for name, new in companions.items():
        state.lease.check()
        _move(state, new, companion_path(task.output, name))
    state.lease.check()
    _move(state, path, task.output)
    state.record(published)


def _published_as(state: FileState, path: Path) -> set[str]:
    """Return each checksum that this campaign may have given a path."""
    if path == state.task.output:
        return state.timeline.products
    name = companion_name(state.task.output, path)
    checksums = set(state.timeline.companions.get(name, ()))
    for saved in product.records_beside(state.task.output):
        for publication in saved["publications"]:
            if checksum := publication.get("companions", {}).get(name):
                checksums.add(checksum)
    return checksums


def _is_ours(state: FileState, path: Path) -> bool:
    known = _published_as(state, path)
    if path == state.task.output:
        return any(same(version, fingerprint(path)) for version in known)
    return bool(known) and durable.adler32(path) in known


def refuse_foreign_files(state: FileState) -> None:
    """Raise if an output's path holds a file, and the campaign has never published there."""
    for path in map(Path, state.paths.outputs):
        if os.path.exists(path) and not _published_as(state, path):
            raise FileError(
                f"{path} was there before, and spineboard did not make it.",
                remedy="Move or delete it, or give the output another path.",
            )


def _copy_permissions(new: Path, like: Path) -> None:
    """Let a file that replaces another be open to the same people."""
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(like, new)
    # Only a member may give a file to a group, and not every file system has access lists.
    with contextlib.suppress(OSError):
        os.chown(new, -1, like.stat().st_gid)
    with contextlib.suppress(OSError):
        os.setxattr(new, _ACCESS_LIST, os.getxattr(like, _ACCESS_LIST))


def _make_way(state: FileState, new: Path, path: Path) -> None:
    """Get a new file ready for its path, and keep the one that is there unless it is ours."""
    if not path.is_file():
        return
    _copy_permissions(new, like=path)
    if not (path.is_symlink() or _is_ours(state, path)):
        set_aside(path)


def set_aside(path: Path) -> None:
    """Keep a file that is in the way under another name, since somebody may want it."""
    names = (Path(f"{path}.replaced-{number}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    os.rename(path, kept)
    logger.warning(f"{path} was not as spineboard had left it, so it is kept as {kept.name}")
