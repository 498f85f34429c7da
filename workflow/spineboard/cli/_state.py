"""The `--state` flag, which takes the place of a campaign for files run one by one."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from spineboard.api import Campaign
from spineboard.api.campaign import open_state
from spineboard.campaign.file_set import FileSet
from spineboard.config import FILE_NAME
from spineboard.core.errors import SetupError, SpineboardError


def add_argument(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Add the flag."""
    text = "the state folder of a stage's own command, in place of ./config.yaml"
    parser.add_argument("--state", type=Path, metavar="DIR", default=default, help=text)


def _completes(action: argparse.Action, offer: Callable[[FileSet], Iterable[str]]) -> None:
    def complete(**_: object) -> list[str]:
        try:
            return list(offer(Campaign(Path.cwd()).subject()))
        except (SpineboardError, OSError):
            return []

    action.completer = complete  # type: ignore[attr-defined]


def add_name(parser: argparse.ArgumentParser, **options: Any) -> None:
    """Add the argument NAME, which the shell completes from the campaign's files."""
    action = parser.add_argument("name", metavar="NAME", **options)
    _completes(action, lambda files: (file.name for file in files.files()))


def add_stage(parser: argparse.ArgumentParser, **options: Any) -> None:
    """Add the flag `--stage`, which the shell completes from the campaign's stages."""
    _completes(parser.add_argument("--stage", metavar="S", **options), lambda files: files.stages)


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


def subject(args: argparse.Namespace, inputs_may_be_gone: bool = False) -> FileSet:
    """Return the files and stages of `campaign`, as they are now."""
    return campaign(args).subject(inputs_may_be_gone)
