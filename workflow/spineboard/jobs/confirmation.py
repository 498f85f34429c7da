"""The job that stands between a stage and a rule that takes all of its products."""

import logging
from pathlib import Path

from spineboard.campaign.assess import look
from spineboard.core import durable
from spineboard.core.errors import FileError
from spineboard.jobs.run import Run

logger = logging.getLogger(__name__)

CONFIRM = "confirm"


def manifest_name(stage: str) -> str:
    """Name the list of the files that had not finished the stage when the run began."""
    return f"{CONFIRM}.{stage}"


def confirm(run: Run, stage: str, receipt: Path) -> int:
    """Fail unless they all have by now."""
    campaign = run.campaign
    today, redo = campaign.settings_today(run.on_change), run.on_change == "redo"
    files = (look(campaign, file, today) for file in run.manifest(manifest_name(stage)).files)
    if left := [found.file for found in files if not found.is_done(stage, redo)]:
        others = f", nor were {len(left) - 1:,} more" if left[1:] else ""
        logger.info(
            f"{campaign.output(left[0], stage)} was not finished{others}, so no rule gets the "
            f"products of {stage}. `spineboard status` says why."
        )
        return FileError.exit_status
    durable.write_text(receipt, "")
    return 0
