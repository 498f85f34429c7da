"""Paths in a stage's commands, variables and scripts that lead into the campaign that is reused.

A tool may write to such a path, which spineboard cannot prevent. So `init --from` points those that
it can at the new campaign, and it and `check` name the rest.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from spineboard.campaign.layout import CampaignLayout
from spineboard.commands.campaign_copy import SettingsCopy, is_small, named_files
from spineboard.stage import script_text, tables
from spineboard.stage.base import Stage

# It may start with a variable, and ends before any other, or before a field.
_START = r"\$\w+|\$\{+\w+\}+|~"
_PATH = re.compile(rf"(?<![\w./}}])(?:(?:{_START}|\.\.)?/)[\w./+@-]+")


def _expanded(word: str) -> str:
    """Fill in a variable as it is set here. A tool has a working folder of its own."""
    word = word.replace("{{", "{").replace("}}", "}")
    return word if "PWD" in word.partition("/")[0] else os.path.expandvars(os.path.expanduser(word))


def _within(word: str, base: Path, folders: list[Path]) -> Path | None:
    """Return a path as it is from one of the folders, if it passes through one, by any link."""
    path = Path(os.path.normpath(base / _expanded(word)))
    for step in path, *path.parents:
        real = Path(os.path.realpath(step))
        if any(map(real.is_relative_to, folders)):
            return real / path.relative_to(step)
    return None


def other_scripts(campaign: CampaignLayout) -> set[Path]:
    """Return the Snakefile, the profiles, and the scripts of `notify`."""
    folder, notify = campaign.folder, campaign.config.notify
    words = script_text.words(notify.command, {}) if notify else ()
    named = (Path(os.path.normpath(folder / word)) for word in words)
    paths = {path for path in named if path.is_relative_to(folder) and script_text.is_script(path)}
    paths.update(folder.glob("*/profile.yaml"), folder.glob("profiles/*/*.yaml"))
    return set(filter(Path.is_file, {folder / "Snakefile", *paths}))


def scripts(stage: Stage) -> set[Path]:
    """Return the scripts and configs that lie in the stage's own campaign."""
    own = (path for path in named_files(stage) if path.is_relative_to(stage.base))
    return set(filter(script_text.is_script, own))


def texts_of_block(stage: Stage) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the text of each key that the tool or a shell is given, with its place in the block."""
    tool = stage.settings
    for key in sorted(set(stage.deciding_keys) - {"type", "inputs", "outputs"}):
        value = getattr(tool, key)
        yield (key,), "\n".join(map(str, value)) if isinstance(value, list) else str(value)
    yield from ((("env", name), value) for name, value in tool.env.items())
    for key in "prelude", "mounts", "options":
        yield ("container", key), "\n".join(getattr(tool.container, key))


def _texts(stage: Stage) -> Iterator[tuple[str, str]]:
    yield from ((f"`{place[0]}`", text) for place, text in texts_of_block(stage))
    for path in sorted(scripts(stage)):
        yield str(path.relative_to(stage.base)), script_text.text_of(path)


def _leads_into(word: str, base: Path, folders: list[Path]) -> bool:
    if _expanded(word).startswith("$"):
        # Only the job knows that variable, so go by the folder's name.
        return any(f"/{folder.name}/" in word for folder in folders[-1:])
    path = _within(word, base, [base.resolve(), *folders])
    return path is not None and not path.is_relative_to(base.resolve())


def _folders(campaign: CampaignLayout) -> list[Path]:
    """Return its folder, and that of its results unless that holds the campaign itself."""
    folder, results = campaign.folder.resolve(), campaign.output_dir.resolve()
    return [folder] if folder.is_relative_to(results) else [results, folder]


def writes_into_own_folder(campaign: CampaignLayout, name: str) -> bool:
    """Say whether a shell line of the stage sends its output there, by a whole path."""
    texts = (text for _, text in _texts(campaign.stage(name)))
    targets = (target for text in texts for target, _ in script_text.redirections(text))
    words = (word for target in targets for word in _PATH.findall(target))
    whole = (word for word in words if _expanded(word).startswith("/"))
    return any(_within(word, campaign.folder, _folders(campaign)) for word in whole)


def left_in(campaign: CampaignLayout) -> Iterator[str]:
    """Say which stages name a path in the reused campaign. The path itself may be a secret."""
    if not (old := campaign.reuse):
        return
    folders = _folders(old.layout) if old.layout else [old.folder.resolve()]
    notify, base = campaign.config.notify, campaign.folder
    texts = {stage.block: list(_texts(stage)) for stage in map(campaign.stage, campaign.stages)}
    texts["the campaign"] = [("`notify`", notify.command if notify else "")] + [
        (str(path.relative_to(base)), script_text.text_of(path))
        for path in sorted(other_scripts(campaign))
    ]
    for block, own in texts.items():
        places = [
            place
            for place, text in own
            if any(_leads_into(word, base, folders) for word in _PATH.findall(text))
        ]
        if places:
            yield (
                f"{block} names a path in {old.folder}, in {', '.join(dict.fromkeys(places))}"
                ". If the tool writes there, or you edit that file, give it one here."
            )


class Repointer:
    """Makes the whole paths in a text lead to the new campaign, and has `copy` bring what is there.

    A path is left if it leads to an input, or to a large folder that may be one to read.
    """

    def __init__(self, old: CampaignLayout, new: Mapping[Path, Path], copy: SettingsCopy) -> None:
        """`new` has the new campaign's own for the old one's folder, and for its `output_dir`."""
        self._old, self._copy = old, copy
        self._new = {folder.resolve(): own for folder, own in new.items()}

    def __call__(self, text: str) -> str:
        written = " ".join(target for target, _ in script_text.redirections(text))
        return _PATH.sub(lambda word: self._path(word[0], word[0] in written), text)

    def _path(self, word: str, is_written: bool) -> str:
        folders = _folders(self._old)
        path = _within(word, self._old.folder, folders)
        if path is None or not _expanded(word).startswith("/"):
            return word
        top = next(filter(path.is_relative_to, folders))
        own = self._new[top] / path.relative_to(top)
        # Any other character would need quotes, of a kind that depends on the text around it.
        if not _PATH.fullmatch(str(own)):
            return word
        there = next(step for step in (path, *path.parents) if step.exists())
        folder = there if there.is_dir() else there.parent
        is_written = is_written or tables.is_for_scratch(folder.name)
        if is_written or top != self._old.folder.resolve():
            if not is_written and self._copy.is_data(path):
                return word
            self._copy.empty_folders.add(self._new[top] / folder.relative_to(top))
        elif self._copy.is_data(there) or (there.is_dir() and there != top and not is_small(there)):
            return word
        else:
            self._copy.mention(there)
        return f"{own}/" if word.endswith("/") else str(own)
