"""Work with the events that keep crashing: list, reproduce, reduce and fold them back.

Run it in a campaign's folder, or give the state folder of `infer` or `convert` with --state.

  spineboard quarantine list
  spineboard quarantine show q3f2a
  spineboard quarantine export q3f2a bug-report
  spineboard quarantine reduce q3f2a small-bug
  spineboard quarantine retry --all
  spineboard quarantine veto > veto.csv
"""

import argparse
import contextlib
import functools
import json
import logging
import shlex
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.suggest import Commands, Step
from spineboard.cli import _state
from spineboard.cli._arguments import Command, arguments
from spineboard.cli._progress import ticking
from spineboard.core import formatting
from spineboard.core.errors import Interrupted, SetupError, SpineboardError
from spineboard.core.messages import printable
from spineboard.node.stop_request import StopRequest, stop_on_signals
from spineboard.quarantine import advice, dry_run, listing, outcomes, reductions, retry, views
from spineboard.quarantine.retry import RetryRequest
from spineboard.quarantine.rows import Crash, Event, Row, Vetoed, columns
from spineboard.quarantine.script import anchored
from spineboard.stages import STAGES

logger = logging.getLogger(__name__)

_MOST_REFUSED = 10

# Each flag's stage, and its key in that stage's block of the config.
_COMMANDS = {
    kind.block if key == "command" else key: (name, key)
    for name, kind in STAGES.items()
    for key in kind.commands
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _state.add_argument(parser)
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, function: Command, *formats: str) -> argparse.ArgumentParser:
        text = (function.__doc__ or "").replace("\n    ", "\n")
        child = actions.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        _state.add_argument(child, default=argparse.SUPPRESS)
        child.set_defaults(action=function)
        if formats:
            child.add_argument("--format", choices=formats, default=formats[0])
        return child

    child = action("list", _list, "table", "csv", "json")
    _add_filters(child)
    add = child.add_mutually_exclusive_group().add_argument
    add("--recovered", action="store_true", help="list the crashes that cost no event instead")
    add("--folded-back", action="store_true", help="list the events that passed a retry instead")

    child = action("show", _show, "text", "json")
    child.add_argument("id", metavar="ID", help="an id from `list`, or its start")
    text = "also the frames of Python, torch, the system and spineboard's shim"
    child.add_argument("--all-frames", action="store_true", help=text)

    child = action("export", _export)
    child.add_argument("id", metavar="ID", help="an id from `list`, or its start")
    child.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    child.add_argument("--no-run", action="store_true", help="do not try run.sh here")

    add = action("reduce", _reduce, "text", "json").add_argument
    add("id", metavar="ID", help="an id from `list`, or its start")
    add("folder", type=Path, metavar="DIR", help="a new or empty folder")
    text = "start no trial after this long (default: %(default)s)"
    add("--budget", type=_at_least_one, default=1800, metavar="SECONDS", help=text)
    text = "how often hits must pass to be cleared (default: 1, or more if the crash proves flaky)"
    add("--repeats", type=_at_least_one, default=1, metavar="N", help=text)

    child = action("retry", _retry, "text", "json")
    add = child.add_argument
    add("ids", nargs="*", metavar="ID", help="ids from `list`, or their starts")
    add("--all", action="store_true", help="every quarantined event")
    _add_filters(child)
    add("--dry-run", action="store_true", help="say which would be cured, and change nothing")
    add("--profile", metavar="NAME", help="run as jobs under this Snakemake profile, such as nersc")
    add = child.add_argument_group("in place of the settings of the last run").add_argument
    for flag, (stage, key) in _COMMANDS.items():
        add(f"--{flag}", metavar="CMD", help=f"`{key}` of the {stage} stage")
    add("--config", metavar="CFG", help="the config, for the stage of the chosen events")
    add("--setup", type=Path, metavar="SCRIPT", help="a script to source, for that stage")

    action("veto", _veto, "csv", "json")


def _add_filters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--signature", metavar="S", help="a signature, or its start")
    parser.add_argument("--file", metavar="NAME", help="a file's name or path, a part, or a glob")
    parser.add_argument("--stage", metavar="NAME", help="one of the campaign's stages")


