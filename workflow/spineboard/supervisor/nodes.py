"""Where a campaign's set-up has worked and where it has failed, to tell it from a bad node."""

import contextlib
import json
import time
from typing import Any

from spineboard.core.fingerprint import token
from spineboard.core.node import node_name
from spineboard.stage.base import Stage
from spineboard.supervisor import learnt

# So many nodes that fail alike, with no good start since, are not all bad.
FEW_NODES = 3
# A good start is noted at most this often.
_REFRESH_SECONDS = 60.0
_STARTS_THE_TOOL = {"container", "workdir", "setup", "env"}


class Nodes:
    """One note for each node, which only that node writes. Other settings' notes do not count."""

    def __init__(self, stage: Stage) -> None:
        self._folder = stage.root / f"nodes-{stage.name}"
        self._path = self._folder / f"{token('n', node_name())}.json"
        settings = stage.settings.model_dump(mode="json", include=_STARTS_THE_TOOL)
        self._set_up = token("u", stage.request() + json.dumps(settings, sort_keys=True))

    def _own(self) -> dict[str, Any]:
        note = learnt.read(self._path)
        return note if note.get("set_up") == self._set_up else {}

    def _note(self, **facts: object) -> None:
        # A lost note costs less than the file would.
        with contextlib.suppress(OSError):
            about = {"node": node_name(), "set_up": self._set_up}
            learnt.write(self._path, self._own() | about | facts)

    def _notes(self) -> list[dict[str, Any]]:
        notes = map(learnt.read, self._folder.glob("[!.]*.json"))
        return [note for note in notes if note.get("set_up") == self._set_up]

    @property
    def worked_here(self) -> bool:
        """Whether the tool has ever got going on this node."""
        return "worked" in self._own()

    @property
    def worked_anywhere(self) -> bool:
        """Whether the tool has ever got going."""
        return any("worked" in note for note in self._notes())

    def worked(self) -> None:
        """Note that a new process has got through some work."""
        own = self._own()
        if own.get("worked", 0) < max(own.get("failed", 0), time.time() - _REFRESH_SECONDS):
            self._note(worked=time.time())

    def failed(self, signature: str) -> bool:
        """Note a failed start, and say whether the other nodes show that it is not this one's."""
        self._note(failed=time.time(), signature=signature)
        notes = self._notes()
        since = max((note.get("worked", 0) for note in notes), default=0)
        others = [
            note
            for note in notes
            if note["node"] != node_name()
            and note.get("signature") == signature
            and note["failed"] > since
        ]
        return len(others) + 1 >= FEW_NODES or any("worked" in note for note in others)
