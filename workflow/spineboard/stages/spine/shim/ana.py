"""Let SPINE's `ana` scripts write to a scratch folder, and note which event each row is from.

Escorts go through the scripts too, so that a control tries all that a suspect does.
"""

from __future__ import annotations

import collections
import hashlib
import inspect
import logging
import os
import pickle
from typing import Any, Callable

from .settings import Refused

_INSTEAD = "Take it out of the `ana` block, and run it with plain SPINE on the finished output."
# SPINE's base class sets these for every event.
_PER_EVENT = ("writers", "base_dict")


def _is_fixed(value: Any) -> bool:
    """Code, and SPINE's geometry and the like, fill caches as they are used and gather nothing."""
    home = type(value).__module__
    is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    if is_code or home.startswith("numba.") or isinstance(value, logging.Logger):
        return True
    is_writer = hasattr(type(value), "append")
    return home.startswith("spine.") and not home.startswith("spine.ana.") and not is_writer


def _content(value: Any, seen: set[int]) -> Any:
    """Return something that compares equal for as long as the value is unchanged."""
    if value is None or isinstance(value, (str, bytes, int, float)):
        return repr(value)
    if _is_fixed(value) or id(value) in seen:
        return id(value)
    seen = seen | {id(value)}
    if isinstance(value, dict):
        return [(_content(key, seen), _content(item, seen)) for key, item in value.items()]
    if isinstance(value, (list, tuple, set, frozenset, collections.deque)):
        return [_content(item, seen) for item in value]
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:
        return _content(getattr(value, "__dict__", id(value)), seen)


def _memory(script: Any) -> dict[str, Any]:
    """Return all that a script could remember an event in: itself, its classes and its module."""
    classes = [vars(kind) for kind in reversed(type(script).__mro__)]
    module = getattr(inspect.unwrap(type(script).process), "__globals__", {})
    return {
        lead + name: _content(value, {id(script)})
        for lead, scopes in (("", [module]), ("self.", [*classes, vars(script)]))
        for scope in scopes
        for name, value in list(scope.items())
        if not name.startswith("__") and name not in _PER_EVENT
    }


def _acts_at_the_end(script: Any) -> bool:
    return any(
        name in vars(kind)
        for kind in type(script).__mro__
        if kind.__name__ != "AnaBase"
        for name in ("close_writers", "__del__")
    )


class _Watched:
    """Stands where a script does in SPINE's manager."""

    def __init__(self, script: Any, after_event: Callable[[Any, int], None]) -> None:
        self._script, self._after_event = script, after_event

    def __call__(self, data: Any, entry: int | None = None) -> Any:
        result = self._script(data) if entry is None else self._script(data, entry)
        self._after_event(self._script, entry or 0)
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._script, name)


class Scripts:
    """The scripts of one attempt. Raises `Refused` for one whose rows are not its events' own."""

    def __init__(self, manager: Any, folder: str) -> None:
        """`manager` is SPINE's own, new, and writes to `folder`."""
        self._folder = folder
        self._scripts = {str(label): script for label, script in manager.modules.items()}
        # For each file, its header and how much of it has been read.
        self._headers: dict[str, bytes] = {}
        self._offsets: dict[str, int] = {}
        self._tables: dict[int, dict[str, list[str]]] = collections.defaultdict(dict)
        for label, script in self._scripts.items():
            if _acts_at_the_end(script):
                raise Refused(f"the script `{label}` acts after the last event. {_INSTEAD}")
        self._check_files(written=False)
        self._memories = {label: _memory(script) for label, script in self._scripts.items()}
        for label, script in list(manager.modules.items()):
            manager.modules[label] = _Watched(script, self._read_new_rows)

    def _check_files(self, written: bool) -> None:
        owners: dict[str, str] = {}
        for label, script in self._scripts.items():
            for writer in script.writers.values():
                folder, name = os.path.split(writer.file_name)
                if folder != self._folder:
                    raise Refused(f"the script `{label}` writes to {writer.file_name}. {_INSTEAD}")
                if owners.setdefault(name, label) != label:
                    raise Refused(
                        f"the scripts `{owners[name]}` and `{label}` both write {name}. "
                        "Keep one of them in the `ana` block."
                    )
        for name in os.listdir(self._folder):
            if not (written and name in owners):
                raise Refused(f"a script writes {name}, and not as an event's rows. {_INSTEAD}")

    def _read_new_rows(self, script: Any, event: int) -> None:
        for writer in script.writers.values():
            # Before 0.10 a writer opens its file for each row.
            if hasattr(writer, "flush"):
                writer.flush()
            if not os.path.exists(writer.file_name):
                continue
            name = os.path.basename(writer.file_name)
            with open(writer.file_name, "rb") as stream:
                stream.seek(start := self._offsets.get(name, 0))
                if not start:
                    self._headers[name] = stream.readline()
                texts = self._headers[name], stream.read()
                self._offsets[name] = stream.tell()
            if self._offsets[name] > start:
                self._tables[event][name] = [text.decode() for text in texts]

    def take(self, events: int) -> list[dict[str, list[str]]]:
        """End a batch. For each of its first events, return a header and rows by file name."""
        self._check_files(written=True)
        for label, script in self._scripts.items():
            before, now = self._memories[label], _memory(script)
            for name in sorted({*before, *now}):
                if before.get(name) != now.get(name):
                    raise Refused(
                        f"the script `{label}` carries `{name}` from event to event, so a crash "
                        f"or an escort would change its rows. {_INSTEAD}"
                    )
        tables = [self._tables[event] for event in range(events)]
        self._tables.clear()
        return tables
