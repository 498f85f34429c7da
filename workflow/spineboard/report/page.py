"""What every page shares: one HTML file that holds its own style, scripts and data."""

import base64
import functools
import gzip
import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from pathlib import Path

import jinja2

from spineboard import __version__
from spineboard.core import formatting
from spineboard.core.errors import SetupError

Filters = Mapping[str, Callable[..., object]]


def check_name(output: Path, example: str) -> None:
    """Refuse any name but an HTML file's, so that a slip cannot replace a config or an output."""
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise SetupError(f"{output} is not an HTML file's name. Try `--output {example}`.")


def pack(data: object) -> str:
    """Return data as a page holds it, for `unpack` of assets/elements.js."""
    text = json.dumps(data, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6)).decode()


def render(template: jinja2.Template, scripts: Sequence[str], **values: object) -> str:
    """Return a whole page. The scripts are named in the order in which they run."""
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in scripts)])
    text = template.render(
        as_of=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        version=__version__,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )
    # A folder's name need not be UTF-8.
    return text.encode(errors="replace").decode()


def template(name: str, filters: Filters) -> jinja2.Template:
    """Load a template that extends assets/frame.html, with more filters of its own."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "number": "{:,}".format,
        "count": formatting.count,
        "duration": formatting.duration,
        "share": formatting.share,
        "some": formatting.some,
        **filters,
    }
    return environment.get_template(name)


@functools.cache
def _asset(name: str) -> str:
    return (resources.files("spineboard.report") / "assets" / name).read_text(encoding="utf-8")
