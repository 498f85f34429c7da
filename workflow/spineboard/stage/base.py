"""What the supervisor needs from a stage."""

import contextlib
import hashlib
import json
import shlex
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from spineboard.config import PerGpu, Recovery, Tool
from spineboard.core.errors import FileError, InputError, SetupError
from spineboard.core.fingerprint import Stamp, size_of, stamp
from spineboard.core.journal_records import BatchStep, ReadyRecord
from spineboard.core.records import Provenance
from spineboard.core.task import StageIO, StagePaths, Task
from spineboard.core.textfile import MOST_BYTES, read_bytes, refuse_oversized_yaml
from spineboard.core.vocabulary import Unit
from spineboard.formats import events
from spineboard.formats.events import Kind
from spineboard.policy.plans import Batch, Plan
from spineboard.process import runtime
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.follow import Process
from spineboard.process.run import Ran, run_tool
from spineboard.process.runtime import ToolCommand
from spineboard.stage.config_hash import hash_config
from spineboard.stage.probe import Probe, missing_around, missing_commands
from spineboard.stage.reproducer import CrashingBatch, Recipe, Reducible, Remake

# A part and the rows to take from it, from the first up to but not including the second.
Piece = tuple[Path, int, int]


@dataclass(frozen=True)
class JoinedParts:
    """A product that is about to be published, and the pieces that it was joined from."""

    task: Task
    pieces: Sequence[Piece]
    # Where it lies for now, with its final bytes.
    product: Path
    # The positions that `Stage.renumber` has given it, if any.
    renumbered: Sequence[int] | None
    # Whether a fold-back may yet add events.
    may_grow: bool


class BadPart(Exception):
    """A part, or the file made from parts, does not read back."""


class UnlikeParts(FileError):
    """Parts made under different settings hold different things."""


def compare(path: Path, what: str, actual: Sequence[int], expected: Sequence[int]) -> None:
    """Raise BadPart at the first event whose number is not the expected one."""
    for index, (have, want) in enumerate(zip(actual, expected, strict=True)):
        if have != want:
            raise BadPart(f"event {index} of {path} has {what} {have}, not {want}")


