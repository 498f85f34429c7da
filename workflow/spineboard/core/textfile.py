"""Read the files that people type, however their editor saved them."""

import codecs
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from spineboard.core.errors import SetupError

MEGABYTE = 1 << 20


def read_text(path: Path, limit: int) -> str:
    """Return the text with plain newlines and no byte-order mark. The limit is in bytes."""
    try:
        with path.open("rb") as stream:
            raw = stream.read(limit + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise SetupError(f"{path}: {error.strerror}. Check the path.") from None
    if len(raw) > limit:
        raise SetupError(f"{path} is over the limit of {limit // MEGABYTE} MB. Check the path.")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _StrictLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key win silently, which hides an edit."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """Parse a YAML file of at most 16 MB."""
    lines = read_text(path, 16 * MEGABYTE).split("\n")
    try:
        return yaml.load("\n".join(line.rstrip() for line in lines), _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SetupError(f"{path}{line}: {error.problem}. Mend the YAML.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise SetupError(f"{path} is not YAML ({error}). Check the path.") from None
