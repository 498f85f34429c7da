"""All that differs between SPINE's releases, told apart by feature and never by number."""

from __future__ import annotations

import argparse
import copy
import gc
import importlib
import inspect
import os
import sys
import tempfile
from datetime import datetime
from typing import Any, Callable

# The second is that of 0.7.0 to 0.11.1.
_WRITER_MODULES = ("spine.io.write.hdf5", "spine.io.core.write.hdf5")
# What chooses the type of one key: since 0.10.11, and before.
_TYPE_CHOOSERS = ("get_data_type", "register_key")
# Each method of the driver that the shim calls, and the parameters that it passes by name.
_DRIVER_METHODS = {
    "initialize_io": (),
    "initialize_log": (),
    "process": ("entry", "iteration"),
    "log": (),
}


def version() -> str:
    """Return the release's number."""
    try:
        return str(importlib.import_module("spine.version").__version__)
    except (ImportError, AttributeError):
        return "of unknown version"


def allow_config_flag() -> None:
    """Let `--config` reach 0.7.0 and 0.7.1, which take the config with no flag."""
    parse = argparse.ArgumentParser.parse_args

    def parse_either(parser: Any, *args: Any, **kwargs: Any) -> Any:
        plain = any(a.dest == "config" and not a.option_strings for a in parser._actions)
        if plain and "--config" in sys.argv:
            sys.argv.remove("--config")
        return parse(parser, *args, **kwargs)

    argparse.ArgumentParser.parse_args = parse_either  # type: ignore[method-assign, assignment]


def parameters(block: dict[str, Any]) -> dict[str, Any]:
    """Return a block's parameters, which newer releases may nest under `config`."""
    nested = block.get("config")
    return nested if isinstance(nested, dict) else block


def normalized(cfg: dict[str, Any]) -> dict[str, Any]:
    """Do to the config what SPINE's own `run` does first, since 0.17."""
    import spine.main

    return spine.main.normalize_config(cfg) if hasattr(spine.main, "normalize_config") else cfg


def _takes(function: Any, name: str) -> bool:
    return name in inspect.signature(function).parameters


def io_of(driver: Any) -> Any:
    """Return the owner of the reader, loader and writer: before 0.13, the driver itself."""
    return getattr(driver, "io", driver)


def reopen_io(driver: Any, block: dict[str, Any]) -> None:
    """Give the driver a new reader and loader."""
    driver.iterations, driver.epochs = -1, None
    if _takes(driver.initialize_io, "io"):
        driver.initialize_io(block)
    else:
        driver.initialize_io(**block)
    if hasattr(io_of(driver), "set_post_processors") and driver.post is not None:
        io_of(driver).set_post_processors(driver.post.module_names)


def iterate(driver: Any, iteration: int, epoch: float, log: bool = True, **where: int) -> None:
    """Do one turn of SPINE's own loop: process a batch, and log it."""
    stamp = datetime.now().strftime("%Y-%m-%d %H:%M:%S")
    when = {"epoch": epoch} if _takes(driver.process, "epoch") else {}
    data = driver.process(iteration=iteration, **where, **when)
    if log:
        driver.log(data, stamp, iteration, epoch)


def reset_stopwatches() -> None:
    """Older releases refuse to start a stopwatch that an exception has left running."""
    kind = getattr(sys.modules.get("spine.utils.stopwatch"), "Stopwatch", None)
    # They lie at any depth: a calibration inside a post-processor has its own.
    for candidate in gc.get_objects():
        if type(candidate) is kind:
            candidate.__init__()


def divert_log(driver: Any, on_row: Callable[[dict[str, Any]], None]) -> str | None:
    """Take the rows that the CSV log would get, and return the path that it would have."""
    # The log has a manager since 0.13.
    owner = getattr(driver, "log_manager", None) or driver
    for writer in vars(owner).values():
        if hasattr(writer, "append") and hasattr(writer, "file_name"):
            writer.append = on_row
            return os.path.abspath(str(writer.file_name))
    return None


def close_log(driver: Any) -> None:
    """Close what the log's manager holds open, such as TensorBoard's writer."""
    if getattr(driver, "log_manager", None) is not None:
        driver.log_manager.close()


def ana_refusal(driver: Any) -> str | None:
    """Say why this release's `ana` scripts cannot be followed event by event, if they cannot."""
    scripts = getattr(getattr(driver, "ana", None), "modules", None)
    if isinstance(scripts, dict) and all(
        hasattr(script, "process") and isinstance(getattr(script, "writers", None), dict)
        for script in scripts.values()
    ):
        return None
    return (
        f"its `ana` block cannot be run with SPINE {version()}, which lacks `Driver.ana.modules` "
        "or their `process` and `writers`."
    )


