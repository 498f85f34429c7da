"""Whether folders can be written and shared, Snakemake's cache in the home folder among them."""

import os
import tempfile
from pathlib import Path

import psutil

CACHE_VARIABLE = "XDG_CACHE_HOME"
# The kinds of file system on which two hosts' appends may overwrite each other.
_LOSES_APPENDS = ("nfs", "cifs", "smb", "afs", "dvs", "9p", "fuse.")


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


def append_warning(folder: Path) -> str | None:
    """Say so if jobs on several hosts cannot share a log in this folder without collisions."""
    folder = Path(os.path.realpath(folder))
    # A later mount hides an earlier one at the same place.
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[step] for step in (folder, *folder.parents) if step in kinds), "")
    if not kind.startswith(_LOSES_APPENDS):
        return None
    return (
        f"{folder} is on {kind}, where jobs overwrite each other's claims on files, and so waste "
        "time waiting. Put the campaign's folder on a parallel file system, such as scratch."
    )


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
