"""A state folder with no config: each file is what its own records say."""

import copy
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from spineboard import config
from spineboard import stages as registry
from spineboard.campaign import graph, templates
from spineboard.campaign.inputs import File
from spineboard.campaign.subject import Changes, Subject
from spineboard.config import StageBlock
from spineboard.config.tools import with_secrets
from spineboard.core.errors import FileError, SetupError
from spineboard.core.links import Input, Links
from spineboard.core.records import Summary
from spineboard.core.task import Place, companion_path
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.store import summary, upgrade
from spineboard.store.journal import Journal
from spineboard.supervisor import seen


def recorded(folder: str) -> Summary | None:
    """Return a state folder's name, paths and settings as they are today, if it still tells."""
    if (made := summary.read(folder, for_paths=True)) is None:
        runs = [record for record in Journal(Path(folder)).records if "place" in record]
        if not runs:
            return None
        run = runs[-1]
        made = summary.blank(*(run["place"][key] for key in ("stage", "name", "source", "output")))
        made = upgrade.summary(
            made | {"tool": run["tool"], "base": run["base"], "state": run["state"]}
        )
    return summary.located(made, folder)


def _links(made: Summary, block: StageBlock, outputs: Mapping[str, Sequence[str]]) -> Links:
    """With no config, the inputs are the files that were read."""
    inputs = []
    for key, given in block.inputs.items():
        files = made["inputs"].get(key, [])
        paths = tuple(os.path.join(made["base"], each["path"]) for each in files)
        text = given.path if isinstance(given.path, str) and not given.indices else "*"
        inputs.append(Input(key, paths, *graph.maker(text, outputs), given.optional, "*" in text))
    further = tuple(
        (key, str(companion_path(made["output"], each["path"])))
        for key, each in seen.further_outputs(made).items()
    )
    file = File(made["name"], made["source"])
    words = templates.values(file, block.file_fields, f"stages.{made['stage']}")
    return Links(tuple(inputs), further, tuple(words.items()))


class BareState(Subject):
    """A stage is chained to the one that made its input."""

    def __init__(self, root: Path) -> None:
        self.folder = self.state_root = root.absolute()
        self.changes: Changes = {}
        self._recorded: dict[str, Summary] = {}
        for folder in summary.folders(self.state_root):
            if (made := recorded(folder)) is None:
                raise FileError(
                    f"the state in {folder} is damaged, and no longer says which file it is of. "
                    "Run the command that made that file again, which mends it from the output."
                )
            self._recorded[folder] = made
        # Otherwise a mistyped folder would read as one in which nothing was lost.
        if not self._recorded:
            raise SetupError(
                f"{root} holds no state. `--state` takes the folder that a stage's own command "
                "used: by default tmp/spineboard, beside the output."
            )
        # After a move, a second run on the same output starts a second folder.
        by_age = sorted(self._recorded.items(), key=lambda item: len(item[1]["attempts"]))
        added = [(folder, made) for folder, made in by_age if made["stage"] not in STAGES]
        by_age = [(folder, made) for folder, made in by_age if made["stage"] in STAGES]
        stages = {made["output"]: made["stage"] for _, made in by_age}
        makers = {
            made["output"]: STAGES[made["stage"]].place(
                made["name"],
                made["source"],
                made["output"],
                folder,
                Links.of_one(made["source"], stages.get(made["source"])),
            )
            for folder, made in by_age
        }
        self.stages = tuple(
            name for name in STAGES if any(p.stage == name for p in makers.values())
        )
        self.kinds = {name: STAGES[name] for name in self.stages}
        self._chains: dict[str, list[Place]] = {}
        for output in makers.keys() - {place.source for place in makers.values()}:
            chain = [makers[output]]
            while (before := makers.get(chain[0].source)) and before not in chain:
                chain.insert(0, before)
            self._chains[chain[-1].state] = chain
        self._reads: dict[str, Sequence[str]] = {
            stage: self.stages[:at][-1:] for at, stage in enumerate(self.stages)
        }
        self._take_in(added)

    def _take_in(self, added: list[tuple[str, Summary]]) -> None:
        """Put a campaign's added stages after the built-in ones of the same file."""
        kinds, places = dict(self.kinds), defaultdict(list)
        blocks = {made["stage"]: registry.added(made["stage"], made["tool"]) for _, made in added}
        outputs: dict[str, Sequence[str]] = dict.fromkeys(self.stages, ())
        outputs |= {stage: list(block.outputs) for stage, (_, block) in blocks.items()}
        for folder, made in added:
            stage, (kind, block) = made["stage"], blocks[made["stage"]]
            links = _links(made, block, outputs)
            kinds[stage], self._reads[stage] = kind, links.reads
            paths = made["source"], made["output"], folder
            places[made["name"]].append(kind.place(made["name"], *paths, links))
        self.blocks = {stage: block for stage, (_, block) in blocks.items()}
        self.stages = tuple(graph.in_order(self._reads))
        self.kinds = {stage: kinds[stage] for stage in self.stages}
        for chain in self._chains.values():
            own = places.pop(chain[-1].name, [])
            chain += sorted(own, key=lambda place: self.stages.index(place.stage))

    @property
    def reads(self) -> Mapping[str, Sequence[str]]:
        return self._reads

    def files(self) -> list[File]:
        """One input may have gone to several outputs, so a file's path is its state folder."""
        return sorted(File(chain[-1].name, state) for state, chain in self._chains.items())

    def places(self, file: File) -> list[Place]:
        return self._chains[file.path]

    def changed(self, changes: Changes) -> "BareState":
        other = copy.copy(self)
        other.changes = {stage: with_secrets(block, None) for stage, block in changes.items()}
        return other

    def stage_for(self, place: Place) -> Stage:
        made, kind = self._recorded[place.state], self.kinds[place.stage]
        settings = config.validate(
            kind.schema,
            {**with_secrets(made["tool"], None), **self.changes.get(place.stage, {})},
            f"the settings in {place.state}",
        )
        # A campaign's state folder has the file's own sub-folders. A standalone one has none.
        name = Path(made["name"])
        root = Path(place.state).parents[1 if name.is_absolute() else len(name.parts)]
        return kind(settings, Path(made["base"]), root)
