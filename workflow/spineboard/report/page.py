"""Put a report into HTML. The overview is markup, and the lists are data for the page's script."""

import base64
import gzip
import hashlib
import json
import shlex
import time
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2

from spineboard import __version__
from spineboard.core import words
from spineboard.report import sizes
from spineboard.report.evidence import Evidence, Item
from spineboard.report.overview import Overview
from spineboard.stages import STAGES

_SCRIPTS = ("elements.js", "hits.js", "views.js", "main.js")


class Report(NamedTuple):
    """`folder` is the campaign's folder, or else the state folder."""

    folder: Path
    is_campaign: bool
    overview: Overview
    evidence: Evidence


def render(report: Report) -> str:
    """Return the whole page."""
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    packed = gzip.compress(json.dumps(_lists(report), separators=(",", ":")).encode(), 4)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "number": "{:,}".format,
        "count": words.count,
        "median": sizes.median,
        "share": _share,
        "short": _short,
    }
    text = environment.from_string(_asset("page.html")).render(
        **report._asdict(),
        made=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        version=__version__,
        size_units={n: "hits" if "flow" in kind.reads else "voxels" for n, kind in STAGES.items()},
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=base64.b64encode(packed).decode(),
    )
    # A folder's name need not be UTF-8.
    return text.encode(errors="replace").decode()


def _asset(name: str) -> str:
    return (resources.files("spineboard.report") / "assets" / name).read_text(encoding="utf-8")


def _share(part: int, whole: int) -> str:
    """Return a percentage that shows 0% only for none, and 100% only for all."""
    percent = 100 * part / whole if whole else 0
    if 0 < percent < 0.001:
        return "under 0.001%"
    return f"{percent:.2g}%" if percent < 10 else f"{100 * part // whole}%"


def _short(size: int) -> str:
    """Label a power of two."""
    for unit, power in ("M", 20), ("k", 10):
        if size >> power:
            return f"{size >> power}{unit}"
    return str(size)


def _lists(report: Report) -> dict[str, object]:
    evidence = report.evidence
    places = {(file["name"], file["stage"]): at for at, file in enumerate(evidence.files)}
    causes = [
        {
            **cause,
            "names": cause["files"],
            "files": [
                places[key] for name in cause["files"] if (key := (name, cause["stage"])) in places
            ],
            "nodes": sorted(cause["nodes"].items(), key=lambda node: -node[1]),
        }
        for cause in report.overview.causes
    ]
    groups: list[Item] = [
        vars(group) | {"files": sorted(group.files), "nodes": sorted(group.nodes)}
        for group in evidence.groups.values()
    ]
    groups.sort(key=lambda group: (-len(group["events"]), -group["stopped"], -group["recovered"]))
    nodes: list[Item] = [
        {"name": name} | {key: counts[key] for key in ("attempts", "failed", "blamed", "lost")}
        for name, counts in evidence.nodes.items()
        if counts["failed"]
    ]
    nodes.sort(key=lambda node: (-node["blamed"], -node["failed"], node["name"]))
    return {
        "state": "" if report.is_campaign else " " + shlex.join(["--state", str(report.folder)]),
        "failures": evidence.failures,
        "files": evidence.files,
        "events": evidence.events,
        "causes": causes,
        "groups": groups,
        "nodes": nodes,
    }
