"""Rows as a table, as CSV and in full. Log text and file names stay text in each."""

import csv
import io
import json
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from tabulate import tabulate

from spineboard.campaign.suggest import Step
from spineboard.core import formatting
from spineboard.core.messages import printable
from spineboard.core.records import Opinion
from spineboard.diagnosis import own_frames
from spineboard.quarantine.listing import by_signature
from spineboard.quarantine.outcomes import CURED, CURED_ANEW, NO_ANSWER, RetriedEvent, RetryResult
from spineboard.quarantine.reductions import Reduction
from spineboard.quarantine.rows import UNTRACED, Crash, Event, FoldedBack, Row, SettingsTried

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SHOWN_FRAMES, _REPORT_FRAMES = 8, 20
_WIDTH = 96
_EVENT_TABLE = ("id", "file", "stage", "entry", "flow_row", "trigger_id", "size", "verdict")
_CRASH_TABLE = ("id", "file", "stage", "attempt", "entries", "remedy")
_COMPANY = {"batch": "in its batch", "escort": "beside a good event", "alone": "alone"}


def _text(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, list):
        return formatting.spans(value) or "-"
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items()) or "-"
    return str(value)


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(printable(line).rstrip() for line in lines)


def aligned(rows: Iterable[object], columns: Sequence[str]) -> list[str]:
    """Return a heading, then a line with these fields for each row."""
    heading = [column.replace("_", " ") for column in columns]
    cells = [[printable(_text(getattr(row, column))) for column in columns] for row in rows]
    return tabulate([heading, *cells], tablefmt="plain", disable_numparse=True).split("\n")


def table(rows: Sequence[Row]) -> str:
    """Show events, or recovered crashes, under a heading for each signature."""
    blocks = []
    for signature, group in by_signature(rows).items():
        first = group[0]
        noun = "attempt" if isinstance(first, Crash) else "event"
        columns = _CRASH_TABLE if isinstance(first, Crash) else _EVENT_TABLE
        files = formatting.count(len({row.file for row in group}), "file")
        heading = f"{signature}: {formatting.count(len(group), noun)} in {files}"
        cause = f"{first.kind}: {first.headline}"
        blocks.append(_lines([heading, *(f"  {s}" for s in (cause, *aligned(group, columns)))]))
    return "\n\n".join(blocks)


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) else text


def as_csv(rows: Iterable[object], columns: Sequence[str]) -> str:
    """Return CSV. Lists and mappings become JSON, and text like a formula gets an apostrophe."""
    stream = io.StringIO()
    # Quotes keep a cell whole in spreadsheets that also split at semicolons.
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    stream.write(",".join(columns) + "\n")
    writer.writerows([_cell(getattr(row, column)) for column in columns] for row in rows)
    return stream.getvalue()


def utc(seconds: float, nanoseconds: int | None = None) -> str:
    """Show a time, or the bare number if it is no time that a calendar has."""
    try:
        text = datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%d %H:%M:%S")
    except (OverflowError, OSError, ValueError):
        return f"{seconds} s"
    return f"{text}.{nanoseconds:09} UTC" if nanoseconds else f"{text} UTC"


def _failed_trials(opinion: Opinion) -> str:
    pieces = []
    for company, text in _COMPANY.items():
        if numbers := [t["attempt"] for t in opinion["trials"] if t["company"] == company]:
            noun = "attempt" if len(numbers) == 1 else "attempts"
            pieces.append(f"{text} ({noun} {formatting.spans(numbers)})")
    return " and ".join(pieces)


def _opinion(opinion: Opinion) -> str:
    where = opinion["node"] + ("" if opinion["gpu"] is None else f", GPU {opinion['gpu']}")
    kinds = len({trial["signature"] for trial in opinion["trials"]})
    how = "always in the same way" if kinds == 1 else f"in {kinds} different ways"
    passed, chance = opinion["controls_passed"], opinion["chance"]
    controls = passed + opinion["controls_failed"]
    odds = "Too little else has run here to rule out chance by number."
    if chance < 0.5:
        odds = (
            f"Random crashes would do this to an innocent event at most once in {_about(chance)}."
        )
    return (
        f"On {where} it failed {_failed_trials(opinion)}, {how}, and never passed. "
        f"Known good work passed {passed:,} of {controls:,} times. {odds}"
    )


