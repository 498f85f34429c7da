"""Rows as a table, as CSV and in full. Log text and file names stay text in each."""

import csv
import io
import json
import os
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from spineboard.core import formatting
from spineboard.core.messages import printable
from spineboard.diagnosis.own_frames import own_frames
from spineboard.quarantine.listing import Row, by_signature
from spineboard.quarantine.reductions import Reduction
from spineboard.quarantine.verdicts import reasons

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SHOWN_FRAMES, _REPORT_FRAMES = 8, 20
_WIDTH = 96
_EVENT_TABLE = ("id", "file", "stage", "entry", "flow_row", "trigger_id", "size", "verdict")
_CRASH_TABLE = ("id", "file", "stage", "attempt", "entries", "remedy")


def _text(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, list):
        return formatting.spans(value) or "-"
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items()) or "-"
    return str(value)


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(printable(line).rstrip() for line in lines)


def aligned(rows: Iterable[Row], columns: Sequence[str]) -> list[str]:
    """Return a heading, then one line for each row."""
    cells = [[column.replace("_", " ") for column in columns]]
    cells += [[printable(_text(row[column])) for column in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def table(rows: Sequence[Row]) -> str:
    """Show events, or recovered crashes, under a heading for each signature."""
    blocks = []
    for signature, group in by_signature(rows).items():
        first = group[0]
        noun, columns = ("attempt", _CRASH_TABLE) if "attempt" in first else ("event", _EVENT_TABLE)
        files = formatting.count(len({row["file"] for row in group}), "file")
        heading = f"{signature}: {formatting.count(len(group), noun)} in {files}"
        cause = f"{first['kind']}: {first['headline']}"
        blocks.append(_lines([heading, *(f"  {s}" for s in (cause, *aligned(group, columns)))]))
    return "\n\n".join(blocks)


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) else text


def as_csv(rows: Iterable[Row], columns: Sequence[str]) -> str:
    """Lists and mappings become JSON. Text that starts like a formula gets an apostrophe."""
    stream = io.StringIO()
    # Quotes keep a cell whole in spreadsheets that also split at semicolons.
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    stream.write(",".join(columns) + "\n")
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return stream.getvalue()


def utc(seconds: float, nanoseconds: int | None = None) -> str:
    """Show a time, or the bare number if it is no time that a calendar has."""
    try:
        text = datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%d %H:%M:%S")
    except (OverflowError, OSError, ValueError):
        return f"{seconds} s"
    return f"{text}.{nanoseconds:09} UTC" if nanoseconds else f"{text} UTC"


def _trial(tried: Row) -> str:
    if tried["batch_size"] is None:
        return f"attempt {tried['attempt']}: in a range of rows; gave {tried['signature']}"
    company = "alone" if tried["batch_size"] == 1 else f"in a batch of {tried['batch_size']}"
    if tried["escort"]:
        company = f"beside the escort {formatting.spans(tried['escort'])}"
    elif tried["borrowed"]:
        lenders = ", ".join(map(os.path.basename, tried["borrowed"]))
        company = f"beside an escort borrowed from {lenders}"
    first = ", first in its process" * tried["first_in_process"]
    workers = formatting.count(tried["workers"], "worker")
    return f"attempt {tried['attempt']}: {company}, {workers}{first}; gave {tried['signature']}"


def reduction(found: Mapping[str, Any]) -> list[str]:
    """Say what a reduction has shown, and what it has not."""
    after, repeats = found["hits_after"], found["repeats"]
    trials = formatting.count(found["trials"], "trial")
    if not found["finished"]:
        end = "The search is not finished, so fewer may do."
    elif after:
        end = "Without it the crash is gone." if after == 1 else "The crash needs every one."
    else:
        end = "It needs none of them, so look at what else the entry holds, or at its being empty."
    before = formatting.count(found["hits_before"], "hit")
    lines = [f"Reduced from {before} to {after:,}, in {trials}. {end}"]
    if repeats > 1:
        why = "It is taken for flaky, so" if found.get("flaky") else "As asked,"
        lines += [f"{why} hits had to pass {repeats} times to be cleared."]
    return lines + [
        f"Also met, in {formatting.count(met['trials'], 'trial')} and with as few as "
        f"{formatting.count(met['fewest_hits'], 'hit')}: {met['signature']}, {met['kind']}: "
        f"{met['headline']}"
        for met in found["other_signatures"]
    ]


def _title(row: Row) -> str:
    where = f"of {row['file']} [{row['stage']}]"
    if "attempt" in row:
        return f"{row['id']}: attempt {row['attempt']} {where}, recovered, with no event lost"
    outcome = "folded back after a retry" if "folded_back" in row else "quarantined"
    return f"{row['id']}: entry {row['entry']} {where}, {outcome}"


def _stacks(row: Row, most: int | None) -> dict[str, list[str]]:
    python, native = row["python_stack"], row["native_frames"]
    if most is None:
        return {"Python stack, innermost first": python, "Native frames, innermost first": native}
    frames = own_frames(python, native)
    if len(frames) > most + 1:
        frames = [*frames[:most], f"and {len(frames) - most} more"]
    return {"Where, innermost first": frames}


def _identity(row: Row) -> Row:
    if "attempt" in row:
        return {key: row[key] for key in ("entries", "remedy")}
    if row.get("trace") == "untraced":
        return {"trigger": "untraced", "size": row["size"]}
    seconds = row["trigger_time_s"]
    return {
        "flow row": row["flow_row"],
        "run, subrun, event": ", ".join(_text(row[k]) for k in ("run", "subrun", "event")),
        "trigger id": row["trigger_id"],
        "trigger time": None if seconds is None else utc(seconds, row["trigger_time_ns"]),
        "trigger type": row["trigger_type"],
        "size": row["size"],
    }


def _facts(row: Row, brief: bool) -> list[str]:
    facts = _identity(row)
    facts |= {key.replace("_", " "): row[key] for key in ("versions", "config_hash", "node")}
    facts["time"] = utc(row["time"])
    facts |= {key: row[key] for key in ("source", "output", "log") if not brief}
    if "log" in facts and not os.path.isfile(row["log"]):
        facts["log"] = f"{row['log']} (gone)"
    return [f"{name + ':':20}{_text(value)}" for name, value in facts.items()]


def details(
    row: Row,
    *,
    brief: bool = False,
    all_frames: bool = False,
    reduced: Reduction | None = None,
    steps: Sequence[str] = (),
) -> str:
    """Show one row, with what matters most first. `brief` leaves out the campaign's paths.

    `steps` are the lines that say what to do next.
    """
    why = reasons(row["opinions"], "folded_back" in row) if "opinions" in row else []
    why += reduction(reduced) if reduced else []
    kind = ", ".join(filter(None, [row["kind"], row["signal"], f"signature {row['signature']}"]))
    sections = {
        "Cause": [row["headline"], kind],
        **_stacks(row, None if all_frames else _REPORT_FRAMES if brief else _SHOWN_FRAMES),
        "Evidence": [
            *(line for text in why for line in textwrap.wrap(text, _WIDTH)),
            *map(_trial, row["settings_tried"]),
        ],
        "Next": list(steps),
        "Details": _facts(row, brief),
        "Weights, by SHA-256": [
            f"{digest}  {path.rpartition('/')[2] if brief else path}"
            for path, digest in row["weights"].items()
        ],
    }
    lines = [_title(row)]
    for title, items in sections.items():
        lines += ["", f"{title}:", *(f"  {item}" for item in items)] if items else []
    return _lines(lines)
