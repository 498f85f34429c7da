"""Where each event of a file is: in a part, in the output, dropped or quarantined."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

# The published output, when a fold-back reads it like a part.
OUTPUT = "@output"


class Loaded(StrEnum):
    """What loaded an event. On some releases of SPINE that changes its result."""

    BY_WORKERS = "workers"
    BY_MAIN_PROCESS = "main process"
    # By workers, for a process that had loaded events itself; or it is not known which.
    MIXED = "mixed"


class Ledger:
    """Accounting only. The evidence behind it is in the history."""

    def __init__(self) -> None:
        self.total: int | None = None
        self.written: dict[int, tuple[str, int]] = {}
        self.loaded: dict[int, Loaded] = {}
        self.dropped: set[int] = set()
        self.quarantined: set[int] = set()
        # Events in each part, and the checksum of each part that is closed and synced.
        self.parts: Counter[str] = Counter()
        self.checksums: dict[str, str] = {}

    def is_open(self, position: int) -> bool:
        """Say whether an event is still to be accounted for."""
        return not (
            position in self.written or position in self.dropped or position in self.quarantined
        )

    def open_positions(self) -> list[int]:
        """Return the events that are still to be accounted for."""
        left = set(range(self.total or 0)).difference(self.written, self.dropped, self.quarantined)
        return sorted(left)

    def write(self, positions: Sequence[int], part: str) -> None:
        """Note events appended to a part."""
        for row, position in enumerate(positions, self.parts[part]):
            self.written[position] = (part, row)
        self.parts[part] += len(positions)

    def seal(self, record: dict[str, Any]) -> None:
        """Note a part's checksum, or that it has none because it is being changed."""
        if record["adler32"] is None:
            self.checksums.pop(record["part"], None)
        else:
            self.checksums[record["part"]] = record["adler32"]

    def lose(self, part: str, events: int) -> list[int]:
        """Keep only a part's first events, and return those that must be done again."""
        lost = [p for p, (name, row) in self.written.items() if name == part and row >= events]
        self.forget(lost)
        self.checksums.pop(part, None)
        self.parts[part] = events
        if not events:
            del self.parts[part]
        return lost

    def forget(self, positions: Sequence[int]) -> None:
        """Open written events again. Their rows stay in their parts, unused."""
        for position in positions:
            del self.written[position]
            self.loaded.pop(position, None)

    def publish(self, adler32: str) -> None:
        """Note that the output now holds every written event, so that no part is needed."""
        order = sorted(self.written)
        self.parts, self.checksums = Counter(), {OUTPUT: adler32}
        self.write(order, OUTPUT)

    @property
    def loaded_by(self) -> Loaded:
        """What loaded all the written events."""
        kinds = set(self.loaded.values())
        return kinds.pop() if len(kinds) == 1 else Loaded.MIXED

    def move(self, positions: Sequence[int]) -> None:
        """Renumber the events after rows were folded back into the input."""
        self.written = {positions[p]: place for p, place in self.written.items()}
        self.loaded = {positions[p]: loaded for p, loaded in self.loaded.items()}
        self.dropped = {positions[p] for p in self.dropped}
        self.quarantined = {positions[p] for p in self.quarantined}
