"""The `--state` flag, which takes the place of a campaign for files run by `infer` or `convert`."""

import argparse
from pathlib import Path

from spineboard.core.errors import SetupError
from spineboard.store import summary


def add_argument(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Add the flag."""
    text = "the state folder of `infer` or `convert`, in place of ./config.yaml"
    parser.add_argument("--state", type=Path, metavar="DIR", default=default, help=text)


def root(args: argparse.Namespace) -> Path | None:
    """Return the state root that the flag names, or None for the campaign in this folder."""
    folder: Path | None = args.state
    if folder is None:
        if not (config := Path("config.yaml")).exists():
            raise SetupError(
                f"{config.absolute()} does not exist. Go to the campaign's folder, "
                "or give the state folder of `infer` or `convert` with `--state DIR`."
            )
        return None
    # Otherwise a mistyped folder would read as one in which nothing was lost.
    if not any(summary.find(folder)):
        raise SetupError(
            f"{folder} holds no state. `--state` takes the folder that `infer` or `convert` "
            "used: by default tmp/spineboard, beside the output."
        )
    return folder.absolute()