class Stage(ABC):
    """One tool, as the rest of spineboard sees it. A subclass is all that knows the tool.

    The supervisor takes a file through a stage in these steps:

    1. `entries` counts the input.
    2. Each attempt is `open`, any number of `run`, then `close`, unless one of them ends it. The
       tool, or the stage for it, reports steps through the attempt (docs/formats.md): `ready` for
       `open`; `batch`, `dropped` and `done` for `run`; `part` when a part is closed.
    3. `merge` joins the parts, `validate` checks the result, and `companions` adds other outputs.

    A stage launches its tool with `start` in an attempt, and with `call` outside one.
    `probe` serves `check`, `request` and `provenance` staleness, and `reproduce` the quarantine.

    A trait is a class attribute that other code reads, so that it never asks which stage it has.
    To add one:

    1. Declare it below, with a default and with the package that reads it.
    2. Override it in the stages that differ: `AddedStage`, or `stages/*/stage.py`.
    3. To let a config block set it, add the key to `config.StageBlock`, and return the value from
       `AddedStage.traits`. Each block gets a subclass of its own with those values. Then run
       `scripts/update-docs`.
    4. Planning reads `StagePaths`, and has no `Stage`. For that, pass it in `paths_for`.
    """

    name: ClassVar[str]
    # Its block of the config, that block's schema, and the tool's name as people write it.
    block: ClassVar[str]
    schema: ClassVar[type[Tool]]
    tool: ClassVar[str]

    # The traits. Each comment ends with the packages that read it.

    # What the tool can be given at a time: a file, a range or a batch. (policy, supervisor)
    unit: ClassVar[Unit]
    # The formats that it reads and writes, if spineboard knows them. (campaign, supervisor)
    reads: ClassVar[tuple[Kind, ...]] = ()
    writes: ClassVar[Kind | None] = None
    # How its products' names end. (campaign)
    ending: ClassVar[str] = ""
    # Whether a process of it is given a GPU. A block sets it with `gpu`. (smk, worker)
    wants_gpu: ClassVar[bool] = False
    # Whether `merge` can take some of a part's events. If not, the parts are kept for as long as
    # a fold-back may need them. (supervisor)
    cuts_parts: ClassVar[bool] = False
    # Whether `run` can take the events of `Task.borrowed`. (supervisor, worker)
    takes_escorts: ClassVar[bool] = False
    # The keys of its block that hold a command. (stage)
    commands: ClassVar[tuple[str, ...]] = ("command",)
    # Whether its product carries its own record. If not, that lies beside it. (supervisor, and
    # through `StagePaths` state, campaign and quarantine)
    holds_record: ClassVar[bool] = True
    # Whether it runs again by itself when a stage that it reads publishes anew. If not, it takes
    # in only the rows that a retry has recovered, and any other change waits for the user.
    # (through `StagePaths` state, campaign and quarantine)
    follows_upstream: ClassVar[bool] = False
    # Whether its config is YAML whatever its name, so that a comment is no change. (stage, state)
    reads_yaml: ClassVar[bool] = True
    # Whether its `ready` step says which files its config names, so that we need not search it.
    # (stage, state)
    reports_named_files: ClassVar[bool] = False
    # Whether its commands are shell lines, which start in an empty folder and report no version.
    # (stage, state, supervisor)
    runs_shell_lines: ClassVar[bool] = False

    def __init__(
        self,
        settings: Tool,
        base: Path,
        root: Path,
        gpu: str | None = None,
        recovery: Recovery | None = None,
    ) -> None:
        """`base` anchors relative paths, `root` is the state root, `gpu` the one device to use."""
        self.settings, self.base, self.root, self.gpu = settings, base, root, gpu
        self.recovery = recovery or Recovery()
        self._digests: dict[tuple[Path, Stamp | None], str] = {}

    @classmethod
    def paths_for(cls, name: str, source: str, output: str, state: str, io: StageIO) -> StagePaths:
        """Return a file's paths at this stage, with the traits that planning reads."""
        traits = cls.holds_record, cls.follows_upstream
        return StagePaths(name, cls.name, cls.unit, source, output, state, io, *traits)

    def deciding_texts(self) -> list[str]:
        """Return the texts of its block that may name files which its results depend on."""
        keys = set(self.deciding_keys) - {"type", "inputs", "outputs", "entries"}
        values = self.settings.model_dump(mode="json", include=keys).values()
        items = []
        for value in values:
            items += value if isinstance(value, list) else [value]
        return [item for item in items if isinstance(item, str)]

    @property
    def deciding_keys(self) -> list[str]:
        """The keys of its block whose change makes a product stale, beside the image and config."""
        return [key for key in ("command", "args") if key in type(self.settings).model_fields]

    @property
    def config_path(self) -> Path | None:
        """The tool's config as a file, unless it is a name that only the tool can resolve."""
        for folder in (self.base, runtime.working_folder(self.settings, self.base)):
            if (path := folder / self.settings.config).is_file():
                return path
        return None

    def digest(self, config: bytes) -> str:
        """Hash the text of a config file, so that only a change of its meaning shows."""
        return hash_config(config)

    def digest_of(self, path: Path) -> str:
        """Return a config file's `digest`. One that must be YAML is held to its limits."""
        key = path, stamp(path)
        if key not in self._digests:
            if self.reads_yaml:
                refuse_oversized_yaml(path)
            with path.open("rb") as stream:
                if size_of(path) > MOST_BYTES:
                    self._digests[key] = hashlib.file_digest(stream, "sha256").hexdigest()
                else:
                    self._digests[key] = self.digest(stream.read())
        return self._digests[key]

    def meaning(self, text: bytes) -> str:
        """Hash it again, leaving out only what is known not to change a result."""
        return hash_config(text)

    def request(self, verbatim: bool = False) -> str:
        """Hash the command and the config. Release 1.0.0 hashed the config's text `verbatim`."""
        path, config = self.config_path, self.settings.config.encode()
        if path and verbatim and self.reads_yaml:
            config = read_bytes(path)
        elif path:
            config = self.digest_of(path).encode()
        return hashlib.sha256(config + json.dumps(self.deciding()).encode()).hexdigest()

    def deciding(self) -> dict[str, Any]:
        """Return what `request` hashes of the block."""
        keys: dict[str, Any] = dict.fromkeys(self.deciding_keys, True) | {"container": {"image"}}
        return self.settings.model_dump(mode="json", include=keys)

    @property
    def _settings_on_its_gpu(self) -> Tool:
        device = {"CUDA_VISIBLE_DEVICES": self.gpu} if self.gpu else {}
        return self.settings.model_copy(update={"env": self.settings.env | device})

    def start(self, attempt: Attempt, command: ToolCommand, shown: str | None = None) -> Process:
        """Start a command in the tool's environment, to be followed and closed by the caller.

        The attempt's log gets the command line, or `shown` in its place.
        """
        line = shown or shlex.join(command.words)
        attempt.write_log(f"RUNNING {line}\n".encode(errors="replace"))
        argv = runtime.wrap(self._settings_on_its_gpu, command, self.base)
        return Process(argv, awaits=command.awaits)

    def call(
        self,
        command: ToolCommand,
        log: Path | None = None,
        progress: Callable[[], object] = lambda: None,
        seconds: float | None = None,
    ) -> Ran:
        """Run a command to its end in the tool's environment, outside any attempt.

        It is killed once `progress` has not changed for `seconds`, or for as long as a start-up.
        """
        tool, seconds = self._settings_on_its_gpu, seconds or self.recovery.startup_seconds
        return run_tool(tool, command, self.base, seconds, log=log, progress=progress)

    def probe(self, visible: Sequence[Path] = (), sample: Path | None = None) -> Probe:
        """Find what would stop a launch, with no GPU. Stop at the first layer that lacks something.

        The tool must be able to see the paths in `visible`. `sample` is a sound input.
        """
        tool, seconds = self.settings, self.recovery.startup_seconds
        problems = missing_around(tool, self.base, seconds, visible)
        if not problems:
            programs, by_shell = self.programs(), self.runs_shell_lines
            problems = missing_commands(tool, self.base, seconds, programs, by_shell)
        return Probe(problems) if problems else self._ask_tool_in_scratch(sample)

    def programs(self) -> dict[str, str]:
        """Return the commands that `probe` looks for, by their keys in the block."""
        return self.settings.model_dump(include=set(self.commands))

    def _ask_tool_in_scratch(self, sample: Path | None) -> Probe:
        try:
            if self.reads_yaml and self.config_path:
                refuse_oversized_yaml(self.config_path)
        except SetupError as error:
            return Probe([str(error)])
        with tempfile.TemporaryDirectory(prefix="spineboard-check-") as scratch:
            return self.ask_tool(Path(scratch), sample)

    def ask_tool(self, scratch: Path, sample: Path | None) -> Probe:
        """The stage's own layer of `probe`: start the tool itself, and let it do no work."""
        return Probe()

    def provenance(self) -> Provenance | None:
        """Return `probe().provenance` by the shortest way."""
        return self._ask_tool_in_scratch(None).provenance

    def comparable(self, provenance: Provenance) -> Provenance:
        """Return the part of a provenance that only a launch can show."""
        return provenance

    def limited_to(self, entries: int) -> Tool:
        """Return settings under which a supervised run stops after an input's first entries."""
        return self.settings

    def try_alone(self, source: Path, entries: int, scratch: Path) -> Path | None:
        """Make a product of the first entries with no supervisor, if no setting can limit one."""
        return None

    @property
    def per_gpu(self) -> PerGpu:
        """How many of its processes share a GPU. For `auto`, `done` steps carry a `usage`."""
        return 1

    @property
    def warm(self) -> bool:
        """Whether the next attempt would reuse a process: another file's, or one that survived."""
        return False

    @abstractmethod
    def count(self, source: Path) -> int:
        """Count the input's entries, or raise FileError if the tool cannot take it."""

    def entries(self, task: Task) -> int:
        """Count a file's entries. A stage whose unit is the file says 1."""
        return self.count(task.source)

    def open(self, task: Task, attempt: Attempt) -> Ending:
        """Get ready for the file. A tool that is started anew for each batch has nothing to do.

        If a process that survived an exception proves broken, the attempt is over but not failed.
        """
        total = self.entries(task)
        attempt.report(
            ReadyRecord(
                t="ready",
                total=total,
                selection=None,
                batch_size=total,
                workers=0,
                provenance=self.provenance(),
            )
        )
        return Ending()

    def begin(self, attempt: Attempt, batch: Batch) -> None:
        """Say that the set-up is over, so that a failure from now on may be the file's."""
        keep, escort = list(batch.keep), list(batch.escort)
        attempt.report(
            BatchStep(t="batch", role=batch.role, keep=keep, escort=escort, workers=0, first=True)
        )

    @abstractmethod
    def run(self, task: Task, plan: Plan, attempt: Attempt) -> Ending:
        """Run the plan's batches. Only if `plan.survive` may the process outlive a failure."""

    def close(self, attempt: Attempt) -> Ending:
        """Close the open part. The process may stay, for another file."""
        return Ending()

    def retire(self) -> None:  # noqa: B027
        """Make sure that the next attempt gets a fresh process."""

    def shut_down(self) -> None:  # noqa: B027
        """End every process of this stage."""

    @abstractmethod
    def readable(self, part: Path, events: int) -> int:
        """Say how many of the first `events` of a part that was never closed read back."""

    @abstractmethod
    def merge(self, pieces: Sequence[Piece], target: Path) -> None:
        """Write the pieces to a new file. May raise BadPart."""

    def write_empty(self, task: Task, target: Path) -> None:
        """Write a product with no events."""
        self.merge([], target)

    def renumber(self, path: Path, positions: Sequence[int]) -> None:  # noqa: B027
        """Correct the entries that a product stores, after a fold-back has shifted its input's."""

    def can_extend(self, task: Task, renumbered: bool) -> bool:
        """Say whether a fold-back can take the published product's events from it."""
        return True

    def companions(self, joined: JoinedParts) -> dict[str, Path]:
        """Make the files that are published with the product. May raise BadPart.

        Return each under its final path, from the product's folder. A file whose name is a part's,
        a dot and anything is kept for as long as that part.
        """
        return {}

    def validate(
        self, path: Path, source: Path, entries: Sequence[int], positions: Sequence[int]
    ) -> None:
        """Raise BadPart unless the file reads back and holds just these entries, in order.

        `positions` are their places among the selected entries. The source may be gone.
        """
        try:
            count, written_ids = events.count(path), events.trigger_ids(path)
            # This reads through every event.
            events.sizes(path)
        except InputError as error:
            raise BadPart(str(error)) from None
        if count != len(entries):
            raise BadPart(f"{path} holds {count} events, not {len(entries)}")
        try:
            ids = events.trigger_ids(source)
        except InputError:
            return
        if written_ids and ids is not None:
            if max(entries) >= len(ids):
                raise BadPart(f"{path} should hold entry {max(entries)}, which {source} lacks")
            compare(path, "trigger id", written_ids, [ids[entry] for entry in entries])

    def inspect(self, task: Task, events: int) -> None:  # noqa: B027
        """Raise BadPart unless outputs that something else made are sound."""

    @property
    def has_check(self) -> bool:
        """Whether the user has said how `inspect` can tell a whole output from a torn one."""
        return False

    @contextlib.contextmanager
    def caches(self) -> Iterator[dict[str, Path]]:
        """Yield the folders that would speed up a bare run of the tool, by their variables."""
        yield {}

    def reproduce(
        self, state: Path, crash: CrashingBatch, bundle: Path, remake: Remake | None
    ) -> Recipe:
        """Put what the crash needs into the bundle, and say how to run it."""
        raise SetupError(f"a crash of {self.tool} cannot be exported. Pass on its log.")

    def reducible(self, state: Path, crash: CrashingBatch, scratch: Path) -> Reducible:
        """Take the crash's entries out into the scratch folder, ready to be cut down."""
        raise SetupError(
            f"a crash of {self.tool} cannot be reduced. "
            "`spineboard quarantine export` gives the whole event."
        )

    def remake(self, source: Path, entries: Sequence[int], into: Path) -> list[Path]:
        """Make a product of each entry alone, if the tool can. The caller checks what comes out."""
        return []
