"""What earlier releases left on disk, as generate.py packed it. A copy is a moved campaign.

    folder = unpack(tmp_path, release="1.1.0")
    snakemake(folder, env=environment())
    assert printed(folder)["status"]["total"] == 10

Release 1.0.0
-------------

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

Release 1.1.0
-------------

`campaign` is made in the same way, with an `ana` block, a `notify` command, 1.1.0's default loss
limit of three, and two stages of added_tools.py. `tracks` takes ranges of the flow file, and fails
on E. `caf` takes whole files from `infer` and `tracks`. Each has a further output.

    healthy      TTTTT         finished
    sparse       TTTTL         finished, after crashes that cost no event
    night/lossy  TDTXTPTET     finished, with a dropped row and a loss at each stage but `caf`;
                               the crash of P is reduced to one hit
    folded       TXTET         a loss at `convert` and at `tracks`, and both folded back
    mid_retry    TQTTT         finished with a loss; a retry of it was killed as SPINE started
    held         24 rows, 4 P  over its loss limit at `infer`, with `ana` rows in its parts
    held_tracks  TETTETTETTET  over its loss limit at `tracks`
    no_caf       T             `caf` fails on it
    on_trial     TTTTTTPTTTTT  killed in the second trial of P, with `ana` rows in its parts
    referred     TTTTTQTT      Q failed every trial on GPU 0, and the run was killed on GPU 1
                               (two names in CUDA_VISIBLE_DEVICES; SPINE ran on the CPU)

`clean` has a folder for night/lossy, mid_retry, held, on_trial and referred. Each holds the
`output.hdf5` and the CSV files of the bare tools, with their bugs fixed.
"""

import base64
import gzip
import json
import os
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from kit.faults import ONE_THREAD


def unpack(parent, name="campaign", release="1.0.0"):
    """Return `parent/name`, a fresh copy of one folder of a release's archive."""
    path = Path(__file__).with_name(f"{release}.tar.xz")
    with tarfile.open(path) as archive:
        members = [member for member in archive if Path(member.name).parts[0] == name]
        assert members, f"{path} holds no {name}"
        # Whatever this machine's clock says, the release last ran two days ago.
        shift = time.time() - 2 * 24 * 3600 - max(member.mtime for member in members)
        for member in members:
            member.mtime += shift
        archive.extractall(parent, members, filter="data")
    # A killed job's record holds its last sign of life, which must be as old as the files.
    for path in (parent / name).glob("results/tmp/spineboard/campaign.d/jobs/*.json"):
        record = json.loads(path.read_text())
        if not record["ended"]:
            path.write_text(json.dumps(record | {k: record[k] + shift for k in ("began", "seen")}))
    return parent / name


def printed(folder):
    """What 1.1.0 said of its campaign, with the paths as they are in this copy.

    `status`, `quarantined`, `recovered`, `folded_back` and `veto` are its commands' JSON. `hashes`
    has each file's request, fingerprints and checksum at each stage, from its summaries.
    """
    text = (folder / "printed.json").read_text()
    # Only a field's own value: a frame of a stack keeps the path that it had.
    return json.loads(text.replace(': "/tmp/spineboard-1.1.0/campaign', f': "{folder}'))


def environment(**more):
    """A whole environment in which the recorded commands, `python -m ...`, find this Python."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | ONE_THREAD | {"PATH": path} | more


def launch(folder, *words, **env):
    """Run a command that starts the tools, and return its standard output."""
    command = [sys.executable, "-m", "spineboard", *words]
    done = subprocess.run(
        command, cwd=folder, env=environment(**env), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def retry(folder, *words):
    """Retry with every bug fixed."""
    return launch(folder, "quarantine", "retry", *words, SPINEBOARD_DEMO_FIXED="all")


def report_data(folder, part="lists"):
    page = (folder / "report.html").read_text()
    packed = re.search(rf'id="{part}-data"[^>]*>([\w+/=]+)', page)[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def output(folder, name):
    return folder / f"results/{name}.MLRECO_SPINE.hdf5"


def products(folder, names):
    """What would show that a product was written again, even with the same bytes."""
    kinds = ("LARCV.root", "MLRECO_SPINE.hdf5", "MLRECO_SPINE.hdf5.*.csv", "*.txt")
    patterns = [f"{name}.{kind}" for name in names for kind in kinds]
    paths = [path for pattern in patterns for path in (folder / "results").glob(pattern)]
    assert len(paths) >= len(names)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}
