"""Notice a node that has files of a pool and works on none. Slurm lets its job go on without it."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable

from spineboard.campaign.layout import CampaignLayout
from spineboard.core import formatting
from spineboard.runs.queue_state import WorkerId
from spineboard.runs.work_queue import WorkQueue
from spineboard.state import lease

logger = logging.getLogger(__name__)

# A node may hold files and no lease while it starts, or between two files.
SILENT_SECONDS = 20.0


class LostNodes:
    """It goes by the leases, so it needs no word from Slurm."""

    def __init__(self, campaign: CampaignLayout, pool: WorkQueue) -> None:
        self._campaign, self._pool = campaign, pool
        # Since when a node has had the same files with no lease.
        self._silent: dict[tuple[str, WorkerId, frozenset[int]], float] = {}

    def free_their_files(
        self, stage: str, among: Callable[[WorkerId], bool] = lambda _: True
    ) -> None:
        """Let the other nodes take the files of those that have been silent for a while."""
        files: dict[WorkerId, list[int]] = defaultdict(list)
        for file, taker in self._pool.board.shelves[stage].taken.items():
            files[taker].append(file)
        now = time.monotonic()
        for taker in filter(among, files):
            key = stage, taker, frozenset(files[taker])
            states = (self._campaign.state(self._pool.file(n)[0], stage) for n in files[taker])
            if any(map(lease.is_held, states)):
                self._silent.pop(key, None)
            elif now - self._silent.setdefault(key, now) > SILENT_SECONDS:
                del self._silent[key]
                self._pool.tell(["end", stage, *taker])
                count = formatting.count(len(files[taker]), "file")
                logger.warning(f"{taker.node} has gone silent, so other nodes take its {count}.")
