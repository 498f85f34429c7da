"""The whole of `config.yaml`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    PositiveInt,
    PrivateAttr,
)

from spineboard.config.blocks import Block, Texts, validate
from spineboard.config.catalogue import Catalogue
from spineboard.config.recovery import Pattern, Recovery
from spineboard.config.tools import Flow2supera, Spine
from spineboard.core.errors import SetupError
from spineboard.core.textfile import read_yaml
from spineboard.core.vocabulary import SitePattern


class Config(Block):
    """A campaign. Relative paths start at the folder of the config file."""

    inputs: Annotated[Texts, Field(min_length=1)]
    # Where REL starts. By default, the fixed part of a glob, the folder, or the list's folder.
    input_root: Path | None = None
    output_dir: Path = Path("results")
    state_dir: Path | None = None
    flow2supera: Flow2supera | None = None
    spine: Spine
    recovery: Recovery = Field(default_factory=Recovery)
    patterns: list[Pattern] = Field(default_factory=list)
    catalogue: Catalogue = Field(default_factory=Catalogue)
    on_change: Literal["stop", "keep", "mix"] = "stop"
    # When this many files in a row fail alike, the run starts no more.
    brake_after: PositiveInt = 5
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
    return config


def load(path: Path = Path("config.yaml")) -> Config:
    """Read and check a campaign's config."""
    if not path.exists():
        raise SetupError(
            f"{path.absolute()} does not exist. "
            "Go to the campaign's folder, or make one with `spineboard init DIR`."
        )
    return parse(read_yaml(path), path)
