"""Keep a command's progress moving while it waits for a tool."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from spineboard.cli._progress import ProgressBar

_SECONDS = 1.0


@contextlib.contextmanager
def ticking(doing: str, things: str, measure: Callable[[], tuple[int, int]]) -> Iterator[None]:
    """Show `measure()`, how many things are done and of how many, until the block ends."""
    ended = threading.Event()
    with ProgressBar(doing, things) as progress:

        def tick() -> None:
            while not ended.wait(_SECONDS):
                progress.update(*measure())

        thread = threading.Thread(target=tick, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
