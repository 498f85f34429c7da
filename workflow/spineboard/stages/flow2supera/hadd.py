"""Join LArCV files with ROOT's hadd, in flow2supera's own environment."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from spineboard.config import Flow2supera
from spineboard.core.errors import BY_BLAME, FileError, SetupError
from spineboard.core.positions import chunks
from spineboard.formats import larcv
from spineboard.stage.attempt import DEFAULT_STALL_SECONDS
from spineboard.stage.run import run_tool
from spineboard.stages.flow2supera.plain_path import plain_path

# A container's command line may travel as one argument, which Linux limits to 128 kB.
MOST_BYTES = 60_000
# hadd opens all its sources at once.
MOST_SOURCES = 200
_CANNOT_RUN = (126, 127)


def join(settings: Flow2supera, base: Path, sources: Sequence[Path], target: Path) -> None:
    """Write the sources' entries, in order, to a new file beside them. Many take rounds."""
    longest = max(len(os.fsencode(path)) for path in (*sources, target))
    most = max(2, min(MOST_SOURCES, MOST_BYTES // longest))
    if len(sources) <= most:
        _run(settings, base, sources, target)
        return
    groups = [[sources[n] for n in group] for group in chunks(range(len(sources)), most)]
    halfway = [target.with_stem(f"{target.stem}-{len(sources)}-{n}") for n in range(len(groups))]
    try:
        for group, path in zip(groups, halfway, strict=True):
            _run(settings, base, group, path)
        join(settings, base, halfway, target)
    finally:
        for path in halfway:
            path.unlink(missing_ok=True)


def _run(settings: Flow2supera, base: Path, sources: Sequence[Path], target: Path) -> None:
    folder, log = target.parent, target.with_suffix(".log")
    with plain_path(folder) as plain:
        names = [str(plain / path.relative_to(folder)) for path in (target, *sources)]
        # -ff keeps the sources' compression, so that their data is copied without being unpacked.
        # -k would pass over a source that does not open.
        words = [*shlex.split(settings.hadd), "-ff", *names]
        mounts = [folder, plain.parent]
        ran = run_tool(
            settings,
            words,
            base,
            DEFAULT_STALL_SECONDS,
            log=log,
            mounts=mounts,
            progress=lambda: target.exists() and target.stat().st_size,
        )
    # hadd can exit with 0 after a failed write, and can crash at exit after a good one.
    if _holds(target, sum(map(larcv.count_entries, sources))):
        log.unlink()
        return
    status, found = ran.status, ran.diagnosis
    cause = found.headline if found.kind != "none" else "its output lacks entries"
    message = f"`{settings.hadd}` could not make {target.name} ({cause}; see {log}). "
    message += "Finished work is kept."
    if status in _CANNOT_RUN or found.blame == "setup":
        raise SetupError(f"{message} Name ROOT's hadd with `hadd` in the config, or `--hadd`.")
    if status is None or found.blame in ("storage", "node", "scheduler"):
        raise BY_BLAME["storage" if status is None else found.blame](
            f"{message} The same command continues."
        )
    raise FileError(f"{message} Read the log, then run the same command.")


def _holds(path: Path, entries: int) -> bool:
    try:
        return path.is_file() and larcv.count_entries(path) == entries
    except FileError:
        return False
