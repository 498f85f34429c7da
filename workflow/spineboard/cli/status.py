"""Say whether the campaign is running, how far it is, what it costs, and why files failed.

It only reads, so it is safe while jobs run. Run it in the campaign's folder.

    spineboard status
    spineboard status --watch
    spineboard status run7/0001234          one file's story; a path or a file name does too
    spineboard status --format json > status.json

Exit status, for cron:
   0  every file is finished, with or without losses
  75  work remains or no input has arrived, and no file has failed
   3  a file has failed, is stale or lacks its input
   2  the config is wrong
"""

import argparse
import json

from spineboard import status
from spineboard.campaign import names
from spineboard.campaign.file_status import assessments
from spineboard.cli import _state
from spineboard.cli._progress import ProgressBar
from spineboard.core.errors import SetupError
from spineboard.status import file_detail


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _state.add_name(parser, nargs="?", help="tell one file's story, across its stages")
    parser.add_argument(
        "--format", choices=("table", "json"), default="table", help="JSON names every failed file"
    )
    parser.add_argument("--watch", action="store_true", help="keep a live view open")
    _state.add_argument(parser)


def run(args: argparse.Namespace) -> int:
    campaign = _state.campaign(args)
    if args.watch:
        if args.name is not None or args.format == "json":
            raise SetupError(
                "`--watch` shows the whole campaign, as text. To follow one file, use "
                "`spineboard log NAME --follow`."
            )
        from spineboard.cli._watch import watch

        return status.exit_status(watch(campaign))
    subject = campaign.subject()
    if args.name is not None:
        told, exit_status = file_detail.collect(subject, names.find(subject, args.name))
        print(json.dumps(told, indent=2) if args.format == "json" else file_detail.render(told))
        return exit_status
    with ProgressBar("Reading", "files") as progress:
        files = progress.over(assessments(subject), len(subject.files()))
        found = status.collect(subject, files_found=files)
    print(json.dumps(found, indent=2) if args.format == "json" else status.render(found))
    return status.exit_status(found)
