"""What a publication may put its files in place of. Nothing that somebody else made is lost."""

import contextlib
import itertools
import logging
import os
import shutil
from pathlib import Path

from spineboard.core import durable
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import fingerprint, same
from spineboard.core.task import companion_name
from spineboard.supervisor import product
from spineboard.supervisor.state import FileState

logger = logging.getLogger(__name__)

_ACCESS_LIST = "system.posix_acl_access"


def _published_as(state: FileState, path: Path) -> set[str]:
    """Return each checksum that this campaign may have given a path."""
    if path == state.task.output:
        return state.timeline.products
    name = companion_name(state.task.output, path)
    earlier = (
        p for made in product.records_beside(state.task.output) for p in made["publications"]
    )
    beside = {each["companions"][name] for each in earlier if name in each.get("companions", {})}
    return state.timeline.companions.get(name, set()) | beside


def _is_ours(state: FileState, path: Path) -> bool:
    known = _published_as(state, path)
    if path == state.task.output:
        return any(same(each, fingerprint(path)) for each in known)
    return bool(known) and durable.adler32(path) in known


def refuse_strangers(state: FileState) -> None:
    """Raise if an output's path holds a file, and the campaign has never published there."""
    for path in map(Path, state.place.outputs):
        if os.path.exists(path) and not _published_as(state, path):
            raise FileError(
                f"{path} was there before, and spineboard did not make it. Move or delete it, or "
                "give the output another path."
            )


def give_permissions(new: Path, like: Path) -> None:
    """Let a file that replaces another be open to the same people."""
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(like, new)
    # Only a member may give a file to a group, and not every file system has access lists.
    with contextlib.suppress(OSError):
        os.chown(new, -1, like.stat().st_gid)
    with contextlib.suppress(OSError):
        os.setxattr(new, _ACCESS_LIST, os.getxattr(like, _ACCESS_LIST))


def make_way(state: FileState, new: Path, path: Path) -> None:
    """Get a new file ready for its path, and keep the one that is there unless it is ours."""
    if not path.is_file():
        return
    give_permissions(new, like=path)
    if not (path.is_symlink() or _is_ours(state, path)):
        set_aside(path)


def set_aside(path: Path) -> None:
    """Keep a file that is in the way under another name, since somebody may want it."""
    names = (Path(f"{path}.replaced-{number}") for number in itertools.count(1))
    os.rename(path, kept := next(name for name in names if not os.path.lexists(name)))
    logger.warning(f"{path} was not as spineboard had left it, so it is kept as {kept.name}")