def added_post_processors(driver: Any) -> dict[str, Any]:
    """Return the post-processors that are not SPINE's own, by their labels."""
    steps = getattr(getattr(driver, "post", None), "modules", None) or {}
    return {
        str(label): step
        for label, step in steps.items()
        if not type(step).__module__.startswith("spine.")
    }


def _writer_class() -> Any:
    for name in _WRITER_MODULES:
        try:
            return getattr(importlib.import_module(name), "HDF5Writer", None)
        except ModuleNotFoundError as error:
            if not name.startswith(error.name or "?"):
                raise
    return None


def new_writer(
    block: dict[str, Any], path: str, io: Any, on_type: Callable[[str, Any, Any], None]
) -> Any:
    """Return SPINE's writer for one file.

    `on_type` gets a key, the format chosen for it, which it may change, and the key's data.
    """
    from spine.io import writer_factory

    # Writers change their config, so each gets a copy.
    block = copy.deepcopy(block)
    parameters(block)["file_name"] = path
    if _takes(_writer_class().__init__, "keep_open"):
        # A file that is held open does not survive a crash.
        parameters(block)["keep_open"] = False
    writer = writer_factory(block)
    if hasattr(writer, "set_post_processors") and getattr(io, "post_list", None):
        writer.set_post_processors(io.post_list)
    name = next(name for name in _TYPE_CHOOSERS if hasattr(writer, name))
    choose = getattr(writer, name)

    def choose_and_tell(data: dict[str, Any], key: str) -> Any:
        chosen = choose(data, key) or writer.type_dict[key]
        on_type(key, chosen, data[key])
        return chosen

    setattr(writer, name, choose_and_tell)
    return writer


def close_writer(writer: Any) -> None:
    """Mark the file complete, as releases do since 0.12."""
    if hasattr(writer, "finalize"):
        writer.finalize()
        writer.close()


def _missing() -> list[str]:
    import spine.driver
    import spine.io

    missing = []
    for method, names in _DRIVER_METHODS.items():
        function = getattr(getattr(spine.driver, "Driver", None), method, None)
        if function is None or not all(_takes(function, name) for name in names):
            missing.append(f"Driver.{method}({', '.join(names)})")
    if not hasattr(spine.io, "writer_factory"):
        missing.append("spine.io.writer_factory")
    if _writer_class() is None:
        missing.append(f"HDF5Writer in {' or '.join(_WRITER_MODULES)}")
    elif not any(hasattr(_writer_class(), name) for name in _TYPE_CHOOSERS):
        missing.append(f"HDF5Writer.{' or '.join(_TYPE_CHOOSERS)}")
    return missing


def _rehearse(folder: str) -> None:
    """Write two empty events, and have a driver read the second, as a warm process would."""
    from spine.driver import Driver

    source = os.path.join(folder, "in.h5")
    writer = new_writer({"name": "hdf5"}, source, None, lambda *_: None)
    writer({"index": [0, 1]}, {"base": {}})
    close_writer(writer)
    assert "index" in writer.type_dict, "the writer does not say which types it chose"
    block = {
        "reader": {"name": "hdf5", "file_keys": [source]},
        "writer": {"name": "hdf5", "file_name": os.path.join(folder, "unused.h5")},
    }
    base = {"seed": 0, "iterations": -1, "world_size": 0, "log_dir": folder, "verbosity": "warning"}
    driver = Driver(normalized({"base": base, "io": copy.deepcopy(block)}))
    reopen_io(driver, block)
    io, written = io_of(driver), []
    assert io.loader is None and len(io.reader.entry_index) == io.reader.num_entries == 2
    io.writer = lambda data, _=None: written.append(data["index"])
    driver.initialize_log()
    iterate(driver, 0, 1.0, entry=1)
    close_log(driver)
    assert written == [1], "the driver does not use the writer that it is given"


# Any other error is of the machine or of the installation, and says nothing about the release.
_OF_ANOTHER_INTERFACE = (
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)


def lacking(rehearse: bool = True) -> list[str]:
    """Name what the shim needs and this release lacks. It takes no GPU, model or input.

    To `rehearse` is to run it all too, which disturbs the random state: a launch only looks.
    """
    missing = _missing()
    if missing or not rehearse:
        return missing
    with tempfile.TemporaryDirectory(prefix="spineboard-") as folder:
        try:
            _rehearse(folder)
        except _OF_ANOTHER_INTERFACE as error:
            return [f"a driver that runs one entry ({type(error).__name__}: {error})"]
    return []


IF_UNSUPPORTED = "Use one of the releases in spineboard's docs/releases.md."


def refusal(rehearse: bool = True) -> str | None:
    """Say why this release cannot be used, if it cannot."""
    if missing := lacking(rehearse):
        return f"SPINE {version()} is not supported: it lacks {'; '.join(missing)}."
    return None