def _about(chance: float) -> str:
    """Round down to one digit, so that the claim stays true."""
    exact = str(int(1 / max(chance, 1e-12)))
    return f"{int(exact[0].ljust(len(exact), '0')):,}"


def reasons(event: Event) -> list[str]:
    """Say why an event was convicted: each GPU's or node's evidence, and what that adds up to."""
    opinions = event.opinions
    if not opinions:
        return ["Unconfirmed: the release that convicted it did not weigh its trials."]
    if len({opinion["node"] for opinion in opinions}) > 1:
        last = "Confirmed on another node."
    elif len(opinions) > 1:
        last = "Confirmed on another GPU of the same node."
    elif opinions[0].get("known_bug"):
        last = "Its bug was known from another event, so it needed no other GPU or node."
    elif isinstance(event, FoldedBack):
        last = "Unconfirmed: no other GPU or node was at hand."
    else:
        last = "Unconfirmed: no other GPU or node was at hand. A retry elsewhere would tell."
    return [*map(_opinion, opinions), last]


def _trial(tried: SettingsTried) -> str:
    if tried["batch_size"] is None:
        return f"attempt {tried['attempt']}: in a range of rows; gave {tried['signature']}"
    company = "alone" if tried["batch_size"] == 1 else f"in a batch of {tried['batch_size']}"
    if tried["escort"]:
        company = f"beside the escort {formatting.spans(tried['escort'])}"
    elif tried["borrowed"]:
        lenders = ", ".join(map(os.path.basename, tried["borrowed"]))
        company = f"beside an escort borrowed from {lenders}"
    first = ", first in its process" if tried["first_in_process"] else ""
    workers = formatting.count(tried["workers"], "worker")
    return f"attempt {tried['attempt']}: {company}, {workers}{first}; gave {tried['signature']}"


def reduction(record: Reduction) -> list[str]:
    """Say what a reduction has shown, and what it has not."""
    after, repeats = record["hits_after"], record["repeats"]
    trials = formatting.count(record["trials"], "trial")
    if not record["finished"]:
        end = "The search is not finished, so fewer may do."
    elif after:
        end = "Without it the crash is gone." if after == 1 else "The crash needs every one."
    else:
        end = "It needs none of them, so look at what else the entry holds, or at its being empty."
    before = formatting.count(record["hits_before"], "hit")
    lines = [f"Reduced from {before} to {after:,}, in {trials}. {end}"]
    if repeats > 1:
        why = "It is taken for flaky, so" if record.get("flaky") else "As asked,"
        lines += [f"{why} hits had to pass {repeats} times to be cleared."]
    return lines + [
        f"Also met, in {formatting.count(other['trials'], 'trial')} and with as few as "
        f"{formatting.count(other['fewest_hits'], 'hit')}: {other['signature']}, {other['kind']}: "
        f"{other['headline']}"
        for other in record["other_signatures"]
    ]


def retry_result(result: RetryResult) -> Iterator[str]:
    """Say what became of each event, and which files changed."""
    if result.events:
        yield from aligned(result.events, RetriedEvent._fields)
    if not result.changed:
        yield "No file changed."
        return
    yield f"\n{formatting.count(len(result.changed), 'file')} changed:"
    yield from aligned(result.changed, ("old_adler32", "new_adler32", "events", "output"))
    for change in result.changed:
        if change.stale_copy:
            yield printable(f"{change.output} was a link. Its target is stale: {change.stale_copy}")
    yield (
        "Any catalogue entry for them, and anything made from them outside this campaign, "
        "is now stale."
    )


