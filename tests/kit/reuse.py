"""Make a campaign from another, and see that the old one is left as it is."""

import contextlib

from kit.agreement import command


def snapshot(folder):
    """Return what any write would change in a tree, even one that is undone or leaves no file."""
    infos = {path: path.lstat() for path in (folder, *folder.rglob("*"))}
    return {path: (i.st_size, i.st_mtime_ns, i.st_ctime_ns, i.st_ino) for path, i in infos.items()}


@contextlib.contextmanager
def untouched(folder):
    before = snapshot(folder)
    yield
    assert snapshot(folder) == before


def init_from(old, name="v2"):
    """Run `init --from` beside the old folder, and return the new one and what was said."""
    with untouched(old):
        code, out, err = command(old.parent, "init", name, "--from", old.name)
    assert code == 0, out + err
    return old.parent / name, out
