"""What release 1.0.0 left on disk, as generate.py packed it. A copy is a moved campaign.

    folder = unpack(tmp_path)
    snakemake(folder, env=environment())

`campaign` is a folder of 1.0.0's `init`, with its Snakefile and profiles. It runs in packs, with
the stand-ins and batches of four. The letters are those of `spineboard_demo.flow_file`.

    healthy         TTTTT       finished
    cleaned         TTT         finished, then `clean --intermediates`
    adopted         TTT         made by the bare tools, then adopted
    night/lossy     TDTXTPT     finished, with a dropped row and a loss at each stage
    folded          TXTQT       a loss at each stage, and both folded back
    mid_fold        TTXT        a retry converted row 2, and was killed as SPINE started
    half_done       TTTTTTTTTT  killed in SPINE's third batch; the lease of another node is left
    only_converted  TTT         converted by the run that was killed

`standalone` is `spineboard infer --state state` on alone.LARCV.root (TTPT), with entry 2 lost.

`stale` is a campaign of one file, `stale` (TTDT). It finished, the converter changed so that
charges grow 100 times, and it ran with `on_change=redo`. 1.0.0 converted it again, but kept
SPINE's old events and stamped them with the new input's fingerprint.
"""

import os
import sys
import tarfile
import time
from pathlib import Path

from kit.faults import ONE_THREAD

ARCHIVE = Path(__file__).with_name("1.0.0.tar.xz")


def unpack(parent, name="campaign"):
    """Return `parent/name`, a fresh copy of `campaign`, `standalone` or `stale`."""
    with tarfile.open(ARCHIVE) as archive:
        members = [member for member in archive if Path(member.name).parts[0] == name]
        assert members, f"{ARCHIVE} holds no {name}"
        # Whatever this machine's clock says, 1.0.0 last ran two days ago.
        shift = time.time() - 2 * 24 * 3600 - max(member.mtime for member in members)
        for member in members:
            member.mtime += shift
        archive.extractall(parent, members, filter="data")
    return parent / name


def environment(**more):
    """A whole environment in which the recorded commands, `python -m ...`, find this Python."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | ONE_THREAD | {"PATH": path} | more
