"""Make a campaign that reprocesses an earlier one: the same inputs and settings, and `reuse`.

1. The files of the old campaign's settings are copied, by `campaign_copy`.
2. In its config, each path that is read is made to lead to the same place as before, each path
   that is written to a new one, and each tool's config to its copy.
3. The result is read back, and whatever it does not find as the old one did is noted.
"""

import copy
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from spineboard import config
from spineboard.campaign import graph, names
from spineboard.campaign.inputs import absolute
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.reuse import Unrelated
from spineboard.campaign.templates import Template
from spineboard.commands import init, old_paths
from spineboard.commands.campaign_copy import (
    SettingsCopy,
    copy_file,
    mode_of_copy,
    named_files,
    with_includes,
)
from spineboard.config import FILE_NAME, editing
from spineboard.config.editing import Place
from spineboard.core import durable, formatting
from spineboard.core.errors import SetupError
from spineboard.core.task import default_state_root
from spineboard.core.textfile import parse_yaml, read_bytes, read_text, read_yaml
from spineboard.stage import script_text
from spineboard.stages import STAGES

# Where the copies go of the tools' configs that lie outside the old campaign's folder.
_COPIES = "configs"


@dataclass
class NewCampaign:
    """What `make` did. `old` is the old campaign's folder, as seen from the new one."""

    old: str
    reused: list[str]
    to_edit: list[str] = field(default_factory=lambda: [FILE_NAME])
    notes: list[str] = field(default_factory=list)


def _texts(value: Any, place: Place) -> Iterator[tuple[Place, str]]:
    """Yield each text of a value that is one text, or a list of them, with its place."""
    if isinstance(value, list):
        yield from (
            ((*place, index), text) for index, text in enumerate(value) if isinstance(text, str)
        )
    elif isinstance(value, str):
        yield place, value


def _escaped(path: str) -> str:
    return path.replace("{", "{{").replace("}", "}}")


