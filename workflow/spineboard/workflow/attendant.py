"""Attend a real run: keep its record, heed a pause, and say how it went, on screen and by `notify`.

It ends as Python exits. Snakemake's `onsuccess` and `onerror` would miss a run with nothing to do,
and a user's own would replace ours.
"""

import atexit
import contextlib
import logging
import re
import signal
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_spineboard.advice import WATCHERS, Standing
from spineboard import config
from spineboard.campaign import activity, pause, runs, status
from spineboard.campaign.commands import Commands
from spineboard.campaign.layout import Campaign
from spineboard.core import messages, words
from spineboard.core.errors import SpineboardError
from spineboard.core.fingerprint import token
from spineboard.core.textfile import read_yaml
from spineboard.jobs.brake import Brake
from spineboard.jobs.run import BAD_NODES, Run
from spineboard.supervisor import gpus
from spineboard.workflow.notices import Notices

logger = logging.getLogger(__name__)

# The jobs' notes are read this often.
_NOTES_SECONDS = 5.0
# Slurm gives a cancelled job 30 seconds to end.
_ENDING_SECONDS = 40.0


def _key(kind: str, text: str) -> str:
    """Counts may change while the trouble stays the same."""
    return f"{kind} {token('t', re.sub(r'[0-9,]+', '', text))}"


def _refused(notices: Notices, why: str, status_now: Callable[[], status.Status | None]) -> None:
    key = _key("refused", why.partition("\n")[0])
    notices.tell("refused", [key], f"Refused to start: {why}", status_now)


def refused_config(path: Path, why: str) -> None:
    """Tell of a config that is wrong, if its `notify` block is not."""
    with contextlib.suppress(SpineboardError, OSError), messages.shown():
        values = read_yaml(path)
        if isinstance(values, dict):
            notify = config.validate(config.Notify, values.get("notify"), str(path))
            _refused(Notices(notify, path), why, lambda: None)


