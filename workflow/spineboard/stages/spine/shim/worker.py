"""Drive SPINE's own driver batch by batch, on 0.5.1 up to 1.4.3. Each public method is an order."""

from __future__ import annotations

import copy
import inspect
import os
import random
import signal
import time
from datetime import datetime
from typing import Any

import yaml

from . import crashes, protocol, settings
from .parts import PartWriter

Order = Any


class Worker:
    """One process. It loads the model once, and may go on from file to file."""

    def __init__(self, cfg: dict[str, Any]) -> None:
        import spine.main

        self._user = getattr(spine.main, "normalize_config", lambda same: same)(cfg)
        self._driver: Any = None
        self._batches = 0
        self._stopping = False

    @property
    def _io(self) -> Any:
        # The driver owned the reader, loader and writer itself before 0.13.
        return getattr(self._driver, "io", self._driver)

    def open(self, order: Order) -> None:
        """Get ready for a file, and report what is to be done in it."""
        try:
            cfg = settings.prepare(self._user, order["source"], order["output"])
        except settings.Refused as refusal:
            protocol.report(order, "refused", why=str(refusal))
            return
        self._cfg, self._stem = cfg, order["stem"]
        self._checkpoint_seconds = order["checkpoint_seconds"]
        if self._driver is None:
            self._start()
        else:
            self._set_random_state()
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
        )

    def _on_terminate(self, *_: object) -> None:
        self._stopping = True

    def _scratch_config(self) -> dict[str, Any]:
        cfg = copy.deepcopy(self._cfg)
        # SPINE's own writer never runs, but it deletes whatever file it is pointed at.
        settings.parameters(cfg["io"]["writer"])["file_name"] = self._stem + "-unused.h5"
        return cfg

    def _start(self) -> None:
        import numpy as np
        from spine.driver import Driver

        self._driver = Driver(self._scratch_config())
        self._provenance = settings.provenance(self._user)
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
        driver = self._driver
        if not self._connected:
            io = self._scratch_config()["io"]
            driver.iterations, driver.epochs = -1, None
            if self._io is driver:
                driver.initialize_io(**io)
            else:
                driver.initialize_io(io)
            if hasattr(self._io, "set_post_processors") and driver.post is not None:
                self._io.set_post_processors(driver.post.module_names)
            self._connected = True
        if self._parts is None:
            self._parts = PartWriter(self._cfg, self._io, self._stem)
        self._io.writer, self._loader = self._parts, self._io.loader

    def _open_log(self, order: Order) -> None:
        folder = order["log_dir"] or self._cfg["base"].get("log_dir", "logs")
        # A later attempt must not overwrite the first one's CSV log.
        self._driver.log_dir = os.path.join(folder, order["log_subfolder"])
        if order["shared_log_dir"]:
            self._driver.prefix_log = True
        self._driver.initialize_log()

    def _load_in_order(self, batches: list[list[int]], workers: int) -> None:
        from torch.utils.data import DataLoader

        # For one batch a worker only adds a fork.
        workers = min(workers, len(batches)) if len(batches) > 1 or not self._batches else 0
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
                like.dataset,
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
        for at, batch in enumerate(batches):
            if self._stopping or os.path.exists(order["progress"] + protocol.STOP_SUFFIX):
                break
            protocol.report(
                order, "batch", workers=order["workers"], first=not self._batches, **batch
            )
            entries = [self._selection[position] for position in batch["keep"] + batch["escort"]]
            protocol.announce(protocol.STARTING + " ".join(map(str, entries)))
            started = time.monotonic()
            if at == 0 and self._loader is not None:
                self._load_in_order([b["keep"] + b["escort"] for b in batches], order["workers"])
            yields = self._process(batch["keep"], batch["escort"])
            self._batches += 1
            seconds = round(time.monotonic() - started, 3)
            name = os.path.basename(parts.path)
            protocol.report(order, "done", part=name, yields=yields, seconds=seconds)
            if time.monotonic() - parts.opened_at >= self._checkpoint_seconds:
                self._seal(order)
        self._io.loader_iter = None
        if self._stopping:
            self._seal(order)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

    def _process(self, keep: list[int], escort: list[int]) -> list[int] | None:
        """Run one batch, and return how many particles each kept event yielded."""
        assert self._parts is not None
        if self._loader is None:
            for position in keep + escort:
                self._parts.keep = self._parts.size = int(position in keep)
                self._iterate(entry=position)
            return None
        self._parts.keep, self._parts.size = len(keep), len(keep) + len(escort)
        particles = self._iterate().get("reco_particles")
        return None if particles is None else [len(event) for event in particles[: len(keep)]]

    def _iterate(self, **where: int) -> dict[str, Any]:
        driver, epoch = self._driver, (self._iteration + 1) / self._iterations
        stamp = datetime.now().strftime("%Y-%m-%d %H:%M:%S")
        when = {"epoch": epoch} if "epoch" in inspect.signature(driver.process).parameters else {}
        data: dict[str, Any] = driver.process(iteration=self._iteration, **where, **when)
        driver.log(data, stamp, self._iteration, epoch)
        self._iteration += 1
        return data

    def _seal(self, order: Order) -> None:
        if self._parts is not None and self._parts.is_open:
            name = os.path.basename(self._parts.path)
            protocol.report(order, "part", part=name, adler32=self._parts.seal())

    def close(self, order: Order) -> None:
        """Close the part and the log, and report this process's memory."""
        import psutil

        self._seal(order)
        if getattr(self._driver, "log_manager", None) is not None:
            self._driver.log_manager.close()
        protocol.report(order, "closed", memory=psutil.Process().memory_info().rss)