class _ConfigChanges:
    """Works out the keys that differ in the new campaign's config, and their values."""

    def __init__(self, old: CampaignLayout, target: Path, made: NewCampaign) -> None:
        self._old, self._target, self._made = old, target, made
        self.values: dict[str, Any] = read_yaml(old.folder / FILE_NAME)
        self.changes: dict[Place, Any] = {}
        # Each tool's config that lies elsewhere, and its includes, with where their copies go.
        self.copies: dict[Path, Path] = {}
        self.files = SettingsCopy(old, target)
        # The new text of each copied script that has one.
        self.scripts: dict[Path, str] = {}
        self._keep_inputs()
        self._keep_patterns()
        self._move_results()
        for stage in old.stages:
            self._use_copies(stage)
        self._repoint()
        self._leave_the_catalogue()
        if old.config.on_change != "stop":
            # It would let reused products of other settings pass unasked.
            self.changes["on_change",] = "stop"
        self.changes["reuse", "campaign"] = made.old
        self.changes["reuse", "stages"] = made.reused

    def _at(self, place: Place) -> Any:
        value: Any = self.values
        for key in place:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _each(self, *place: str) -> Iterator[tuple[Place, str]]:
        return _texts(self._at(place), place)

    def _block(self, stage: str) -> list[str]:
        return self._old.kinds[stage].block.split(".")

    # What is read.

    def _keep(self, place: Place, text: str, is_template: bool = False) -> None:
        """Let a path from the old campaign's folder lead to the same place from the new one."""
        if not text.strip().startswith(("/", "~")):
            start = _escaped(self._made.old) if is_template else self._made.old
            self.changes[place] = os.path.normpath(os.path.join(start, text.strip()))

    def _keep_inputs(self) -> None:
        for place, text in *self._each("inputs"), *self._each("input_root"):
            self._keep(place, text)
        for stage, block in self._old.blocks.items():
            for key in block.inputs:
                at = "stages", stage, "inputs", key
                for place, text in *self._each(*at), *self._each(*at, "path"):
                    if graph.is_path(text):
                        self._keep(place, text, is_template=True)
                for place, text in self._each(*at, "indices", "cycle"):
                    self._keep(place, text)

    def _keep_patterns(self) -> None:
        """A pattern is a path, and no name, if it matches only from the old folder."""
        old, patterns = self._old, list(self._each("exclude"))
        for index, limit in enumerate(self._at(("recovery", "raised_limits")) or ()):
            patterns += _texts(limit["files"], ("recovery", "raised_limits", index, "files"))
        texts = [text for _, text in patterns]
        there, here = names.Patterns(texts, old.folder), names.Patterns(texts, self._target)
        for file in (*old.files(), *old.excluded()) if texts else ():
            there.match(file.name, [file.path])
            here.match(file.name, [file.path])
        for place, text in patterns:
            if text.strip() in here.unused - there.unused:
                self._keep(place, text)

    # What is written.

    def _own_folder(self, folder: Path, default: str) -> str:
        """Return a folder like this one for the new campaign, on the same storage if it can be."""
        real, home = Path(os.path.realpath(folder)), Path(os.path.realpath(self._old.folder))
        if real.is_relative_to(home):
            return str(real.relative_to(home))
        beside = Path(f"{real}-{self._target.name}")
        can_be_made = os.access(real.parent, os.W_OK) and not os.path.lexists(beside)
        return str(beside) if can_be_made and not home.is_relative_to(real) else default

    def _move_results(self) -> None:
        old = self._old
        output_dir = self._own_folder(old.output_dir, "results")
        if output_dir != str(old.config.output_dir):
            self.changes["output_dir",] = output_dir
        if os.path.isabs(output_dir):
            self._made.notes.append(f"its results go to {output_dir}. See `output_dir`.")
        if old.config.state_dir:
            state_dir = str(default_state_root(Path(output_dir)))
            if not old.state_root.is_relative_to(old.output_dir):
                state_dir = self._own_folder(old.state_root, state_dir)
            if state_dir != str(old.config.state_dir):
                self.changes["state_dir",] = state_dir
        self._output_dir = Path(absolute(output_dir, self._target))
        for template in old.templates + old.logs:
            for place, text in self._each(*template.key.split(".")):
                if (own := self._own_template(template, self._output_dir)) != text:
                    self.changes[place] = own

    def _own_template(self, template: Template, output_dir: Path) -> str:
        """Return a template that gives the same names, in the new campaign's own folders."""
        start = template.fixed_ends()[0]
        folder, rest = Path(start), template.text.removeprefix(_escaped(start))
        if folder.is_relative_to(self._old.output_dir):
            own = output_dir / folder.relative_to(self._old.output_dir)
        elif folder.is_relative_to(self._old.folder):
            own = self._target / folder.relative_to(self._old.folder)
        else:
            own = output_dir / folder.name
        return os.path.normpath(os.path.join(_escaped(os.path.relpath(own, output_dir)), rest))

    def _repoint(self) -> None:
        """A reused stage's commands and scripts must stay as they are, or it would be stale."""
        old, reused = self._old, self._made.reused
        own = {old.output_dir: self._output_dir, old.folder: self._target}
        repointed = old_paths.Repointer(old, own, self.files)
        scripts = {name: old_paths.scripts(old.stage(name)) for name in old.stages}
        fixed = set().union(*(scripts[name] for name in reused))
        texts = list(self._each("notify", "command"))
        for name in set(old.stages).difference(reused):
            for key, _ in old_paths.texts_of_block(old.stage(name)):
                texts += self._each(*self._block(name), *key)
        for place, text in texts:
            if (new := repointed(text)) != text:
                self.changes[place] = new
        for path in old_paths.other_scripts(old).union(*scripts.values()) - fixed:
            text = os.fsdecode(read_bytes(path))
            if (new := repointed(text)) != text:
                self.scripts[path.relative_to(old.folder)] = new

    def _leave_the_catalogue(self) -> None:
        """A file is known there by its namespace and its name, and the names stay the same."""
        catalogue = self._old.config.catalogue
        if catalogue.namespace:
            self.changes["catalogue", "parent_namespace"] = (
                catalogue.parent_namespace or catalogue.namespace
            )
            self.changes["catalogue", "namespace"] = None
            self._made.notes.append(
                f"`catalogue.namespace` is unset, since {catalogue.namespace} has files of the "
                "same names. Give it a new one, or the outputs new names."
            )
        fields = [catalogue.metadata, catalogue.convert, catalogue.infer]
        if any(fields) or any(block.metadata for block in self._old.blocks.values()):
            self._made.notes.append(
                "the catalogue's metadata is copied. Change the fields that name a campaign, "
                "a config or a version."
            )

    # The tools' own files.

    def _inside(self, path: Path) -> str | None:
        """Return a path as it is from the old campaign's folder, if it lies there."""
        path = Path(os.path.normpath(path))
        for form in path, path.parent.resolve() / path.name:
            if form.is_relative_to(self._old.folder):
                return str(form.relative_to(self._old.folder))
        return None

    def _use_copies(self, name: str) -> None:
        block, stage = self._block(name), self._old.stage(name)
        for place, text in *self._each(*block, "workdir"), *self._each(*block, "setup"):
            if (inside := self._inside(self._old.folder / text)) is None:
                self._keep(place, text)
            elif inside != os.path.normpath(text):
                self.changes[place] = inside
        if (path := stage.config_path) is None:
            if stage.reports_named_files:
                self._made.notes.append(
                    f"{stage.settings.config} is no file that can be seen from here, so it was not "
                    "copied. Copy it before you edit it."
                )
            return
        if (copied := self._inside(path)) is None:
            path = Path(os.path.normpath(path))
            files = with_includes(path)
            top = Path(os.path.commonpath([file.parent for file in files]))
            self.copies |= {file: Path(_COPIES, name, file.relative_to(top)) for file in files}
            copied = str(self.copies[path])
        if not self._inside(path) or stage.settings.config.startswith(("/", "..")):
            self.changes[*block, "config"] = copied
        if stage.reports_named_files:
            self._made.to_edit.append(copied)