def dry_run_result(result: RetryResult) -> Iterator[str]:
    """Say what a retry would make of each event."""
    if result.events:
        yield from aligned(result.events, RetriedEvent._fields)
        outcomes = Counter(event.outcome for event in result.events)
        unknown = f", and {outcomes[NO_ANSWER]:,} got no answer" if outcomes[NO_ANSWER] else ""
        events = formatting.count(len(result.events), "event")
        yield f"\n{outcomes[CURED] + outcomes[CURED_ANEW]:,} of {events} would be cured{unknown}."
        if outcomes[CURED_ANEW]:
            yield (
                f"A retry cannot fold {outcomes[CURED_ANEW]:,} of them back, since these settings "
                "store other things. To reprocess, see `spineboard init --from`."
            )
    yield "This was a dry run, so nothing has changed."


def _title(row: Row) -> str:
    where = f"of {row.file} [{row.stage}]"
    if isinstance(row, Crash):
        return f"{row.id}: attempt {row.attempt} {where}, recovered, with no event lost"
    outcome = "folded back after a retry" if isinstance(row, FoldedBack) else "quarantined"
    return f"{row.id}: entry {row.entry} {where}, {outcome}"


def _stacks(row: Row, most: int | None) -> dict[str, list[str]]:
    python, native = row.python_stack, row.native_frames
    if most is None:
        return {"Python stack, innermost first": python, "Native frames, innermost first": native}
    frames = own_frames(python, native)
    if len(frames) > most + 1:
        frames = [*frames[:most], f"and {len(frames) - most} more"]
    return {"Where, innermost first": frames}


def _identity(row: Row) -> dict[str, object]:
    if isinstance(row, Crash):
        return {"entries": row.entries, "remedy": row.remedy}
    if row.trace == UNTRACED:
        return {"trigger": "untraced", "size": row.size}
    seconds = row.trigger_time_s
    return {
        "flow row": row.flow_row,
        "run, subrun, event": ", ".join(map(_text, (row.run, row.subrun, row.event))),
        "trigger id": row.trigger_id,
        "trigger time": None if seconds is None else utc(seconds, row.trigger_time_ns),
        "trigger type": row.trigger_type,
        "size": row.size,
    }


def _facts(row: Row, brief: bool) -> list[str]:
    facts = _identity(row)
    facts |= {"versions": row.versions, "config hash": row.config_hash, "node": row.node}
    facts["time"] = utc(row.time)
    if not brief:
        log = row.log if os.path.isfile(row.log) else f"{row.log} (gone)"
        facts |= {"source": row.source, "output": row.output, "log": log}
    return [f"{name + ':':20}{_text(value)}" for name, value in facts.items()]


def label(step: Step) -> str:
    """Return a step as a sentence, for a reader who is shown its command underneath."""
    text = step.text
    if step.after:
        text = f"{text or 'run '}this command{step.after}"
    text = text.rstrip(" .") or "run"
    return text[0].upper() + text[1:] + (":" if step.command else ".")


def _step(step: Step) -> list[str]:
    return [label(step), f"  {step.command}"] if step.command else [label(step)]


def details(
    row: Row,
    *,
    brief: bool = False,
    all_frames: bool = False,
    reduced: Reduction | None = None,
    steps: Sequence[Step] = (),
) -> str:
    """Show one row, with what matters most first. `brief` leaves out the campaign's paths."""
    why = reasons(row) if isinstance(row, Event) else []
    why += reduction(reduced) if reduced else []
    kind = ", ".join(filter(None, [row.kind, row.signal, f"signature {row.signature}"]))
    most_frames = _REPORT_FRAMES if brief else _SHOWN_FRAMES
    sections = {
        "Cause": [row.headline, kind],
        **_stacks(row, None if all_frames else most_frames),
        "Evidence": [
            *(line for text in why for line in textwrap.wrap(text, _WIDTH)),
            *map(_trial, row.settings_tried),
        ],
        "Next": [line for step in steps for line in _step(step)],
        "Details": _facts(row, brief),
        "Weights, by SHA-256": [
            f"{digest}  {path.rpartition('/')[2] if brief else path}"
            for path, digest in row.weights.items()
        ],
    }
    lines = [_title(row)]
    for title, items in sections.items():
        if items:
            lines += ["", f"{title}:", *(f"  {item}" for item in items)]
    return _lines(lines)
