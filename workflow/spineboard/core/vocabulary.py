"""The terms that every layer shares: kinds of failure, blames, and how events are cut into work."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

KINDS = (
    *("native_crash", "worker_crash", "worker_cuda_init", "gpu_oom", "host_oom"),
    *("gpu_kernel_fault", "node_fault", "storage_fault", "corrupt_input", "python_exception"),
    *("setup_error", "scheduler_stop", "hang", "tool_error", "none"),
)
BLAMES = (
    *("event", "workers", "batch_size", "node", "storage", "input_file", "setup", "scheduler"),
    "none",
)


class SitePattern(NamedTuple):
    """A site's regular expression for one line of a log. It outranks the built-in rules.

    The kind `none` marks the lines that it matches as harmless.
    """

    pattern: str
    kind: str
    blame: str


class Unit(StrEnum):
    """What a tool can be asked to run."""

    FILE = "file"  # all of it or nothing. Its summary counts the file as one entry.
    RANGE = "range"  # consecutive entries, one range to a process
    BATCH = "batch"  # any entries together, many batches to a process


# An event is named by its position in the user's selection.
Positions = tuple[int, ...]


def chunks(positions: Sequence[int], size: int) -> list[Positions]:
    """Cut positions into batches of at most `size`."""
    return [tuple(positions[at : at + size]) for at in range(0, len(positions), size)]


def ranges(positions: Sequence[int]) -> list[Positions]:
    """Cut sorted positions at every gap."""
    gaps = [at for at in range(1, len(positions)) if positions[at] != positions[at - 1] + 1]
    edges = [0, *gaps, len(positions)]
    return [tuple(positions[a:b]) for a, b in pairwise(edges) if a < b]
