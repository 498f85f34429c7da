"""Every file of a campaign, and where its products and its state go."""

import dataclasses
import os
import re
from collections.abc import Hashable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from spineboard import config as configuration
from spineboard.campaign import graph, inputs, sidecar, standalone
from spineboard.campaign.file_set import Changes, FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.names import Patterns, paths_of
from spineboard.campaign.reuse import OldCampaign
from spineboard.campaign.standalone import recorded
from spineboard.campaign.templates import Template
from spineboard.config import FILE_NAME, Config, OnChange, Tool
from spineboard.config.tools import with_secrets
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import Stamp, stamp
from spineboard.core.records import MadeWith
from spineboard.core.task import SOURCE, StagePaths, Task, default_state_root
from spineboard.formats import catalogue
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.state.staleness import CurrentSettings, read_ledger
from spineboard.state.summary import read_summary, state_folders
from spineboard.state.uses import settings_now
from spineboard.supervisor.options import Options

# A file's state folder holds the folders of the files below it, beside its own parts and logs.
_OWN = re.compile(r"(?<=/)(parts|lease[^/]*|attempt-\d+|[^/]*\.(csv|jsonl?|log|yaml))%*(?=/|$)")


class CampaignLayout(FileSet):
    """A campaign's config, with its files and their paths at each stage.

    Making one reads nothing and writes nothing. The files are listed when first asked for:

    1. `inputs` in the config is expanded, less `exclude` and the campaign's own products.
    2. The state and the products are searched for files that have run and are not among those.
    3. An input that is one of those under a new name gets its old name back. The rest are archived.
    4. A config under which one file would be written over another is refused.
    """

    config: Config

    def __init__(self, config: Config) -> None:
        self.config, self.folder, self.brake_after = config, config.folder, config.brake_after
        self.owner = str(config.folder)
        self.output_dir = Path(inputs.absolute(config.output_dir, config.folder))
        self.state_root = (
            Path(inputs.absolute(config.state_dir, config.folder))
            if config.state_dir
            else default_state_root(self.output_dir)
        )
        # Whether to look only at what was run, where an entry of `inputs` has been purged.
        self.inputs_may_be_gone = False
        self._paths: dict[InputFile, list[StagePaths]] = {}
        self._as_adopted: dict[str, MadeWith] = {}
        self._exclusions = Patterns(config.exclude, config.folder)
        self._excluded: list[InputFile] = []
        self._raised = [(Patterns(r.files, self.folder), r) for r in config.recovery.raised_limits]
        self._nodes = graph.nodes(config, self.output_dir)
        self.stages, self.blocks = tuple(self._nodes), config.stages
        self.kinds = {name: node.kind for name, node in self._nodes.items()}
        self.reads = {name: node.reads for name, node in self._nodes.items()}
        # The stages that lead to the main output, as `FileStatus` explains.
        self.main_stages = tuple(name for name in self.stages if self.kinds[name].holds_record)

    @property
    def templates(self) -> list[Template]:
        """The templates of every output of every stage."""
        nodes = self._nodes.values()
        return [path for node in nodes for path in (node.output, *node.further.values())]

    @property
    def logs(self) -> list[Template]:
        """The templates of every stage's log and timing file."""
        return [log for node in self._nodes.values() for log in (node.log, node.timing) if log]

    def written_paths(self) -> dict[str, str]:
        """Return the state's folder and each template of a path to write, with its config key."""
        paths = {os.path.realpath(path.text): path.key for path in self.templates + self.logs}
        return paths | {os.path.realpath(self.state_root): "state_dir"}

    @cached_property
    def reuse(self) -> OldCampaign | None:
        return OldCampaign(self) if self.config.reuse else None

    @classmethod
    def load(cls, path: Path = Path(FILE_NAME)) -> Self:
        """Read the campaign's config."""
        return cls(configuration.load(path))

    def tool(self, stage: str) -> Tool:
        """Return a stage's block of the config."""
        if stage not in self._nodes:
            step = f"Its stages are {', '.join(self.stages)}."
            if stage in STAGES:
                step = f"Add a `{STAGES[stage].block}` block."
            raise SetupError(f"this campaign has no {stage} stage. {step}")
        return self._nodes[stage].settings

    def files(self) -> list[InputFile]:
        """Return the inputs in name order. They are listed once for each `CampaignLayout`."""
        return self._listed[0]

    def archived(self) -> list[InputFile]:
        return self._listed[1]

    def excluded(self) -> list[InputFile]:
        self.files()
        return self._excluded

    def _without_excluded(self, files: list[InputFile]) -> list[InputFile]:
        if not self.config.exclude:
            return files
        kept: list[InputFile] = []
        for file in files:
            paths = [file.path]
            if self._fits(file):
                paths += (step.output for step in self.stage_paths(file))
            (self._excluded if self._exclusions.match(file.name, paths) else kept).append(file)
        return kept

    @cached_property
    def _listed(self) -> tuple[list[InputFile], list[InputFile]]:
        """The inputs, and the archived files."""
        files = self._inputs()
        earlier = self._earlier(files)
        renamed = self._restore_names(files, earlier) if earlier else []
        # `exclude` may name a file by its old name.
        if excluded := set(renamed) - set(self._without_excluded(renamed)):
            files = [file for file in files if file not in excluded]
            earlier |= {file.name: file.path for file in excluded}
        files.sort()
        self._refuse_sharing(files)
        if any(node.reads_templates for node in self._nodes.values()):
            for file in files:
                graph.refuse_hidden_reads(self.stage_paths(file))
        self._refuse_logs_into_data(files)
        if self.reuse:
            self.reuse.refuse_if_unrelated(files)
        return files, sorted(InputFile(name, path) for name, path in earlier.items())

    def _restore_names(self, files: list[InputFile], earlier: dict[str, str]) -> list[InputFile]:
        """Give inputs the names that they first ran under, and return those that were renamed.

        Each of the `earlier` files that is found among the inputs is removed from there.
        """
        # One real file is one input, by whichever link it is reached now.
        names = {key: name for name, path in earlier.items() for key in self._known_by(name, path)}
        renamed = []
        for index, file in enumerate(files):
            keys = _marks(file.path, stamp(file.path))
            name = next((names[key] for key in keys if key in names), "")
            if name not in earlier:
                continue
            del earlier[name]
            has_run = os.path.isdir(self.state(file, self.stages[0]))
            if not (has_run or os.path.exists(self.output(file, self.main_stages[-1]))):
                files[index] = file._replace(name=name)
                renamed.append(files[index])
        return renamed

    def _known_by(self, name: str, path: str) -> list[Hashable]:
        """Return what shows an input to be a file that ran before, even if it has been moved."""
        if (file_stamp := stamp(path)) is None:
            summary = read_summary(self.state(InputFile(name, path), self.stages[0]))
            file_stamp = summary["stamps"].get(SOURCE) if summary else None
        return _marks(path, file_stamp)

    def _refuse_sharing(self, files: list[InputFile]) -> None:
        owners: dict[str, InputFile] = {}
        for file in files:
            for key in self._claims(file):
                if (other := owners.get(key)) is file:
                    raise SetupError(f"both stages would write {key}. Give each its own `output`.")
                if other:
                    what = "output" if os.path.isabs(key) else "name"
                    raise SetupError(
                        f"{other.path} and {file.path} would share the {what} {key}. Leave one "
                        "out, or set `input_root` to a folder above both, so that their "
                        "sub-folders are kept."
                    )
                owners[key] = file
                if key.endswith(".json"):
                    self._refuse_as_sidecar(file, key)

    def _refuse_as_sidecar(self, file: InputFile, path: str) -> None:
        writers = {output: paths for paths in self.stage_paths(file) for output in paths.outputs}
        for other, paths in writers.items():
            if path == catalogue.path_beside(other, sidecar.extension(paths, self.config)):
                raise SetupError(
                    f"{self.kinds[writers[path].stage].block} would write {path}, where the "
                    f"catalogue keeps its record of {other}. Give that output another name."
                )

    def _refuse_logs_into_data(self, files: list[InputFile]) -> None:
        """Logs are appended to. Stages may share one."""
        if not (logs := self.logs):
            return
        # Filling every template would slow planning, and hardly any path ends as a log's does.
        endings = tuple(log.fixed_ends()[1] for log in logs)
        at_risk = {path for file in files for path in self._data(file) if path.endswith(endings)}
        if not at_risk:
            return
        for log in logs:
            if path := min(at_risk.intersection(map(log.fill, files)), default=None):
                raise SetupError(
                    f"{log.key} gives {path}, which is an input or a product. Change it."
                )

    def _data(self, file: InputFile) -> Iterator[str]:
        yield file.path
        for paths in self.stage_paths(file):
            yield from paths.outputs
            for read in paths.io.inputs:
                yield from (path for path in read.paths if isinstance(path, str))

    def _claims(self, file: InputFile) -> list[str]:
        """Return what no two files may share: the paths of its outputs, and its name."""
        claims = []
        for paths in self.stage_paths(file):
            claims += paths.outputs if paths.io.outputs else [paths.output]
        return [*claims, file.name]

    def _inputs(self) -> list[InputFile]:
        reads_root = "larcv" in self.kinds[self.stages[0]].reads
        files = inputs.find(self.config, self.state_root, reads_root, self.inputs_may_be_gone)
        # Inputs and outputs may share a folder, and a product is never an input. Its own input
        # may be gone, so a file that has a product's folder and ending has to say whose it is.
        ends = [self._nodes[stage].output.fixed_ends() for stage in self.main_stages]
        ends += [(f"{self.output_dir}/", self.kinds[stage].ending) for stage in self.main_stages]
        doubtful = {
            file
            for top, ending in ends
            for file in files
            if file.path.endswith(ending) and file.path.startswith(top)
        }
        files, products = self._without_excluded(files), set()
        for file in files:
            if file in doubtful and not self._fits(file):
                continue
            claims = self._claims(file)
            if file.path in claims:
                raise SetupError(f"{file.path} would be its own output. Change `output_dir`.")
            products.update(claims)
        files = [file for file in files if file.path not in products]
        own = {file for file in doubtful.intersection(files) if self._has_made(file)}
        return [file for file in files if file not in own]

    def _has_made(self, file: InputFile) -> bool:
        """Say whether a would-be input is a product that this campaign has made or adopted."""
        if os.path.isdir(self.state(file, self.stages[0])):
            return False
        return file.path in self._products_on_record or bool(
            standalone.made_here(file.path, self.owner or "")
        )

    @cached_property
    def _products_on_record(self) -> set[str]:
        folders = (f for stage in self.main_stages for f in state_folders(self.state_root / stage))
        return {summary["output"] for summary in map(recorded, folders) if summary}

    def _earlier(self, files: list[InputFile]) -> dict[str, str]:
        """Return the input of each other file that the state or the products know, by its name."""
        last, folder = self.main_stages[-1], str(self.folder)
        outputs = {self.stage_paths(file)[len(self.main_stages) - 1].output for file in files}
        purged = read_ledger(self.stage(last)) is None
        ends, converts = self._nodes[last].output.fixed_ends(), len(self.main_stages) > 1
        earlier = dict(standalone.in_products(*ends, outputs, folder, purged, converts))
        # The first stage's state names the input itself, so it has the last word.
        for index, stage in reversed(list(enumerate(self.main_stages))):
            known = {self.stage_paths(file)[index].state for file in files}
            root = f"{self.state_root}/{stage}"
            others = standalone.in_state(root, known, folder, nested=stage == self.stages[0])
            for name, path in others:
                earlier[name] = path if stage == self.stages[0] else earlier.get(name, "")
        for file in files:
            earlier.pop(file.name, None)
        return {name: path for name, path in earlier.items() if self._fits(InputFile(name, path))}

    def _fits(self, file: InputFile) -> bool:
        """Single-file commands may share the state, and a name may not suit today's templates."""
        try:
            return not os.path.isabs(file.name) and bool(self._claims(file))
        except SetupError:
            return False

    def output(self, file: InputFile, stage: str) -> str:
        """Return a product's absolute path as text, which is much cheaper than a `Task`."""
        return self._nodes[stage].output.fill(file)

    def further_outputs(self, file: InputFile, stage: str) -> dict[str, str]:
        """Return the paths of a stage's other outputs, by their names."""
        return {key: path.fill(file) for key, path in self._nodes[stage].further.items()}

    def state(self, file: InputFile, stage: str) -> str:
        """Return the file's state folder for a stage, as text."""
        return f"{self.state_root}/{stage}/{_folder_name(file)}"

    def stage_paths(self, file: InputFile) -> list[StagePaths]:
        if file not in self._paths:
            chain: dict[str, StagePaths] = {}
            root, folder = str(self.state_root), _folder_name(file)
            for stage, node in self._nodes.items():
                chain[stage] = node.paths(file, f"{root}/{stage}/{folder}", chain)
            self._paths[file] = list(chain.values())
        return self._paths[file]

    def forget(self, file: InputFile) -> None:
        self._paths.pop(file, None)

    def raised_limit(self, file: InputFile) -> tuple[int, float]:
        own = [r for named, r in self._raised if named.match(file.name, paths_of(self, file))]
        return (
            max((limit.max_lost_events for limit in own), default=0),
            max((limit.max_lost_fraction for limit in own), default=0),
        )

    def unmatched_patterns(self) -> list[str]:
        """Return a warning for each name in the config that matches no input."""
        if self._raised:
            # Each match takes its pattern out of `unused`.
            for file in *self.files(), *self.excluded():
                self.raised_limit(file)
        unused = [("exclude", text) for text in self._exclusions.unused]
        unused += [("raised_limits", text) for named, _ in self._raised for text in named.unused]
        return [f"`{key}` has '{text}', which matches no input" for key, text in sorted(unused)]

    def task(self, file: InputFile, stage: str) -> Task:
        task, node = super().task(file, stage), self._nodes[stage]
        timing = Path(node.timing.fill(file)) if node.timing else None
        log = Path(node.log.fill(file)) if node.log else None
        log_dir = log.parent if log else task.log_dir
        return dataclasses.replace(task, timing=timing, log=log, log_dir=log_dir)

    def stage_for(self, paths: StagePaths) -> Stage:
        return self.stage(paths.stage)

    def changed(self, changes: Changes) -> "CampaignLayout":
        values = self.config.model_dump(mode="json", exclude_unset=True)
        for stage, kind in self.kinds.items():
            block = values
            for key in kind.block.split("."):
                block = block[key]
            block |= with_secrets(changes.get(stage, {}), self.tool(stage))
        return CampaignLayout(configuration.parse(values, self.folder / FILE_NAME))

    def settings_today(self, on_change: OnChange | None = None) -> dict[str, CurrentSettings]:
        stages, choice = map(self.stage, self.stages), on_change or self.config.on_change
        return {stage.name: CurrentSettings(stage, choice, of_campaign=True) for stage in stages}

    def settings_as_adopted(self, name: str) -> MadeWith:
        """Return the settings that a product is taken to have, if it is adopted today."""
        if name not in self._as_adopted:
            self._as_adopted[name] = settings_now(self.stage(name))
        return self._as_adopted[name]

    def stage(self, name: str, gpu: str | None = None) -> Stage:
        """Make a stage. Each `Supervisor` needs its own."""
        config = self.config
        tool = self.tool(name)
        return self.kinds[name](tool, config.folder, self.state_root, gpu, config.recovery)

    def options(self, **changes: Any) -> Options:
        """Return the supervisor's options as the config has them, but for `changes`."""
        config = self.config
        options = Options(config.recovery, config.site_patterns(), config.on_change, campaign=True)
        return dataclasses.replace(options, **changes)


def _marks(path: str, file_stamp: Stamp | None) -> list[Hashable]:
    """A link or a move keeps a file's size, date and inode. Across file systems its name stays."""
    marks: list[Hashable] = [path]
    if file_stamp:
        size, date, _, inode = file_stamp
        marks.append((size, date, inode))
        # Files that were unpacked together may share a date in whole seconds, which proves nothing.
        if date % 10**9:
            marks.append((size, date, os.path.basename(path)))
    return marks


def _folder_name(file: InputFile) -> str:
    return _OWN.sub(lambda own: f"{own[0]}%", file.name)
