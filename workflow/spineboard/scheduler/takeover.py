"""Take over from what has died: a job's lost node, or the controller of an earlier run."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Sequence

from spineboard.campaign.file_status import assess
from spineboard.campaign.inputs import InputFile
from spineboard.core import formatting
from spineboard.core.errors import SpineboardError
from spineboard.runs import heartbeat
from spineboard.runs.folder import Run
from spineboard.runs.heartbeat import NodeRecord
from spineboard.runs.queue import PackQueue, QueueEntry, QueueState, WorkQueue

logger = logging.getLogger(__name__)


def _free_lost_files(run: Run, packs: Sequence[PackQueue], records: list[NodeRecord]) -> None:
    """Slurm lets a job go on without a node, whose files would stay taken."""
    own = (record for record in records if record["run"] == run.folder.name)
    alive = {(record.get("pack"), record["node"]) for record in own if heartbeat.is_alive(record)}
    freed: Counter[str] = Counter()
    for queue in packs:
        for entry in {queue.entries[number] for number in queue.numbers(QueueState.TAKEN)}:
            if (entry.job, entry.node) not in alive:
                freed[entry.node] += queue.release(entry.job, entry.node)
    for node, count in (+freed).items():
        files = formatting.count(count, "file")
        logger.warning(f"{node} has gone silent, so other nodes take its {files}.")


class Takeover:
    """Keeps a run's queue true to the heartbeats of its own nodes, and of other runs' nodes.

    The jobs of a killed controller go on, with a queue of their own. What they finish is marked
    done in this run's queue, so that no job waits in Slurm's for work that is no longer there.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._activity = run, heartbeat.Activity(run.file_set)
        self._other_runs: dict[str, WorkQueue] = {}
        self._last_update = time.time()
        # Each stage and file that another run has finished, and whether it is yet to be checked.
        self._done_elsewhere: dict[tuple[str, InputFile], bool] = {}

    def ran_out_of_time(self, slurm_id: str) -> bool:
        """Say whether a node of this Slurm job stopped ahead of the job's time limit."""
        own = (record for record in self._activity.read() if record["job"] == slurm_id)
        return any(record.get("out_of_time") for record in own)

    def update(self, packs: Sequence[PackQueue]) -> None:
        """Look after these packs, which have just been listed."""
        since, self._last_update = self._last_update - heartbeat.SILENT_SECONDS, time.time()
        records = self._activity.read()
        _free_lost_files(self._run, packs, records)
        # A retry's files are finished already.
        if self._run.retry is not None:
            return
        recent = {record["run"] for record in records if record["seen"] > since}
        for name in recent - {self._run.folder.name}:
            # What is missed here, a job finds finished.
            with contextlib.suppress(OSError, SpineboardError):
                self._read_other_run(name)
        if any(self._done_elsewhere.values()):
            self._mark_done(packs)

    def _read_other_run(self, name: str) -> None:
        if name not in self._other_runs:
            self._other_runs[name] = WorkQueue(Run(self._run.folder.with_name(name)))
        other = self._other_runs[name]
        packs = other.refresh(other.open_packs())
        _free_lost_files(other.run, packs, self._activity.read())
        for queue in packs:
            for number in queue.numbers(QueueState.DONE):
                key = queue.pack.stage, queue.pack.files[number].file
                self._done_elsewhere.setdefault(key, True)

    def _mark_done(self, packs: Sequence[PackQueue]) -> None:
        """The other run may have had other settings, so the campaign's state has the last word."""
        campaign, on_change = self._run.campaign, self._run.on_change
        today = None
        for queue in packs:
            stage = queue.pack.stage
            for number in queue.ready + queue.waiting:
                file = queue.pack.files[number].file
                if self._done_elsewhere.get((stage, file)):
                    self._done_elsewhere[stage, file] = False
                    today = today or campaign.settings_today(on_change)
                    status = assess(campaign, file, today)
                    needed = status.needed(redo=on_change == "redo")
                    if not status.stale and stage not in (step.paths.stage for step in needed):
                        queue.move(number, QueueEntry(QueueState.DONE))
