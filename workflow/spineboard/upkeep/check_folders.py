"""Whether folders can be written, above all the one that Snakemake wants in the home folder."""

import os
import tempfile
from pathlib import Path

CACHE_VARIABLE = "XDG_CACHE_HOME"


def nearest_existing(path: Path) -> Path:
    """Return the path, or the closest folder above it that exists."""
    return next(step for step in (path, *path.parents) if os.path.lexists(step))


def why_unwritable(there: Path) -> str | None:
    """Write a nameless file, since permissions say nothing of a quota or a read-only mount."""
    if not os.path.isdir(there):
        return f"{there} is not a folder"
    try:
        with tempfile.TemporaryFile(dir=there, buffering=0) as stream:
            stream.write(b"\n")
    except OSError as error:
        return f"{there} is not writable ({error.strerror})"
    return None


def cache_problem() -> str | None:
    """Snakemake makes its cache before it reads the Snakefile, so no workflow can move it."""
    root = os.environ.get(CACHE_VARIABLE, "").strip() or os.path.expanduser("~/.cache")
    cache = Path(root, "snakemake/snakemake/source-cache/snakemake-runtime-cache").absolute()
    if cause := why_unwritable(nearest_existing(cache)):
        return (
            f"Snakemake cannot make its cache in {root}: {cause}. Name a folder that jobs can "
            f"write too, as in `export {CACHE_VARIABLE}=$SCRATCH/cache`."
        )
    return None
