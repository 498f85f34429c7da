"""The block that fills the catalogue metadata."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, JsonValue

from spineboard.config.blocks import Block

# Read from the output or the state. A typed value could only be wrong.
MEASURED = ("core.event_count", "core.first_event_number", "core.last_event_number")


def _fields(metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for key in metadata:
        if "." not in key.strip("."):
            raise ValueError(f"'{key}' needs a category, as in core.data_tier")
        if key in MEASURED or key.startswith("spineboard."):
            raise ValueError(f"'{key}' is measured for each file, so leave it out")
    return metadata


def _one_group(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None
    if groups != 1:
        raise ValueError(r"needs one group around the digits, as in '\.(\d+)\.FLOW'")
    return text


Metadata = Annotated[dict[str, JsonValue], AfterValidator(_fields)]


class Catalogue(Block):
    """What only the operator knows about the outputs."""

    namespace: str | None = None
    # The inputs' namespace, if it is another.
    parent_namespace: str | None = None
    creator: str | None = None
    # Finds the run number in an input's name. The files themselves always say 0.
    run_pattern: Annotated[str, AfterValidator(_one_group)] | None = None
    # For every output, then for each stage's.
    metadata: Metadata = {}
    convert: Metadata = {}
    infer: Metadata = {}
    # Whether `.json` follows the output's extension or takes its place.
    extension: Literal["append", "replace"] = "append"
