"""Run SPINE under the shim, and make one HDF5 file of its parts."""

import contextlib
import glob
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from spineboard.config import PerGpu, Spine
from spineboard.config.tools import SECRET_NAMES
from spineboard.core import durable
from spineboard.core.errors import InputError, SetupError, StorageFault
from spineboard.core.task import Task
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import diagnose
from spineboard.formats import events
from spineboard.policy.plans import Plan, Role
from spineboard.process import runtime, threads
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.runtime import ToolCommand
from spineboard.process.scrubber import Scrubber
from spineboard.stage.base import BadPart, JoinedParts, Piece, Stage, UnlikeParts, compare
from spineboard.stage.config_hash import hash_config
from spineboard.stage.probe import Probe
from spineboard.stage.reproducer import CrashingBatch, Recipe, Reducible, Remake
from spineboard.stages.spine import csv_files, probe, reproduce
from spineboard.stages.spine.fork_server import ForkServer, LoadedFiles
from spineboard.stages.spine.meaning import meaning
from spineboard.stages.spine.numba_cache import NumbaCache
from spineboard.stages.spine.shim import protocol
from spineboard.stages.spine.shim.settings import OPERATIONAL, SECRETS_VARIABLE

SHIM = Path(protocol.__file__).parent
RESOLVED_CONFIG = "resolved.yaml"
# A warm process is replaced when it has grown by this share and this much since its first file.
GROWTH_SHARE, GROWTH_BYTES = 0.5, 256 << 20
# ND_Production's configs are not YAML until this is replaced. It only says where logs go.
_PLACEHOLDER = b"%TMPDIR%"
# How a worker fails that was forked after an inference, where that is not safe.
_OF_A_LATE_FORK = ("hang", "worker_crash", "worker_cuda_init")


