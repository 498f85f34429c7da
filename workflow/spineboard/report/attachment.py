"""Hand the page to `snakemake --report`.

That command runs no job, and a job's output would be stale or missing just when files have
failed. So the page is written while Snakemake builds the graph for its report, and at no other
time.
"""

import functools
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from snakemake.io import report
from snakemake.workflow import Workflow

from spineboard.campaign.layout import Campaign

_PAGE = Path(".snakemake/spineboard.html")
# Snakemake embeds the page as a URL, and Chromium opens none above 2 MB of base64.
_LARGEST_EMBEDDED = 1_570_000
_HITS = 120_000
_TOO_LARGE = "Too large for Chromium, except in `snakemake --report FILE.zip`"


def _is_reporting() -> bool:
    """Snakemake keeps no setting that says so."""
    frames = traceback.walk_stack(None)
    return any(frame.f_code is Workflow.create_report.__code__ for frame, _ in frames)


def fresh_page(campaign: Campaign) -> Callable[[Any], list[str]]:
    """Return an input function that gives the page for a report, and nothing for a run."""

    @functools.cache
    def written() -> list[str]:
        from spineboard.report import build, pictures

        made = build.write(_PAGE, campaign, pictures.Budget(hits=_HITS))
        labels = {"verdict": made.overview.verdict().text}
        if _PAGE.stat().st_size > _LARGEST_EMBEDDED:
            labels["note"] = _TOO_LARGE
        return [report(str(_PAGE), category="Campaign", labels=labels)]

    return lambda _: written() if _is_reporting() else []
