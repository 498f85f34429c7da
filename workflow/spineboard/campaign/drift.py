"""Notice, before anything is queued, that the settings are not those of the last run.

Weights, included configs and versions show only at a launch, where the supervisor compares them.
"""

import json
from pathlib import Path
from typing import Any

from spineboard.campaign.backlog import made_otherwise
from spineboard.campaign.layout import Campaign
from spineboard.core import durable, words
from spineboard.core.errors import SetupError
from spineboard.stages import STAGES
from spineboard.store import summary

FORMAT = 1
_SHOWN = {"command", "args", "config", "container"}
_CHOICES = """\
Nothing was started. Undo the change, or choose:
  snakemake --config on_change=keep   leave finished files, and start partly done ones again
  snakemake --config on_change=mix    also keep the finished events of partly done files
  snakemake --config on_change=redo   make the finished files again as well"""


def _path(campaign: Campaign, stage: str) -> Path:
    return campaign.state_root / f"request-{stage}.json"


def _now(campaign: Campaign, stage: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "request": campaign.stage(stage).request(),
        "settings": campaign.tool(stage).model_dump(mode="json", include=_SHOWN),
    }


def _last(campaign: Campaign, stage: str) -> dict[str, Any] | None:
    try:
        last = json.loads(_path(campaign, stage).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return last if isinstance(last, dict) and last.get("format") == FORMAT else None


def refuse(campaign: Campaign) -> None:
    """Raise if a stage's settings have changed since files were finished with them."""
    lines = []
    for stage in campaign.stages:
        last, now = _last(campaign, stage), _now(campaign, stage)
        if last is None or last["request"] == now["request"]:
            continue
        states = (campaign.state(file, stage) for file in campaign.files())
        if finished := sum(made_otherwise(summary.read(s), now["request"]) for s in states):
            changes = [
                f"{STAGES[stage].block}.{key} went from {last['settings'].get(key)!r} to {value!r}"
                for key, value in now["settings"].items()
                if last["settings"].get(key) != value
            ]
            what = "; ".join(changes) or f"{now['settings']['config']} has been edited"
            lines.append(
                f"{what}, and {words.count(finished, 'file')} finished {stage} before that."
            )
    if lines:
        raise SetupError("\n".join([*lines, _CHOICES]))


def remember(campaign: Campaign) -> None:
    """Take the present settings as the campaign's own."""
    for stage in campaign.stages:
        if (now := _now(campaign, stage)) != _last(campaign, stage):
            durable.write_text(_path(campaign, stage), json.dumps(now, indent=1) + "\n")
