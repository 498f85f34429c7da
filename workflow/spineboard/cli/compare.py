"""Compare two sets of SPINE outputs, event by event, and say what changed.

Each side is a campaign's folder, a folder of outputs, or one SPINE file. Both are only read.

    spineboard compare v1 v2
    spineboard compare v1 v2 --output changes.html     with distributions and pictures
    spineboard compare v1 v2 --rerun v1_again          judge by the noise of a second run
    spineboard compare old.hdf5 new.hdf5 --format json

Exit status:
  0  identical, or the same within noise
  1  different
  2  not comparable, in whole or in part
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from spineboard.cli._arguments import argument
from spineboard.cli._progress import ProgressBar
from spineboard.core.messages import printable
from spineboard.report import comparison_text


@argument("old", type=Path, metavar="OLD", help="what was made before")
@argument("new", type=Path, metavar="NEW", help="what is to be judged")
@argument(
    "--rerun",
    type=Path,
    metavar="PATH",
    help="a second run of OLD's settings, whose differences from OLD count as noise",
)
@argument("--format", choices=("text", "json"), default="text", help="JSON has every quantity")
@argument("--output", type=Path, metavar="PAGE.html", help="also write the comparison as a page")
def run(args: argparse.Namespace) -> int:
    from spineboard.comparison.engine import compare
    from spineboard.report import comparison_page

    if args.output:
        comparison_page.check_target(args.output)
    with ProgressBar("Comparing", "files") as progress:
        result = compare(args.old, args.new, rerun=args.rerun, progress=progress.update)
    # The answer comes first, so that a full disk does not cost it.
    if args.format == "json":
        print(json.dumps(dataclasses.asdict(result), indent=2))
    else:
        print(comparison_text.render(result))
    if args.output:
        comparison_page.write(args.output, result)
        stream = sys.stderr if args.format == "json" else sys.stdout
        print(printable(f"The page is {args.output}"), file=stream)
    return result.exit_status
