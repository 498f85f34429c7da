"""Adopt unchecked outputs on your word. Their records keep that nothing else vouches for them.

An output that was there before spineboard is `unchecked` if nothing shows it to be right or wrong.
One that is plainly wrong, as a short one is, cannot be accepted.

    spineboard accept run7/a 'run8/*'
    spineboard accept --all --stage caf
"""

import argparse

from spineboard.campaign import names, repair
from spineboard.campaign.file_status import assessments
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.cli import _state
from spineboard.core import formatting
from spineboard.core.errors import FileError, SetupError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="a file's name, path or a glob")
    parser.add_argument("--all", action="store_true", help="every file")
    _state.add_stage(parser, help="only this stage's outputs")


def _named(campaign: CampaignLayout, texts: list[str]) -> set[InputFile]:
    patterns = names.Patterns(texts, campaign.folder)
    chosen = set(names.matching(campaign, patterns))
    return chosen | {names.find(campaign, text) for text in patterns.unused}


def run(args: argparse.Namespace) -> int:
    if bool(args.names) == args.all:
        raise SetupError("name the files to accept, or else give `--all`.")
    campaign = CampaignLayout.load()
    if args.stage:
        campaign.tool(args.stage)
    stages = [args.stage] if args.stage else campaign.stages
    chosen = _named(campaign, args.names)
    files = [
        found.file
        for found in assessments(campaign)
        if (args.all or found.file in chosen)
        and any(each.is_foreign and each.place.stage in stages for each in found.chain)
    ]
    results = [
        made for made in repair.look_after(campaign, files, stages) if made["stage"] in stages
    ]
    accepted = sum("accepted" in made for made in results)
    print(f"Accepted {formatting.count(accepted, 'output')} on your word.")
    if refused := sum(made["status"] == "failed" for made in results):
        raise FileError(f"{formatting.count(refused, 'output')} cannot be accepted, as said above.")
    return 0
