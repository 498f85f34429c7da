"""The schema's descriptions as text: the comments of a new config, and the manual's tables."""

import pkgutil
import re
import textwrap
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from spineboard.config import Config
from spineboard.config.stages import CommandBlock
from spineboard.stages import STAGES

_WIDTH = 100
_HEADER = """\
## Relative paths start at this folder. A line that starts with a single `#` is a key that you have
## not set, with its default or an example. To set it, remove the `# ` there and from the keys that
## it is indented under.
"""
# Examples that depend on the stage.
_PATHS = {
    "output": "{{name}}{ending}",
    "log": "logs/{{name}}.{stage}.log",
    "timing": "logs/{{name}}.{stage}.time",
}


def _block(field: FieldInfo) -> type[BaseModel] | None:
    """Return the block that a field holds one of, or a list of."""
    if typing.get_origin(field.annotation) is dict:
        return None
    kinds = (field.annotation, *typing.get_args(field.annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _dump(name: str, value: object) -> list[str]:
    values = {name: to_jsonable_python(value)}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=1 << 30).split("\n")[
        :-1
    ]


def _example(name: str, field: FieldInfo, within: str) -> object:
    if field.examples:
        return field.examples[0]
    if name in _PATHS:
        kind = next((kind for kind in STAGES.values() if kind.block == within), None)
        return _PATHS[name].format(ending=kind and kind.ending, stage=kind.name if kind else within)
    return "NAME" if field.is_required() else field.get_default(call_default_factory=True)


def _lines(
    model: type[BaseModel], values: Mapping[str, Any], indent: str = "", within: str = ""
) -> Iterator[str]:
    """Yield each key of a block under its description, as a comment if `values` lacks it."""
    fields = model.model_fields
    # What is set comes first, so that it is seen, and then what must be.
    for name in sorted(
        fields, key=lambda name: (name not in values, not fields[name].is_required())
    ):
        field, off = fields[name], "" if name in values else "# "
        if not indent:
            yield ""
        about = field.description or ""
        yield from (f"{indent}## {line}" for line in textwrap.wrap(about, _WIDTH - len(indent) - 3))
        block, is_list = _block(field), typing.get_origin(field.annotation) is list
        if model is Config and name == "stages" and name not in values:
            yield from ("# stages:", "  ## A stage's name.", "  # caf:")
            yield from _lines(CommandBlock, {}, "    ", "caf")
        elif block and not (is_list and name in values):
            yield f"{indent}{off}{name}:"
            if is_list:
                yield f"{indent}# -"
            yield from _lines(block, values.get(name, {}), f"{indent}  ", name)
        else:
            value = values[name] if name in values else _example(name, field, within)
            yield from (f"{indent}{off}{line}" for line in _dump(name, value))


def commented(values: Mapping[str, Any]) -> str:
    """Return a config that sets these values, and shows every other key in a comment."""
    return _HEADER + "".join(f"{line}\n" for line in _lines(Config, values))


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    return "" if _block(field) or value in (None, "", [], {}) else f"`{value}`"


def _table(model: type[BaseModel], left_out: Collection[str]) -> str:
    rows = [
        f"| `{name}` | {_default(field)} | {field.description} |".replace("|  |", "| |")
        for name, field in model.model_fields.items()
        if name not in left_out
    ]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def with_tables(page: str) -> str:
    """Fill in each table of a Markdown page that is marked as a block's keys.

    `<!-- keys: tools.Spine less tools.Tool -->` opens one, and `<!-- end -->` closes it.
    """

    def fill(match: re.Match[str]) -> str:
        names = [name.replace(".", ":") for name in match[2].split(" less ")]
        model, *bases = (pkgutil.resolve_name(f"spineboard.config.{name}") for name in names)
        left_out = {name for base in bases for name in base.model_fields}
        return f"{match[1]}\n{_table(model, left_out)}\n<!-- end -->"

    return re.sub(r"(?s)(<!-- keys: (.*?) -->).*?<!-- end -->", fill, page)
