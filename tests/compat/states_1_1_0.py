"""How release 1.1.0 is brought to each state of its archive. released.py lists them."""

import json
import shutil
import time
from pathlib import Path

from compat.old_release import CONVERTER, SPINE, edited

# In the order of their seeds.
PATTERNS = {
    "healthy": "TTTTT",
    "sparse": "TTTTL",
    "night/lossy": "TDTXTPTET",
    "folded": "TXTET",
    "mid_retry": "TQTTT",
    "held": "TTTTTPTTTTPTPTTTTPTTTTTT",
    "held_tracks": "TETTETTETTET",
    "no_caf": "T",
    "on_trial": "TTTTTTPTTTTT",
    "referred": "TTTTTQTT",
}
KILLED = ("on_trial", "referred")
# SPINE has work left on these, or gets some from a retry.
WITH_CLEAN_RUN = ("night/lossy", "mid_retry", "held", *KILLED)

TOOLS = "python ./added_tools.py"
PACKS = {"files_per_job": 10, "parallel": 1}
STAGES = {
    "tracks": {
        "inputs": {"flow": "source"},
        "command": TOOLS + " tracks {flow} {first} {count} {output} {sizes}",
        "entries": TOOLS + " count {flow}",
        "join": "cat {parts} > {output}",
        "progress": r"EVENT (\d+)",
        "output": "{name}.TRACKS.txt",
        "outputs": {"sizes": "{name}.SIZES.txt"},
        **PACKS,
    },
    "caf": {
        "inputs": {"reco": "infer", "tracks": "tracks"},
        "command": TOOLS + " caf {reco} {tracks} {output} {flat}",
        "output": "{name}.CAF.txt",
        "outputs": {"flat": "{name}.FLAT.txt"},
        **PACKS,
    },
}
ANA = {
    "save": {
        "obj_type": "particle",
        "run_mode": "reco",
        "match_mode": None,
        "particle": ["id", "size", "calo_ke"],
    }
}
STALLING_NETWORKS = '''\
import os, pathlib, time
from spineboard_demo import network

HOME = pathlib.Path.home()

def stall(sign):
    (HOME / sign).touch()
    time.sleep(3600)

class InSecondTrial(network.Network):
    """The bad event crashes its batch and its first trial, and stalls in the next."""

    def forward(self, state):
        if any(info.event == 6 for info in state.get("run_info")):
            crashes = len(list(HOME.glob("crash-*")))
            if crashes == 2:
                stall("on_trial")
            (HOME / f"crash-{crashes}").touch()
        return super().forward(state)

class OnSecondGpu(network.Network):
    def forward(self, state):
        if os.environ["CUDA_VISIBLE_DEVICES"] == "1":
            stall("referred")
        return super().forward(state)
'''
SPINEBOARD, SNAKEMAKE = "python -m spineboard", "python -m snakemake"


def set_up(release, name):
    release.add_module("stalling", STALLING_NETWORKS)
    folder = release.init(name)
    shutil.copy(Path(__file__).with_name("added_tools.py"), folder)
    with edited(folder / "config.yaml") as config:
        config |= {"stages": STAGES, "notify": {"command": "sh -c 'cat >> notices.txt'"}}
        del config["spine"]["per_gpu"]
    with edited(folder / "spine.yaml") as config:
        config["ana"] = ANA
    return folder


def listed(release, folder, flags=""):
    command = f"{SPINEBOARD} quarantine list --format json {flags}"
    return json.loads(release.printed(folder, command))


def run_to_the_end(release, folder):
    release.add_inputs(folder, {n: p for n, p in PATTERNS.items() if n not in KILLED})
    release.run(folder, SNAKEMAKE, status=1)


def fold_back_and_reduce(release, folder):
    retry = f"{SPINEBOARD} quarantine retry --all --file folded"
    release.run(folder, retry, SPINEBOARD_DEMO_FIXED="all")
    [lost] = listed(release, folder, "--file night/lossy --stage infer")
    release.run(folder, f"{SPINEBOARD} quarantine reduce {lost['id']} {release.home}/bundle")


def kill_runs(release, folder):
    release.add_inputs(folder, {name: PATTERNS[name] for name in KILLED})
    for name, network, gpus in [
        ("on_trial", "InSecondTrial", {}),
        ("referred", "OnSecondGpu", {"CUDA_VISIBLE_DEVICES": "0,1"}),
    ]:
        env = {"SPINEBOARD_DEMO_NETWORK": f"stalling:{network}", **gpus}
        release.kill_at(release.home / name, folder, f"{SNAKEMAKE} --config only={name}", **env)


def kill_retry(release, folder):
    state = folder / "results/tmp/spineboard/infer/mid_retry"
    relaunched = state / f"attempt-{len(list(state.glob('attempt-*.log'))) + 1}.log"
    retry = f"{SPINEBOARD} quarantine retry --all --file mid_retry"
    release.kill_at(relaunched, folder, retry, SPINEBOARD_DEMO_FIXED="all")


def write_table(release, folder):
    """Keep what 1.1.0 prints of the campaign, and the hashes that only its summaries show."""

    def status():
        return json.loads(release.printed(folder, f"{SPINEBOARD} status --format json"))

    # A killed job counts as running until its last sign of life is old.
    while status()["jobs"]:
        time.sleep(10)
    hashes = []
    for path in sorted(folder.glob("results/tmp/spineboard/**/summary.json")):
        made = json.loads(path.read_text())
        last = made["publications"][-1] if made["publications"] else {}
        hashes.append(
            {key: made[key] for key in ("name", "stage", "request", "source_fingerprint")}
            | {key: last.get(key) for key in ("fingerprint", "adler32")}
        )
    table = {
        "status": status(),
        "quarantined": listed(release, folder),
        "recovered": listed(release, folder, "--recovered"),
        "folded_back": listed(release, folder, "--folded-back"),
        "veto": json.loads(release.printed(folder, f"{SPINEBOARD} quarantine veto --format json")),
        "hashes": hashes,
    }
    (folder / "printed.json").write_text(json.dumps(table, indent=1))


def make_campaign(release):
    folder = set_up(release, "campaign")
    for step in (run_to_the_end, fold_back_and_reduce, kill_runs, kill_retry, write_table):
        step(release, folder)


def make_clean(release):
    """Run the bare tools, with their bugs fixed and nothing of spineboard around them."""
    made = set_up(release, "for-clean")
    release.add_inputs(made, PATTERNS)
    for name in WITH_CLEAN_RUN:
        folder = release.home / "clean" / name
        folder.mkdir(parents=True)
        larcv, fixed = made / "input.LARCV.root", {"SPINEBOARD_DEMO_FIXED": "all"}
        flow = made / f"flow/{name}.FLOW.hdf5"
        release.run(folder, f"{CONVERTER} -o {larcv} -c fsd_data {flow}", **fixed)
        files = f"--source {larcv} --output output.hdf5 --log-dir ."
        release.run(folder, f"{SPINE} --config {made}/spine.yaml {files}", **fixed)
        larcv.unlink()


MAKERS = {"campaign": make_campaign, "clean": make_clean}
