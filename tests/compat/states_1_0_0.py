"""How release 1.0.0 is brought to each state of its archive. released.py lists them."""

import shutil

import h5py

from compat.old_release import CONVERTER, SPINE, edited

STALLING_NETWORK = """\
import pathlib, time
from spineboard_demo import network

class Network(network.Network):
    def forward(self, state):
        if any(info.event >= 8 for info in state.get("run_info")):
            pathlib.Path.home().joinpath("stalled").touch()
            time.sleep(3600)
        return super().forward(state)
"""
CHANGED_CONVERTER = '''\
"""The stand-in converter, with charges 100 times as large."""

from spineboard_demo import converter

voxelize = converter.voxelize
converter.voxelize = lambda hits: voxelize(hits) * [1, 1, 1, 100]
raise SystemExit(converter.main())
'''


def make_campaign(release):
    release.add_module("stalling", STALLING_NETWORK)
    folder = release.init("campaign")
    release.add_inputs(
        folder,
        {"cleaned": "TTT", "night/lossy": "TDTXTPT", "folded": "TXTQT", "mid_fold": "TTXT"},
    )
    release.run(folder, "python -m snakemake")
    release.run(folder, "python -m spineboard clean --intermediates")
    retry = "python -m spineboard quarantine retry --all --file"
    release.run(folder, f"{retry} folded", SPINEBOARD_DEMO_FIXED="all")

    release.add_inputs(folder, {"healthy": "TTTTT", "adopted": "TTT"})
    larcv, output = "results/adopted.LARCV.root", "results/adopted.MLRECO_SPINE.hdf5"
    release.run(folder, f"{CONVERTER} -o {larcv} -c fsd_data flow/adopted.FLOW.hdf5")
    release.run(folder, f"{SPINE} --config spine.yaml --source {larcv} --output {output}")
    release.run(folder, "python -m snakemake")

    release.add_inputs(folder, {"half_done": "T" * 10, "only_converted": "TTT"})
    stalling = {"SPINEBOARD_DEMO_NETWORK": "stalling:Network"}
    release.kill_at(folder.parent / "stalled", folder, "python -m snakemake", **stalling)
    relaunched = folder / "results/tmp/spineboard/infer/mid_fold/attempt-2.log"
    release.kill_at(relaunched, folder, f"{retry} mid_fold", SPINEBOARD_DEMO_FIXED="all")


def make_standalone(release):
    made, folder = release.init("for-standalone"), release.home / "standalone"
    folder.mkdir()
    shutil.copy(made / "spine.yaml", folder)
    release.add_inputs(made, {"alone": "TTPT"})
    release.run(folder, f"{CONVERTER} -o alone.LARCV.root -c fsd_data {made}/flow/alone.FLOW.hdf5")
    files = "--source alone.LARCV.root --output alone.MLRECO_SPINE.hdf5 --state state"
    release.run(folder, f"python -m spineboard infer --spine '{SPINE}' --config spine.yaml {files}")


def make_stale(release):
    def charges():
        with h5py.File(folder / "results/stale.MLRECO_SPINE.hdf5") as file:
            return file["depositions"][:].tolist()

    folder = release.init("stale")
    release.add_inputs(folder, {"stale": "TTDT"})
    release.run(folder, "python -m snakemake")
    before = charges()
    (folder / "changed_converter.py").write_text(CHANGED_CONVERTER)
    with edited(folder / "config.yaml") as config:
        config["flow2supera"]["command"] = "python changed_converter.py"
    release.run(folder, "python -m snakemake --config on_change=redo")
    assert charges() == before, "1.0.0 was expected to keep the old events"


MAKERS = {"campaign": make_campaign, "standalone": make_standalone, "stale": make_stale}
