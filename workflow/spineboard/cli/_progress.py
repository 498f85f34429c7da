"""How far a long command has come, on standard error: a bar on a terminal, and else a rare line."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Self, TypeVar

if TYPE_CHECKING:
    import rich.progress

logger = logging.getLogger(__name__)

# The time before the first sign, and between two. A quick command shows none.
BAR_SECONDS = 0.25
LINE_SECONDS = 30.0
_TICK_SECONDS = 1.0

_Thing = TypeVar("_Thing")


class ProgressBar:
    """Shows progress until its `with` block ends. It starts no thread, so a fork is safe."""

    def __init__(self, doing: str, things: str) -> None:
        self._doing, self._things = doing, things
        self.on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._shown_at = time.monotonic()
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        for handler in logging.getLogger("spineboard").handlers:
            handler.addFilter(self._make_way)
        return self

    def __exit__(self, *_: object) -> None:
        for handler in logging.getLogger("spineboard").handlers:
            handler.removeFilter(self._make_way)
        self.clear()

    def _make_way(self, _: logging.LogRecord) -> bool:
        self.clear()
        return True

    def over(self, things: Iterable[_Thing], total: int) -> Iterator[_Thing]:
        """Yield the things, and count each as done when the next is asked for."""
        for done, thing in enumerate(things, 1):
            yield thing
            self.update(done, max(done, total))

    def update(self, done: int, total: int) -> None:
        """Note that this many things are done. It is cheap enough to call for each."""
        now = time.monotonic()
        if now - self._shown_at < (BAR_SECONDS if self.on_terminal else LINE_SECONDS):
            return
        self._shown_at, count = now, f"{done:,} of {total:,} {self._things}"
        if not self.on_terminal:
            logger.info(f"{self._doing}: {count}")
            return
        bar = self._bar = self._bar or _new_bar(self._doing)
        bar.update(bar.task_ids[0], completed=done, total=total, count=count, refresh=True)
        bar.start()

    def clear(self) -> None:
        """Clear the bar's line for other output. The next update draws it again."""
        if self._bar and self._bar.live.is_started:
            self._bar.stop()


@contextlib.contextmanager
def ticking(doing: str, things: str, measure: Callable[[], tuple[int, int]]) -> Iterator[None]:
    """Show `measure()`, how many things are done and of how many, until the block ends."""
    ended = threading.Event()
    with ProgressBar(doing, things) as progress:

        def tick() -> None:
            while not ended.wait(_TICK_SECONDS):
                progress.update(*measure())

        thread = threading.Thread(target=tick, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


def _new_bar(doing: str) -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        # Results must stay on standard output, which may be a file.
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(doing, count="")
    return bar
