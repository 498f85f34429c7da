"""Make a campaign's folder, in which plain `snakemake` and `snakemake --profile nersc` work.

Its config shows every key, under the description that the schema has for it.
"""

import shlex
import sys
import textwrap
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from spineboard import WORKFLOW_DIR, config, site
from spineboard.config import FILE_NAME, Config
from spineboard.config.stages import CommandBlock
from spineboard.core import durable
from spineboard.core.errors import SetupError
from spineboard.stages import STAGES

BLANK = {
    "inputs": ["flow/**/*.FLOW.hdf5"],
    "output_dir": "results",
    "flow2supera": {"command": "run_flow2supera.py", "config": "fsd_data"},
    "spine": {"command": "spine", "config": "full_chain.yaml", "per_gpu": "auto"},
}
_SNAKEFILE = '''\
"""This campaign's workflow: spineboard's rules, and any that you add below."""

import spineboard


include: spineboard.SNAKEFILE


rule campaign:
    input:
        rules.all.input,
    default_target: True
'''
# Where each shipped profile goes, so that Snakemake finds it.
_PROFILES = {"default": "profiles/default", site.PROFILE: site.PROFILE}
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


def nested_block(field: FieldInfo) -> type[BaseModel] | None:
    """Return the block that a field holds one of, or a list of."""
    if typing.get_origin(field.annotation) is dict:
        return None
    kinds = (field.annotation, *typing.get_args(field.annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _dump(name: str, value: object) -> list[str]:
    values = {name: to_jsonable_python(value)}
    text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=1 << 30)
    return text.removesuffix("\n").split("\n")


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
        block, is_list = nested_block(field), typing.get_origin(field.annotation) is list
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


def commented_key(name: str, values: Mapping[str, Any]) -> str:
    """Return one block of a config, as `commented` would write it."""
    lines = "\n".join(_lines(Config, {name: values})).strip().split("\n\n")[0]
    return f"{lines}\n"


def refuse_existing(folder: Path) -> None:
    """Raise unless a campaign can be made in the folder."""
    if folder.exists() and not folder.is_dir():
        raise SetupError(f"{folder} is a file. Name a folder.")
    if (folder / FILE_NAME).exists():
        raise SetupError(f"{folder / FILE_NAME} exists, and is left as it is. Name another folder.")


def make(folder: Path, values: Mapping[str, Any], note: str = "", private: bool = False) -> None:
    """Write the config, a Snakefile and the profiles. No existing file is replaced.

    A `private` config is for its owner alone.
    """
    refuse_existing(folder)
    config.parse(dict(values), folder / FILE_NAME)
    write(folder, note + commented(values), private)


def write(folder: Path, config_text: str, private: bool = False) -> None:
    """Write the config, and the Snakefile and the profiles where the folder lacks them."""
    texts = {folder / "Snakefile": _SNAKEFILE}
    for name, target in _PROFILES.items():
        for path in (WORKFLOW_DIR / "profiles" / name).iterdir():
            texts[folder / target / path.name] = path.read_text(encoding="utf-8")
    crontab = folder / site.PROFILE / "scrontab"
    texts[crontab] = _fill_in_scrontab(texts[crontab], folder)
    # The config comes last, so that an interrupted `init` can be repeated.
    texts[folder / FILE_NAME] = config_text
    for path, text in texts.items():
        if not path.exists():
            durable.write_text(path, text, private and path == folder / FILE_NAME)


def suits_cron(path: str) -> bool:
    """Say whether a line of cron's can hold a path."""
    return path.isprintable() and not set(path) & set("%\\")


def _fill_in_scrontab(text: str, folder: Path) -> str:
    """Replace the placeholders, unless a path is one that a line of cron's cannot hold."""
    paths = {"/path/to/venv": sys.prefix, "/path/to/campaign": str(folder.absolute())}
    for placeholder, path in paths.items():
        if suits_cron(path):
            text = text.replace(placeholder, shlex.quote(path))
    return text
