"""A state folder with no config: each file is what its own records say.

Find files that were run under names which today's `inputs` do not give.

Their inputs may have been archived, or `inputs` may now name them from another folder.
"""

import contextlib
import copy
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from spineboard import config
from spineboard import stages as registry
from spineboard.campaign import graph, inputs, templates
from spineboard.campaign.file_set import Changes, FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.config import StageBlock
from spineboard.config.tools import with_secrets
from spineboard.core.errors import FileError, SetupError
from spineboard.core.records import Summary
from spineboard.core.task import StageInput, StageIO, StagePaths, companion_path
from spineboard.formats import catalogue
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.state import product, summary, tracked_files, upgrade
from spineboard.state.journal import Journal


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


def _links(made: Summary, block: StageBlock, outputs: Mapping[str, Sequence[str]]) -> StageIO:
    """With no config, the inputs are the files that were read."""
    inputs = []
    for key, given in block.inputs.items():
        files = made["inputs"].get(key, [])
        paths = tuple(os.path.join(made["base"], each["path"]) for each in files)
        text = given.path if isinstance(given.path, str) and not given.indices else "*"
        inputs.append(
            StageInput(key, paths, *graph.maker(text, outputs), given.optional, "*" in text)
        )
    further = tuple(
        (key, str(companion_path(made["output"], each["path"])))
        for key, each in tracked_files.further_outputs(made).items()
    )
    file = InputFile(made["name"], made["source"])
    words = templates.values(file, block.file_fields, f"stages.{made['stage']}")
    return StageIO(tuple(inputs), further, tuple(words.items()))


class StandaloneState(FileSet):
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
                StageIO.of_one(made["source"], stages.get(made["source"])),
            )
            for folder, made in by_age
        }
        self.stages = tuple(
            name for name in STAGES if any(p.stage == name for p in makers.values())
        )
        self.kinds = {name: STAGES[name] for name in self.stages}
        self._chains: dict[str, list[StagePaths]] = {}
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

    def files(self) -> list[InputFile]:
        """One input may have gone to several outputs, so a file's path is its state folder."""
        return sorted(InputFile(chain[-1].name, state) for state, chain in self._chains.items())

    def places(self, file: InputFile) -> list[StagePaths]:
        return self._chains[file.path]

    def changed(self, changes: Changes) -> "StandaloneState":
        other = copy.copy(self)
        other.changes = {stage: with_secrets(block, None) for stage, block in changes.items()}
        return other

    def stage_for(self, place: StagePaths) -> Stage:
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


def in_state(root: str, known: Collection[str], folder: str, nested: bool) -> Iterator[InputFile]:
    """Yield each file with a state folder under `root` but for the `known` ones, with its input.

    The folder of `a/b` lies in that of `a`. Known folders are opened only if `nested`.
    """
    parents = [root]
    while parents:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for child in os.scandir(parents.pop()):
                if not child.is_dir(follow_symlinks=False):
                    continue
                is_known = child.path in known
                if nested or not is_known:
                    parents.append(child.path)
                if not is_known and (made := recorded(child.path)):
                    # Release 1.0.0 did not record where the state lay in the campaign.
                    source = os.path.join(folder, summary.within(made["source"], made["base"]))
                    yield InputFile(made["name"], source)


def in_products(
    top: str, ending: str, known: Collection[str], folder: str, purged: bool, converts: bool
) -> Iterator[InputFile]:
    """Yield each file with a product under `top` but for the `known` ones, if it was made here."""
    with contextlib.suppress(SetupError):
        for path in inputs.walk(top.rstrip("/"), (ending.lower(),)):
            # Campaigns may share a folder of products, and a sidecar is cheaper to open.
            if path not in known and (purged or catalogue.ours(path)):
                yield from filter(None, [made_here(path, folder, converts)])


def made_here(path: str, folder: str, converts: bool = True) -> InputFile | None:
    """Return the file whose product this is, if its record says that this campaign made it.

    Only a campaign that `converts` starts from the flow file.
    """
    with contextlib.suppress(FileError):
        if (found := product.read(path)) and (made := found.get("summary")):
            first, base = (converts and found["upstream"]) or made, made["base"]
            inside = os.path.join(folder, summary.within(made["output"], base))
            if base == folder or (
                inside == path and not os.path.isabs(summary.within(made["output"], base))
            ):
                return InputFile(
                    made["name"], os.path.join(folder, summary.within(first["source"], base))
                )
    return None
