"""The `--state` flag, which takes the place of a campaign for files run one by one."""

import argparse
from pathlib import Path

from spineboard.campaign.bare_state import BareState
from spineboard.campaign.layout import Campaign
from spineboard.campaign.subject import Subject
from spineboard.core.errors import SetupError


def add_argument(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Add the flag."""
    text = "the state folder of a stage's own command, in place of ./config.yaml"
    parser.add_argument("--state", type=Path, metavar="DIR", default=default, help=text)


def subject(args: argparse.Namespace, inputs_may_be_gone: bool = False) -> Subject:
    """Return the state that the flag names, or else the campaign in this folder."""
    if args.state:
        return BareState(args.state)
    if not (config := Path("config.yaml")).exists():
        raise SetupError(
            f"{config.absolute()} does not exist. Go to the campaign's folder, "
            "or give the state folder of a stage's own command with `--state DIR`."
        )
    campaign = Campaign.load()
    campaign.inputs_may_be_gone = inputs_may_be_gone
    return campaign
