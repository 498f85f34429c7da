"""The commands that show how a campaign stands: `status` and `log`."""

import argparse
import json

from spineboard import status
from spineboard.campaign import names
from spineboard.campaign.file_status import assessments
from spineboard.cli import _state
from spineboard.cli._arguments import argument, arguments
from spineboard.cli._progress import ProgressBar
from spineboard.core.errors import SetupError
from spineboard.status import file_detail


@argument(
    "name",
    nargs="?",
    metavar="NAME",
    completer=_state.file_names,
    help="show one file's history, across its stages",
)
@argument(
    "--format", choices=("table", "json"), default="table", help="JSON names every failed file"
)
@argument("--watch", action="store_true", help="keep a live view open")
@arguments(_state.add_argument)
def run_status(args: argparse.Namespace) -> int:
    """Say whether the campaign is running, how far it is, what it costs, and why files failed.

    It only reads, so it is safe while jobs run. Run it in the campaign's folder.

        spineboard status
        spineboard status --watch
        spineboard status run7/0001234          one file's history; a path or a file name does too
        spineboard status --format json > status.json

    Exit status, for cron:
       0  every file is finished, with or without losses
      75  work remains or no input has arrived, and no file has failed
       3  a file has failed, is stale or lacks its input
       2  the config is wrong
    """
    campaign = _state.campaign(args)
    if args.watch:
        if args.name is not None or args.format == "json":
            raise SetupError(
                "`--watch` shows the whole campaign, as text. To follow one file, use "
                "`spineboard log NAME --follow`."
            )
        from spineboard.cli._watch import watch

        return status.exit_status(watch(campaign))
    file_set, as_json = campaign.file_set(), args.format == "json"
    if args.name is not None:
        detail, exit_status = file_detail.collect(file_set, names.find(file_set, args.name))
        print(json.dumps(detail, indent=2) if as_json else file_detail.render(detail))
        return exit_status
    with ProgressBar("Reading", "files") as progress:
        files = progress.over(assessments(file_set), len(file_set.files()))
        result = status.collect(file_set, files)
    print(json.dumps(result, indent=2) if as_json else status.render(result))
    return status.exit_status(result)


@argument("name", metavar="NAME", completer=_state.file_names, help="the file")
@argument("--stage", metavar="S", completer=_state.stage_names, help="only this stage")
@argument("-f", "--follow", action="store_true", help="go on printing until the file stops")
@arguments(_state.add_argument)
def run_log(args: argparse.Namespace) -> int:
    """Print what one file's tools have printed: every attempt in order, stage by stage.

    NAME is the file's name, or the path or file name of its input or of a product.

        spineboard log run7/0001234
        spineboard log run7/0001234 --stage infer --follow
    """
    file_set = _state.file_set(args, inputs_may_be_gone=True)
    if args.stage is not None and args.stage not in file_set.stages:
        raise SetupError(
            f"there is no stage '{args.stage}'. Choose {' or '.join(file_set.stages)}."
        )
    file = names.find(file_set, args.name)
    for line in file_detail.log_lines(file_set, file, args.stage, args.follow):
        print(line)
    return 0
