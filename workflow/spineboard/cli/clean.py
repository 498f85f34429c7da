"""Free the state of finished files. Safe while jobs run.

Outputs, summaries and the logs of crashes always stay, so `status`, `verify` and `report` go on
working. A file that is unfinished, or has a quarantined event, keeps everything.

    spineboard clean --intermediates --dry-run
"""

import argparse

from spineboard.campaign.layout import CampaignLayout
from spineboard.cli._progress import ProgressBar
from spineboard.commands.clean import clean
from spineboard.core import formatting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--intermediates",
        action="store_true",
        help="also delete their LArCV files, unless adopted, read by an added stage, or their flow "
        "file is gone",
    )
    parser.add_argument("-n", "--dry-run", action="store_true", help="only list what would go")


def run(args: argparse.Namespace) -> int:
    with ProgressBar("Cleaning", "files") as progress:
        done = clean(CampaignLayout.load(), args.intermediates, args.dry_run, progress.update)
    if args.dry_run:
        for path in done.paths:
            print(path)
    verb = "Would free" if args.dry_run else "Freed"
    print(f"{verb} {done.size / 1e6:,.1f} MB from {formatting.count(done.files, 'finished file')}.")
    for number, why in (
        (done.with_losses, "with quarantined events"),
        (done.unfinished, "unfinished or in use"),
        (done.changed, "stale (see `spineboard status`)"),
    ):
        if number:
            print(f"Left alone: {formatting.count(number, 'file')} {why}.")
    return 0
