"""Files that only their own records know of, and no config.

`StandaloneState` is a whole state folder of such files, as single-file commands leave it. A
campaign has some too, if inputs were archived or `inputs` now starts at another folder: `in_state`
and `in_products` find those.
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
from spineboard.core.task import StageInput, StageIO, StagePaths, companion_path, within
from spineboard.formats import catalogue
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.state import journal, product, tracked_files, upgrade
from spineboard.state.summary import blank_summary, located, read_summary, state_folders


def recorded(folder: str) -> Summary | None:
    """Return a state folder's name, paths and settings as they are today, if it still has them."""
    if summary := read_summary(folder, for_paths=True):
        return located(summary, folder)
    if (run := journal.last_run(Path(folder))) is None:
        return None
    paths = run["place"]
    summary = blank_summary(paths["stage"], paths["name"], paths["source"], paths["output"])
    summary |= {"tool": run["tool"], "base": run["base"], "state": run["state"]}
    return located(upgrade.summary(summary), folder)


def _recorded_io(
    summary: Summary, block: StageBlock, outputs: Mapping[str, Sequence[str]]
) -> StageIO:
    """With no config, the inputs are the files that were read."""
    inputs = []
    for key, given in block.inputs.items():
        files = summary["inputs"].get(key, [])
        paths = tuple(os.path.join(summary["base"], file["path"]) for file in files)
        text = given.path if isinstance(given.path, str) and not given.indices else "*"
        inputs.append(
            StageInput(key, paths, *graph.producer(text, outputs), given.optional, "*" in text)
        )
    further = tuple(
        (key, str(companion_path(summary["output"], file["path"])))
        for key, file in tracked_files.further_outputs(summary).items()
    )
    file = InputFile(summary["name"], summary["source"])
    words = templates.values(file, block.file_fields, f"stages.{summary['stage']}")
    return StageIO(tuple(inputs), further, tuple(words.items()))


def _paths(kind: type[Stage], summary: Summary, folder: str, io: StageIO) -> StagePaths:
    return kind.paths_for(summary["name"], summary["source"], summary["output"], folder, io)


class StandaloneState(FileSet):
    """The files of a state folder with no config. A stage follows the one that made its input."""

    def __init__(self, root: Path) -> None:
        self.folder = self.state_root = root.absolute()
        self.changes: Changes = {}
        self._recorded: dict[str, Summary] = {}
        for folder in state_folders(self.state_root):
            if (summary := recorded(folder)) is None:
                raise FileError(
                    f"the state in {folder} is damaged, and no longer says which file it is of. "
                    "Run the command that made that file again, which repairs it from the output."
                )
            self._recorded[folder] = summary
        # Otherwise a mistyped folder would read as one in which nothing was lost.
        if not self._recorded:
            raise SetupError(
                f"{root} holds no state. `--state` takes the folder that a stage's own command "
                "used: by default tmp/spineboard, beside the output."
            )
        # After a move, a second run on the same output starts a second folder.
        by_age = sorted(self._recorded.items(), key=lambda item: len(item[1]["attempts"]))
        self._chain(by_age)

    def _chain(self, records: list[tuple[str, Summary]]) -> None:
        """Make a chain for each main output, and add the same file's further stages to it."""
        main = [(folder, summary) for folder, summary in records if summary["stage"] in STAGES]
        producers = {summary["output"]: summary["stage"] for _, summary in main}
        kinds = {name: kind for name, kind in STAGES.items() if name in producers.values()}
        reads = {name: list(kinds)[:index][-1:] for index, name in enumerate(kinds)}
        by_output = {}
        for folder, summary in main:
            io = StageIO.of_one(summary["source"], producers.get(summary["source"]))
            by_output[summary["output"]] = _paths(kinds[summary["stage"]], summary, folder, io)

        further = [
            (folder, summary) for folder, summary in records if summary["stage"] not in kinds
        ]
        blocks, by_name = {}, defaultdict(list)
        for stage, tool in {summary["stage"]: summary["tool"] for _, summary in further}.items():
            kinds[stage], blocks[stage] = registry.added(stage, tool)
        outputs = {name: list(blocks[name].outputs if name in blocks else ()) for name in kinds}
        for folder, summary in further:
            stage = summary["stage"]
            io = _recorded_io(summary, blocks[stage], outputs)
            reads[stage] = io.reads
            by_name[summary["name"]].append(_paths(kinds[stage], summary, folder, io))

        self.blocks, self.reads, self.stages = blocks, reads, tuple(graph.in_order(reads))
        self.kinds = {stage: kinds[stage] for stage in self.stages}
        self._chains: dict[str, list[StagePaths]] = {}
        for output in by_output.keys() - {paths.source for paths in by_output.values()}:
            chain = [by_output[output]]
            while (before := by_output.get(chain[0].source)) and before not in chain:
                chain.insert(0, before)
            own = sorted(by_name.pop(chain[-1].name, []), key=lambda p: self.stages.index(p.stage))
            self._chains[chain[-1].state] = chain + own

    def files(self) -> list[InputFile]:
        """One input may have gone to several outputs, so a file's path is its state folder."""
        return sorted(InputFile(chain[-1].name, state) for state, chain in self._chains.items())

    def stage_paths(self, file: InputFile) -> list[StagePaths]:
        return self._chains[file.path]

    def changed(self, changes: Changes) -> "StandaloneState":
        other = copy.copy(self)
        other.changes = {stage: with_secrets(block, None) for stage, block in changes.items()}
        return other

    def stage_for(self, paths: StagePaths) -> Stage:
        summary, kind = self._recorded[paths.state], self.kinds[paths.stage]
        settings = config.validate(
            kind.schema,
            {**with_secrets(summary["tool"], None), **self.changes.get(paths.stage, {})},
            f"the settings in {paths.state}",
        )
        # A campaign's state folder has the file's own sub-folders. A standalone one has none.
        name = Path(summary["name"])
        root = Path(paths.state).parents[1 if name.is_absolute() else len(name.parts)]
        return kind(settings, Path(summary["base"]), root)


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
                if not is_known and (summary := recorded(child.path)):
                    # Release 1.0.0 did not record where the state lay in the campaign.
                    source = os.path.join(folder, within(summary["source"], summary["base"]))
                    yield InputFile(summary["name"], source)


def in_products(
    top: str, ending: str, known: Collection[str], folder: str, purged: bool, converts: bool
) -> Iterator[InputFile]:
    """Yield each file with a product under `top` but for the `known` ones, if it was made here."""
    with contextlib.suppress(SetupError):
        for path in inputs.walk(top.rstrip("/"), (ending.lower(),)):
            # Campaigns may share a folder of products, and a sidecar is cheaper to open.
            may_be_ours = path not in known and (purged or catalogue.ours(path))
            if may_be_ours and (file := made_here(path, folder, converts)):
                yield file


def made_here(path: str, folder: str, converts: bool = True) -> InputFile | None:
    """Return the file whose product this is, if its record says that this campaign made it.

    Only a campaign that `converts` starts from the flow file.
    """
    try:
        record = product.read(path)
    except FileError:
        return None
    if not record or "summary" not in record:
        return None
    summary = record["summary"]
    base, output = summary["base"], within(summary["output"], summary["base"])
    has_moved_here = not os.path.isabs(output) and os.path.join(folder, output) == path
    if base != folder and not has_moved_here:
        return None
    first = record["upstream"] if converts and record["upstream"] else summary
    return InputFile(summary["name"], os.path.join(folder, within(first["source"], base)))
