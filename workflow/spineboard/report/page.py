"""Put a report into HTML. The overview is markup, and the lists are data for the page's script."""

import base64
import functools
import gzip
import hashlib
import json
import time
from importlib import resources
from typing import NamedTuple

import jinja2

from spineboard import __version__
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.layout import CampaignLayout
from spineboard.core import formatting
from spineboard.report import sizes
from spineboard.report.evidence import ReportRows
from spineboard.report.overview import Overview
from spineboard.report.picture import Picture
from spineboard.status import text as status_text

_SCRIPTS = ("elements", "address", "model", "hits", "items", "panels", "search", "main")


class Report(NamedTuple):
    """`pictures` has one for each quarantined event, or why there is none."""

    subject: FileSet
    overview: Overview
    evidence: ReportRows
    pictures: list[Picture | str]


def pack(data: object) -> str:
    """Return data as the page holds it."""
    text = json.dumps(data, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6)).decode()


def render(report: Report, lists: str) -> str:
    """Return the whole page. `lists` is packed."""
    subject = report.subject
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    text = _template().render(
        **report._asdict(),
        inputs=subject.config.inputs if isinstance(subject, CampaignLayout) else None,
        waste=status_text.WASTE,
        made=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        version=__version__,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        lists=lists,
        drawn=pack(report.pictures),
    )
    # A folder's name need not be UTF-8.
    return text.encode(errors="replace").decode()


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "number": "{:,}".format,
        "count": formatting.count,
        "duration": formatting.duration,
        "hours": status_text.hours,
        "job": status_text.describe_job,
        "median": sizes.median,
        "share": _share,
        "short": _short,
    }
    return environment.from_string(_asset("page.html"))


def _asset(name: str) -> str:
    return (resources.files("spineboard.report") / "assets" / name).read_text(encoding="utf-8")


def _share(part: float, whole: float) -> str:
    """Return a percentage that shows 0% only for none, and 100% only for all."""
    percent = 100 * part / whole if whole else 0
    if 0 < percent < 0.001:
        return "under 0.001%"
    return f"{percent:.2g}%" if percent < 10 else f"{int(100 * part // whole)}%"


def _short(size: int) -> str:
    """Label a power of two."""
    for unit, power in ("M", 20), ("k", 10):
        if size >> power:
            return f"{size >> power}{unit}"
    return str(size)