def _changed_text(text: str, changes: _ConfigChanges, made: NewCampaign) -> str:
    wanted = copy.deepcopy(changes.values)
    for place, value in changes.changes.items():
        inner: Any = wanted
        for key in place[:-1]:
            # An alias shares its value with another key, which is to stay as it is.
            inner[key] = copy.copy(inner[key] if isinstance(key, int) else inner.get(key) or {})
            inner = inner[key]
        inner[place[-1]] = value
    try:
        for place, value in changes.changes.items():
            if place[0] != "reuse" or changes.values.get("reuse"):
                text = editing.with_value(text, place, value)
        if "reuse" not in changes.values:
            text = text.rstrip("\n") + "\n\n" + init.commented_key("reuse", wanted["reuse"])
        if parse_yaml(text, Path(FILE_NAME)) == wanted:
            return text
    except (yaml.YAMLError, SetupError):
        pass
    made.notes.append("the config is written anew, with the old one's comments at its end.")
    comments = re.findall(r"(?m)(?<!\S)#.*", text)
    return "\n".join([yaml.safe_dump(wanted, sort_keys=False, allow_unicode=True), *comments, ""])


def _differences(old: CampaignLayout, new: CampaignLayout) -> Iterator[str]:
    """Say what the new campaign does not find as the old one does, and what the two share."""
    if others := sorted({file.name for file in set(old.files()) ^ set(new.files())}):
        yield (
            f"these inputs are not found under the same names: {formatting.some(others)}. "
            "See `inputs`, `input_root` and `exclude`."
        )
    if archived := old.archived():
        yield f"{formatting.count(len(archived), 'file')} of {old.folder} no longer has an input."
    for index, stage in enumerate(new.stages):
        if new.reuse and stage in new.reuse.stages:
            taken = (new.reuse.taken(file, new.stage_paths(file)[index]) for file in new.files())
            if lacking := sum(paths is None for paths in taken):
                count = f"{lacking:,} of {formatting.count(len(new.files()), 'file')}"
                yield f"the product of {stage} is not there for {count}. A run makes those here."
        then, now = named_files(old.stage(stage)), named_files(new.stage(stage))
        block, found = new.kinds[stage].block, {path.name for path in now}
        if lost := sorted(str(path) for path in then if path.name not in found):
            yield f"{block} no longer finds {formatting.some(lost)}. Fix the path that names it."
        # A link in the new folder may lead to a file of the old campaign's too.
        shared = {path.resolve() for path in then} & {path.resolve() for path in now}
        texts = [p for p in shared if p.name.endswith(script_text.TEXT_ENDINGS)]
        if texts := [p for p in texts if p.suffix != ".py" or p.is_relative_to(old.folder)]:
            some = formatting.some(sorted(map(str, texts)))
            yield f"{block} shares {some} with the old campaign. Copy it before you edit it."


def _from_products(target: Path, made: NewCampaign) -> NewCampaign:
    """A folder of products has no settings to copy."""
    made.reused = [next(iter(STAGES))]
    init.make(target, init.BLANK | {"reuse": {"campaign": made.old, "stages": made.reused}})
    made.notes.append(
        f"{made.old} has no {FILE_NAME}, so it is taken for a folder of products. Fill in the "
        "inputs and the tools as they were for those."
    )
    return made


def make(target: Path, source: Path) -> NewCampaign:
    """Make the campaign `target` from the one in `source`, which is only read."""
    init.refuse_existing(target)
    if source.name == FILE_NAME and source.is_file():
        source = source.parent
    if not source.is_dir():
        raise SetupError(f"{source} is not a folder. Give `--from` the old campaign's folder.")
    here, there = target.resolve(), source.resolve()
    if here.is_relative_to(there):
        raise SetupError(f"{target} lies in {source}, which is to stay as it is. Name another.")
    made = NewCampaign(str(there) if source.is_absolute() else os.path.relpath(there, here), [])
    if not (there / FILE_NAME).exists():
        return _from_products(target, made)

    old = CampaignLayout.load(there / FILE_NAME)
    anew = {old.main_stages[-1]}
    for stage in old.stages:
        writes_there = stage in old.blocks and old_paths.writes_into_own_folder(old, stage)
        if stage in anew or anew.intersection(old.reads[stage]) or writes_there:
            anew.add(stage)
        else:
            made.reused.append(stage)
    changes = _ConfigChanges(old, here, made)
    text = _changed_text(read_text(there / FILE_NAME), changes, made)
    new = CampaignLayout(config.parse(parse_yaml(text, here / FILE_NAME), here / FILE_NAME))
    # This refuses, before anything is written, what would stop every command there.
    try:
        new.files()
    except Unrelated:
        raise SetupError(f"{source} has made nothing yet of its inputs. Run it first.") from None

    changes.files.copy()
    for name, script in changes.scripts.items():
        durable.write_text(here / name, script)
    for path, name in changes.copies.items():
        copy_file(path, here / name)
    init.write(here, text, private=True)
    (here / FILE_NAME).chmod(mode_of_copy(there / FILE_NAME, here / FILE_NAME))
    if large := changes.files.left_out:
        some = formatting.some(list(map(str, large)))
        made.notes.append(f"{some} is too large to copy. If the tools only read it, link to it.")
    made.notes += [*_differences(old, new), *old_paths.left_in(new)]
    return made
