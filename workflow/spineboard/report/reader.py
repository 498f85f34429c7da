"""The process that reads hits for the report: one line of JSON in, one out.

A quarantined event has already crashed one program, so the report never reads it itself.
"""

import contextlib
import json
import os
import resource
import signal
import sys
from pathlib import Path

from spineboard.core.fingerprint import glance, same
from spineboard.formats import events
from spineboard.report.picture import Picture, reduce

_MEMORY_BYTES = 4 << 30


def _read(
    source: Path, expected: str | None, entry: int, guilty: list[int], most: int
) -> Picture | str:
    if not source.is_file():
        return "its input file is gone"
    if expected and not same(glance(source), expected):
        return "its input file has changed, so the entry may be another event now"
    hits = events.hits(source, entry)
    return "its hits could not be read" if hits is None else reduce(hits, most, guilty)


def main() -> None:
    """Answer each request with a picture, or with the reason why there is none."""
    for limit, value in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, _MEMORY_BYTES):
        # The site's own limit may be lower already.
        with contextlib.suppress(ValueError):
            resource.setrlimit(limit, (value, value))
    # What a library prints must not pass for an answer.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        for line in sys.stdin:
            source, expected, entry, guilty, most, seconds = json.loads(line)
            # Ends a hung reader even if the report has been killed.
            signal.alarm(int(seconds) + 10)
            try:
                answer = _read(Path(source), expected, entry, guilty, most)
            except (OSError, MemoryError) as error:
                answer = f"its hits could not be read ({type(error).__name__})"
            signal.alarm(0)
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
