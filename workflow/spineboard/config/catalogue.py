"""The block that fills the catalogue metadata."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from spineboard.config.blocks import Block, groups_in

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
    groups = groups_in(text)
    if groups != 1:
        raise ValueError(r"needs one group around the digits, as in '\.(\d+)\.FLOW'")
    return text


Metadata = Annotated[dict[str, JsonValue], AfterValidator(_fields)]


class Catalogue(Block):
    """What only the operator knows about the outputs."""

    namespace: str | None = Field(
        default=None, description="The outputs' namespace.", examples=["neardet-2x2-lar"]
    )
    parent_namespace: str | None = Field(
        default=None,
        description="The inputs' namespace, if it is another.",
        examples=["neardet-2x2-lar-flow"],
    )
    creator: str | None = Field(
        default=None, description="The account that made the outputs.", examples=["dunepro"]
    )
    run_pattern: Annotated[str, AfterValidator(_one_group)] | None = Field(
        default=None,
        description="Finds the run number in an input's name, with one group. The files "
        "themselves always say 0.",
        examples=[r"\.(\d+)\.FLOW"],
    )
    metadata: Metadata = Field(
        default={},
        description="Fields for every output.",
        examples=[{"core.file_type": "detector"}],
    )
    convert: Metadata = Field(default={}, description="More fields, for LArCV files.")
    infer: Metadata = Field(default={}, description="More fields, for SPINE's outputs.")
    extension: Literal["append", "replace"] = Field(
        default="append",
        description="`append` names the metadata OUTPUT.json. With `replace`, `.json` takes the "
        "place of the output's extension.",
    )
