"""Follow a command that was not written to be followed: by what it prints and what it writes."""

import math
import re
import time
from collections.abc import Callable, Sequence

from spineboard.diagnosis import STARTED
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.follow import Awaits, Process
from spineboard.process.log import LOG_LIMIT
from spineboard.stages.command.folder import Folder

# How often the working folder is looked at. Hundreds of slots share the file system.
_LOOK_SECONDS = 5.0
_STARTED = STARTED.encode()


class Watched(Process):
    """With a `pattern`, only its lines are progress. `entry` is the last one that they named."""

    def __init__(
        self,
        argv: Sequence[str],
        attempt: Attempt,
        folder: Folder,
        pattern: str | None,
        limit: float | None,
        awaits: Awaits,
    ) -> None:
        """`limit` is the user's `stall_seconds`."""
        super().__init__(argv, awaits=awaits)
        self._attempt, self._folder = attempt, folder
        self._pattern = re.compile(pattern) if pattern else None
        self.started = False
        self._printed = self._size = 0
        self._looked_at = time.monotonic()
        self._look_seconds = min(_LOOK_SECONDS, (limit or math.inf) / 4)
        self.entry: int | None = None

    def read(self, seconds: float) -> bytes:
        data = super().read(seconds)
        self._printed += len(data)
        if self._folder.gauge:
            self._folder.gauge.sample()
        # A tool in a loop may print for ever.
        if not self.started or self._pattern or self._printed > LOG_LIMIT:
            return data
        # Once the shell is gone, what prints may be a daemon.
        if (data and self._child.returncode is None) or self._has_written():
            self._attempt.clock.expect()
        return data

    def _has_written(self) -> bool:
        if time.monotonic() < self._looked_at + self._look_seconds:
            return False
        before, self._size, self._looked_at = self._size, self._folder.size(), time.monotonic()
        return self._size != before

    def run(self, on_start: Callable[[], None]) -> Ending:
        """Follow it to its end. `on_start` is called when the set-up is over."""

        def on_line(line: bytes) -> None:
            if not self.started:
                if line == _STARTED:
                    self.started = True
                    on_start()
            elif self._pattern:
                self._match(self._pattern, line.decode(errors="replace"))

        try:
            return self.follow(self._attempt, on_line)
        finally:
            self.close()

    def _match(self, pattern: re.Pattern[str], line: str) -> None:
        # A progress bar writes many times on one line.
        for match in list(pattern.finditer(line))[-1:]:
            self._attempt.touch()
            if pattern.groups and re.fullmatch("[0-9]{1,9}", match[1] or ""):
                self.entry = int(match[1])
