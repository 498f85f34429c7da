"""Rows as a table, as CSV and in full. Log text and file names stay text in each."""

import csv
import io
import json
import os
import re
import textwrap
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from spineboard.core import words
from spineboard.core.messages import printable
from spineboard.quarantine.listing import Row, by_signature
from spineboard.quarantine.verdicts import reasons

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_BRIEF_FRAMES = 12
_EVENT_TABLE = ("id", "file", "stage", "entry", "flow_row", "trigger_id", "size", "verdict")
_CRASH_TABLE = ("id", "file", "stage", "attempt", "entries", "remedy")


def _text(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, list):
        return words.spans(value) or "-"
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
        files = words.count(len({row["file"] for row in group}), "file")
        heading = f"{signature}: {words.count(len(group), noun)} in {files}"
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
        company = f"beside the escort {words.spans(tried['escort'])}"
    elif tried["borrowed"]:
        lenders = ", ".join(map(os.path.basename, tried["borrowed"]))
        company = f"beside an escort borrowed from {lenders}"
    first = ", first in its process" * tried["first_in_process"]
    workers = words.count(tried["workers"], "worker")
    return f"attempt {tried['attempt']}: {company}, {workers}{first}; gave {tried['signature']}"


def details(row: Row, brief: bool = False) -> str:
    """Show everything about one row. `brief` leaves out the campaign's paths and outer frames."""
    facts = {key: row[key] for key in ("id", "file", "stage")}
    if "attempt" in row:
        facts |= {"outcome": "recovered, with no event lost"}
        facts |= {key: row[key] for key in ("attempt", "entries", "remedy")}
    else:
        seconds = row["trigger_time_s"]
        facts |= {
            "outcome": "folded back after a retry" if "folded_back" in row else "quarantined",
            "entry": row["entry"],
            "flow row": row["flow_row"],
            "run, subrun, event": ", ".join(_text(row[k]) for k in ("run", "subrun", "event")),
            "trigger id": row["trigger_id"],
            "trigger time": None if seconds is None else utc(seconds, row["trigger_time_ns"]),
            "trigger type": row["trigger_type"],
            "size": row["size"],
        }
    shown = ("kind", "headline", "signature", "signal", "versions", "config_hash", "node")
    facts |= {key.replace("_", " "): row[key] for key in shown}
    facts["time"] = utc(row["time"])
    facts |= {key: row[key] for key in ("source", "output", "log") if not brief}
    if "log" in facts and not os.path.isfile(row["log"]):
        facts["log"] = f"{row['log']} (gone)"
    lines = [f"{name + ':':20}{_text(value)}" for name, value in facts.items()]
    frames = slice(_BRIEF_FRAMES if brief else None)
    why = reasons(row["opinions"]) if "opinions" in row else []
    sections = {
        "Why it was convicted": [line for text in why for line in textwrap.wrap(text, 96)],
        "Weights, by SHA-256": [
            f"{digest}  {path.rpartition('/')[2] if brief else path}"
            for path, digest in row["weights"].items()
        ],
        "Settings that failed": [_trial(tried) for tried in row["settings_tried"]],
        "Python stack, innermost first": row["python_stack"][frames],
        "Native frames, innermost first": row["native_frames"][frames],
    }
    for title, items in sections.items():
        lines += ["", f"{title}:", *(f"  {item}" for item in items)] if items else []
    return _lines(lines)