class SpineStage(Stage):
    """The infer stage: SPINE's own command line, with the shim in place of its loop.

    1. The first `open` launches SPINE, and the shim turns it into a `ForkServer`.
    2. The server forks a worker, which loads the model and carries out `open`, `run` and `close`.
    3. The worker goes on to the next file, unless it has crashed, grown or kept state. The server
       stays until the settings, or a file that it has read, change.
    """

    name = "infer"
    block, schema, tool = "spine", Spine, "SPINE"
    reads, writes, ending = ("larcv", "spine"), "spine", ".MLRECO_SPINE.hdf5"
    unit = Unit.BATCH
    cuts_parts = takes_escorts = wants_gpu = reports_named_files = True
    settings: Spine

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._server: ForkServer | None = None
        self._cache: NumbaCache | None = None
        # The attempt's worker has run an earlier attempt.
        self._reused = False
        # Forking a loader worker after an inference is not safe with every OpenMP. This is the
        # input on which that seemed so. From then on a file with workers has its own process.
        self._late_fork_failed: Path | None = None
        self._had_workers = False
        # The process has outlived an exception, and has yet to show that it is not broken.
        self._survived = False

    @property
    def per_gpu(self) -> PerGpu:
        return self.settings.per_gpu

    @property
    def warm(self) -> bool:
        return self._server is not None and self._server.warm

    def count(self, source: Path) -> int:
        if events.kind(source) == "flow":
            raise InputError(
                f"{source} is a flow file, which SPINE cannot read.",
                remedy="Convert it first: use `spineboard convert`, or add a `flow2supera` block.",
            )
        return events.count(source)

    def digest(self, config: bytes) -> str:
        return hash_config(config.replace(_PLACEHOLDER, b"tmp"), OPERATIONAL - {"weight_path"})

    def meaning(self, text: bytes) -> str:
        """Hash one file of the config, less the few exact paths that cannot change a result."""
        return meaning(text.replace(_PLACEHOLDER, b"tmp"))

    def ask_tool(self, scratch: Path, sample: Path | None) -> Probe:
        config = self._config_argument(scratch)
        command = self._command(config, "unused.root", scratch / "unused.h5", scratch)
        command = replace(command, defaults={**command.defaults, protocol.DESCRIBE_VARIABLE: "1"})
        return probe.read_answer(self.settings, self.config_path, self.call(command))

    def limited_to(self, entries: int) -> Spine:
        # Older releases count batches.
        return self.settings.model_copy(update={"args": [*self.settings.args, "-n", str(entries)]})

    def _config_argument(self, scratch: Path) -> str:
        """Return SPINE's `--config`. A copy goes in the scratch folder, if one is needed."""
        path = self.config_path
        if path and _PLACEHOLDER in (text := path.read_bytes()):
            path = scratch / path.name
            path.write_bytes(text.replace(_PLACEHOLDER, b"tmp"))
        return str(path or self.settings.config)

    def _command(self, config: str, source: str, output: Path, numba_cache: Path) -> ToolCommand:
        """Return SPINE's command line, and the variables that the shim goes by."""
        tool = self.settings
        # No stored config may hold the values of these.
        scrubber = Scrubber.of(tool)
        secrets = [name for name, value in tool.env.items() if scrubber.scrub_text(value) != value]
        defaults = {
            "NUMBA_CACHE_DIR": str(numba_cache),
            SECRETS_VARIABLE: " ".join([*SECRET_NAMES, *secrets]),
        }
        original = self.config_path
        if original and config != str(original):
            folder = str(original.parent)
            defaults |= {"SPINE_CONFIG_PATH": folder, protocol.PARENT_VARIABLE: folder}
        paths = ["--config", config, "--source", source, "--output", str(output)]
        words = [*shlex.split(tool.command), *paths, *tool.args]
        return ToolCommand(words, [SHIM, numba_cache], defaults, hook=SHIM / "boot")

    def _launch(self, task: Task, attempt: Attempt) -> ForkServer:
        self._cache = self._cache or NumbaCache(self.root)
        request, config = self.request(), self._config_argument(attempt.folder)
        loaded = LoadedFiles(config, self.digest, time.time())
        # SPINE would read `A=B` as a source for dataset A. Each order has the exact path.
        source = glob.escape(str(task.source)).replace("=", "?")
        unused = attempt.folder / f"{attempt.prefix}-unused.h5"
        folders = [self.root, *_folders(task)]
        command = self._command(config, source, unused, self._cache.folder)
        command = replace(command, mounts=[*command.mounts, *folders], takes_orders=True)
        return ForkServer(self.start(attempt, command), request, loaded, folders)

    def _can_serve(self, server: ForkServer, task: Task) -> bool:
        """A server sees only the folders that it was given, and reads each file only once."""
        if not server.alive or server.request != self.request() or server.loaded.changed:
            return False
        return not runtime.hides_files(self.settings) or all(
            any(folder.is_relative_to(mount) for mount in server.mounts)
            for folder in _folders(task)
        )

    def _order(self, attempt: Attempt, do: str, **fields: object) -> Ending:
        assert self._server is not None
        ending = self._server.order(attempt, do, **fields)
        self._survived |= ending.survived
        return ending

    def open(self, task: Task, attempt: Attempt) -> Ending:
        from spineboard.stages.spine import witness

        if self._server and not self._can_serve(self._server, task):
            self._end_server()
        if task.log_dir:
            task.log_dir.mkdir(parents=True, exist_ok=True)
        self._reused = self.warm
        self._had_workers &= self._reused
        survived, self._survived = self._survived and self.warm, False
        launched = self._server is None
        server = self._server = self._server or self._launch(task, attempt)
        loaded = server.loaded
        ending = self._order(
            attempt,
            "open",
            tell_includes=loaded.includes is None,
            fresh=not self._reused,
            source=str(task.source),
            output=str(task.output),
            stem=str(attempt.folder / attempt.prefix),
            log_dir=task.log_dir and str(task.log_dir),
            resolved_config=str(task.state / RESOLVED_CONFIG),
            checkpoint_seconds=attempt.checkpoint_seconds,
        )
        if survived and (ending.over or not witness.repeats_result(self._order, attempt)):
            attempt.write_log(b"[spineboard] after the exception this process is not trusted\n")
            attempt.steps.clear()
            self.retire()
            return Ending(over=True)
        if launched and ending.status in (0, 2) and not server.alive:
            raise SetupError(
                f"`{self.settings.command}` ended with status {ending.status} before SPINE took "
                f"any order (see {attempt.log}).",
                remedy="The command must start SPINE's own command line, with flags that it "
                "knows, and leave PYTHONPATH in force.",
            )
        for step in attempt.steps:
            if step["t"] == "unsupported":
                raise SetupError(step["why"], remedy=step.get("remedy", ""))
            if step["t"] == "ready":
                assert step["provenance"] is not None
                if loaded.includes is None:
                    loaded.note_includes(step["includes"])
                if not self._reused:
                    loaded.note_files([*step["provenance"]["weights"], *step["named"]])
                step["includes"] = loaded.includes or {}
        return ending

    def run(self, task: Task, plan: Plan, attempt: Attempt) -> Ending:
        from spineboard.stages.spine import witness

        assert self._server is not None
        escorts = {p: task.borrowed[p] for batch in plan.batches for p in batch.escort if p < 0}
        borrowed = [(p, str(event.source), event.position) for p, event in escorts.items()]
        self._had_workers |= plan.workers > 0
        if plan.batches[0].role is Role.WITNESS:
            try:
                ending = witness.run(self._order, plan, attempt, borrowed)
            except BadPart as error:
                self.retire()
                ending = Ending(over=True, failed=True, status=1, problem=str(error))
        else:
            pools = [self._server.threads, threads.variables()]
            ending = self._order(
                attempt,
                "run",
                batches=[asdict(batch) for batch in plan.batches],
                workers=plan.workers,
                borrowed=borrowed,
                exclusive=plan.exclusive,
                survive=plan.survive and not self._late_fork_failed,
                usage=attempt.reports_usage,
                threads=pools if attempt.reports_usage else None,
            )
        attempt.raise_if_refused(self.settings.config)
        if ending.failed:
            self._judge_late_fork(task, plan, attempt, ending)
        return ending

    def _judge_late_fork(self, task: Task, plan: Plan, attempt: Attempt, ending: Ending) -> None:
        """Suspect the fork if a reused process's workers fail at once, until the file is blamed."""
        if not plan.workers:
            if self._late_fork_failed == task.source:
                self._late_fork_failed = None
        elif self._reused and not ending.survived and all(s["t"] != "done" for s in attempt.steps):
            diagnosis = diagnose(attempt.log, ending.status, stalled=ending.stalled)
            if diagnosis.kind in _OF_A_LATE_FORK:
                self._late_fork_failed = task.source

    def close(self, attempt: Attempt) -> Ending:
        # A hang here is not worth a start-up's patience: the part is then read back, and kept.
        attempt.clock.expect()
        ending = self._order(attempt, "close")
        if ending.over:
            return ending
        closed = attempt.steps[-1]
        assert self._server is not None and closed["t"] == "closed"
        if self._cache:
            self._cache.share()
        first = self._server.first_memory = self._server.first_memory or closed["memory"]
        has_grown = closed["memory"] - first > max(GROWTH_SHARE * first, GROWTH_BYTES)
        if has_grown or closed["carries_state"] or (self._late_fork_failed and self._had_workers):
            self.retire()
        return ending

    def retire(self) -> None:
        if self._server:
            self._server.end_worker()

    def _end_server(self) -> None:
        if self._server:
            self._server.close()
        self._server = None

    def shut_down(self) -> None:
        self._end_server()
        if self._cache:
            self._cache.remove()
            self._cache = None

    @contextlib.contextmanager
    def caches(self) -> Iterator[dict[str, Path]]:
        cache = NumbaCache(self.root)
        try:
            yield {"NUMBA_CACHE_DIR": cache.folder}
        finally:
            cache.remove()

    def reproduce(
        self, state: Path, crash: CrashingBatch, bundle: Path, remake: Remake | None
    ) -> Recipe:
        filling = reproduce.SpineBundle(self, state / RESOLVED_CONFIG, crash, bundle)
        return filling.finish(filling.extract(remake))

    def reducible(self, state: Path, crash: CrashingBatch, scratch: Path) -> Reducible:
        from spineboard.stages.spine.reduce import Hdf5Crash, LarcvCrash

        kind = Hdf5Crash if events.kind(crash.source) == "spine" else LarcvCrash
        return kind(self, state / RESOLVED_CONFIG, crash, scratch)

    def readable(self, part: Path, events: int) -> int:
        from spineboard.core import isolated
        from spineboard.formats import spine_hdf5

        with contextlib.suppress(FileNotFoundError):
            durable.sync(Path(f"{part}{protocol.ROWS_SUFFIX}"))
        try:
            # A torn file can crash or hang libhdf5, so another process reads it.
            result = isolated.call(spine_hdf5.readable_events, part, events)
        except OSError as error:
            why = str(error)
        else:
            if not isinstance(result, isolated.Died):
                return result
            if result.status is None or result.crashed:
                return 0
            why = result.how
        # The storage or the scheduler stopped the check, which says nothing about the part.
        raise StorageFault(f"could not check {part}: {why}.", detail="The same command continues.")

    def merge(self, pieces: Sequence[Piece], target: Path) -> None:
        from spineboard.formats import spine_hdf5

        with _damage_as_bad_part():
            if pieces:
                slices = [spine_hdf5.Slice(*piece) for piece in pieces]
                spine_hdf5.merge(slices, target, csv_files.float_types(slices[0].path))
            else:
                _write_empty(target)

    def renumber(self, path: Path, positions: Sequence[int]) -> None:
        from spineboard.formats import spine_hdf5

        with _damage_as_bad_part():
            # Only a whole input is ever renumbered, so its positions are its entries.
            for key in csv_files.ENTRY_KEYS:
                if spine_hdf5.read_scalars(path, key) is not None:
                    spine_hdf5.write_scalars(path, key, positions)

    def can_extend(self, task: Task, renumbered: bool) -> bool:
        from spineboard.formats import spine_hdf5

        try:
            return csv_files.can_extend(task, renumbered)
        except (spine_hdf5.DamagedOutput, FileNotFoundError):
            return False

    def companions(self, joined: JoinedParts) -> dict[str, Path]:
        with _damage_as_bad_part():
            return csv_files.Joiner(joined, self.base).write()

    def validate(
        self, path: Path, source: Path, entries: Sequence[int], positions: Sequence[int]
    ) -> None:
        from spineboard.formats import spine_hdf5

        with _damage_as_bad_part():
            spine_hdf5.verify(path, len(entries))
            index = spine_hdf5.read_scalars(path, "index")
        right = _right_indexes(source, entries, positions)
        if index is not None and index not in right:
            compare(path, "index", index, right[0])
        super().validate(path, source, entries, positions)