def _at_least_one(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, from 1")
    return int(text)


@arguments(add_arguments)
def run(args: argparse.Namespace) -> int:
    action: Command = args.action
    return action(args)


def _print_data(rows: Sequence[Row | Vetoed], fields: Sequence[str], form: str) -> None:
    if form == "json":
        print(json.dumps([vars(row) for row in rows], indent=2))
    else:
        print(views.as_csv(rows, fields), end="")


def _list(args: argparse.Namespace) -> int:
    """List the quarantined events, grouped by signature.

    spineboard quarantine list --stage infer --format csv > lost.csv
    """
    campaign = _state.campaign(args)
    read: Callable[..., Sequence[Row]]
    read, fields, what = campaign.quarantined, columns(Event), "quarantined events"
    if args.recovered:
        read, fields, what = campaign.recovered, columns(Crash), "recovered crashes"
    elif args.folded_back:
        read, what = campaign.folded_back, "folded-back events"
    filters = {"file": args.file, "stage": args.stage, "signature": args.signature}
    rows = read(**filters)
    if args.format != "table":
        _print_data(rows, fields, args.format)
    elif rows:
        print(views.table(rows))
    else:
        total = len(read()) if any(filters.values()) else 0
        print(f"No {what} match, of {total:,}." if total else f"No {what}.")
    return 0


def _show(args: argparse.Namespace) -> int:
    """Show one event or recovered crash: its cause, the evidence, and what to do next.

    spineboard quarantine show q3f2a
    """
    file_set = _state.file_set(args, inputs_may_be_gone=True)
    row, file = listing.find(file_set, args.id)
    if args.format == "json":
        print(json.dumps(vars(row), indent=2))
        return 0
    commands, reduced = Commands(file_set), reductions.load(row)
    steps = advice.next_steps(file_set, commands, row, file, reduced)
    if (row.python_stack or row.native_frames) and not args.all_frames:
        command = commands.spineboard("quarantine", "show", row.id, "--all-frames")
        steps.append(Step("See every frame", command))
    print(views.details(row, all_frames=args.all_frames, reduced=reduced, steps=steps))
    return 0


@contextlib.contextmanager
def _clock(doing: str, seconds: int) -> Iterator[None]:
    """Show the time that is spent. A kill ends the block as Ctrl-C does, so that it tidies up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        # `nohup` ignores SIGHUP on purpose.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    began = time.monotonic()

    def spent() -> tuple[int, int]:
        # The last trial, and the bundle's own run, go on past the limit.
        return min(int(time.monotonic() - began), seconds), seconds

    with ticking(doing, "seconds allowed", spent):
        yield


def _print_bundle(args: argparse.Namespace, verdict: str) -> None:
    from spineboard.quarantine.bundle import REPORT

    print(printable(verdict))
    print(printable(f"Wrote {args.folder}. Its {REPORT} is ready for a bug report."))


def _export(args: argparse.Namespace) -> int:
    """Write a small folder that reproduces a crash without the campaign, and try it.

    It holds the input, the config, the log, a bug report, and run.sh, which fails while the bug
    lives. The id of a recovered crash gives the whole batch.

      spineboard quarantine export q3f2a bug-report
    """
    from spineboard.quarantine import bundle

    context = bundle.locate(_state.file_set(args, inputs_may_be_gone=True), args.id)
    with _clock("Exporting", context.seconds):
        check = bundle.export(context, args.folder, run=not args.no_run)
    _print_bundle(args, check.verdict)
    return 0


def _reduce(args: argparse.Namespace) -> int:
    """Cut a crash down to the fewest hits that give it, and write a bundle of those.

    It runs the tool here, some 25 times for one guilty hit, so use a node like the campaign's.
    The bundle is like export's, with the hits as CSV and in a picture. If the budget is spent, it
    holds the fewest hits so far. Whatever stops the search, the same command goes on with it.

      spineboard quarantine reduce q3f2a small-bug

    Exit status: 0 the bundle is written; 3 the crash does not happen here; 2 or 75 as for `infer`.
    """
    from spineboard.quarantine import reduce

    file_set = _state.file_set(args, inputs_may_be_gone=True)
    with _clock("Reducing", args.budget):
        result = reduce.reduce(file_set, args.id, args.folder, args.budget, args.repeats)
    if args.format == "json":
        print(json.dumps(result.as_json(), indent=2))
    else:
        print(*map(printable, reduce.findings(result.record, result.hits)), "", sep="\n")
        _print_bundle(args, result.check.verdict)
    if not result.record["finished"]:
        logger.warning("spineboard: the budget is spent. The same command goes on from here.")
    return 0


def _changes(
    args: argparse.Namespace, requests: Sequence[RetryRequest]
) -> dict[str, dict[str, Any]]:
    """Return the flags that change each stage's block of the config."""
    changes: dict[str, dict[str, Any]] = defaultdict(dict)
    for flag, (stage, key) in _COMMANDS.items():
        if (command := getattr(args, flag)) is not None:
            try:
                changes[stage][key] = shlex.join(anchored(command, Path.cwd()))
            except ValueError as error:
                raise SetupError(f"--{flag}: {error}. Fix the quotes.") from None
    for key in ("config", "setup"):
        if (value := getattr(args, key)) is None:
            continue
        stages = {event.stage for request in requests for event in request.events}
        if len(stages) > 1:
            raise SetupError(f"--{key} is for one stage, and several have events. Add `--stage`.")
        # A config may also be a name that only the tool can resolve.
        path = Path(value).absolute()
        changes[stages.pop()][key] = str(path) if key == "setup" or path.is_file() else value
    return dict(changes)


def _run_requests(
    args: argparse.Namespace, file_set: FileSet, requests: Sequence[RetryRequest], stop: StopRequest
) -> list[SpineboardError]:
    if not requests:
        return []
    with ticking("Retrying", "files", retry.progress(requests)):
        return retry.run(file_set, _changes(args, requests), requests, args.profile, stop)


def _try_on_a_copy(
    args: argparse.Namespace, file_set: FileSet, requests: Sequence[RetryRequest]
) -> tuple[outcomes.RetryResult, list[SpineboardError]]:
    # From here on a signal lets the copy be deleted.
    stop = stop_on_signals()
    with dry_run.scratch_copy(file_set, requests, for_jobs=bool(args.profile)) as copy:
        requests = dry_run.fill(copy, requests)
        errors = _run_requests(args, copy, requests, stop)
        if stop.is_set():
            errors = [Interrupted("the dry run was stopped, and keeps nothing. Start it again.")]
        return outcomes.foretell(copy, requests), dry_run.outlasting(copy, errors)


def _retry(args: argparse.Namespace) -> int:
    """Run quarantined events again after a fix, and fold back those that pass.

    Only the chosen events and their escorts run. A campaign uses config.yaml as it is now, and
    --state the settings of the last run. If it is interrupted, the same command finishes it.

      spineboard quarantine retry --all
      spineboard quarantine retry --signature s539f --profile nersc
      spineboard quarantine retry --all --dry-run --config new_weights.yaml
      spineboard quarantine retry q3f2a --state tmp/spineboard --spine 'python3 fixed/run.py'

    In a campaign that reuses another, --dry-run also tries the events that the old one lost at
    stages which have yet to run here.

    Exit status: 0 every event was tried, even if some still fail; 3 if a chosen event's file is
    held, and so has no output to fold it into; otherwise as for `infer`.
    """
    if sum(map(bool, (args.ids, args.all, args.signature))) != 1:
        raise SetupError(
            "choose the events with one of: ids, `--signature S`, `--all`. "
            "`--file` and `--stage` only narrow that choice."
        )
    file_set = _state.file_set(args, inputs_may_be_gone=True)
    chosen = listing.Filter(file_set, args.file, args.stage, args.signature)
    lost_before = functools.partial(dry_run.lost_before, file_set) if args.dry_run else None
    requests, already_folded, refused = retry.choose(file_set, args.ids, chosen, lost_before)
    for id_ in already_folded:
        logger.warning(f"{id_} was folded back already.")
    if not (requests or already_folded or refused):
        logger.warning("No quarantined event to retry.")
    if args.dry_run and requests:
        result, errors = _try_on_a_copy(args, file_set, requests)
    else:
        errors = _run_requests(args, file_set, requests, stop_on_signals())
        result = outcomes.conclude(file_set, requests)
    if args.format == "json":
        events = [event._asdict() for event in result.events]
        changed = [output._asdict() for output in result.changed]
        print(json.dumps({"events": events, "changed": changed, "dry_run": args.dry_run}, indent=2))
    else:
        describe = views.dry_run_result if args.dry_run else views.retry_result
        print(*describe(result), sep="\n")
    sys.stdout.flush()
    result.remove_requests(errors)
    for error in errors + refused[:_MOST_REFUSED]:
        logger.warning(f"spineboard: {error}")
    if more := len(refused[_MOST_REFUSED:]):
        others = formatting.count(more, "other file")
        logger.warning(
            f"spineboard: so it is with {others}. `spineboard status` says how to go on."
        )
    return result.exit_status(errors + refused)


def _veto(args: argparse.Namespace) -> int:
    """List the triggers that the outputs lack, for analysts to veto.

    A spill with no SPINE content can keep its exposure in a CAF. Rows that flow2supera drops on
    purpose are not listed.

      spineboard quarantine veto > veto.csv
    """
    _print_data(_state.campaign(args).veto(), columns(Vetoed), args.format)
    return 0
