"""The files that a stage's settings name: its config, its scripts and their data."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from spineboard.core.textfile import MEGABYTE
from spineboard.launch import runtime
from spineboard.stage.base import Stage

# Keys of a stage's block that name each file's own inputs and outputs.
_OF_EACH_FILE = {"inputs", "output", "outputs", "log", "timing", "metadata"}
# What lies here may differ between the controller's host and a job's.
_OF_THE_HOST = ("/bin/", "/dev/", "/etc/", "/lib/", "/lib64/", "/proc/", "/sys/", "/usr/")
_WORD = re.compile(r"[\w./+@-]+")
_SCRIPT_ENDINGS = (".sh", ".py", ".yaml", ".yml", ".cfg", ".fcl", ".C")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _shell_words(line: str) -> Iterator[str]:
    """Yield the words of a shell line, but not the files that it redirects output to."""
    words, before = shlex.shlex(line, posix=True, punctuation_chars=True), ""
    words.whitespace_split = True
    # Not every text is a shell line, so a quote may be left open.
    with contextlib.suppress(ValueError):
        for word in words:
            if ">" not in before:
                yield from (word, word.partition("=")[2])
            before = word


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return stream.read(MEGABYTE).decode(errors="replace")
    except OSError:
        return ""


def named_files(stage: Stage) -> set[Path]:
    """Return each file that a word of the stage's block, tool config or set-up script names."""
    settings = stage.settings
    texts = list(_texts(settings.model_dump(mode="json", exclude=_OF_EACH_FILE)))
    words = {*texts, *(word for text in texts for word in _shell_words(text))}
    folders = {stage.base, runtime.working_folder(settings, stage.base)}
    setup = settings.setup and stage.base / settings.setup
    for path, split in ((stage.config_path, _WORD.findall), (setup, _shell_words)):
        if path and os.path.isfile(path):
            words.update(split(_text_of(path)))
            folders.add(path.parent)
    paths = {os.path.normpath(folder / word) for folder in folders for word in words}
    return {Path(p) for p in paths if not p.startswith(_OF_THE_HOST) and os.path.isfile(p)}


def is_script(path: Path) -> bool:
    """Say whether a file is of a kind that a person edits, and a tool seldom writes."""
    return path.suffix in _SCRIPT_ENDINGS or os.access(path, os.X_OK)
