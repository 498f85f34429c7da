"""The whole of `config.yaml`, and its small blocks."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, PrivateAttr

from spineboard.config.blocks import Block, LocalPath, Metadata, Texts, expression, validate
from spineboard.config.recovery import Pattern, Recovery
from spineboard.config.stages import Stages
from spineboard.config.tools import Command, Flow2supera, Spine
from spineboard.core.errors import SetupError
from spineboard.core.textfile import read_yaml
from spineboard.core.vocabulary import SitePattern

FILE_NAME = "config.yaml"


class Notify(Block):
    """A command that passes a message on."""

    command: Command = Field(
        description="Runs in the campaign's folder, and gets one JSON object on its standard "
        "input: `event`, `text`, `folder` and `status`.",
        examples=["./tell.sh"],
    )
    timeout_seconds: PositiveFloat = Field(
        default=20, description="A command that takes longer than this is ended."
    )


_ONE_GROUP = expression([1], r"needs one group around the digits, as in '\.(\d+)\.FLOW'")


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
    run_pattern: Annotated[str, _ONE_GROUP] | None = Field(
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


class Reuse(Block):
    """An earlier campaign, which is only read."""

    campaign: LocalPath = Field(
        description="Its folder, or a folder that holds its products under their own names.",
        examples=["../v1"],
    )
    stages: Texts = Field(
        description="The stages whose products are taken from it, with their losses. The stages "
        "that these read are taken too.",
        examples=[["convert"]],
    )


class Config(Block):
    """A campaign. Relative paths start at the folder of the config file."""

    inputs: Texts = Field(
        min_length=1,
        description="The input files: globs, folders, files, or lists with a path on each line.",
    )
    exclude: Texts = Field(
        default=[],
        description="Inputs to leave out, by name, path, folder or glob. They are counted apart, "
        "and never run.",
        examples=[["run7/bad_*"]],
    )
    input_root: LocalPath | None = Field(
        default=None,
        description="The folder at which a file's name starts. By default that is a glob's fixed "
        "part, the folder itself, or the list's folder.",
        examples=["flow"],
    )
    output_dir: LocalPath = Field(
        default=Path("results"), description="The folder at which relative path templates start."
    )
    state_dir: LocalPath | None = Field(
        default=None,
        description="Where progress, logs and evidence are kept. By default that is "
        "`tmp/spineboard` in `output_dir`.",
        examples=["results/tmp/spineboard"],
    )
    flow2supera: Flow2supera | None = Field(
        default=None,
        description="The convert stage, from flow files to LArCV. Leave it out if the inputs are "
        "already converted.",
    )
    spine: Spine = Field(description="The infer stage, which runs SPINE.")
    stages: Stages = Field(
        default={},
        description="More stages by name, such as CAF making. Each runs after those that it reads.",
        examples=[
            {
                "caf": {
                    "inputs": {"reco": "infer", "flow": "source"},
                    "command": "./make_caf.sh {reco} {flow} {output}",
                    "output": "{name}.CAF.root",
                }
            }
        ],
    )
    reuse: Reuse | None = Field(
        default=None,
        description="Take some stages' products from an earlier campaign, and make only what it "
        "lacks. `spineboard init --from` writes this.",
    )
    notify: Notify | None = Field(
        default=None, description="Tell somebody when the campaign finishes or needs a person."
    )
    on_change: Literal["stop", "keep", "mix"] = Field(
        default="stop",
        description="What a run does about files made with other settings: `stop`, `keep` the "
        "finished ones, or `mix`, which also keeps partly done ones. `redo` is taken only on the "
        "command line.",
    )
    brake_after: PositiveInt = Field(
        default=5,
        description="No more files are started at a stage once this many in a row fail alike.",
    )
    recovery: Recovery = Field(default_factory=Recovery, description="The limits of recovery.")
    patterns: list[Pattern] = Field(
        default_factory=list, description="Your site's own rules for reading the tools' logs."
    )
    catalogue: Catalogue = Field(
        default_factory=Catalogue, description="Catalogue metadata to put beside each output."
    )
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def folder(self) -> Path:
        """The campaign's folder."""
        return self._folder

    def site_patterns(self) -> list[SitePattern]:
        """Return the site's patterns as the diagnosis takes them."""
        return [SitePattern(p.pattern, p.kind, p.blame) for p in self.patterns]


def parse(values: object, path: Path) -> Config:
    """Check the values of the config file at `path`."""
    config = validate(Config, values, str(path))
    config._folder = path.absolute().parent
    for key, folder in {"output_dir": config.output_dir, "state_dir": config.state_dir}.items():
        first = str(folder).partition("/")[0]
        if first.startswith("$") and not (config.folder / first).exists():
            raise SetupError(
                f"{path}: {key} starts with {first}, which is not expanded. Write it out."
            )
    return config


def load(path: Path = Path(FILE_NAME)) -> Config:
    """Read and check a campaign's config."""
    if not path.exists():
        raise SetupError(
            f"{path.absolute()} does not exist. "
            "Go to the campaign's folder, or make one with `spineboard init DIR`."
        )
    return parse(read_yaml(path), path)