def _folders(task: Task) -> list[Path]:
    """Return the folders that SPINE must see to run a task."""
    return [task.state, *runtime.folders_of(*task.sources), *filter(None, [task.log_dir])]


@contextlib.contextmanager
def _damage_as_bad_part() -> Iterator[None]:
    from spineboard.formats import spine_hdf5

    try:
        yield
    except spine_hdf5.Mismatch as error:
        raise UnlikeParts(
            f"events made under different settings cannot share a file: {error}.",
            remedy="Go back to the earlier settings, or delete the output to make it all again.",
        ) from None
    except spine_hdf5.DamagedOutput as error:
        raise BadPart(str(error)) from None


def _right_indexes(
    source: Path, entries: Sequence[int], positions: Sequence[int]
) -> list[list[int]]:
    """Return what SPINE may store as the `index` of these events.

    Of LArCV input it is the entry. Of its own HDF5 it is the position in the selection, though
    0.5.1 passes on the index that the input stores.
    """
    from spineboard.formats import spine_hdf5

    try:
        if events.kind(source) == "larcv":
            return [list(entries)]
        stored = dict(enumerate(spine_hdf5.read_scalars(source, "index") or ()))
    except (InputError, spine_hdf5.DamagedOutput):
        # The source is gone, and with it the knowledge of its format.
        return [list(entries), list(positions)]
    return [list(positions), [stored.get(entry, -1) for entry in entries]]


def _write_empty(target: Path) -> None:
    """SPINE writes no file for no events, but every input must have its output."""
    import h5py

    with h5py.File(target, "x") as file:
        file.create_dataset("events", (0,), [("index", h5py.regionref_dtype)], maxshape=(None,))
        file.create_dataset("index", (0,), "i8", maxshape=(None,)).attrs["scalar"] = True
        file.create_group("info").attrs.update(cfg="{}", complete=True)
