"""`status --watch`: a live view on a terminal, and elsewhere a line whenever there is news."""

import time
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from spineboard.api import Campaign
from spineboard.campaign.file_status import assessments
from spineboard.cli._progress import LINE_SECONDS
from spineboard.core import formatting
from spineboard.core.messages import printable
from spineboard.status import Status, render, text
from spineboard.status.gather import Observer

_REFRESH_SECONDS = 2.0
# Counting reads every file's state, so it gets no more than this share of the time.
_COUNTING_SHARE = 0.02
_GOING = ("running", "queued")
_COLOURS = {"paused": "yellow", "stopped": "red", "finished": "green"}
_BAR = 24
_MOST_JOBS, _MOST_CAUSES = 5, 3


def _statuses(campaign: Campaign) -> Iterator[Status]:
    """Yield the status again and again. Between two counts, only the jobs' own records are read."""
    observer, due, state = Observer(campaign.file_set()), 0.0, None
    while True:
        began = time.monotonic()
        status = None
        if began < due:
            observer.refresh()
            status = observer.observe().status
        # Only a count can tell how it has ended.
        if status is None or (status["state"] != state and status["state"] not in _GOING):
            file_set = campaign.file_set()
            observer.count(assessments(file_set), file_set)
            status = observer.observe().status
            due = began + (time.monotonic() - began) / _COUNTING_SHARE
        state = status["state"]
        yield status
        time.sleep(_REFRESH_SECONDS)


def _plain(line: str, style: str = "") -> Text:
    """Rich would read brackets in a file's name as markup."""
    return Text(printable(line), style, no_wrap=True, overflow="ellipsis")


def _bars(rows: list[tuple[str, int, int | None, str]]) -> Table:
    table = Table.grid(padding=(0, 2))
    for name, done, total, facts in rows:
        bar = ProgressBar(total or 1, done, _BAR, complete_style="cyan", finished_style="green")
        table.add_row(_plain(name), bar, _plain(facts))
    return table


def view(status: Status, height: int) -> RenderableType:
    """Draw the status, with as many running files as there is room for."""
    files, events = status["files"], status["events"]
    counts = [f"{n:,} {name.replace('_', ' ')}" for name, n in files.items() if n]
    lines = [f"{'Files':15}{', '.join(counts)}"]
    lines += [f"{'Events':15}{events['written']:,} written, {events['quarantined']:,} quarantined"]
    lines += text.cost_lines(status) + text.forecast_lines(status)
    if lost := status["losses"]:
        lines += ["", *text.describe_losses(lost)]
    if jobs := status["jobs"]:
        lines += ["", *map(text.describe_job, jobs[:_MOST_JOBS])]
        if more := len(jobs[_MOST_JOBS:]):
            lines.append(f"and {formatting.count(more, 'more job')}")
    failed = [cause for cause in status["causes"] if cause["state"] == "failed"][:_MOST_CAUSES]
    stages = [
        (name, s["done"], s["total"], text.stage_facts(s)) for name, s in status["stages"].items()
    ]
    room = max(0, height - len(lines) - len(stages) - len(failed) - 5 - bool(failed))
    running = [
        (f"{f['file']} [{f['stage']}]", f["done"], f["entries"], text.file_facts(f))
        for f in status["running"]
    ]
    colour = _COLOURS.get(status["state"], "cyan")
    parts: list[RenderableType] = [Text(printable(status["headline"]), f"bold {colour}"), ""]
    parts += [_bars(list(stages)), "", *map(_plain, lines)]
    if running:
        parts += ["", _bars(running[:room])]
    if len(running) > room:
        parts.append(_plain(f"and {formatting.count(len(running) - room, 'more running file')}"))
    if failed:
        parts.append("")
    parts += [_plain(text.cause_line(cause), "red") for cause in failed]
    if status["state"] not in _GOING:
        parts += ["", _plain("Waiting for it to start. Ctrl-C ends this view.", "dim")]
    return Group(*parts)


def watch(campaign: Campaign) -> Status:
    """Show the campaign until nothing is running or queued any more, or until Ctrl-C."""
    console, statuses = Console(), _statuses(campaign)
    status = next(statuses)
    try:
        if console.is_terminal and not console.is_dumb_terminal:
            # On a terminal it waits for a campaign that somebody is about to start.
            was_going = False
            with Live(console=console, auto_refresh=False, transient=True) as live:
                while status["state"] in _GOING or not (was_going or status["state"] == "finished"):
                    was_going |= status["state"] in _GOING
                    live.update(view(status, console.height), refresh=True)
                    status = next(statuses)
        else:
            said, said_at = None, 0.0
            while status["state"] in _GOING:
                if status["state"] != said or time.monotonic() - said_at > LINE_SECONDS:
                    now = formatting.moment(time.time())
                    print(now, printable(status["headline"]), flush=True)
                    said, said_at = status["state"], time.monotonic()
                status = next(statuses)
    except KeyboardInterrupt:
        pass
    print(render(status))
    return status
