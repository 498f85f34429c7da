"""Stop starting files when many in a row fail alike. All the jobs of a run share the count."""

import contextlib
import math
import shutil
import time

from typing_extensions import TypedDict

from spineboard.campaign import waits
from spineboard.campaign.waits import Tripped
from spineboard.core import durable, formatting, stored
from spineboard.core.records import Stopped
from spineboard.runs.folder import Run, note_name

# A bad input costs no launch, and fails sooner than its healthy neighbours can pass.
_NOT_COUNTED = ("input_file", "scheduler")
# Every idle slot of every node keeps asking, and the answer is on the shared disk.
_LOOK_SECONDS = 5.0


class BrakeNote(TypedDict):
    """What tripped a stage's brake in this run."""

    format: int
    why: str
    # The signature of the failures, if they had one, and the message of the last.
    signature: str | None
    last: str


class Brake:
    """One stage's brake, as a run's jobs see it. It leaves a record for later runs to heed."""

    def __init__(self, run: Run, stage: str) -> None:
        self._run, self._stage = run, stage
        self._streak = run.folder / "streaks" / stage
        self._path = run.folder / "brakes" / f"{stage}.json"
        self._note: BrakeNote | None = None
        self._read_at = -math.inf

    @property
    def _outlasts_run(self) -> bool:
        """A retry has its own settings and events, so says nothing about the campaign's files."""
        return self._run.retry is None

    @property
    def note(self) -> BrakeNote | None:
        """What tripped it, if anything has. Another job's note takes a few seconds to be seen."""
        if time.monotonic() - self._read_at > _LOOK_SECONDS:
            self._read_note()
        return self._note

    @property
    def reason(self) -> str | None:
        """Why no more files are started, if that is so."""
        if not (note := self.note):
            return None
        return (
            f"{note['why']}, so no more are started (`brake_after` in the config). "
            f"`spineboard status` says how to go on. The last was {note['last']}"
        )

    def _read_note(self) -> BrakeNote | None:
        self._read_at = time.monotonic()
        # Of two slots that look at once, the one that saw nothing may be the later to say so.
        self._note = stored.load_cache(self._path, BrakeNote) or self._note
        return self._note

    def passed(self) -> None:
        """End the streak, and release the brake of an earlier run."""
        shutil.rmtree(self._streak, ignore_errors=True)
        if self._outlasts_run and not self._read_note():
            with contextlib.suppress(OSError):
                waits.release(self._run.file_set, self._stage)

    def _record(self, why: str, stopped: Stopped, names: set[str], count: int | None) -> None:
        if self._outlasts_run:
            files, now = self._run.file_set, time.time()
            earlier = waits.read(files, self._stage)
            tripped = Tripped(
                format=stored.FORMAT,
                why=why,
                blame=stopped["blame"],
                files=sorted(names),
                count=count,
                since=earlier["since"] if earlier and earlier["blame"] == stopped["blame"] else now,
                time=now,
            )
            waits.write(files, self._stage, tripped)

    def _renew_earlier_brake(self) -> bool:
        """Note that the fault of an earlier brake is still there, and say whether there is one."""
        tripped = waits.read(self._run.file_set, self._stage) if self._outlasts_run else None
        if tripped:
            waits.write(self._run.file_set, self._stage, tripped | {"time": time.time()})
        return bool(tripped)

    def ended_job(self, name: str, stopped: Stopped, left_others: bool) -> None:
        """Note a failure that ends its job. Unless a file passes after it, later runs pause.

        Otherwise each of them would meet the same fault on the next file.
        """
        if not self._renew_earlier_brake() and left_others:
            why = f"a fault of the {stopped['blame']} ended a job at {self._stage}"
            self._record(why, stopped, {name}, None)

    def failed(self, name: str, stopped: Stopped, failed_before: bool) -> None:
        """Count a failure, and brake if it completes a streak."""
        # A few files that can never be finished must not stop every later run.
        if stopped["blame"] in _NOT_COUNTED:
            return
        self._renew_earlier_brake()
        if failed_before and stopped["blame"] != "setup":
            return
        failure = stopped["failure"]
        alike = self._streak / note_name(f"{stopped['blame']} {failure and failure['signature']}")
        alike.mkdir(parents=True, exist_ok=True)
        # One bad node fails in all of its slots at once.
        key = stopped["node"] if stopped["blame"] == "node" else name
        durable.write_text(alike / note_name(key), name)
        count = len(list(alike.glob("[!.]*")))
        if count >= self._run.file_set.brake_after and not self._read_note():
            what = "node" if stopped["blame"] == "node" else "file"
            why = f"{formatting.count(count, what)} in a row failed alike at {self._stage}"
            signature = failure["signature"] if failure else None
            stored.save(
                self._path, {"why": why, "signature": signature, "last": stopped["message"]}
            )
            self._read_note()
            self._record(
                why, stopped, self._run.notes(f"streaks/{self._stage}/{alike.name}"), count
            )
