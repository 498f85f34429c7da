"""What a file's tools have printed, attempt by attempt."""

import logging
import time
from collections.abc import Iterator

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import look
from spineboard.campaign.inputs import InputFile
from spineboard.core.messages import printable
from spineboard.diagnosis import without_colour
from spineboard.runs import heartbeat, record
from spineboard.state import lease
from spineboard.status import file_detail

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_LONGEST_LINE = 1 << 20


class _Reader:
    """Each call gives what is new since the last."""

    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}

    def read(self, stage: str, attempt: file_detail.AttemptRow) -> Iterator[str]:
        path = attempt["log"]
        is_new = path not in self.offsets
        if is_new:
            self.offsets[path] = 0
            where = file_detail.describe_attempt(attempt, timed=attempt["outcome"] != "running")
            yield printable(f"==> {stage}, {where} ({attempt['why']}) <==")
        try:
            with open(path, "rb") as stream:
                stream.seek(self.offsets[path])
                while line := stream.readline(_LONGEST_LINE):
                    begun = not line.endswith(b"\n") and len(line) < _LONGEST_LINE
                    if begun and attempt["outcome"] == "running":
                        return
                    self.offsets[path] += len(line)
                    text = without_colour(line).decode(errors="replace").expandtabs()
                    yield from map(printable, text.rstrip("\r\n").split("\r"))
        except FileNotFoundError:
            if is_new and attempt["outcome"] != "running":
                yield "[spineboard] this log is gone. `clean` keeps only those of crashes."


def _is_going(subject: FileSet, jobs: heartbeat.Activity) -> bool:
    return any(alive for _, alive in record.read(subject)) or any(
        map(heartbeat.is_alive, jobs.read())
    )


def lines(subject: FileSet, file: InputFile, stage: str | None, follow: bool) -> Iterator[str]:
    """Yield lines that are safe to print. `follow` goes on while the file runs or waits."""
    reader, jobs = _Reader(), heartbeat.Activity(subject)
    while True:
        found = look(subject, file, {})
        chosen = [each for each in found.chain if stage in (None, each.place.stage)]
        # Asked first, so that the last lines are read after it has stopped.
        waits = any(each in found.needed() for each in chosen) and _is_going(subject, jobs)
        goes_on = any(lease.is_held(each.place.state) for each in chosen) or waits
        for each in chosen:
            for attempt in file_detail.attempts(each):
                yield from reader.read(each.place.stage, attempt)
        if not (follow and goes_on):
            break
        time.sleep(_LOOK_SECONDS)
    if not reader.offsets:
        logger.warning(f"spineboard: no attempt on {found.name} is on record, so it has no log.")
