"""Check the LArCV files that flow2supera writes, and join them with ROOT's hadd."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from spineboard.core.errors import SetupError, StorageFault
from spineboard.core.fingerprint import size_of
from spineboard.core.vocabulary import chunks
from spineboard.formats import larcv
from spineboard.formats.open_files import Unreadable
from spineboard.process import storage
from spineboard.process.run import Ran, blamed
from spineboard.process.runtime import ToolCommand
from spineboard.stage.base import BadPart, Stage

# flow2supera pastes its output's name into a LArCV config, and ROOT reads a name as a URL.
_PLAIN = re.compile(r"[A-Za-z0-9_./+-]+")

# A container's command line may travel as one argument, which Linux limits to 128 kB.
MOST_BYTES = 60_000
# hadd opens all its sources at once.
MOST_SOURCES = 200


@contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """Yield the folder, or a temporary link to it if LArCV or ROOT would take its name for syntax.

    A container must mount the parent of what is yielded.
    """
    if _PLAIN.fullmatch(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="spineboard-") as temporary:
        link = Path(temporary, "folder")
        link.symlink_to(folder)
        yield link


def wrong_rows(path: Path, rows: int, ids: Sequence[int] | None) -> str | None:
    """Say how a file differs from one with that many rows and, if known, these triggers."""
    if not path.is_file():
        return "flow2supera left no output"
    try:
        count, written_ids = larcv.count_entries(path), larcv.trigger_ids(path)
    except Unreadable as error:
        return f"the output {error.cause}"
    if count != rows:
        more = "fewer" if count < rows else "more"
        return f"the output has {more} entries than rows written ({count}, not {rows})"
    if ids is not None and written_ids is not None and written_ids != list(ids):
        return "the output's trigger ids are not those of its rows"
    return None


def damage(path: Path) -> str | None:
    """Say why some of a file's data does not unpack."""
    try:
        larcv.count_entries(path)
        larcv.unpack(path)
    except Unreadable as error:
        return error.cause
    return None


def join(stage: Stage, hadd: str, sources: Sequence[Path], target: Path) -> None:
    """Write the sources' entries, in order, to a new file beside them. Many take rounds."""
    longest = max(len(os.fsencode(path)) for path in (*sources, target))
    most = max(2, min(MOST_SOURCES, MOST_BYTES // longest))
    if len(sources) <= most:
        _join_or_raise(stage, hadd, sources, target)
        return
    groups = [[sources[n] for n in group] for group in chunks(range(len(sources)), most)]
    halfway = [target.with_stem(f"{target.stem}-{len(sources)}-{n}") for n in range(len(groups))]
    try:
        for group, path in zip(groups, halfway, strict=True):
            _join_or_raise(stage, hadd, group, path)
        join(stage, hadd, halfway, target)
    finally:
        for path in halfway:
            path.unlink(missing_ok=True)


def try_to_join(stage: Stage, hadd: str, sources: Sequence[Path], target: Path) -> Ran | None:
    """Run hadd once, and return the run if it failed. Its log then lies beside the target."""
    folder, log = target.parent, target.with_suffix(".log")
    with plain_path(folder) as plain:
        names = [str(plain / path.relative_to(folder)) for path in (target, *sources)]
        # -ff keeps the sources' compression, so that their data is copied without being unpacked.
        # -k would pass over a source that does not open.
        command = ToolCommand([*shlex.split(hadd), "-ff", *names], mounts=[folder, plain.parent])
        ran = stage.call(command, log, progress=lambda: size_of(target))
    # hadd can exit with 0 after a failed write, and can crash at exit after a good one.
    if not _holds(target, sources):
        return ran
    log.unlink()
    return None


def _join_or_raise(stage: Stage, hadd: str, sources: Sequence[Path], target: Path) -> None:
    if (ran := try_to_join(stage, hadd, sources, target)) is None:
        return
    for path in sources:
        if cause := damage(path):
            raise BadPart(f"the part {path.name} {cause}")
    # The parts are sound, so neither they nor the input are at fault.
    stuck_writing = ran.stalled and target.exists()
    error = StorageFault if stuck_writing else blamed(ran.diagnosis, SetupError)
    step = "The same command continues."
    if shortage := storage.exhausted(target.parent, storage.temporary_folders(stage.settings)):
        error, step = StorageFault, f"{shortage}. Free space, then run the same command."
    if error is SetupError:
        step = "Name ROOT's hadd with `hadd` in the config, or `--hadd`."
    cause = "its output lacks entries" if ran.diagnosis.kind == "none" else ran.why
    raise error(
        f"`{hadd}` could not make {target.name} ({cause}; see {target.with_suffix('.log')}).",
        detail=f"Finished work is kept. {step}",
    )


def _holds(target: Path, sources: Sequence[Path]) -> bool:
    try:
        return larcv.count_entries(target) == sum(map(larcv.count_entries, sources))
    except Unreadable:
        return False
