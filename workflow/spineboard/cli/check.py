"""Find what would stop the campaign, before anything is queued, and count the work left.

It looks for the inputs (and opens up to ten), the folders to write to, and each tool's image,
set-up script, command, config and weights. It says if a config does not fit the inputs, or if
versions, config or weights have changed since the earlier files. A note says if ND_CAFMaker could
not read the outputs, or if their catalogue metadata would lack something. Each tool is started
once, so this takes as long as their imports. Only --try needs a GPU.

    spineboard check
    spineboard check --try 8

Exit status: 0 no problems; 2 something must be fixed; 3 or 75 the trial failed.
"""

import argparse

from spineboard.cli._arguments import argument
from spineboard.cli._progress import ProgressBar
from spineboard.core.errors import SetupError


@argument(
    "--try",
    dest="trial",
    type=int,
    metavar="N",
    help="then run one input's first N events through flow2supera and SPINE, in a scratch "
    "folder, and estimate the time, memory and node-hours "
    "(on a converted file, older versions of SPINE take N batches)",
)
def run(args: argparse.Namespace) -> int:
    from spineboard.campaign.layout import CampaignLayout
    from spineboard.commands import check, trial

    if args.trial is not None and args.trial < 1:
        raise SetupError(f"--try {args.trial} would run nothing. Give 1 or more events.")
    campaign = CampaignLayout.load()
    with ProgressBar("Starting the tools", "stages") as progress:
        findings = check.check(campaign, progress.update)
    print(check.render(findings), flush=True)
    status = SetupError.exit_status if findings.problems else 0
    if len(findings.problems) > findings.of_inputs:
        if args.trial:
            print("No trial was run. Fix that first.")
        return status
    start = next((stage for stage, paths in findings.samples.items() if paths), None)
    if args.trial and start:
        with ProgressBar("Trying", "stages") as progress:
            for line in trial.try_events(campaign, findings, start, args.trial, progress.update):
                progress.clear()
                print(line, flush=True)
    elif args.trial:
        print("Nothing to try: no input with events is waiting.")
    return status
