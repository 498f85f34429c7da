"""A comparison in words: the text of `spineboard compare`, whose sentences its page shows too."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tabulate import tabulate

from spineboard.comparison.result import (
    ChangedEvent,
    Comparison,
    FieldChange,
    LeftOut,
    LoneEvent,
    Reason,
)
from spineboard.core import formatting
from spineboard.core.messages import printable
from spineboard.report.quantity_text import change, event_means, means, quantity_name, shift

WIDTH = 80
_MOST_LINES, _MOST_QUANTITIES, _MOST_EVENTS = 5, 8, 3

_VERDICTS = {
    "identical": "Identical",
    "equivalent": "The same within noise",
    "different": "Different",
    "not_comparable": "Not comparable",
}
_SIDES = {"old": "old", "new": "new", "both": "both sides", "rerun": "the rerun"}
_WHY_LEFT_OUT = {
    "damaged": "damaged",
    "failed": "failed",
    "stale": "stale or unchecked",
    "unmatched": "with no match on the other side",
    "no_identity": "with no way to pair the events",
    "unfinished": "not made yet",
}
_FIELD_CHANGES = {
    "incomparable": "not compared",
    "went": "went",
    "came": "came",
    "type": "changed type",
    "renumbered": "renumbered",
}


class Group(NamedTuple):
    """Files or events that have one thing to be said of them, and a line for each."""

    title: str
    members: list[str]


def _crashes(number: int, kind: str) -> str:
    return f"{number:,} {kind} {'crash' if number == 1 else 'crashes'}"


def unexplained(result: Comparison) -> tuple[int, int]:
    """Count the events that only old has, and only new, although no crash took them."""
    events = result.events
    return events.only_old - len(result.broken), events.only_new - len(result.fixed)


def _reason(result: Comparison, reason: Reason) -> str:
    match reason:
        case "broken":
            return _crashes(len(result.broken), "new")
        case "fixed":
            return _crashes(len(result.fixed), "fixed")
        case "only_old":
            return f"{formatting.count(unexplained(result)[0], 'event')} only in old"
        case "only_new":
            return f"{formatting.count(unexplained(result)[1], 'event')} only in new"
        case "fields":
            counts = Counter(field.change for field in _worst_first(result.fields))
            return ", ".join(
                f"{formatting.count(number, 'field')} {_FIELD_CHANGES[kind]}"
                for kind, number in counts.items()
                if kind not in ("type", "renumbered")
            )
        case "quantities":
            first, *others = (quantity for quantity in result.quantities if quantity.changed)
            more = f" and {len(others):,} more" if others else ""
            return f"{first.name} ({change(first)}){more}"


def headline(result: Comparison) -> str:
    """Return the verdict with its reasons, and with any file that it should have covered."""
    events, verdict = result.events, _VERDICTS[result.verdict]
    facts = [_reason(result, reason) for reason in result.reasons]
    if not events.paired:
        facts.append("no event was paired")
    if files := {row.file for row in result.left_out if row.why != "unfinished"}:
        facts.append(f"{formatting.count(len(files), 'file')} left out")
    if not facts:
        facts.append(formatting.count(events.paired, "paired event"))
    if same := result.same_files:
        whom = "itself" if same == 1 else "themselves"
        facts.append(f"{formatting.count(same, 'file')} compared with {whom}")
    if not files and result.files.compared < result.files.total:
        # Whatever is left out here is unfinished. With none, one file was picked from a folder.
        so_far = " so far" if result.left_out else ""
        facts.append(f"only {result.files.compared:,} of {result.files.total:,} files{so_far}")
    return f"{verdict}: {'; '.join(facts)}"


def scope(result: Comparison) -> str:
    """Say what was compared, and how the paired events came out."""
    events, files = result.events, result.files
    compared = f"Compared {files.compared:,} of {formatting.count(files.total, 'file')}"
    if not events.paired:
        return f"{compared}."
    if result.paired_verdict == "identical":
        outcome = "identical"
    elif result.paired_verdict == "equivalent":
        outcome = f"the same within noise ({events.changed:,} not exactly)"
    elif result.paired_verdict == "different":
        outcome = f"{events.beyond_noise:,} changed notably"
    else:
        outcome = "nothing to compare"
    if "fields" in result.reasons:
        outcome += " in the shared fields"
    return f"{compared}. {formatting.count(events.paired, 'paired event')}: {outcome}."


def noise(result: Comparison) -> str:
    """Say what set the floors under which a change is noise."""
    if result.rerun:
        return f"Noise was measured on {result.rerun}."
    return "Noise is judged by the default floors; `--rerun` measures it."


def left_out(rows: Iterable[LeftOut]) -> list[Group]:
    """Group the files that were not compared, the worst first."""
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: list(_WHY_LEFT_OUT).index(row.why)):
        groups[row.side, row.why].append(f"{row.file}: {row.detail}" if row.detail else row.file)
    return [
        Group(
            f"{formatting.count(len(files), 'file')} of {_SIDES[side]}, {_WHY_LEFT_OUT[why]}", files
        )
        for (side, why), files in groups.items()
    ]


def event_name(event: LoneEvent | ChangedEvent) -> str:
    """Name an event by its file and its trigger, or by what else is known."""
    if event.trigger_id is not None:
        return f"{event.file} trigger {event.trigger_id}"
    if event.event is not None:
        return f"{event.file} event {event.event}"
    return f"{event.file} entry {event.entry if isinstance(event, LoneEvent) else event.new.entry}"


def crash_groups(events: Iterable[LoneEvent]) -> list[Group]:
    """Group lost events by their bug, the commonest first."""
    groups = defaultdict(list)
    for event in events:
        groups[event.stage, event.signature].append(event)
    return [
        Group(
            f"{formatting.count(len(own), 'event')} at {stage}: {own[0].headline or signature}",
            [event_name(event) + (f" ({event.id})" if event.id else "") for event in own],
        )
        for (stage, signature), own in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]


def _worst_first(fields: Iterable[FieldChange]) -> list[FieldChange]:
    return sorted(fields, key=lambda field: list(_FIELD_CHANGES).index(field.change))


def field_groups(result: Comparison) -> list[Group]:
    """Group the fields by what happened to them."""
    groups = defaultdict(list)
    for field in _worst_first(result.fields):
        title = _FIELD_CHANGES[field.change]
        if field.old_type and field.new_type:
            title += f" ({field.old_type} to {field.new_type})"
        if field.files < result.files.compared:
            title += f" in {formatting.count(field.files, 'file')}"
        groups[title].append(field.name)
    return [Group(title, names) for title, names in groups.items()]


def _seconds(number: float) -> str:
    return f"{number:.3g} s" if number < 100 else formatting.duration(number)


def costs(result: Comparison) -> list[list[str]]:
    """Return rows of what, old, new and the change, for each event."""
    old, new = result.old, result.new
    seconds = old.seconds_per_event, new.seconds_per_event
    rows = []
    for name, (before, after), show in (
        ("Time, with start-up and crashes", seconds, _seconds),
        ("Size", (old.bytes_per_event, new.bytes_per_event), formatting.size),
    ):
        cells = ["not known" if value is None else show(value) for value in (before, after)]
        rows.append([name, *cells, shift(after / before - 1) if before and after else ""])
    return rows


def _wrapped(text: str, indent: int = 0) -> list[str]:
    """Fit a sentence to the width. A path stays whole, so that it can be copied."""
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _first(texts: Sequence[str], indent: int, most: int = _MOST_LINES) -> list[str]:
    more = [f"and {len(texts) - most:,} more"] if len(texts) > most else []
    return [line for text in [*texts[:most], *more] for line in _wrapped(text, indent)]


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *lines] if lines else []


def _groups(groups: list[Group], most: int) -> list[str]:
    lines = []
    for group in groups[:most]:
        lines += _wrapped(group.title, 2) + _first(group.members, 4, _MOST_EVENTS)
    if len(groups) > most:
        lines.append(f"  and {formatting.count(len(groups) - most, 'more kind')}")
    return lines


def _table(title: str, rows: list[list[str]]) -> list[str]:
    """Lay out rows of a name, old, new and the change. A long name goes on over lines."""
    rows = [[title, "old", "new", "change"], *([f"  {name}", *rest] for name, *rest in rows)]
    room = WIDTH - sum(2 + max(map(len, column)) for column in list(zip(*rows, strict=True))[1:])
    lines = []
    for name, *cells in rows:
        first, *more = textwrap.wrap(printable(name), room, subsequent_indent="    ", max_lines=3)
        lines += [[first, *cells], *([piece] for piece in more)]
    table = tabulate(
        lines,
        tablefmt="plain",
        colalign=("left", "right", "right", "left"),
        disable_numparse=True,
        preserve_whitespace=True,
    )
    return ["", *table.splitlines()]


def _quantities(result: Comparison) -> list[str]:
    changed = [quantity for quantity in result.quantities if quantity.changed]
    if not changed:
        return []
    rows = [[quantity_name(each), *means(each), change(each)] for each in changed]
    lines = _table("Changed quantities", rows[:_MOST_QUANTITIES])
    if len(rows) > _MOST_QUANTITIES:
        lines.append(f"  and {len(rows) - _MOST_QUANTITIES:,} more")
    return lines


def _lone(side: str, events: list[LoneEvent], total: int) -> list[str]:
    """List events that the other side lacks. The result holds only the first of them."""
    lines = _first([event_name(event) for event in events[:_MOST_EVENTS]], 2)
    if total > _MOST_EVENTS:
        lines.append(f"  and {total - _MOST_EVENTS:,} more")
    return _section(f"Only in {side}, with no record of a crash", lines)


def _most_changed(result: Comparison, event: ChangedEvent) -> str:
    if not event.differences:
        return event_name(event)
    first = event.differences[0]
    old, new = event_means(result, first)
    how = f"{old} to {new}"
    if old == new:
        how = f"({formatting.share(first.moved, 1)} differ)"
    return f"{event_name(event)}: {first.name} {how}"


def _by_clauses(sentence: str) -> list[str]:
    """Fit a sentence to the width, and break it between its clauses where that will do."""
    first, *clauses = re.split("(?<=[;.]) ", printable(sentence))
    lines = [first]
    for clause in clauses:
        if len(f"{lines[-1]} {clause}") <= WIDTH:
            lines[-1] += f" {clause}"
        else:
            lines.append(f"  {clause}")
    return [piece for line in lines for piece in _wrapped(line)]


def render(result: Comparison) -> str:
    """Return the text, whose length does not grow with the campaigns."""
    lines = [*_by_clauses(f"{headline(result)}."), *_by_clauses(scope(result))]
    for name, side in ("old", result.old), ("new", result.new):
        versions = f" (SPINE {formatting.some(side.versions)})" if side.versions else ""
        lines += _wrapped(f"{name}: {side.path}{versions}", 2)
    # Every kind of gap is named, however many there are.
    gaps = left_out(result.left_out)
    lines += _section("Not compared", _groups(gaps, len(gaps)))
    only_old, only_new = unexplained(result)
    lines += _section("New crashes", _groups(crash_groups(result.broken), _MOST_EVENTS))
    lines += _lone("old", result.only_old, only_old)
    lines += _quantities(result)
    fields = [f"{title}: {formatting.some(names)}" for title, names in field_groups(result)]
    lines += _section("Fields", _first(fields, 2))
    lines += _section("Fixed crashes", _groups(crash_groups(result.fixed), _MOST_EVENTS))
    lines += _lone("new", result.only_new, only_new)
    if result.paired_verdict == "different":
        events = [_most_changed(result, event) for event in result.most_changed[:_MOST_EVENTS]]
        lines += _section("Most changed events", _first(events, 2))
    if result.files.compared:
        lines += _table("For each event", costs(result))
    if result.events.changed:
        lines += ["", *_wrapped(noise(result))]
    return "\n".join(lines)
