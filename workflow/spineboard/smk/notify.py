"""Let somebody know what a run has come to, once, through the config's `notify` command."""

import contextlib
import json
import logging
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

from typing_extensions import TypedDict

from spineboard.campaign.suggest import OWN
from spineboard.config import Notify
from spineboard.core import durable, stored
from spineboard.core.fingerprint import token
from spineboard.process.scrubber import Scrubber
from spineboard.status import Status

logger = logging.getLogger(__name__)

Event = Literal["finished", "pilot", "stopped", "refused", "brake", "retired", "losses"]
_SAID_BYTES = 300


class _Sent(TypedDict):
    keys: list[str]


def _run_command(notify: Notify, folder: Path, message: object) -> str | None:
    """Return what went wrong, if anything did. Files take the place of pipes, which could block."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
        given.write(json.dumps(message).encode() + b"\n")
        given.seek(0)
        argv = shlex.split(notify.command)
        with subprocess.Popen(
            argv, cwd=folder, stdin=given, stdout=said, stderr=said, start_new_session=True
        ) as process:
            try:
                status = process.wait(notify.timeout_seconds)
            except BaseException as error:
                os.killpg(process.pid, signal.SIGKILL)
                if not isinstance(error, subprocess.TimeoutExpired):
                    raise
                return f"it did not end within {notify.timeout_seconds:g} s"
        said.seek(max(0, said.seek(0, os.SEEK_END) - _SAID_BYTES))
        last_words = said.read().decode(errors="replace").strip()
    return f"it ended with status {status}. {last_words}".strip() if status else None


class Notifier:
    """Sends each piece of news once.

    What was sent is kept beside the config, since a config that is wrong names no state.
    """

    def __init__(self, notify: Notify | None, config: Path) -> None:
        self._notify, self._folder = notify, config.absolute().parent
        self._cache = stored.Cache(
            self._folder / OWN / f"told-{token('c', config.name)}.json", _Sent
        )
        # The command may hold the address of a web hook, so this copy is private.
        self._command_path = self._cache.path.with_name(f"notify-{token('c', config.name)}.json")
        # One that failed is tried again by the next run, and not by this one.
        self._tried: set[str] = set()

    @classmethod
    def as_before(cls, config: Path) -> "Notifier":
        """Notify whomever the last run would have."""
        try:
            notify = Notify.model_validate_json(cls(None, config)._command_path.read_bytes())
        except (OSError, ValueError):
            notify = None
        return cls(notify, config)

    def _sent(self) -> set[str]:
        saved = self._cache.load()
        return set(saved["keys"]) if saved else set()

    def _save(self, keys: set[str]) -> None:
        self._cache.save({"keys": sorted(keys)})

    def save_command(self) -> None:
        """Keep the `notify` block, for the day when the config cannot be read."""
        with contextlib.suppress(OSError):
            if self._notify:
                durable.write_text(self._command_path, self._notify.model_dump_json(), private=True)
            else:
                self._command_path.unlink(missing_ok=True)
        # Releases up to 1.1.0 kept the block in this file, which writing it again removes.
        if self._cache.path.exists():
            self._save(self._sent())

    def is_news(self, keys: Collection[str]) -> bool:
        """Say whether there is somebody to notify, and any of these things is news."""
        return bool(self._notify and set(keys) - self._sent() - self._tried)

    def send(
        self, event: Event, keys: Collection[str], text: str, status: Callable[[], Status | None]
    ) -> None:
        """Send a message, unless all the things that `keys` stand for have been sent."""
        if not (self._notify and self.is_news(keys)):
            return
        self._tried.update(keys)
        message = {"event": event, "text": f"{self._folder.name}: {text}", "status": status()}
        try:
            problem = _run_command(
                self._notify, self._folder, message | {"folder": str(self._folder)}
            )
        except OSError as error:
            problem = str(error)
        if problem:
            words = enumerate(shlex.split(self._notify.command)[1:])
            problem = Scrubber({f"WORD{at}": word for at, word in words}).scrub_text(problem)
            logger.warning(f"spineboard: `notify.command` failed, and nobody was told: {problem}")
        else:
            self._save(self._sent() | set(keys))

    def forget(self, is_over: Callable[[str], bool]) -> None:
        """Let the things that are over be sent again, should they come back."""
        sent = self._sent() if self._notify else set()
        if over := set(filter(is_over, sent)):
            self._save(sent - over)
