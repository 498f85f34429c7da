"""Resume from the last logged batch with half the batch size, using only SPINE's command line.

It returns to full speed once past the crash, and skips an event that fails alone twice.
"""

import subprocess
import sys
from itertools import count
from pathlib import Path

import h5py

from spineboard.formats.spine_hdf5 import readable_events

FULL = 16


def finish(source: Path) -> None:
    with h5py.File(source) as file:
        total = len(file["events"])
    done, size, careful_until, failed_alone = 0, FULL, 0, False
    for launch in count():
        if done >= total:
            return
        if done >= careful_until:
            size = FULL
        entries = (total if size == FULL else careful_until) - done
        part = Path(f"{source.stem}.{launch}.out.h5")
        flags = ["--nskip", done, "-n", entries, "--batch-size", size]
        flags += ["--set", "io.writer.keep_open=false", "--num-workers", 2 if size == FULL else 0]
        command = ["spine", "-c", "spine.yaml", "-s", source, "-o", part, *flags]
        crashed = subprocess.run(list(map(str, command))).returncode != 0
        written = readable_events(part, entries) if part.exists() else 0
        done += written
        if crashed and size > 1:
            careful_until = max(careful_until, min(total, done + size))
            size //= 2
        elif crashed and failed_alone and not written:
            done, failed_alone = done + 1, False
            # One at a time is needed only until the bad event is found.
            careful_until = done
        else:
            failed_alone = crashed


if __name__ == "__main__":
    for path in sys.argv[1:]:
        finish(Path(path))
