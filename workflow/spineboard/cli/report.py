"""Write the campaign's report: one HTML file that opens without a network.

It shows progress and cost, why files stopped, crash groups with their stacks, attempts, nodes and
a picture of each quarantined event. It only reads the state, so it is safe while jobs run.

    spineboard report --output report.html
    spineboard report --output report.html --state out/tmp/spineboard
"""

import argparse
from pathlib import Path

from spineboard.cli import _state
from spineboard.cli._arguments import arguments
from spineboard.core import formatting
from spineboard.core.errors import SetupError
from spineboard.core.messages import printable
from spineboard.report.pictures import Budget


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="FILE.html",
        help="the file to write or replace (default: %(default)s)",
    )
    _state.add_argument(parser)
    parser.add_argument(
        "--picture-seconds",
        type=float,
        default=Budget().seconds,
        metavar="N",
        help="stop reading events' hits after this long; 0 reads none (default: %(default)s)",
    )


@arguments(add_arguments)
def run(args: argparse.Namespace) -> int:
    from spineboard.report import build, page

    page.check_name(args.output, "report.html")
    if not args.picture_seconds >= 0:
        raise SetupError(f"--picture-seconds is {args.picture_seconds}. Give 0 or more.")
    report = build.write(args.output, _state.file_set(args), Budget(args.picture_seconds))
    print(printable(f"{report.verdict}. The report is {args.output}"))
    if blank := [why for why in report.pictures if isinstance(why, str)]:
        print(f"No picture of {formatting.count(len(blank), 'event')}; the first: {blank[0]}.")
    return 0
