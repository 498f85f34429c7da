"""Stop starting files when many in a row fail alike. All the jobs of a run share the count."""

import os
import shutil

from spineboard.core import words
from spineboard.core.records import Stopped
from spineboard.jobs.run import Run, note_name

# A bad input costs no launch, and fails sooner than its healthy neighbours can pass.
_NOT_COUNTED = ("input_file", "scheduler")


class Brake:
    """One stage's brake. It lasts for the run, so the same command continues after a mend."""

    def __init__(self, run: Run, stage: str) -> None:
        self._run, self._stage = run, stage
        self._streak = run.folder / "streaks" / stage

    @property
    def reason(self) -> str | None:
        """Why no more files are started, if that is so."""
        return min(self._run.notes(f"brakes/{self._stage}"), default=None)

    @property
    def signature(self) -> str | None:
        """The signature of the failures that tripped it, if they had one."""
        return min(self._run.notes(f"brake-signatures/{self._stage}"), default=None)

    def passed(self) -> None:
        """End the streak."""
        shutil.rmtree(self._streak, ignore_errors=True)

    def failed(self, name: str, stopped: Stopped, failed_before: bool) -> None:
        """Count a failure, and brake if it completes a streak."""
        # A few files that can never be finished must not stop every later run.
        if stopped["blame"] in _NOT_COUNTED or (failed_before and stopped["blame"] != "setup"):
            return
        failure = stopped["failure"]
        alike = self._streak / note_name(f"{stopped['blame']} {failure and failure['signature']}")
        alike.mkdir(parents=True, exist_ok=True)
        # One bad node fails in all of its slots at once.
        (alike / note_name(stopped["node"] if stopped["blame"] == "node" else name)).touch()
        count = len(os.listdir(alike))
        if count >= self._run.subject.brake_after and not self.reason:
            if failure:
                self._run.note(f"brake-signatures/{self._stage}", failure["signature"])
            self._run.note(
                f"brakes/{self._stage}",
                f"{words.count(count, 'file')} in a row failed alike at {self._stage}, so this run "
                "starts no more (`brake_after` in the config). Once the cause is mended, the same "
                f"command continues. The last was {stopped['message']}",
            )
