"""Let SPINE's `ana` scripts write to a scratch folder, and note which event each row is from.

Escorts go through the scripts too, so that a control tries all that a suspect does.
"""

from __future__ import annotations

import collections
import copy
import os
from typing import Any, Callable

from . import memory
from .settings import Refused

_INSTEAD = "Take it out of the `ana` block, and run it with plain SPINE on the finished output."


def _acts_at_the_end(script: Any) -> bool:
    return any(
        name in vars(kind)
        for kind in type(script).__mro__
        if kind.__name__ != "AnaBase"
        for name in ("close_writers", "__del__")
    )


def _copied(data: dict[str, Any], script: Any) -> dict[str, Any]:
    """A script may change what it is given."""
    wanted = {key: data[key] for key in getattr(script, "keys", data) if key in data}
    try:
        return {**data, **copy.deepcopy(wanted)}
    except Exception:
        return dict(data)


class _Watched:
    """Stands where a script does in SPINE's manager."""

    def __init__(self, script: Any, after_event: Callable[[Any, int], None]) -> None:
        self._script, self._after_event = script, after_event
        # While `recording`, a copy of the batch as the script was given it, and the calls.
        self.recording = False
        self._data: Any = None
        self._entries: list[int | None] = []

    def __call__(self, data: Any, entry: int | None = None) -> Any:
        if self.recording:
            self._data = self._data if self._entries else _copied(data, self._script)
            self._entries.append(entry)
        result = self._script(data) if entry is None else self._script(data, entry)
        self._after_event(self._script, entry or 0)
        return result

    def replay(self) -> None:
        """Make the recorded calls again."""
        data, entries = self._data, self._entries
        self.recording, self._data, self._entries = False, None, []
        for entry in entries:
            self(data, entry)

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
                raise Refused(f"the script `{label}` acts after the last event.", _INSTEAD)
        self._check_files(written=False)
        self._memories = {label: memory.own(script) for label, script in self._scripts.items()}
        self._watched = []
        for label, script in list(manager.modules.items()):
            manager.modules[label] = _Watched(script, self._read_new_rows)
            self._watched.append(manager.modules[label])
        self.watch = memory.Watch(self._scripts)

    def record(self) -> None:
        """Keep the next batch for `changed_by_replay`."""
        for watched in self._watched:
            watched.recording = True

    def changed_by_replay(self, tables: list[dict[str, list[str]]]) -> str | None:
        """Run the scripts on the recorded batch again, and name a file whose rows then differ.

        They get the very same data, so a GPU's noise plays no part.
        """
        for watched in self._watched:
            watched.replay()
        for event, again in enumerate(self.take(len(tables))):
            if name := memory.first_change(tables[event], again):
                return name
        return None

    def _check_files(self, written: bool) -> None:
        owners: dict[str, str] = {}
        for label, script in self._scripts.items():
            for writer in script.writers.values():
                folder, name = os.path.split(writer.file_name)
                if folder != self._folder:
                    raise Refused(f"the script `{label}` writes to {writer.file_name}.", _INSTEAD)
                if owners.setdefault(name, label) != label:
                    raise Refused(
                        f"the scripts `{owners[name]}` and `{label}` both write {name}.",
                        "Keep one of them in the `ana` block.",
                    )
        for name in os.listdir(self._folder):
            if not (written and name in owners):
                raise Refused(f"a script writes {name}, and not as an event's rows.", _INSTEAD)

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
            if name := memory.first_change(self._memories[label], memory.own(script)):
                raise Refused(
                    f"the script `{label}` carries `{name}` from event to event, so a crash "
                    "or an escort would change its rows.",
                    _INSTEAD,
                )
        tables = [self._tables[event] for event in range(events)]
        self._tables.clear()
        return tables
