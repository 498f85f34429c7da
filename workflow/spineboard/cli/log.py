"""Print what one file's tools have printed: every attempt in order, stage by stage.

NAME is the file's name, or the path or file name of its input or of a product.

    spineboard log run7/0001234
    spineboard log run7/0001234 --stage infer --follow
"""

import argparse

from spineboard.campaign import names
from spineboard.cli import _state
from spineboard.core.errors import SetupError
from spineboard.status import logs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _state.add_name(parser, help="the file")
    _state.add_stage(parser, help="only this stage")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="go on printing until the file stops"
    )
    _state.add_argument(parser)


def run(args: argparse.Namespace) -> int:
    subject = _state.subject(args, inputs_may_be_gone=True)
    if args.stage is not None and args.stage not in subject.stages:
        raise SetupError(f"there is no stage '{args.stage}'. Choose {' or '.join(subject.stages)}.")
    for line in logs.lines(subject, names.find(subject, args.name), args.stage, args.follow):
        print(line)
    return 0
