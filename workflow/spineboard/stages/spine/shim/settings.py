"""Make the user's resolved config safe to run in pieces and to store, and hash what it says."""

from __future__ import annotations

import contextlib
import copy
import fnmatch
import glob
import hashlib
import importlib.metadata
import json
import os
from typing import Any, Iterator

from . import uses
from .compat import parameters, version

# `config_hash` leaves these keys out at any depth, which is too much. Stored records hold that
# hash, so it stays as it is, and `uses` has the exact one.
OPERATIONAL = {
    *("batch_size", "minibatch_size", "num_workers", "prefetch_factor", "persistent_workers"),
    *("pin_memory", "timeout", "world_size", "gpus", "keep_open", "flush_frequency", "overwrite"),
    *("file_keys", "file_name", "weight_path", "parent_path"),
    *("log_dir", "log_step", "prefix_log", "overwrite_log", "verbosity"),
}
_MOST_VALUES = 1_000_000

# The supervisor puts here, with spaces between, the patterns of the names that are secrets.
SECRETS_VARIABLE = "SPINEBOARD_WITHHELD"
# A shorter value turns up by chance.
_SHORTEST_SECRET = 4


class Refused(Exception):
    """A config that cannot be run safely in pieces."""

    def __init__(self, why: str, remedy: str) -> None:
        super().__init__(why, remedy)
        self.why, self.remedy = why, remedy

    def __str__(self) -> str:
        return f"{self.why} {self.remedy}"


