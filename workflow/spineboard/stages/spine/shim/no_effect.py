"""The settings of SPINE that cannot change a result, each by its exact path. All others count."""

from __future__ import annotations

_KEYS = {
    "base": "world_size gpus torch_sharing_strategy parent_path verbosity tensorboard "
    "log_dir log_step prefix_log overwrite_log csv_buffer_size",
    "io.loader": "batch_size minibatch_size num_workers prefetch_factor persistent_workers "
    "pin_memory timeout",
    "io.loader.dataset": "file_keys keep_open",
    "io.reader": "file_keys keep_open",
    "io.writer": "file_name overwrite keep_open flush_frequency",
    "ana": "overwrite",
}
# Newer releases may nest these blocks' parameters under `config`.
_NESTING = ("io.loader.dataset", "io.reader", "io.writer")
_KEYS.update({f"{block}.config": _KEYS[block] for block in _NESTING})

PATHS = frozenset(f"{block}.{key}" for block, keys in _KEYS.items() for key in keys.split())
# The blocks that lead to one of them. The whole config is "".
BLOCKS = frozenset({"", "io", *_KEYS})


def below(block: str, key: object) -> str:
    """Return the path of a block's key."""
    return f"{block}.{key}" if block else str(key)
