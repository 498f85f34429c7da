"""Work with the events that keep crashing: list them, reproduce them, and fold them back.

Run it in a campaign's folder, or give the state folder of `infer` or `convert` with --state.

  spineboard quarantine list
  spineboard quarantine show e3f2a
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from spineboard.errors import SetupError
from spineboard.quarantine import listing, views
from spineboard.quarantine.listing import Row

Action = Callable[[argparse.Namespace], int]
_STATE = "the state folder of `infer` or `convert` (default: that of ./config.yaml)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--state", type=Path, metavar="DIR", help=_STATE)
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, function: Action) -> argparse.ArgumentParser:
        text = (function.__doc__ or "").replace("\n    ", "\n")
        child = actions.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        child.add_argument(
            "--state", type=Path, metavar="DIR", default=argparse.SUPPRESS, help=_STATE
        )
        child.set_defaults(action=function)
        return child

    child = action("list", _list)
    child.add_argument("--format", choices=("table", "csv", "json"), default="table")
    child.add_argument("--file", metavar="NAME", help="part of a file's name, or a glob")
    child.add_argument("--stage", choices=("convert", "infer"))
    child.add_argument("--signature", metavar="S", help="a signature, or its start")
    add = child.add_mutually_exclusive_group().add_argument
    add("--recovered", action="store_true", help="list the crashes that cost no event instead")
    add("--folded-back", action="store_true", help="list the events that passed a retry instead")

    child = action("show", _show)
    child.add_argument("id", metavar="ID", help="an id from `list`, or its start")
    child.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    action: Action = args.action
    return action(args)


def _root(args: argparse.Namespace) -> Path:
    if args.state is None:
        from spineboard.campaign.layout import Campaign

        if not Path("config.yaml").exists():
            raise SetupError(
                f"{Path('config.yaml').absolute()} does not exist. Go to the campaign's folder, "
                "or give the state folder of `infer` or `convert` with `--state DIR`."
            )
        return Campaign.load().state_root
    if not args.state.is_dir():
        raise SetupError(
            f"{args.state} is not a folder. `--state` takes the one that `infer` or `convert` "
            "used: by default tmp/spineboard, beside the output."
        )
    return Path(args.state).absolute()


def _print_data(rows: list[Row], columns: Sequence[str], form: str) -> None:
    if form == "json":
        print(json.dumps(rows, indent=2))
    else:
        print(views.as_csv(rows, columns), end="")


def _list(args: argparse.Namespace) -> int:
    """List the quarantined events, grouped by signature.

    spineboard quarantine list --stage infer --format csv > lost.csv
    """
    read, columns, what = listing.events, listing.EVENT_COLUMNS, "quarantined events"
    if args.recovered:
        read, columns, what = listing.recovered_crashes, listing.CRASH_COLUMNS, "recovered crashes"
    elif args.folded_back:
        read, what = listing.folded_back, "folded-back events"
    everything = read(_root(args))
    rows = listing.matching(everything, args.file, args.stage, args.signature)
    if args.format != "table":
        _print_data(rows, columns, args.format)
    elif rows:
        print(views.table(rows))
    else:
        print(f"No {what}" + f" match, of {len(everything):,}" * bool(everything) + ".")
    return 0


def _show(args: argparse.Namespace) -> int:
    """Show all that is known of one event, or of one recovered crash.

    spineboard quarantine show e3f2a
    """
    row = listing.find(_root(args), args.id)
    print(json.dumps(row, indent=2) if args.format == "json" else views.details(row))
    return 0
