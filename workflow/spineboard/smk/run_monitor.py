"""Watch over a real run: keep its record, heed a pause, and announce its end."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from spineboard import config, status
from spineboard.campaign import pause
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.core import formatting, messages
from spineboard.core.errors import SpineboardError
from spineboard.core.fingerprint import token
from spineboard.core.textfile import read_yaml
from spineboard.node import health
from spineboard.runs import heartbeat
from spineboard.runs.brake import Brake
from spineboard.runs.folder import BAD_NODES, Run
from spineboard.runs.record import Outcome, Recorder, Retired, Submitted
from spineboard.smk.internals import Workflow
from spineboard.smk.notify import Notifier
from spineboard.status.text import cause_line, describe_losses, describe_retired, forecast_lines

logger = logging.getLogger(__name__)

# The jobs' notes are read this often.
_NOTES_SECONDS = 5.0
# Slurm gives a cancelled job 30 seconds to end.
_ENDING_SECONDS = 40.0
_MOST_CAUSES = 5
# Counting a large campaign's losses is slow, so it is done no more often, and for no more than
# this share of the time.
_LOSSES_SECONDS, _LOSSES_SHARE = 60.0, 0.02
_LOSSES = "losses"


def _key(kind: str, text: str) -> str:
    """Counts and ids may change while the trouble stays the same."""
    gist = "".join(c for c in text.partition("\n")[0] if c not in "0123456789,")
    return f"{kind} {token('t', gist)}"


def _key_of(cause: status.Cause, braked: bool) -> str:
    """The cause that tripped the brake was announced with it."""
    if braked and not cause["signature"] and cause["cause"] != "input":
        return "brake"
    return f"cause {cause['signature'] or cause['id']}"


def _is_the_finish(key: str) -> bool:
    return key.startswith("finished")


def _refused(notifier: Notifier, why: str, status_now: Callable[[], status.Status | None]) -> None:
    notifier.send("refused", [_key("refused", why)], f"Refused to start: {why}", status_now)
    notifier.forget(_is_the_finish)


def refused_config(path: Path, error: SpineboardError) -> None:
    """Notify of a config that is wrong, by its `notify` block or else by the last run's."""
    with contextlib.suppress(SpineboardError, OSError), messages.shown():
        try:
            values = read_yaml(path)
            block = values.get("notify") if isinstance(values, dict) else {}
            notify = None if block is None else config.validate(config.Notify, block, str(path))
            notifier = Notifier(notify, path)
        except SpineboardError:
            notifier = Notifier.as_before(path)
        _refused(notifier, str(error), lambda: None)


@contextlib.contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Put back the handlers that a run replaces, for a program that uses Snakemake's API."""
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


