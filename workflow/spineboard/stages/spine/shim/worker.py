"""Drive SPINE's own driver batch by batch.

The orders are `open`, `run` and `close`, and `sample` and `repeat`, which write no part.
"""

from __future__ import annotations

import copy
import glob
import math
import os
import signal
import time
from typing import Any

import yaml

from . import (
    ana,
    compat,
    crashes,
    gpu_usage,
    includes,
    memory,
    protocol,
    samples,
    settings,
    uses,
)
from .parts import PartWriter

Order = Any

_SMALL_FILE_SECONDS = 1.0
# Once a process is unlike a bare run, its `ana` scripts run twice on so many batches with rows.
_REPLAYS = 2


class _WithBorrowed:
    """A dataset in which each negative position is an event of another file's dataset."""

    def __init__(self, own: Any, borrowed: dict[int, tuple[Any, int]]) -> None:
        self._own, self._borrowed = own, borrowed

    def __getitem__(self, position: int) -> Any:
        dataset, at = self._borrowed.get(position, (self._own, position))
        return dataset[at]


class Worker:
    """Carries out the orders in one process, which loads the model once and may take many files.

    Loader workers are used whenever an order asks for them, since results can depend on them.
    """

    def __init__(self, cfg: dict[str, Any]) -> None:
        self._user = compat.normalized(cfg)
        self._driver: Any = None
        self._batches = 0
        # Of its last order, the loading included.
        self._seconds_per_event = math.inf
        self._stopping = False
        self._usage = gpu_usage.UsageSampler()
        self._borrowed: dict[int, tuple[Any, int]] = {}
        self._scripts: ana.Scripts | None = None
        self._parts: PartWriter | None = None
        self._logged: dict[str, Any] = {}
        # On some releases, making one of SPINE's objects here changes how those from workers
        # behave. So a process that has loaded an event itself is never again like a bare run.
        self._has_loaded = False
        # Whether the latest batches had workers, and whether they were loaded as configured.
        self._loading: tuple[bool, bool] | None = None
        self._in_batch = False
        self._reference: samples.Reference | None = None
        # The position that a bare run would take next, until this file departs from that order.
        self._next_in_bare_run: int | None = 0
        self._replays_left = _REPLAYS
        self._is_reused = False

    @property
    def _io(self) -> Any:
        return compat.io_of(self._driver)

    def obey(self, order: Order) -> None:
        """Carry out one order."""
        self._order = order
        try:
            getattr(self, order["do"])(order)
        except settings.Refused as refusal:
            protocol.report(order, "refused", why=refusal.why, remedy=refusal.remedy)

    def open(self, order: Order) -> None:
        """Get ready for a file, and report what is to be done in it."""
        if self._driver is None and (why := compat.refusal(rehearse=False)):
            protocol.report(order, "unsupported", why=why, remedy=compat.IF_UNSUPPORTED)
            return
        cfg = settings.prepare(self._user, order["source"], order["output"])
        self._cfg, self._stem, self._source = cfg, order["stem"], order["source"]
        self._checkpoint_seconds = order["checkpoint_seconds"]
        if cfg.get("ana"):
            os.mkdir(self._ana_folder)
        if self._driver is None:
            self._start()
        else:
            self._renew_scripts()
            # Each file gets the random numbers that a process of its own would.
            self._first_random_state.restore()
            self._connected = False
        self._watch_scripts()
        cfg["base"]["seed"] = self._driver.cfg["base"]["seed"]
        self._parts = None
        self._connect()
        self._open_log(order)
        with open(order["resolved_config"], "w", encoding="utf-8") as stream:
            yaml.dump(settings.without_secrets(cfg), stream, sort_keys=False)
        crashes.trace()
        signal.signal(signal.SIGTERM, self._on_terminate)

        loader, reader = self._io.loader, self._io.reader
        batch_size = loader.batch_size if loader is not None else 1
        selection = self._selection = [int(entry) for entry in reader.entry_index]
        del selection[settings.entries_allowed(self._user, len(selection), batch_size) :]
        self._configured_workers = loader.num_workers if loader is not None else 0
        self._iteration, self._iterations = 0, max(1, -(-len(selection) // batch_size))
        protocol.report(
            order,
            "ready",
            total=len(selection),
            selection=None if selection == list(range(reader.num_entries)) else selection,
            batch_size=batch_size,
            workers=self._configured_workers,
            provenance=self._provenance,
            named=self._named,
            includes=includes.texts if order["tell_includes"] else {},
        )

    def _on_terminate(self, *_: object) -> None:
        self._stopping = True

    def _scratch_config(self) -> dict[str, Any]:
        cfg = copy.deepcopy(self._cfg)
        # SPINE's own writer never runs, but it deletes whatever file it is pointed at.
        compat.parameters(cfg["io"]["writer"])["file_name"] = self._stem + "-unused.h5"
        if cfg.get("ana"):
            cfg["base"]["log_dir"] = self._ana_folder
            cfg["ana"].pop("prefix_output", None)
        return cfg

    @property
    def _ana_folder(self) -> str:
        return f"{self._stem}-ana"

    def _renew_scripts(self) -> None:
        if block := self._scratch_config().get("ana"):
            self._driver.ana = type(self._driver.ana)(block, log_dir=self._ana_folder)

    def _watch_scripts(self) -> None:
        if self._cfg.get("ana"):
            if why := compat.ana_refusal(self._driver):
                remedy = "Remove the block, and run it with plain SPINE on the finished output."
                raise settings.Refused(why, remedy)
            self._scripts = ana.Scripts(self._driver.ana, self._ana_folder)

    def _start(self) -> None:
        from spine.driver import Driver

        # In this order, weights that are replaced in between make the output stale, not wrong.
        self._provenance = settings.provenance(self._user)
        with includes.noting_reads() as read:
            self._driver = Driver(self._scratch_config())
        known = [self._source, self._order["output"], *self._provenance["weights"]]
        self._named = uses.named(uses.ResolvedConfig(self._user), read, known)
        self._post_watch = memory.Watch(compat.added_post_processors(self._driver))
        self._connected = True
        self._first_random_state: samples.RandomState = samples.RandomState()

    def _connect(self) -> None:
        """Make sure of a reader that this process has not read from yet."""
        if not self._connected:
            compat.reopen_io(self._driver, self._scratch_config()["io"])
            self._connected = True
        if self._parts is None:
            self._parts = PartWriter(self._cfg, self._io, self._stem, self._on_seal)
        self._io.writer, self._loader = self._parts, self._io.loader

    def _open_lenders(self, borrowed: list[Any]) -> None:
        """Have SPINE open each lender as it opens an input, and then the input again."""
        opened = {}
        for source in dict.fromkeys(source for _, source, _ in borrowed):
            cfg = self._scratch_config()
            settings.source_block(cfg)["file_keys"] = [glob.escape(source)]
            compat.reopen_io(self._driver, cfg["io"])
            opened[source] = self._io.reader if self._loader is None else self._io.loader.dataset
        self._borrowed = {position: (opened[source], at) for position, source, at in borrowed}
        if opened:
            self._connected = False
            self._connect()

    def _open_log(self, order: Order) -> None:
        """The supervisor writes the CSV log, since only it knows which batches count."""
        self._driver.log_dir = order["log_dir"] or self._cfg["base"].get("log_dir", "logs")
        self._driver.prefix_log = False
        self._driver.initialize_log()
        self._heading = {
            "ana": self._scripts and settings.config_hash(self._cfg["ana"]),
            "log": compat.divert_log(self._driver, self._logged.update),
        }

    def _workers_for(self, wanted: int, batches: list[list[int]]) -> int:
        """Return how many workers are worth their forks. It is 0 only if none are wanted."""
        if self._loader is None:
            return 0
        is_whole_file = (events := sum(map(len, batches))) == len(self._selection)
        is_small = is_whole_file and events * self._seconds_per_event < _SMALL_FILE_SECONDS
        return min(wanted, 1 if is_small else len(batches))

    def _is_as_configured(self, workers: int) -> bool:
        return not self._configured_workers or (workers > 0 and not self._has_loaded)

    def _load_in_order(
        self, batches: list[list[int]], workers: int, borrowed: list[Any], seed: int | None = None
    ) -> None:
        """Get ready to load these batches. `seed` seeds the workers, in place of torch's state."""
        self._open_lenders(borrowed)
        if self._loader is None:
            return
        import torch

        if workers:
            # Workers must not inherit open files from this process: they would share offsets.
            self._connect()
        else:
            self._connected, self._has_loaded = False, True
        like = self._loader
        extra = {}
        if workers:
            extra = {key: getattr(like, key) for key in ("multiprocessing_context", "timeout")}
        self._io.loader_iter = iter(
            torch.utils.data.DataLoader(
                _WithBorrowed(like.dataset, self._borrowed) if self._borrowed else like.dataset,
                batch_sampler=batches,
                num_workers=workers,
                collate_fn=like.collate_fn,
                worker_init_fn=like.worker_init_fn,
                pin_memory=like.pin_memory,
                generator=None if seed is None else torch.Generator().manual_seed(seed),
                **extra,
            )
        )

    def _begin_batch(self, order: Order, batch: dict[str, Any], workers: int) -> None:
        assert self._parts is not None
        as_configured = self._is_as_configured(workers)
        if self._loading != (loading := (workers > 0, as_configured)):
            # Their results may differ, even in type, so no part holds both.
            self._parts.seal()
            self._loading = loading
        how = {"workers": workers, "as_configured": as_configured, "first": not self._batches}
        protocol.report(order, "batch", **how, **batch)
        entries = [self._selection[p] for p in batch["keep"] + batch["escort"] if p >= 0]
        protocol.announce(protocol.STARTING + " ".join(map(str, entries)))

    def run(self, order: Order) -> None:
        """Run the batches, reporting each before it starts and after it is written."""
        parts, batches = self._parts, order["batches"]
        assert parts is not None
        if order["usage"]:
            self._usage.time_model(self._driver.model)
        positions = [batch["keep"] + batch["escort"] for batch in batches]
        workers = self._workers_for(order["workers"], positions)
        began, events = time.monotonic(), 0
        for at, batch in enumerate(batches):
            if self._stopping or os.path.exists(order["progress"] + protocol.STOP_SUFFIX):
                break
            self._begin_batch(order, batch, workers)
            if order["threads"]:
                gpu_usage.resize_pools(*order["threads"])
            started = time.monotonic()
            if at == 0:
                self._load_in_order(positions, workers, order["borrowed"])
            yields = self._run_batch(batch["keep"], batch["escort"], workers)
            seconds = round(time.monotonic() - started, 3)
            events += len(positions[at])
            self._seconds_per_event = (time.monotonic() - began) / events
            name = os.path.basename(parts.path)
            usage = {"usage": self._usage.sample(seconds)} if order["usage"] else {}
            protocol.report(order, "done", part=name, yields=yields, seconds=seconds, **usage)
            if time.monotonic() - parts.opened_at >= self._checkpoint_seconds:
                parts.seal()
        self._io.loader_iter = None
        if order["exclusive"]:
            gpu_usage.give_back_memory()
        if self._stopping:
            parts.seal()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

    def _run_batch(self, keep: list[int], escort: list[int], workers: int) -> list[int] | None:
        """Run one batch, and return how many particles each kept event yielded."""
        result = self._process(keep, escort)[-1]
        lent = {position: (source, at) for position, source, at in self._order["borrowed"]}
        events = [lent.get(p, (self._source, p)) for p in (keep + escort)[-len(result.tables) :]]
        stored = compat.parameters(self._cfg["io"]["writer"]).get("keys")
        reference = samples.smallest_reference(events, result, min(workers, 1), stored)
        if self._reference is None or len(reference.events) <= len(self._reference.events):
            self._reference = reference
        counts = None if self._loader is None else samples.particle_counts(result)
        return None if counts is None else counts[: len(keep)]

    def _process(
        self, keep: list[int], escort: list[int], log: bool = True
    ) -> list[samples.WriterResult]:
        """Put a batch through SPINE: all at once if it has a loader, and else event by event."""
        assert self._parts is not None
        self._in_batch = True
        if self._loader is None:
            own, results = self._io.reader, []
            for position in keep + escort:
                self._io.reader, entry = self._borrowed.get(position, (own, position))
                kept = [position] if position in keep else []
                results.append(self._iterate(kept, 1, log, entry=entry))
            self._io.reader = own
        else:
            results = [self._iterate(keep, len(keep) + len(escort), log)]
        self._in_batch = False
        self._parts.given.clear()
        self._batches += 1
        return results

    def _iterate(self, keep: list[int], size: int, log: bool, **where: int) -> samples.WriterResult:
        assert self._parts is not None
        self._parts.expect(keep, size)
        self._logged.clear()
        start = self._next_in_bare_run
        in_order = start is not None and keep == list(range(start, start + size))
        self._next_in_bare_run = keep[-1] + 1 if in_order else None
        replay = (self._is_reused or not in_order) and self._replays_left > 0
        if self._scripts and replay:
            self._scripts.record()
        epoch = (self._iteration + 1) / self._iterations
        compat.iterate(self._driver, self._iteration, epoch, log, **where)
        # A kernel that nothing waited for would else fail the next batch, or none.
        crashes.ask_device()
        tables = self._scripts.take(size) if self._scripts else [{} for _ in range(size)]
        self._refuse_hidden_state(tables, in_order, replay)
        row = {key: str(value) for key, value in self._logged.items()}
        # A batch's row of the log goes with its first event.
        events = [
            {"position": position, "log": None if at else row, "tables": tables[at]}
            for at, position in enumerate(keep)
        ]
        self._parts.confirm(self._heading, events)
        if log:
            self._iteration += 1
        return samples.WriterResult(self._parts.given[-1], tables)

    def _state_carried(self, allow_loading: bool) -> str | None:
        watches = [self._post_watch, *([self._scripts.watch] if self._scripts else [])]
        return next(filter(None, (watch.change(allow_loading) for watch in watches)), None)

    def _refuse_hidden_state(
        self, tables: list[dict[str, list[str]]], in_order: bool, replay: bool
    ) -> None:
        """A batch that came after other work than in a bare run must depend on itself alone."""
        problem = None if in_order else self._state_carried(allow_loading=True)
        if self._scripts and replay and not problem:
            self._replays_left -= any(tables)
            if name := self._scripts.changed_by_replay(tables):
                problem = f"{name} gets other rows when the same event is run again"
        if problem and self._is_reused:
            # After a failure in a process that has run another file, this one gets its own.
            raise RuntimeError(f"{problem}, so this file needs a process of its own")
        if problem:
            raise settings.Refused(
                f"{problem}, so after a crash or a stop the results would not be a clean run's.",
                "Make it depend on each event alone, and fill any cache in `__init__`.",
            )

    def sample(self, order: Order) -> None:
        """Run a witness once, into a file of its own. Its first run reports the batch."""
        batch, number = order["batch"], order["number"]
        workers = self._workers_for(order["workers"], [batch["escort"]])
        if number == 0:
            self._begin_batch(order, batch, workers)
        if workers and self._has_loaded:
            raise RuntimeError("a witness needs a process that has never loaded an event itself")
        self._write_sample(order["path"], batch["escort"], workers, order["borrowed"], number)

    def repeat(self, order: Order) -> None:
        """Write the result of events that passed before an exception, and what they give now."""
        assert self._reference is not None
        events, result, workers = self._reference
        samples.write(order["before"], [result], self._cfg["io"]["writer"], self._io)
        positions: list[int] = []
        borrowed: list[Any] = []
        for source, position in events:
            if source != self._source:
                borrowed.append((-1 - len(borrowed), source, position))
            positions.append(position if source == self._source else -len(borrowed))
        self._write_sample(order["after"], positions, workers, borrowed, seed=0)

    def _write_sample(
        self, path: str, positions: list[int], workers: int, borrowed: list[Any], seed: int
    ) -> None:
        """It leaves the random state as it was, so every sample starts from the same one."""
        state = samples.RandomState()
        self._load_in_order([positions], workers, borrowed, seed)
        results = self._process([], positions, log=False)
        self._io.loader_iter = None
        samples.write(path, results, self._cfg["io"]["writer"], self._io)
        state.restore()

    def recover(self, error: Exception) -> bool:
        """End the attempt after an exception, and say whether this process may have another.

        It may if the batch had not reached the writer, and there is a result to test it against.
        """
        parts, order = self._parts, self._order
        in_batch, self._in_batch, self._next_in_bare_run = self._in_batch, False, None
        if not (order.get("survive") and in_batch and self._reference) or self._stopping:
            return False
        assert parts is not None
        if parts.given or crashes.is_grave(error):
            return False
        try:
            crashes.ask_device()
            # The exception's frames may hold the loader, so its workers must be told to end.
            getattr(getattr(self._io, "loader_iter", None), "_shutdown_workers", lambda: None)()
            self._io.loader_iter = None
            parts.seal()
            compat.close_log(self._driver)
            compat.reset_stopwatches()
            if order["exclusive"]:
                gpu_usage.give_back_memory()
        except Exception:
            # The first error is the one to report.
            return False
        return True

    def _on_seal(self, name: str, checksum: str) -> None:
        protocol.report(self._order, "part", part=name, adler32=checksum)

    def close(self, order: Order) -> None:
        """Close the part and the log, and report this process's memory."""
        import psutil

        if self._parts is not None:
            self._parts.seal()
        compat.close_log(self._driver)
        self._is_reused, self._next_in_bare_run = True, 0
        protocol.report(
            order,
            "closed",
            memory=psutil.Process().memory_info().rss,
            carries_state=bool(self._state_carried(allow_loading=False)),
        )
