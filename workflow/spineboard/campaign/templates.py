"""Path templates, which place a file's products and logs."""

import os
import string
from collections.abc import Collection
from pathlib import Path

from spineboard.campaign.inputs import InputFile, absolute
from spineboard.config.stages import FILE_FIELDS
from spineboard.core.errors import SetupError

FIELDS = FILE_FIELDS
_FILES_PER_FOLDER = 1000


def values(
    file: InputFile, wanted: Collection[str], key: str, number: int | None = None
) -> dict[str, str]:
    """Return a file's fields. `index` and `sub`, which not every name gives, only if wanted.

    With a `number`, those two are of a file with that index.
    """
    rel, _, stem = file.name.rpartition("/")
    found = {"name": file.name, "rel": rel, "stem": stem}
    if "index" in wanted or "sub" in wanted:
        numbers = [field for field in stem.split(".") if field.isascii() and field.isdigit()]
        if len(numbers) != 1:
            raise SetupError(
                f"{key} needs exactly one all-digit field between the dots of a file's name, "
                f"and {file.path} has {len(numbers)}. Leave it out of `inputs`, or use {{stem}}."
            )
        index = numbers[0] if number is None else str(number).zfill(len(numbers[0]))
        found["index"] = index
        found["sub"] = str(int(index) // _FILES_PER_FOLDER * _FILES_PER_FOLDER).zfill(len(index))
    return found


class Template:
    """A path with fields. `key` is its place in the config, for errors.

    A `shared` one may give the same path for many files.
    """

    def __init__(self, text: str, output_dir: Path, key: str, shared: bool = False) -> None:
        self._key = key
        known = ", ".join(f"{{{field}}}" for field in FIELDS)
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError as error:
            raise SetupError(f"{key}: {error}. Write a brace as {{{{ or }}}}.") from None
        self.fields = {field for _, field, _, _ in parsed if field is not None}
        if self.fields - set(FIELDS) or any(spec or flag for _, _, spec, flag in parsed):
            raise SetupError(f"{key}: '{text}' has an unknown field. The fields are {known}.")
        if not (shared or self.fields & {"name", "stem", "index"}):
            raise SetupError(
                f"{key}: '{text}' is the same for many files. Use {{name}}, {{stem}} or {{index}}."
            )
        # The absolute template, in the syntax of `str.format`.
        self.text = absolute(text, str(output_dir).replace("{", "{{").replace("}", "}}"))

    def fill(self, file: InputFile, number: int | None = None) -> str:
        """Return the file's absolute path. `number` stands in for its index."""
        path = self.text.format_map(values(file, self.fields, self._key, number))
        return os.path.normpath(path) if "//" in path else path

    def fixed_ends(self) -> tuple[str, str]:
        """Return the folder that every path starts with, and the text that every path ends in."""
        parsed = list(string.Formatter().parse(self.text))
        places = [place for place, (_, field, _, _) in enumerate(parsed) if field]
        texts = [text for text, _, _, _ in parsed]
        start = "".join(texts[: places[0] + 1])
        return start[: start.rindex("/") + 1], "".join(texts[places[-1] + 1 :])
