"""Fill in the manual's tables of config keys from the schema's descriptions."""

import pkgutil
import re
import sys
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from spineboard.commands.init import nested_block


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    return "" if nested_block(field) or value in (None, "", [], {}) else f"`{value}`"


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


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(with_tables(path.read_text()))
