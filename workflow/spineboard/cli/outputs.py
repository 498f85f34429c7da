"""The commands that look after finished outputs: `verify`, `accept` and `clean`."""

import argparse
import contextlib

from spineboard.campaign import names, repair
from spineboard.campaign.file_status import assessments
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.cli import _state
from spineboard.cli._arguments import argument, arguments
from spineboard.cli._progress import ProgressBar
from spineboard.commands import verify
from spineboard.commands.clean import clean
from spineboard.core import formatting
from spineboard.core.errors import FileError, SetupError, TryAgain

_UNFINISHED_SHOWN = 10


def _named(campaign: CampaignLayout, texts: list[str]) -> set[InputFile]:
    patterns = names.Patterns(texts, campaign.folder)
    chosen = set(names.matching(campaign, patterns))
    return chosen | {names.find(campaign, text) for text in patterns.unused}


@arguments(_state.add_argument)
def run_verify(args: argparse.Namespace) -> int:
    """Check that every event is accounted for, once, and that every output reads back.

    At each stage, entries = written + dropped + quarantined. The sums are checked against the files
    themselves: checksums, event counts, trigger ids in order, SPINE's index, and the record inside
    each output. Every output is read in full, so this takes about as long as copying them.
    Up to eight processes share the files. Progress is shown on standard error.

        spineboard verify
        spineboard verify --state tmp/spineboard

    Exit status: 0 all is well; 3 something is wrong; 75 nothing is wrong, but files are unfinished.
    """
    verdicts, unfinished, file_set = [], 0, _state.file_set(args)
    with (
        ProgressBar("Verifying", "files") as progress,
        contextlib.closing(verify.verdicts(file_set, progress.update)) as results,
    ):
        for verdict in results:
            verdicts.append(verdict)
            unfinished += bool(verdict.unfinished)
            if verdict.problems or (verdict.unfinished and unfinished <= _UNFINISHED_SHOWN):
                progress.clear()
                print(*verify.describe(verdict), sep="\n", flush=True)
    if not verdicts:
        raise SetupError("no file matches `inputs`. Check the config.")
    print(verify.conclude(verdicts, file_set))
    if any(verdict.problems for verdict in verdicts):
        return FileError.exit_status
    return TryAgain.exit_status if unfinished else 0


@argument("names", nargs="*", metavar="NAME", help="a file's name, path or a glob")
@argument("--all", action="store_true", help="every file")
@argument("--stage", metavar="S", completer=_state.stage_names, help="only this stage's outputs")
def run_accept(args: argparse.Namespace) -> int:
    """Adopt unchecked outputs on your word. Their records keep that nothing else vouches for them.

    An output that was there before spineboard is `unchecked` if nothing shows it to be right or
    wrong. One that is plainly wrong, as a short one is, cannot be accepted.

        spineboard accept run7/a 'run8/*'
        spineboard accept --all --stage caf
    """
    if bool(args.names) == args.all:
        raise SetupError("name the files to accept, or else give `--all`.")
    campaign = CampaignLayout.load()
    if args.stage:
        campaign.tool(args.stage)
    stages = [args.stage] if args.stage else campaign.stages
    chosen = _named(campaign, args.names)
    files = [
        file.file
        for file in assessments(campaign)
        if (args.all or file.file in chosen)
        and any(step.is_foreign and step.paths.stage in stages for step in file.chain)
    ]
    results = [
        summary
        for summary in repair.repair_and_adopt(campaign, files, stages)
        if summary["stage"] in stages
    ]
    accepted = sum("accepted" in summary for summary in results)
    print(f"Accepted {formatting.count(accepted, 'output')} on your word.")
    if refused := sum(summary["status"] == "failed" for summary in results):
        raise FileError(f"{formatting.count(refused, 'output')} cannot be accepted, as said above.")
    return 0


@argument(
    "--intermediates",
    action="store_true",
    help="also delete their LArCV files, unless adopted, read by an added stage, or their "
    "flow file is gone",
)
@argument("-n", "--dry-run", action="store_true", help="only list what would go")
def run_clean(args: argparse.Namespace) -> int:
    """Free the state of finished files. Safe while jobs run.

    Outputs, summaries and the logs of crashes always stay, so `status`, `verify` and `report` go on
    working. A file that is unfinished, or has a quarantined event, keeps everything.

        spineboard clean --intermediates --dry-run
    """
    with ProgressBar("Cleaning", "files") as progress:
        done = clean(CampaignLayout.load(), args.intermediates, args.dry_run, progress.update)
    if args.dry_run:
        for path in done.paths:
            print(path)
    verb = "Would free" if args.dry_run else "Freed"
    files = formatting.count(done.files, "finished file")
    print(f"{verb} {done.size / 1e6:,.1f} MB from {files}.")
    for number, why in (
        (done.with_losses, "with quarantined events"),
        (done.unfinished, "unfinished or in use"),
        (done.changed, "stale (see `spineboard status`)"),
    ):
        if number:
            print(f"Left alone: {formatting.count(number, 'file')} {why}.")
    return 0
