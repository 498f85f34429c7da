"""Path templates, which give the paths of a file's products, logs and further inputs."""

import os
import string
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from spineboard.campaign.inputs import InputFile, absolute
from spineboard.config.stages import FILE_FIELDS, Indices
from spineboard.core.errors import SetupError

_FILES_PER_FOLDER = 1000


def values(
    file: InputFile, wanted: Collection[str], key: str, number: int | None = None
) -> dict[str, str]:
    """Return a file's fields. `index` and `sub`, which not every name gives, only if wanted.

    With a `number`, those two are of a file with that index.
    """
    rel, _, stem = file.name.rpartition("/")
    fields = {"name": file.name, "rel": rel, "stem": stem}
    if "index" in wanted or "sub" in wanted:
        numbers = [field for field in stem.split(".") if field.isascii() and field.isdigit()]
        if len(numbers) != 1:
            raise SetupError(
                f"{key} needs exactly one all-digit field between the dots of a file's name, "
                f"and {file.path} has {len(numbers)}. Leave it out of `inputs`, or use {{stem}}."
            )
        index = numbers[0] if number is None else str(number).zfill(len(numbers[0]))
        fields["index"] = index
        fields["sub"] = str(int(index) // _FILES_PER_FOLDER * _FILES_PER_FOLDER).zfill(len(index))
    return fields


class Template:
    """A path with fields. `key` is where the config has it, for errors.

    A `shared` one may give the same path for many files.
    """

    def __init__(self, text: str, output_dir: Path, key: str, shared: bool = False) -> None:
        self.key = key
        known = ", ".join(f"{{{field}}}" for field in FILE_FIELDS)
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError as error:
            raise SetupError(f"{key}: {error}. Write a brace as {{{{ or }}}}.") from None
        self.fields = {field for _, field, _, _ in parsed if field is not None}
        if self.fields - set(FILE_FIELDS) or any(spec or flag for _, _, spec, flag in parsed):
            raise SetupError(f"{key}: '{text}' has an unknown field. The fields are {known}.")
        if not (shared or self.fields & {"name", "stem", "index"}):
            raise SetupError(
                f"{key}: '{text}' is the same for many files. Use {{name}}, {{stem}} or {{index}}."
            )
        # The absolute template, in the syntax of `str.format`.
        self.text = absolute(text, str(output_dir).replace("{", "{{").replace("}", "}}"))

    def fill(self, file: InputFile, number: int | None = None) -> str:
        """Return the file's absolute path. `number` stands in for its index."""
        path = self.text.format_map(values(file, self.fields, self.key, number))
        return os.path.normpath(path) if "//" in path else path

    def fixed_ends(self) -> tuple[str, str]:
        """Return the folder that every path starts with, and the text that every path ends in."""
        parsed = list(string.Formatter().parse(self.text))
        with_field = [index for index, (_, field, _, _) in enumerate(parsed) if field]
        texts = [text for text, _, _, _ in parsed]
        start = "".join(texts[: with_field[0] + 1])
        return start[: start.rindex("/") + 1], "".join(texts[with_field[-1] + 1 :])


class MergedInput:
    """An input with `indices`: the several files of an earlier step that went into one.

    Its templates are filled once for each index. `key` is for errors.
    """

    def __init__(self, indices: Indices, paths: Sequence[Template], folder: Path, key: str) -> None:
        if any("index" not in path.fields for path in paths):
            raise SetupError(f"{key}: `indices` needs a `path` with {{index}} in it.")
        self._indices, self._paths, self.key = indices, paths, key
        self._cycle = indices.cycle and absolute(indices.cycle, folder)

    @cached_property
    def _period(self) -> int:
        return sum(len(files) for _, _, files in os.walk(self._cycle or ""))

    def fill(self, file: InputFile) -> list[str]:
        """Return a file's paths. If `cycle` is empty, that folder is what the file lacks."""
        index = int(values(file, ["index"], self.key)["index"])
        count = self._indices.count
        if self._cycle:
            if not self._period:
                return [self._cycle]
            index %= self._period
        first = (index + self._indices.offset) * count
        return [path.fill(file, n) for path in self._paths for n in range(first, first + count)]
