"""Drive SPINE's own driver batch by batch. `open`, `run` and `close` are the orders."""

from __future__ import annotations

import copy
import glob
import math
import os
import random
import signal
import time
from typing import Any

import yaml

from . import ana, crashes, includes, neighbours, protocol, releases, settings
from .parts import PartWriter

Order = Any

_SMALL_FILE_SECONDS = 1.0


class _WithBorrowed:
    """A dataset in which each negative position is an event of another file's dataset."""

    def __init__(self, own: Any, borrowed: dict[int, tuple[Any, int]]) -> None:
        self._own, self._borrowed = own, borrowed

    def __getitem__(self, position: int) -> Any:
        dataset, at = self._borrowed.get(position, (self._own, position))
        return dataset[at]


class Worker:
    """One process. It loads the model once, and may go on from file to file."""

    def __init__(self, cfg: dict[str, Any]) -> None:
        self._user = releases.normalized(cfg)
        self._driver: Any = None
        self._batches = 0
        # Of its last order, the loading included.
        self._seconds_per_event = math.inf
        self._stopping = False
        self._meter = neighbours.Meter()
        self._borrowed: dict[int, tuple[Any, int]] = {}
        self._scripts: ana.Scripts | None = None
        self._logged: dict[str, Any] = {}

    @property
    def _io(self) -> Any:
        return releases.io_of(self._driver)

    def obey(self, order: Order) -> None:
        """Carry out one order."""
        self._order = order
        try:
            getattr(self, order["do"])(order)
        except settings.Refused as refusal:
            protocol.report(order, "refused", why=str(refusal))

    def open(self, order: Order) -> None:
        """Get ready for a file, and report what is to be done in it."""
        if self._driver is None and (why := releases.refusal(rehearse=False)):
            protocol.report(order, "unsupported", why=why)
            return
        cfg = settings.prepare(self._user, order["source"], order["output"])
        self._cfg, self._stem = cfg, order["stem"]
        self._checkpoint_seconds = order["checkpoint_seconds"]
        if cfg.get("ana"):
            os.mkdir(self._ana_folder)
        if self._driver is None:
            self._start()
        else:
            self._renew_scripts()
            self._set_random_state()
        self._watch_scripts()
        cfg["base"]["seed"] = self._driver.cfg["base"]["seed"]
        self._parts = None
        self._connect()
        self._open_log(order)
        with open(order["resolved_config"], "w", encoding="utf-8") as stream:
            yaml.dump(cfg, stream, sort_keys=False)
        crashes.trace()
        signal.signal(signal.SIGTERM, self._on_terminate)

        loader, reader = self._io.loader, self._io.reader
        batch_size = loader.batch_size if loader is not None else 1
        selection = self._selection = [int(entry) for entry in reader.entry_index]
        del selection[settings.entries_allowed(self._user, len(selection), batch_size) :]
        self._iteration, self._iterations = 0, max(1, -(-len(selection) // batch_size))
        protocol.report(
            order,
            "ready",
            total=len(selection),
            selection=None if selection == list(range(reader.num_entries)) else selection,
            batch_size=batch_size,
            workers=loader.num_workers if loader is not None else 0,
            provenance=self._provenance,
            includes=includes.texts if order["tell_includes"] else {},
        )

    def _on_terminate(self, *_: object) -> None:
        self._stopping = True

    def _scratch_config(self) -> dict[str, Any]:
        cfg = copy.deepcopy(self._cfg)
        # SPINE's own writer never runs, but it deletes whatever file it is pointed at.
        releases.parameters(cfg["io"]["writer"])["file_name"] = self._stem + "-unused.h5"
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
            if why := releases.ana_refusal(self._driver):
                raise settings.Refused(why)
            self._scripts = ana.Scripts(self._driver.ana, self._ana_folder)

    def _start(self) -> None:
        import numpy as np
        from spine.driver import Driver

        # In this order, weights that are replaced in between make the output stale, not wrong.
        self._provenance = settings.provenance(self._user)
        self._driver = Driver(self._scratch_config())
        self._connected = True
        self._python_state, self._numpy_state = random.getstate(), np.random.get_state()
        if self._driver.model is not None:
            import torch

            self._torch_state = torch.get_rng_state()

    def _set_random_state(self) -> None:
        """Give each file the random numbers that a process of its own would."""
        import numpy as np

        random.setstate(self._python_state)
        np.random.set_state(self._numpy_state)
        if self._driver.model is not None:
            import torch

            torch.set_rng_state(self._torch_state)
        self._connected = False

    def _connect(self) -> None:
        """Make sure of a reader that this process has not read from yet."""
        if not self._connected:
            releases.reopen_io(self._driver, self._scratch_config()["io"])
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
            releases.reopen_io(self._driver, cfg["io"])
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
            "ana": self._scripts and settings.essence_hash(self._cfg["ana"]),
            "log": releases.divert_log(self._driver, self._logged.update),
        }

    def _workers_pay(self, batches: list[list[int]]) -> bool:
        """For one batch, or for a small file, a warm process gains less than the forks cost."""
        if not self._batches:
            return True
        is_whole_file = (events := sum(map(len, batches))) == len(self._selection)
        is_small = is_whole_file and events * self._seconds_per_event < _SMALL_FILE_SECONDS
        return len(batches) > 1 and not is_small

    def _load_in_order(self, batches: list[list[int]], workers: int) -> None:
        from torch.utils.data import DataLoader

        workers = min(workers, len(batches)) if self._workers_pay(batches) else 0
        if workers:
            # Workers must not inherit open files from this process: they would share offsets.
            self._connect()
        else:
            self._connected = False
        like = self._loader
        extra = {}
        if workers:
            extra = {key: getattr(like, key) for key in ("multiprocessing_context", "timeout")}
        self._io.loader_iter = iter(
            DataLoader(
                _WithBorrowed(like.dataset, self._borrowed) if self._borrowed else like.dataset,
                batch_sampler=batches,
                num_workers=workers,
                collate_fn=like.collate_fn,
                worker_init_fn=like.worker_init_fn,
                pin_memory=like.pin_memory,
                **extra,
            )
        )

    def run(self, order: Order) -> None:
        """Run the batches, reporting each before it starts and after it is written."""
        parts, batches = self._parts, order["batches"]
        assert parts is not None
        if order["usage"]:
            self._meter.time_model(self._driver.model)
        began, events = time.monotonic(), 0
        for at, batch in enumerate(batches):
            if self._stopping or os.path.exists(order["progress"] + protocol.STOP_SUFFIX):
                break
            protocol.report(
                order, "batch", workers=order["workers"], first=not self._batches, **batch
            )
            entries = [self._selection[p] for p in batch["keep"] + batch["escort"] if p >= 0]
            protocol.announce(protocol.STARTING + " ".join(map(str, entries)))
            if order["threads"]:
                neighbours.resize_pools(*order["threads"])
            started = time.monotonic()
            if at == 0:
                self._open_lenders(order["borrowed"])
            if at == 0 and self._loader is not None:
                self._load_in_order([b["keep"] + b["escort"] for b in batches], order["workers"])
            yields = self._process(batch["keep"], batch["escort"])
            self._batches += 1
            seconds = round(time.monotonic() - started, 3)
            events += len(batch["keep"]) + len(batch["escort"])
            self._seconds_per_event = (time.monotonic() - began) / events
            name = os.path.basename(parts.path)
            usage = {"usage": self._meter.usage(seconds)} if order["usage"] else {}
            protocol.report(order, "done", part=name, yields=yields, seconds=seconds, **usage)
            if time.monotonic() - parts.opened_at >= self._checkpoint_seconds:
                parts.seal()
        self._io.loader_iter = None
        if order["exclusive"]:
            neighbours.give_back_memory()
        if self._stopping:
            parts.seal()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

    def _process(self, keep: list[int], escort: list[int]) -> list[int] | None:
        """Run one batch, and return how many particles each kept event yielded."""
        if self._loader is None:
            own = self._io.reader
            for position in keep + escort:
                self._io.reader, entry = self._borrowed.get(position, (own, position))
                self._iterate([position] if position in keep else [], 1, entry=entry)
            self._io.reader = own
            return None
        particles = self._iterate(keep, len(keep) + len(escort)).get("reco_particles")
        return None if particles is None else [len(event) for event in particles[: len(keep)]]

    def _iterate(self, keep: list[int], size: int, **where: int) -> dict[str, Any]:
        assert self._parts is not None
        self._parts.expect(len(keep), size)
        self._logged.clear()
        epoch = (self._iteration + 1) / self._iterations
        data = releases.iterate(self._driver, self._iteration, epoch, **where)
        tables = self._scripts.take(len(keep)) if self._scripts else [{} for _ in keep]
        row = {key: str(value) for key, value in self._logged.items()}
        # A batch's row of the log goes with its first event.
        events = [
            {"position": position, "log": None if at else row, "tables": tables[at]}
            for at, position in enumerate(keep)
        ]
        self._parts.confirm(self._heading, events)
        self._iteration += 1
        return data

    def _on_seal(self, name: str, checksum: str) -> None:
        protocol.report(self._order, "part", part=name, adler32=checksum)

    def close(self, order: Order) -> None:
        """Close the part and the log, and report this process's memory."""
        import psutil

        if self._parts is not None:
            self._parts.seal()
        releases.close_log(self._driver)
        protocol.report(order, "closed", memory=psutil.Process().memory_info().rss)
