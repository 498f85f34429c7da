"""Note which files SPINE reads as it resolves its config and as it starts, whatever its release."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from typing import Any, Iterator

_SYSTEM = ("/proc/", "/sys/", "/dev/", os.path.dirname(os.__file__) + os.sep)
_INSTALLED = re.compile(r"/(site|dist)-packages/|\.pyc?$")
# Each path, and the bytes that it held then, as Latin-1. An edit may come before anyone else looks.
texts: dict[str, str] = {}
_watching = _stopped = False
_read: set[str] | None = None


def _is_spine_at_work() -> bool:
    """What an import reads, such as a cache of fonts, is no config."""
    frame: Any = sys._getframe()
    modules = []
    while frame is not None:
        modules.append(getattr(frame.f_globals.get("__spec__"), "name", ""))
        frame = frame.f_back
    return "_frozen_importlib" not in modules and any(name.startswith("spine.") for name in modules)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    global _watching
    if event != "open" or (not _watching and _read is None):
        return
    name, _, flags = arguments
    if isinstance(name, int) or flags & (os.O_WRONLY | os.O_RDWR):
        return
    if _read is not None:
        _read.add(os.path.abspath(os.fsdecode(name)))
        return
    _watching = False
    with contextlib.suppress(Exception):
        path = os.path.abspath(os.fsdecode(name))
        passed_over = path in texts or path.startswith(_SYSTEM) or _INSTALLED.search(path)
        if not passed_over and os.path.isfile(path) and _is_spine_at_work():
            with open(path, "rb") as stream:
                # Downloaded weights are read too, for their checksum.
                if b"\0" not in (start := stream.read(4096)):
                    texts[path] = (start + stream.read()).decode("latin-1")
    _watching = True


def watch() -> None:
    """Start to take note, once."""
    global _watching
    if not _watching and not _stopped:
        _watching = True
        sys.addaudithook(_on_event)


def stop() -> None:
    """Take no more note. Python cannot remove the hook itself."""
    global _watching, _stopped
    _watching, _stopped = False, True


@contextlib.contextmanager
def noting_reads() -> Iterator[set[str]]:
    """Collect the path of each file that Python opens for reading meanwhile."""
    global _read
    _read = set()
    try:
        yield _read
    finally:
        _read = None