def source_block(cfg: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters that name the input."""
    io = cfg["io"]
    return parameters(io["loader"]["dataset"] if io.get("loader") else io["reader"])


def refuse_oversized(cfg: dict[str, Any]) -> None:
    """A few YAML aliases can stand for billions of values, which hashing would write out."""
    waiting: list[Any] = [cfg]
    count = 0
    while waiting:
        value = waiting.pop()
        if isinstance(value, (dict, list, tuple)):
            count += len(value)
            waiting += value.values() if isinstance(value, dict) else value
        if count > _MOST_VALUES:
            raise Refused(
                f"with its includes and aliases written out, it is over the limit of "
                f"{_MOST_VALUES:,} values.",
                "Fix the YAML.",
            )


def _sets(key: str, value: Any) -> bool:
    """Say whether a block turns this key on, at any depth."""
    if isinstance(value, dict):
        return bool(value.get(key)) or _sets(key, list(value.values()))
    return isinstance(value, list) and any(_sets(key, item) for item in value)


def _refuse_what_cannot_be_split(cfg: dict[str, Any]) -> None:
    base, io = cfg.get("base") or {}, cfg.get("io") or {}
    writer = io.get("writer")
    weights = (cfg.get("model") or {}).get("weight_path")
    if _sets("append", cfg.get("ana")):
        raise Refused(
            "a script of its `ana` block has `append`, but each output gets CSV files of its own.",
            "Remove `append`.",
        )
    if cfg.get("train") or base.get("train"):
        raise Refused("it trains.", "Remove the `train` block, or use plain SPINE.")
    if not isinstance(writer, dict) or writer.get("provider", writer.get("name")) != "hdf5":
        raise Refused("it has no HDF5 writer.", "Add `io.writer: {name: hdf5}`.")
    if not io.get("loader") and not io.get("reader"):
        raise Refused("it has no input.", "Add `io.loader` or `io.reader`.")
    if _sets("entry_filter", io):
        raise Refused(
            "its `entry_filter` skips events that would then be in no veto list.",
            "Remove it, and `--entry-filter`: an event that is too large to run is quarantined.",
        )
    collate = (io.get("loader") or {}).get("collate_fn")
    if isinstance(collate, dict) and parameters(collate).get("overlay"):
        raise Refused(
            "its `overlay` merges the events of a batch, so they cannot be accounted for.",
            "Remove it from `io.loader.collate_fn`, or use plain SPINE.",
        )
    if base.get("distributed") or max(base.get("world_size") or 0, len(base.get("gpus") or ())) > 1:
        raise Refused(
            "it uses several GPUs.", "Set `base.world_size: 1`; packs fill the other GPUs."
        )
    if weights and not (isinstance(weights, str) and os.path.isfile(weights)):
        raise Refused(f"`model.weight_path` is {weights}, which is not one file.", "Name one.")


def prepare(user: dict[str, Any], source: str, output: str) -> dict[str, Any]:
    """Return the config of one file: in input order, one pass, one output."""
    refuse_oversized(user)
    _refuse_what_cannot_be_split(user)
    cfg = copy.deepcopy(user)
    base = cfg.setdefault("base", {})
    base.pop("epochs", None)
    base.update(iterations=-1, split_output=False, overwrite_log=True)
    loader = cfg["io"].get("loader")
    if loader:
        # A sampler drops the last short batch, and older versions shuffle by default.
        loader.pop("sampler", None)
        loader["shuffle"] = False
    source_block(cfg)["file_keys"] = [glob.escape(source)]
    writer = parameters(cfg["io"]["writer"])
    for key in ("append", "directory", "split"):
        writer.pop(key, None)
    writer.update(file_name=output, overwrite=True)
    return cfg


def entries_allowed(user: dict[str, Any], selected: int, batch_size: int) -> int:
    """Return how many selected entries the user's `iterations` or `epochs` reach, in one pass."""
    base = user.get("base") or {}
    iterations = base.get("iterations")
    if iterations is None and base.get("epochs") is not None:
        iterations = int(base["epochs"] * -(-selected // batch_size))
    if iterations is None or iterations < 0:
        return selected
    return int(min(selected, iterations * batch_size))


def _less_operational(value: Any) -> Any:
    if isinstance(value, dict):
        # A list of pairs, since order can matter and keys need not be text.
        return [[str(k), _less_operational(v)] for k, v in value.items() if k not in OPERATIONAL]
    return (
        [_less_operational(item) for item in value] if isinstance(value, (list, tuple)) else value
    )


def config_hash(value: Any) -> str:
    """Hash a config, or a block of it, without the keys that only say how it runs."""
    return hashlib.sha256(json.dumps(_less_operational(value), default=str).encode()).hexdigest()


def weight_paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("weight_path"), str):
            yield from sorted(glob.glob(value["weight_path"])) or [value["weight_path"]]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from weight_paths(item)


def _hash_file(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(1 << 22), b""):
            digest.update(block)
    return digest.hexdigest()


def provenance(user: dict[str, Any]) -> dict[str, Any]:
    """Return the versions, and the hashes of the resolved config, the weights and the source."""
    versions = {"spine": version()}
    for name in ("torch", "MinkowskiEngine"):
        # Not from the modules: which are imported depends on how far SPINE has got.
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    paths = [path for path in weight_paths(user.get("model")) if os.path.isfile(path)]
    return {
        "versions": versions,
        "config_hash": config_hash(user),
        "weights": {os.path.abspath(path): _hash_file(path) for path in paths},
        "uses": {
            "the resolved config": uses.ResolvedConfig(without_secrets(user)).digest,
            "SPINE's source": uses.source_digest(),
        },
    }


def _replaced(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, names) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_replaced(item, names) for item in value)
    if isinstance(value, str):
        for secret in sorted(names, key=len, reverse=True):
            value = value.replace(secret, f"${{{names[secret]}}}")
    return value


def without_secrets(cfg: dict[str, Any]) -> dict[str, Any]:
    """Return the config with `${NAME}` in place of each secret variable's value.

    Newer releases expand `${NAME}` in a config, and no stored copy may hold the value.
    """
    patterns = os.environ.get(SECRETS_VARIABLE, "").split()
    names = {
        value: name
        for name, value in sorted(os.environ.items())
        if any(fnmatch.fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
        # Some name the file that holds the secret.
        and len(value) >= _SHORTEST_SECRET
        and not os.path.exists(value)
    }
    return _replaced(cfg, names) if names else cfg
