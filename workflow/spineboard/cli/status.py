"""Count the campaign's files and events, and say why files failed. Safe while jobs run.

Each file is counted once. Run it in the campaign's folder.

    spineboard status
    spineboard status --format json > status.json

Exit status, for cron:
   0  every file is finished, with or without losses
  75  work remains or no input has arrived, and no file has failed
   3  a file has failed, is stale or lacks its input
   2  the config is wrong
"""

import argparse
import json

from spineboard.campaign import status
from spineboard.campaign.layout import Campaign


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=("table", "json"), default="table", help="JSON names every failed file"
    )


def run(args: argparse.Namespace) -> int:
    found = status.collect(Campaign.load())
    print(json.dumps(found, indent=2) if args.format == "json" else status.render(found))
    return status.exit_status(found)
