"""Run SPINE under the shim, and make one HDF5 file of its parts."""

import contextlib
import glob
import json
import shlex
import signal
import subprocess
import sys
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
from spineboard.policy import Plan
from spineboard.policy.plans import Role
from spineboard.process import runtime, threads
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.follow import STOP_SECONDS, Process
from spineboard.process.scrubber import Scrubber
from spineboard.stage.base import BadPart, Piece, Stage, UnlikeParts, compare
from spineboard.stage.config_hash import essence
from spineboard.stage.probe import Probe
from spineboard.stage.reproducer import CrashingBatch, Recipe, Reducible, Remake
from spineboard.stages.spine import csv_files, probe
from spineboard.stages.spine.loaded import LoadedFiles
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
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
# How a worker fails that was forked after an inference, where that is not safe.
_OF_A_LATE_FORK = ("hang", "worker_crash", "worker_cuda_init")


class SpineStage(Stage):
    """The keeper outlives its attempts, and an attempt's process may outlive its file."""

    name = "infer"
    block, schema, tool = "spine", Spine, "SPINE"
    reads, writes, ending = ("larcv", "spine"), "spine", ".MLRECO_SPINE.hdf5"
    unit = Unit.BATCH
    cuts_parts = takes_escorts = wants_gpu = reports_named_files = True
    settings: Spine

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._keeper: Process | None = None
        self._cache: NumbaCache | None = None
        self._loaded: LoadedFiles | None = None
        self._folders: list[Path] = []
        # What the keeper was started with, and the config's real folder if it got a copy.
        self._request = ""
        self._parent_path: str | None = None
        self._threads: dict[str, str] = {}
        self._warm = False
        self._first_memory: int | None = None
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
        return self._warm and self._keeper is not None and self._keeper.alive

    def count(self, source: Path) -> int:
        if events.kind(source) == "flow":
            raise InputError(
                f"{source} is a flow file, which SPINE cannot read. "
                "Convert it first: use `spineboard convert`, or add a `flow2supera` block."
            )
        return events.count(source)

    def digest(self, config: bytes) -> str:
        return essence(config.replace(_PLACEHOLDER, b"tmp"), OPERATIONAL - {"weight_path"})

    def meaning(self, text: bytes) -> str:
        """Hash one file of the config, less the few exact paths that cannot change a result."""
        return meaning(text.replace(_PLACEHOLDER, b"tmp"))

    def ask_tool(self, scratch: Path, sample: Path | None) -> Probe:
        return probe.ask(self, scratch)

    def limited_to(self, entries: int) -> Spine:
        return probe.limited(self.settings, entries)

    def config_argument(self, scratch: Path) -> str:
        """Return SPINE's `--config`. A copy goes in the scratch folder, if one is needed."""
        path = self.config_path
        if path and _PLACEHOLDER in (text := path.read_bytes()):
            path = scratch / path.name
            path.write_bytes(text.replace(_PLACEHOLDER, b"tmp"))
        return str(path or self.settings.config)

    def secret_names(self) -> dict[str, str]:
        """Return the variable that tells the shim whose values no stored config may hold."""
        scrubber, env = Scrubber.of(self.settings), self.settings.env
        names = [name for name, value in env.items() if scrubber.scrub_text(value) != value]
        return {SECRETS_VARIABLE: " ".join([*SECRET_NAMES, *names])}

    def _launch(self, task: Task, attempt: Attempt) -> Process:
        self._cache = self._cache or NumbaCache(self.root)
        self._request, self._parent_path = self.request(), None
        self._threads = threads.variables()
        config = self.config_argument(attempt.folder)
        self._loaded = LoadedFiles(config, self.digest, time.time())
        defaults = {"NUMBA_CACHE_DIR": str(self._cache.folder), **self.secret_names()}
        if (original := self.config_path) and config != str(original):
            self._parent_path = defaults["SPINE_CONFIG_PATH"] = str(original.parent)
        words = [
            *shlex.split(self.settings.command),
            *("--config", config),
            # SPINE would read `A=B` as a source for dataset A. Each order has the exact path.
            *("--source", glob.escape(str(task.source)).replace("=", "?")),
            *("--output", str(attempt.folder / f"{attempt.prefix}-unused.h5")),
            *self.settings.args,
        ]
        attempt.write_log(f"RUNNING {shlex.join(words)}\n".encode(errors="replace"))
        self._folders = [self.root, task.state, *(path.parent for path in _inputs(task))]
        self._folders += [task.log_dir] if task.log_dir else []
        device = {"CUDA_VISIBLE_DEVICES": self.gpu} if self.gpu else {}
        argv = runtime.wrap(
            self.settings.model_copy(update={"env": self.settings.env | device}),
            words,
            self.base,
            mounts=[SHIM, self._cache.folder, *self._folders],
            defaults=defaults,
            python_path=SHIM / "boot",
        )
        return Process(argv)

    def _can_see(self, task: Task) -> bool:
        paths = [task.state, *_inputs(task), *filter(None, [task.log_dir])]
        return not runtime.hides_files(self.settings) or all(
            any(path.is_relative_to(folder) for folder in self._folders) for path in paths
        )

    def _is_outdated(self) -> bool:
        """A keeper and its process read each file once, so they do not see an edit."""
        assert self._loaded is not None
        return self._request != self.request() or self._loaded.changed

    def open(self, task: Task, attempt: Attempt) -> Ending:
        if self._keeper and (
            not self._keeper.alive or not self._can_see(task) or self._is_outdated()
        ):
            self._end_keeper()
        if task.log_dir:
            task.log_dir.mkdir(parents=True, exist_ok=True)
        self._reused = self.warm
        self._had_workers &= self._reused
        survived, self._survived = self._survived and self.warm, False
        launched = self._keeper is None
        self._keeper = self._keeper or self._launch(task, attempt)
        loaded = self._loaded
        assert loaded is not None
        ending = self._order(
            attempt,
            "open",
            tell_includes=loaded.includes is None,
            fresh=not self._reused,
            parent_path=self._parent_path,
            source=str(task.source),
            output=str(task.output),
            stem=str(attempt.folder / attempt.prefix),
            log_dir=task.log_dir and str(task.log_dir),
            resolved_config=str(task.state / RESOLVED_CONFIG),
            checkpoint_seconds=attempt.checkpoint_seconds,
        )
        if survived and (ending.over or not self._is_sound(attempt)):
            attempt.write_log(b"[spineboard] after the exception this process is not trusted\n")
            attempt.steps.clear()
            self.retire()
            return Ending(over=True)
        if launched and ending.status in (0, 2) and self._keeper is None:
            raise SetupError(
                f"`{self.settings.command}` ended with status {ending.status} before SPINE took "
                f"any order (see {attempt.log}). The command must start SPINE's own command "
                "line, with flags that it knows, and leave PYTHONPATH in force."
            )
        for step in attempt.steps:
            if step["t"] == "unsupported":
                raise SetupError(step["why"])
            if step["t"] == "ready":
                if loaded.includes is None:
                    loaded.note_includes(step["includes"])
                if not self._reused:
                    loaded.note_files([*step["provenance"]["weights"], *step["named"]])
                step["includes"] = loaded.includes
        return ending

    def _is_sound(self, attempt: Attempt) -> bool:
        from spineboard.stages.spine import witness

        return witness.repeats_result(self._order, attempt)

    def _witness(self, plan: Plan, attempt: Attempt, borrowed: Sequence[object]) -> Ending:
        from spineboard.stages.spine import witness

        try:
            return witness.run(self._order, plan, attempt, borrowed)
        except BadPart as error:
            self.retire()
            return Ending(over=True, failed=True, status=1, problem=str(error))

    def run(self, task: Task, plan: Plan, attempt: Attempt) -> Ending:
        lent = {p: task.borrowed[p] for batch in plan.batches for p in batch.escort if p < 0}
        borrowed = [(p, str(event.source), event.position) for p, event in lent.items()]
        self._had_workers |= plan.workers > 0
        if plan.batches[0].role is Role.WITNESS:
            ending = self._witness(plan, attempt, borrowed)
        else:
            ending = self._order(
                attempt,
                "run",
                batches=[asdict(batch) for batch in plan.batches],
                workers=plan.workers,
                borrowed=borrowed,
                exclusive=plan.exclusive,
                survive=plan.survive and not self._late_fork_failed,
                usage=attempt.reports_usage,
                threads=[self._threads, threads.variables()] if attempt.reports_usage else None,
            )
        for step in attempt.steps:
            if step["t"] == "refused":
                raise SetupError(f"{self.settings.config}: {step['why']}")
        if ending.failed:
            self._judge_late_fork(task, plan, attempt, ending)
        return ending

    def _judge_late_fork(self, task: Task, plan: Plan, attempt: Attempt, ending: Ending) -> None:
        """Suspect the fork if a reused process's workers fail at once, until the file is blamed."""
        if not plan.workers:
            if self._late_fork_failed == task.source:
                self._late_fork_failed = None
        elif self._reused and not ending.survived and all(s["t"] != "done" for s in attempt.steps):
            found = diagnose(attempt.log, ending.status, stalled=ending.stalled)
            if found.kind in _OF_A_LATE_FORK:
                self._late_fork_failed = task.source

    def close(self, attempt: Attempt) -> Ending:
        # A hang here is not worth a start-up's patience: the part is then read back, and kept.
        attempt.clock.expect()
        ending = self._order(attempt, "close")
        if not ending.over:
            memory = attempt.steps[-1]["memory"]
            first = self._first_memory = self._first_memory or memory
            if self._cache:
                self._cache.share()
            has_grown = memory - first > max(GROWTH_SHARE * first, GROWTH_BYTES)
            carries_state = attempt.steps[-1]["carries_state"]
            if has_grown or carries_state or (self._late_fork_failed and self._had_workers):
                self.retire()
        return ending

    def _order(self, attempt: Attempt, do: str, **fields: object) -> Ending:
        keeper = self._keeper
        assert keeper is not None
        path = attempt.progress.with_suffix(".order")
        path.write_text(json.dumps({"do": do, "progress": str(attempt.progress), **fields}))
        keeper.send(json.dumps(str(path)).encode())
        stop_file = Path(f"{attempt.progress}{protocol.STOP_SUFFIX}")
        # The other orders have no work to save, so a stop need not wait for them.
        on_stop = stop_file.touch if do in ("run", "close") else None
        ending = keeper.follow(attempt, _read_marker, on_stop)
        attempt.poll()
        self._warm = not ending.over or ending.survived
        self._survived |= ending.survived
        if self._warm:
            return ending
        self._first_memory = None
        if not keeper.alive:
            self._end_keeper()
        # The shim never exits in the middle of an order, so even status 0 is a failure.
        return replace(ending, failed=True)

    def retire(self) -> None:
        if self._keeper and self.warm:
            self._keeper.send(json.dumps(protocol.QUIT).encode())
            output, deadline = b"", time.monotonic() + STOP_SECONDS
            while protocol.ENDED.encode() not in output or not output.endswith(b"\n"):
                if not self._keeper.alive or time.monotonic() > deadline:
                    self._end_keeper()
                    break
                output += self._keeper.read(0.1)
        self._warm, self._first_memory = False, None

    def _end_keeper(self) -> None:
        if self._keeper:
            self._keeper.close()
        self._keeper, self._warm, self._first_memory = None, False, None

    def shut_down(self) -> None:
        self._end_keeper()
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
        from spineboard.stages.spine import reproduce

        return reproduce.prepare(self, state, crash, bundle, remake)

    def specimen(self, state: Path, crash: CrashingBatch, scratch: Path) -> Reducible:
        from spineboard.stages.spine.specimen import ReducibleSpineCrash

        return ReducibleSpineCrash(self, state, crash, scratch)

    def readable(self, part: Path, events: int) -> int:
        with contextlib.suppress(FileNotFoundError):
            durable.sync(Path(f"{part}{protocol.ROWS_SUFFIX}"))
        # A torn file can crash or hang libhdf5, so another process reads it.
        argv = [sys.executable, "-m", "spineboard.formats.spine_hdf5", str(part), str(events)]
        try:
            result = subprocess.run(argv, capture_output=True, timeout=600, start_new_session=True)
        except subprocess.TimeoutExpired:
            return 0
        if result.returncode and -result.returncode not in _CRASHES:
            # The storage or the scheduler stopped the check, which says nothing about the part.
            last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise StorageFault(f"could not check {part}: {last_line}. The same command continues.")
        return int(result.stdout) if result.returncode == 0 else 0

    def merge(self, pieces: Sequence[Piece], target: Path) -> None:
        from spineboard.formats import spine_hdf5

        try:
            if pieces:
                slices = [spine_hdf5.Slice(*piece) for piece in pieces]
                spine_hdf5.merge(slices, target, csv_files.float_types(slices[0].path))
            else:
                _write_empty(target)
        except spine_hdf5.Mismatch as error:
            raise UnlikeParts(
                f"events made under different settings cannot share a file: {error}. "
                "Go back to the earlier settings, or delete the output to make it all again."
            ) from None
        except spine_hdf5.DamagedOutput as error:
            raise BadPart(str(error)) from None

    def renumber(self, path: Path, positions: Sequence[int]) -> None:
        from spineboard.formats import spine_hdf5

        try:
            # Only a whole input is ever renumbered, so its positions are its entries.
            for key in csv_files.ENTRY_KEYS:
                if spine_hdf5.read_scalars(path, key) is not None:
                    spine_hdf5.write_scalars(path, key, positions)
        except spine_hdf5.DamagedOutput as error:
            raise BadPart(str(error)) from None

    def can_extend(self, task: Task, renumbered: bool) -> bool:
        from spineboard.formats import spine_hdf5

        try:
            return csv_files.can_extend(task, renumbered)
        except (spine_hdf5.DamagedOutput, FileNotFoundError):
            return False

    def companions(
        self,
        task: Task,
        pieces: Sequence[Piece],
        product: Path,
        *,
        renumbered: Sequence[int] | None,
        may_grow: bool,
    ) -> dict[str, Path]:
        from spineboard.formats import spine_hdf5

        try:
            return csv_files.Joiner(task, pieces, self.base).write(product, renumbered, may_grow)
        except spine_hdf5.DamagedOutput as error:
            raise BadPart(str(error)) from None

    def validate(
        self, path: Path, source: Path, entries: Sequence[int], positions: Sequence[int]
    ) -> None:
        from spineboard.formats import spine_hdf5

        try:
            spine_hdf5.verify(path, len(entries))
            index = spine_hdf5.read_scalars(path, "index")
        except spine_hdf5.DamagedOutput as error:
            raise BadPart(str(error)) from None
        right = _right_indexes(source, entries, positions)
        if index is not None and index not in right:
            compare(path, "index", index, right[0])
        super().validate(path, source, entries, positions)


def _inputs(task: Task) -> list[Path]:
    return [path for source in task.sources for path in (source.resolve(), source)]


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


def _read_marker(line: bytes) -> Ending | None:
    if line.startswith(protocol.WAITING.encode()):
        return Ending()
    if line.startswith(protocol.SURVIVED.encode()):
        return Ending(over=True, failed=True, status=1, survived=True)
    if line.startswith(protocol.ENDED.encode()):
        return Ending(over=True, status=int(line.removeprefix(protocol.ENDED.encode())))
    return None


def _write_empty(target: Path) -> None:
    """SPINE writes no file for no events, but every input must have its output."""
    import h5py

    with h5py.File(target, "x") as file:
        file.create_dataset("events", (0,), [("index", h5py.regionref_dtype)], maxshape=(None,))
        file.create_dataset("index", (0,), "i8", maxshape=(None,)).attrs["scalar"] = True
        file.create_group("info").attrs.update(cfg="{}", complete=True)
