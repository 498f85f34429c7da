"""The words that every layer shares: kinds of failure, blames and units of work."""

from dataclasses import dataclass
from enum import StrEnum

KINDS = (
    *("native_crash", "worker_crash", "worker_cuda_init", "gpu_oom", "host_oom"),
    *("gpu_kernel_fault", "node_fault", "storage_fault", "corrupt_input", "python_exception"),
    *("setup_error", "scheduler_stop", "hang", "tool_error", "none"),
)
BLAMES = (
    *("event", "workers", "batch_size", "node", "storage", "input_file", "setup", "scheduler"),
    "none",
)


class Unit(StrEnum):
    """What a tool can be asked to run."""

    FILE = "file"  # all of it or nothing. Its summary counts the file as one entry.
    RANGE = "range"  # consecutive entries, one range to a process
    BATCH = "batch"  # any entries together, many batches to a process


@dataclass(frozen=True)
class SitePattern:
    """A site's regular expression for one line of a log. It outranks the built-in rules.

    The kind `none` marks the lines that it matches as harmless.
    """

    pattern: str
    kind: str
    blame: str