class RunMonitor:
    """Records a run for `status`, stops it on a pause, and sends notifications.

    It has two threads: one looks for the pause mark, and one reads the jobs' notes. The executor
    calls `note_jobs` and `note_failure` from a third.
    """

    def __init__(self, workflow: Workflow, campaign: CampaignLayout, path: Path, run: Run) -> None:
        self._workflow, self._campaign, self._run = workflow, campaign, run
        self._recorder = Recorder(campaign, run.folder.name)
        self._notifier = Notifier(campaign.config.notify, path)
        self._over, self._sending = threading.Event(), threading.Lock()
        # What `end` undoes, since a program that uses Snakemake's API lives on.
        self._restore = contextlib.ExitStack()
        # The kind of the executor's last failure, and of its last refusal, by the record's field.
        self._kinds: dict[str, str] = {}
        self._brake_reason: str | None = None
        # Whether the run has any job, and what to do if it is for every file and ends by itself.
        self.has_work = False
        self.on_whole_run: Callable[[], None] = lambda: None
        # Whether a run for every file ends with stale ones, as after an edit while it ran.
        self.left_stale_files = False

    def begin(self) -> None:
        """Start the threads. Call it from the thread that runs Snakemake."""
        self._recorder.begin()
        self._notifier.save_command()
        if threading.current_thread() is threading.main_thread():
            # A shell has a background job ignore SIGINT, so a pause needs a signal of its own.
            signal.signal(signal.SIGUSR2, signal.default_int_handler)
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, self._on_interrupt)
            heeding = threading.Thread(target=self._heed_pause, daemon=True)
            heeding.start()
            self._restore.callback(heeding.join)
        threading.Thread(target=self._follow_notes, daemon=True).start()

    def _on_interrupt(self, *_: Any) -> None:
        self._recorder.record["outcome"] = self._recorder.record["outcome"] or "interrupted"
        raise KeyboardInterrupt

    def _heed_pause(self) -> None:
        main = threading.main_thread()
        while not self._over.wait(pause.LOOK_SECONDS):
            # Until it runs jobs, Snakemake would answer the signal with a traceback.
            if self._workflow.has_started_jobs and pause.is_paused(self._campaign.folder):
                if main.ident and not self._recorder.record["outcome"]:
                    self._recorder.update(outcome="paused")
                    # Snakemake takes this for Ctrl-C, and cancels its jobs.
                    signal.pthread_kill(main.ident, signal.SIGUSR2)
                return

    def note_jobs(self, jobs: list[Submitted]) -> None:
        """Take in all the jobs that Slurm now has."""
        self._recorder.update(jobs=jobs)

    def note_failure(self, message: str, kind: str, turned_down: bool) -> None:
        """Take in why a job failed or was turned down. Failures that are alike share a `kind`."""
        field = "turned_down" if turned_down else "why"
        self._kinds[field] = kind
        self._recorder.update(**{field: message.strip()})

    def mark_unfinished(self) -> None:
        """Note that the campaign is not finished, whatever was announced before."""
        self._notifier.forget(_is_the_finish)

    def discard(self) -> None:
        """Note that the run did not start, for a reason that is not the campaign's."""
        self._over.set()
        self._restore.close()
        self._recorder.discard()

    def mark_whole_run(self) -> None:
        """Note that the run is for every file."""
        self._recorder.update(whole=True)

    def mark_pilot(self, names: list[str]) -> None:
        """Note that the run is for a sample of the files."""
        self._recorder.update(sample=names)

    def note_refusal(self, error: Exception) -> None:
        """Note why the run does not start."""
        self._recorder.update(outcome="refused", why=str(error))

    def _status(self) -> status.Status | None:
        """Inputs may have arrived since the run listed them."""
        for campaign in (CampaignLayout(self._campaign.config), self._campaign):
            with contextlib.suppress(SpineboardError, OSError):
                return status.collect(campaign)
        return None

    def _follow_notes(self) -> None:
        due = time.monotonic() + _LOSSES_SECONDS
        while not self._over.wait(_NOTES_SECONDS):
            with contextlib.suppress(OSError, SpineboardError), messages.shown():
                self._read_notes()
                if (began := time.monotonic()) > due and self._notifier.is_news([_LOSSES]):
                    self._notify_of_losses(self._status())
                    due = began + max(_LOSSES_SECONDS, (time.monotonic() - began) / _LOSSES_SHARE)

    def _notify_of_losses(self, now: status.Status | None) -> None:
        if now and now["losses"]:
            with self._sending:
                text = "\n".join(describe_losses(now["losses"]))
                self._notifier.send("losses", [_LOSSES], text, lambda: now)

    def _read_notes(self) -> None:
        """Record and notify of brakes, and of nodes and GPUs that were retired."""
        run = self._run
        with self._sending:
            retired = [Retired(node=node, gpu=None) for node in sorted(run.notes(BAD_NODES))]
            retired += (Retired(node=n, gpu=gpu) for n, gpu in health.retired(run.folder / "gpus"))
            self._recorder.update(retired=retired)
            for hardware in retired:
                what = describe_retired(hardware)
                text = f"{what} fails where others work, so this run no longer uses it."
                self._notifier.send("retired", [f"retired {what}"], text, self._status)
            for brake in (Brake(run, stage) for stage in self._campaign.stages):
                if (note := brake.note) and (reason := brake.reason):
                    self._brake_reason = reason
                    self._recorder.update(brake=note["why"])
                    key = f"cause {note['signature']}" if note["signature"] else "brake"
                    self._notifier.send("brake", [key], reason, self._status)

    def _await_jobs(self) -> int:
        """Wait for the jobs that were asked to end, and return how many have not."""
        records, until = heartbeat.Activity(self._campaign), time.monotonic() + _ENDING_SECONDS
        while True:
            own = [node for node in records.read() if node["run"] == self._run.folder.name]
            left = sum(map(heartbeat.is_alive, own))
            if not left or time.monotonic() > until:
                return left
            time.sleep(0.5)

    def _say_cut_short(self, outcome: Outcome) -> str:
        commands, cancelled = Commands(self._campaign), self._recorder.record["jobs"]
        did = (
            f"{formatting.count(len(cancelled), 'job')} cancelled"
            if cancelled
            else "jobs were stopped"
        )
        if not self._await_jobs():
            self._recorder.update(jobs=[])
        if outcome == "paused":
            return f"Paused: {did}, and finished work is kept."
        return (
            f"Interrupted: {did}, and finished work is kept. `{commands.snakemake()}` continues. "
            f"To keep scrontab from starting it again, run `{commands.spineboard('pause')}`."
        )

    def _notify_of_end(self, now: status.Status) -> None:
        record, notifier = self._recorder.record, self._notifier
        causes = [c for c in now["causes"] if c["state"] == "failed" or c["held_until"]]
        braked = bool(record["brake"] or now["brakes"])
        keys = {_key_of(cause, braked) for cause in causes}
        if now["stale"]:
            keys.add("stale")
        if record["turned_down"]:
            keys.add(_key("turned down", self._kinds["turned_down"]))
        if now["state"] == "finished":
            keys = {f"finished {now['total']} {now['events']['written']}"}
            notifier.send("finished", keys, now["headline"], lambda: now)
        elif now["state"] == "pilot":
            # As with the campaign's finish, any run that has work makes this news again.
            text = "\n".join([now["headline"], *forecast_lines(now)])
            notifier.send("pilot", ["finished pilot"], text, lambda: now)
        elif now["state"] == "stopped":
            if (record["whole"] or ("sample" in record and record["why"])) and not (keys or braked):
                keys = {_key("unfinished", self._kinds.get("why", ""))}
            lines = [now["headline"]]
            # The headline has a single cause.
            if len(causes) > 1:
                lines += map(cause_line, causes[:_MOST_CAUSES])
            text = "\n".join(lines)
            notifier.send("stopped", keys, text, lambda: now)
        if braked:
            keys.add("brake")
        # The share may hover around its limit, so losses are news again only after all are cured.
        if now["events"]["quarantined"]:
            keys.add(_LOSSES)
        if record["whole"] and now["state"] in ("finished", "stopped"):
            notifier.forget(lambda key: key not in keys and not key.startswith("retired"))

    def end(self) -> bool:
        """Record and announce how the run ended. Return whether a pause has left work undone."""
        if self._over.is_set():
            return False
        self._over.set()
        with contextlib.suppress(KeyboardInterrupt), self._restore, messages.shown():
            outcome = self._recorder.record["outcome"] or "ended"
            if outcome == "ended" and pause.is_paused(self._campaign.folder):
                outcome = "paused"
            with contextlib.suppress(OSError, SpineboardError):
                self._read_notes()
            self._recorder.end(outcome)
            if outcome == "refused":
                _refused(self._notifier, self._recorder.record["why"] or "", self._status)
                return False
            cut_short = self._say_cut_short(outcome) if outcome != "ended" else None
            if outcome == "ended" and self._recorder.record["whole"]:
                self.on_whole_run()
            shows = self.has_work and self._workflow.runs_hooks
            now = self._status() if self.has_work or self._campaign.config.notify else None
            self.left_stale_files = bool(now and now["stale"] and self._recorder.record["whole"])
            parts = [status.render(now), self._brake_reason] if now and shows else []
            if text := "\n\n".join(filter(None, [*parts, cut_short])):
                for line in f"\n{text}\n".split("\n"):
                    logger.warning(line)
            if now and outcome == "ended":
                self._notify_of_losses(now)
                self._notify_of_end(now)
            return outcome == "paused" and not (now and now["state"] == "finished")
        return False
