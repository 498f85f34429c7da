"""Tell an exception that a process may outlive from one that may have left it broken."""

from __future__ import annotations

import re
import sys

_GRAVE_TYPES = (MemoryError, OSError, SystemError)
# torch and MinkowskiEngine raise all of these as a RuntimeError.
_GRAVE_WORDS = re.compile(
    r"cuda|cudnn|cublas|cusparse|cusolver|cufft|curand|nccl|\bhip\b|\bgpu\b|thrust|\.cuh?\b"
    r"|device-side|illegal (?:memory|instruction)|misaligned address|launch failure"
    r"|out ?of ?memory|bad_alloc|allocate memory|shared memory"
    r"|DataLoader (?:worker \(pid|timed out)|pin memory thread",
    re.IGNORECASE,
)


def is_grave(error: BaseException) -> bool:
    """Say whether the error, or one that led to it, is of the device, a worker or the machine."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        # A worker's error quotes its stack, whose paths and code may hold any word.
        lines = [line for line in str(link).splitlines() if not line.startswith("  ")]
        text = " ".join([type(link).__name__, *lines])
        if isinstance(link, _GRAVE_TYPES) or _GRAVE_WORDS.search(text):
            return True
        link = link.__cause__ or link.__context__
    return False


def ask_device() -> None:
    """Raise if the GPU has an error to report, which it may do only at a later call."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
