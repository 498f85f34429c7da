"""Look after the jobs of earlier runs, which go on when their controller is killed."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.core.errors import SpineboardError
from spineboard.core.fingerprint import stamp
from spineboard.runs.folder import Run
from spineboard.runs.work_queue import WorkQueue
from spineboard.scheduler.lost_nodes import LostNodes


class OtherRuns:
    """A run's log is read only once it grows."""

    def __init__(self, campaign: CampaignLayout, run: Run) -> None:
        pools = (
            WorkQueue(Run(other)) for other in run.folder.parent.iterdir() if other != run.folder
        )
        self._stamps = {pool: found for pool in pools if (found := stamp(pool.path))}
        self._told: dict[tuple[WorkQueue, str], set[int]] = defaultdict(set)
        self._lost_nodes = {pool: LostNodes(campaign, pool) for pool in self._stamps}

    def free_lost_files(self) -> None:
        """Let their jobs take the files of a node that one of them has lost."""
        for pool, lost_nodes in self._lost_nodes.items():
            with contextlib.suppress(OSError, SpineboardError):
                for stage in list(pool.board.shelves):
                    lost_nodes.free_their_files(stage)

    def finished(self) -> Iterator[tuple[str, InputFile]]:
        """Yield each stage and file that another run has finished, perhaps with other settings."""
        for pool, before in self._stamps.items():
            if not (now := stamp(pool.path)) or now == before:
                continue
            self._stamps[pool] = now
            # What is missed here, a job finds finished.
            with contextlib.suppress(OSError, SpineboardError):
                pool.refresh()
                for stage, shelf in pool.board.shelves.items():
                    new = shelf.done - self._told[pool, stage]
                    self._told[pool, stage] |= new
                    yield from ((stage, pool.file(number)[0]) for number in sorted(new))
