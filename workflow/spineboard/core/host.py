"""Which machine this is."""

import os
import socket
from pathlib import Path


def node_name() -> str:
    """Return this node's name as Slurm knows it."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def boot_id() -> str:
    """Name this boot of this node. What it left unsynced is safe to read only under that name."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        import psutil

        return f"{socket.gethostname()}-{psutil.boot_time():.0f}"
