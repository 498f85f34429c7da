"""Importing this builds the validators that spineboard otherwise builds on first use.

A process that forks many workers imports it, or each of them would build its own.
"""

import contextlib
import sys

from pydantic import PydanticUserError
from typing_extensions import is_typeddict

import spineboard.cli.job  # noqa: F401
from spineboard.config import Config
from spineboard.core import journal_records, stored

Config.model_rebuild()
journal_records.check({"t": "order", "progress": ""})
for name, module in list(sys.modules.items()):
    if name.startswith("spineboard."):
        for model in list(vars(module).values()):
            if is_typeddict(model) and "format" in model.__annotations__:
                with contextlib.suppress(stored.Damaged, PydanticUserError):
                    stored.parse("{}", model, name)
