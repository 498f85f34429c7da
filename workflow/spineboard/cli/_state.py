"""The `--state` flag, which takes the place of a campaign for files run one by one."""

import argparse
from pathlib import Path

from spineboard.api import Campaign
from spineboard.api.campaign import open_state
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import FILE_NAME
from spineboard.core.errors import SetupError, SpineboardError


def add_argument(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Add the flag."""
    text = "the state folder of a stage's own command, in place of ./config.yaml"
    parser.add_argument("--state", type=Path, metavar="DIR", default=default, help=text)


def file_names(**_: object) -> list[str]:
    """Offer the campaign's files to the shell's Tab."""
    try:
        return [file.name for file in CampaignLayout.load().files()]
    except (SpineboardError, OSError):
        return []


def stage_names(**_: object) -> list[str]:
    """Offer the campaign's stages to the shell's Tab."""
    try:
        return list(CampaignLayout.load().stages)
    except (SpineboardError, OSError):
        return []


def campaign(args: argparse.Namespace) -> Campaign:
    """Return the state that the flag names, or else the campaign in this folder."""
    return open_state(args.state) if args.state else campaign_here()


def campaign_here() -> Campaign:
    """Return the campaign in this folder."""
    if not (config := Path(FILE_NAME)).exists():
        raise SetupError(
            f"{config.absolute()} does not exist. Go to the campaign's folder, make one with "
            "`spineboard init DIR`, or give the state folder of a stage's own command with "
            "`--state DIR`."
        )
    return Campaign(Path.cwd())


def file_set(args: argparse.Namespace, inputs_may_be_gone: bool = False) -> FileSet:
    """Return the files and stages of `campaign`, as they are now."""
    return campaign(args).file_set(inputs_may_be_gone)
