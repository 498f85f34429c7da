"""Give the added stages' rules their resources, though no profile knows their names."""

import re
from collections.abc import Mapping
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.resources import Resource, Resources

from spineboard.campaign.file_set import FileSet
from spineboard.config import StageBlock
from spineboard.core.errors import SetupError
from spineboard.smk.internals import Workflow
from spineboard.stages import STAGES

_BARE = re.compile(r"[0-9.]+[A-Za-z]*|auto")

_QUOTED_NUMBER = re.compile(r"""(['"]) *(\d+)(\.0*)? *\1""")
# The resources that count something. Any other, such as an account, may be a text of digits.
_COUNT = re.compile(r"(most_)?nodes|gpu|files_per_job|charged_minutes|(cpus|tasks|mem_m|disk_m).*")


def _unquoted(resources: Mapping[str, Any]) -> Resources:
    """Snakemake keeps `gpu: "4"` as an expression, and jobs would be sized as if it were absent."""
    plain = dict(resources.items())
    for name, resource in plain.items():
        if _COUNT.fullmatch(name) and (match := _QUOTED_NUMBER.fullmatch(str(resource.raw))):
            plain[name] = Resource(name, int(match[2]))
    return Resources(plain)


def _own(stage: str, block: StageBlock) -> dict[str, Any]:
    """Snakemake takes a value for an expression, so a text is quoted."""
    words = [
        f"{name}={value if _BARE.fullmatch(str(value)) else repr(value)}"
        for name, value in block.resources.items()
    ]
    try:
        return dict(Resources.parse(words, allow_expressions=True).items())
    except WorkflowError as error:
        raise SetupError(f"stages.{stage}.resources: {error}") from None


def share_out(workflow: Workflow, files: FileSet) -> None:
    """Call this before the rules are read.

    A stage starts from the built-in one that is like it in wanting a GPU or not. Its own block
    outranks that, and what the profile or the command line sets for it by name outranks both.
    """
    given = workflow.rule_resources
    for stage, block in files.blocks.items():
        model = next(name for name, kind in STAGES.items() if kind.wants_gpu == block.wants_gpu)
        layers = (given.get(model, {}), _own(stage, block), given.get(stage, {}))
        given[stage] = Resources({name: v for layer in layers for name, v in layer.items()})
    default = workflow.default_resources
    of_rules = {rule: _unquoted(resources) for rule, resources in given.items()}
    workflow.replace_resources(of_rules, default and _unquoted(default))
