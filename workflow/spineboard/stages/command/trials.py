"""Remember what a command has shown of itself, so that a costly trial is made once a campaign."""

import contextlib
from pathlib import Path

from spineboard.core.fingerprint import token


class CommandTraits:
    """Each result is an empty file, so that slots need no lock. A failure outranks any pass."""

    def __init__(self, folder: Path, command: str) -> None:
        """`command` holds all that a result depends on."""
        self._folder, self._command = folder, command

    def _path(self, trial: str, result: str) -> Path:
        return self._folder / f"{token('t', f'{self._command} {trial}')}.{result}"

    def has_passed(self, trial: str) -> bool:
        """Say whether the trial need not be made again."""
        return self._path(trial, "passed").exists() and not self.has_failed(trial)

    def has_failed(self, trial: str) -> bool:
        """Say whether the command has ever failed the trial."""
        return self._path(trial, "failed").exists()

    def record_pass(self, trial: str) -> None:
        """Note that the command passed."""
        self._record(self._path(trial, "passed"))

    def record_failure(self, trial: str) -> None:
        """Note that the command failed, now or after a pass."""
        self._record(self._path(trial, "failed"))

    def _record(self, path: Path) -> None:
        # A lost result costs only another trial.
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            path.touch()
