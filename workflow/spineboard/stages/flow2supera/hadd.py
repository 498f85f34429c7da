"""Join LArCV files with ROOT's hadd, in flow2supera's own environment."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.core.errors import SetupError, StorageFault
from spineboard.core.positions import chunks
from spineboard.formats import larcv
from spineboard.formats.unreadable import Unreadable
from spineboard.process import storage
from spineboard.process.run import Ran, blamed, run_tool
from spineboard.stage.base import BadPart
from spineboard.stages.flow2supera import contents
from spineboard.stages.flow2supera.plain_path import plain_path

if TYPE_CHECKING:
    from spineboard.stages.flow2supera.stage import Flow2superaStage

# A container's command line may travel as one argument, which Linux limits to 128 kB.
MOST_BYTES = 60_000
# hadd opens all its sources at once.
MOST_SOURCES = 200


def join(stage: "Flow2superaStage", sources: Sequence[Path], target: Path) -> None:
    """Write the sources' entries, in order, to a new file beside them. Many take rounds."""
    longest = max(len(os.fsencode(path)) for path in (*sources, target))
    most = max(2, min(MOST_SOURCES, MOST_BYTES // longest))
    if len(sources) <= most:
        _run(stage, sources, target)
        return
    groups = [[sources[n] for n in group] for group in chunks(range(len(sources)), most)]
    halfway = [target.with_stem(f"{target.stem}-{len(sources)}-{n}") for n in range(len(groups))]
    try:
        for group, path in zip(groups, halfway, strict=True):
            _run(stage, group, path)
        join(stage, halfway, target)
    finally:
        for path in halfway:
            path.unlink(missing_ok=True)


def attempt(stage: "Flow2superaStage", sources: Sequence[Path], target: Path) -> Ran | None:
    """Run hadd once, and return the run if it failed. Its log then lies beside the target."""
    settings, folder, log = stage.settings, target.parent, target.with_suffix(".log")
    with plain_path(folder) as plain:
        names = [str(plain / path.relative_to(folder)) for path in (target, *sources)]
        # -ff keeps the sources' compression, so that their data is copied without being unpacked.
        # -k would pass over a source that does not open.
        ran = run_tool(
            settings,
            [*shlex.split(settings.hadd), "-ff", *names],
            stage.base,
            stage.recovery.startup_seconds,
            log=log,
            mounts=[folder, plain.parent],
            progress=lambda: target.exists() and target.stat().st_size,
        )
    # hadd can exit with 0 after a failed write, and can crash at exit after a good one.
    if not _holds(target, sources):
        return ran
    log.unlink()
    return None


def _run(stage: "Flow2superaStage", sources: Sequence[Path], target: Path) -> None:
    if (ran := attempt(stage, sources, target)) is None:
        return
    for path in sources:
        if cause := contents.damage(path):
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
        f"`{stage.settings.hadd}` could not make {target.name} "
        f"({cause}; see {target.with_suffix('.log')}). Finished work is kept. {step}"
    )


def _holds(target: Path, sources: Sequence[Path]) -> bool:
    try:
        return larcv.count_entries(target) == sum(map(larcv.count_entries, sources))
    except Unreadable:
        return False