class Attendant:
    """It is also the executor's `advice.Watcher`."""

    def __init__(self, campaign: Campaign, path: Path, run: Run, shows_summary: bool) -> None:
        self._campaign, self._run, self._shows_summary = campaign, run, shows_summary
        self._recorder = runs.Recorder(campaign, run.folder.name)
        self._notices = Notices(campaign.config.notify, path)
        self._over, self._telling = threading.Event(), threading.Lock()
        # Whether the run has any job.
        self.has_work = False

    def begin(self) -> None:
        """Start to attend. Call it from the thread that runs Snakemake."""
        self._recorder.begin()
        WATCHERS.append(self)
        atexit.register(self._end)
        if threading.current_thread() is threading.main_thread():
            # A shell has a background job ignore SIGINT, so a pause needs a signal of its own.
            signal.signal(signal.SIGUSR2, signal.default_int_handler)
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, self._on_interrupt)
            threading.Thread(target=self._heed_pause, daemon=True).start()
        threading.Thread(target=self._follow_notes, daemon=True).start()

    def _on_interrupt(self, *_: Any) -> None:
        self._recorder.record["outcome"] = self._recorder.record["outcome"] or "interrupted"
        raise KeyboardInterrupt

    def _heed_pause(self) -> None:
        main = threading.main_thread()
        while not self._over.wait(pause.LOOK_SECONDS):
            if pause.is_paused(self._campaign):
                if main.is_alive() and main.ident and not self._recorder.record["outcome"]:
                    self._recorder.update(outcome="paused")
                    # Snakemake takes this for Ctrl-C, and cancels its jobs.
                    signal.pthread_kill(main.ident, signal.SIGUSR2)
                return

    def sees(self, jobs: Sequence[Standing]) -> None:
        self._recorder.update(jobs=[job._asdict() for job in jobs])

    def failed(self, why: str) -> None:
        self._recorder.update(why=why.strip())

    def is_whole(self) -> None:
        """Note that the run is for every file."""
        self._recorder.update(whole=True)

    def refuses(self, why: str) -> None:
        """Note why the run does not start."""
        self._recorder.update(outcome="refused", why=why)

    def _status(self) -> status.Status | None:
        """Inputs may have arrived since the run listed them."""
        for campaign in (Campaign(self._campaign.config), self._campaign):
            with contextlib.suppress(SpineboardError, OSError):
                return status.collect(campaign)
        return None

    def _follow_notes(self) -> None:
        while not self._over.wait(_NOTES_SECONDS):
            with contextlib.suppress(OSError, SpineboardError), messages.shown():
                self._read_notes()

    def _read_notes(self) -> None:
        """Record and tell of brakes, and of nodes and GPUs that were retired."""
        run = self._run
        with self._telling:
            found = [(node, None) for node in sorted(run.notes(BAD_NODES))]
            retired = [
                runs.Retired(node=n, gpu=g) for n, g in found + gpus.retired(run.folder / "gpus")
            ]
            self._recorder.update(retired=retired)
            for each in retired:
                what = f"GPU {each['gpu']} of {each['node']}" if each["gpu"] else each["node"]
                text = f"{what} fails where others work, so this run no longer uses it."
                self._notices.tell("retired", [f"retired {what}"], text, self._status)
            for brake in (Brake(run, stage) for stage in self._campaign.stages):
                if reason := brake.reason:
                    self._recorder.update(brake=reason)
                    key = f"cause {brake.signature}" if brake.signature else "brake"
                    self._notices.tell("brake", [key], reason, self._status)

    def _await_jobs(self) -> int:
        """Wait for the jobs that were told to end, and return how many have not."""
        records, until = activity.Activity(self._campaign), time.monotonic() + _ENDING_SECONDS
        while True:
            own = [node for node in records.read() if node["run"] == self._run.folder.name]
            left = sum(map(activity.is_alive, own))
            if not left or time.monotonic() > until:
                return left
            time.sleep(0.5)

    def _say_cut_short(self, outcome: runs.Outcome) -> str:
        commands, cancelled = Commands(self._campaign), self._recorder.record["jobs"]
        did = (
            f"{words.count(len(cancelled), 'job')} cancelled" if cancelled else "jobs were stopped"
        )
        if not self._await_jobs():
            self._recorder.update(jobs=[])
        if outcome == "paused":
            return f"Paused: {did}, and finished work is kept."
        return (
            f"Interrupted: {did}, and finished work is kept. `{commands.snakemake()}` continues, "
            f"and so does scrontab, unless you run `{commands.spineboard('pause')}`."
        )

    def _tell_the_end(self, now: status.Status) -> None:
        record, notices = self._recorder.record, self._notices
        causes = [cause for cause in now["causes"] if cause["state"] == "failed"]
        keys = {f"cause {cause['signature'] or cause['id']}" for cause in causes}
        keys |= {"stale"} if now["stale"] else set()
        keys |= {"brake"} if record["brake"] else set()
        if now["state"] == "finished":
            keys = {f"finished {now['total']} {now['events']['written']}"}
            notices.tell("finished", keys, now["headline"], lambda: now)
        elif now["state"] == "stopped" and not record["brake"] and (record["whole"] or keys):
            keys = keys or {"unfinished"}
            notices.tell("stopped", keys, now["headline"], lambda: now)
        if record["whole"] and now["state"] in ("finished", "stopped"):
            notices.forget(lambda key: key not in keys and not key.startswith("retired"))

    def _end(self) -> None:
        self._over.set()
        with contextlib.suppress(KeyboardInterrupt), messages.shown():
            outcome = self._recorder.record["outcome"] or "ended"
            if outcome == "ended" and pause.is_paused(self._campaign):
                outcome = "paused"
            with contextlib.suppress(OSError, SpineboardError):
                self._read_notes()
            self._recorder.end(outcome)
            if outcome == "refused":
                _refused(self._notices, self._recorder.record["why"] or "", self._status)
                return
            cut_short = self._say_cut_short(outcome) if outcome != "ended" else None
            shows = self._shows_summary and self.has_work
            if not (now := (shows or self._campaign.config.notify) and self._status()):
                return
            if shows:
                parts = [status.render(now), self._recorder.record["brake"], cut_short]
                for line in ("\n" + "\n\n".join(filter(None, parts)) + "\n").split("\n"):
                    logger.warning(line)
            if outcome == "ended":
                self._tell_the_end(now)
