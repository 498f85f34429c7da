"""The main job with nothing injected: `snakemake --profile nersc` and SPINE 0.15.5's full chain.

Most events of real cosmics hold a few low-energy hits or none, and a batch of only those segfaults
MinkowskiEngine. The real events, 100 from the 2x2 detector, are no part of this project. The first
test makes its own in their likeness, and adds real ones if they are there. The others need them.
"""

import itertools
import json
import os
import shlex
import subprocess
from pathlib import Path

import h5py
import pytest
import yaml

from kit import full_chain
from kit.agreement import command
from kit.cluster import OnSlurm
from kit.compare import differences, unlike_types
from kit.faults import ONE_THREAD
from spineboard.commands import init
from spineboard.formats.spine_hdf5 import Slice, merge

SAMPLES = Path(__file__).resolve().parents[3] / "shared/samples"
COSMICS, ROWS = "2x2_cosmics_100", 100
COSMICS_HDF5 = SAMPLES / f"real/{COSMICS}.spine_input.h5"
BATCH_SIZE, ONE_BATCH, WORKERS = 4, ROWS, 2
# The first batch of the real cosmics that crashes.
SPARSE_BATCH = [8, 9, 10, 11]

pytestmark = [pytest.mark.slow, pytest.mark.needs_slurm, pytest.mark.xdist_group("slurm_wide")]
needs_samples = pytest.mark.skipif(
    not (SAMPLES / "real").is_dir(), reason=f"no detector data at {SAMPLES / 'real'}"
)


@pytest.fixture
def cluster(tmp_path):
    cluster = OnSlurm(tmp_path / "campaign", tmp_path / "controller.log")
    cluster.log.touch()
    yield cluster
    cluster.stop()


def run_campaign(cluster, quarantined, **config):
    """Run it with the default limits, and return the account that every command agrees on."""
    init.make(cluster.folder, config)
    cluster.set(gpu_constraint="wide")
    cluster.start()
    account = cluster.finishes(quarantined)
    ask(cluster, "verify")
    return account


def ask(cluster, *words):
    code, output, messages = command(cluster.folder, *words)
    assert code == 0, output + messages
    return output


def quarantine(cluster, *words):
    return json.loads(ask(cluster, "quarantine", *words, "--format", "json"))


def output_of(cluster, name):
    [path] = cluster.folder.glob(f"results/{name}*.MLRECO_SPINE.hdf5")
    return path


def run_bare(folder, *words, env):
    done = subprocess.run(words, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_equals_bare_run(output, clean, renumbered=()):
    """`renumbered` are the rows after a lost event, which a run that skips it counts otherwise."""
    found = [line.partition(" is ")[0] for line in differences(output, clean)]
    assert found == [f"event {row}: index" for row in renumbered]
    assert unlike_types(output, clean) == []
    with h5py.File(output) as file:
        assert len(file["reco_particles"]) > 0


def assert_reduce_keeps_to_its_crash(cluster, name, entries):
    """With no hit left the batch crashes too, but in the first network, and that is another bug."""
    crashes = quarantine(cluster, "list", "--recovered", "--stage", "infer", "--file", name)
    crash = next(row for row in crashes if row["entries"] == entries)
    assert crash["kind"] == "native_crash"
    assert "graph_spice_embedder.py" in str(crash["python_stack"])

    result = quarantine(cluster, "reduce", crash["id"], "bundle")
    assert (result["finished"], result["hits_after"]) == (True, 1)
    assert result["check"]["reproduced"]
    [other] = result["other_signatures"]
    assert (other["kind"], other["fewest_hits"]) == ("native_crash", 0)


def assert_bare_spine_crashed_in_the_embedder(cluster):
    """The bundle's script runs bare SPINE, so this stack owes nothing to our signatures."""
    assert "graph_spice_embedder.py" in (cluster.folder / "bundle/reproduced.log").read_text()


def detector_config(folder, kind, batch_size):
    """The small full chain with the 2x2's geometry and post-processors, for `hdf5` or `larcv`."""
    config = yaml.safe_load((SAMPLES / f"real/2x2_{kind}_tiny.yaml").read_text())
    config["io"]["loader"] |= {"batch_size": batch_size, "num_workers": WORKERS}
    config["model"]["weight_path"] = str(SAMPLES / "full-chain/v143_tiny.ckpt")
    path = folder / f"batch-{batch_size}.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


@pytest.mark.needs_sparse
def test_events_like_cosmics(cluster, tmp_path):
    prefix = Path(os.environ["SPINEBOARD_TEST_SPARSE"]).resolve()
    spine = prefix / "bin/spine"
    pattern = "TL1E" + "1E1E" + "LMD1" + "ET"
    sources, guilty = [full_chain.build(prefix, tmp_path, pattern)], pattern.index("D")
    if COSMICS_HDF5.exists():
        # Entry 39 has thousands of hits, which take minutes without Numba's compiler.
        merge([Slice(COSMICS_HDF5, 0, 36)], tmp_path / "cosmics.h5")
        sources.append(tmp_path / "cosmics.h5")

    account = run_campaign(
        cluster,
        quarantined=1,
        inputs=[str(source) for source in sources],
        spine={
            "command": shlex.quote(str(spine)),
            "config": str(full_chain.write_config(tmp_path, BATCH_SIZE, WORKERS)),
            "env": full_chain.ENVIRONMENT,
        },
    )
    [lost] = account.quarantined
    assert (lost["file"], lost["entry"]) == ("events", guilty)
    assert "`counts` provided do not add up" in lost["headline"]

    # In a single batch the sparse events have company, and nothing crashes.
    bare = [spine, "-c", full_chain.write_config(tmp_path, ONE_BATCH)]
    (tmp_path / "guilty.txt").write_text(f"{guilty}\n")
    for source in sources:
        flags, renumbered = ["-s", source, "-o", clean := tmp_path / f"clean-{source.name}"], []
        if source.stem == lost["file"]:
            flags += ["--skip-entry-list", "guilty.txt"]
            renumbered = range(guilty, len(pattern) - 1)
        run_bare(tmp_path, *bare, *flags, env=full_chain.ENVIRONMENT)
        assert_equals_bare_run(output_of(cluster, source.stem), clean, renumbered)

    assert_reduce_keeps_to_its_crash(cluster, "events", [4, 5, 6, 7])
    assert_bare_spine_crashed_in_the_embedder(cluster)


@pytest.mark.extended
@pytest.mark.needs_sparse
@needs_samples
@pytest.mark.timeout(3600)
def test_all_the_real_cosmics_with_no_root(cluster, tmp_path):
    spine = Path(os.environ["SPINEBOARD_TEST_SPARSE"]).resolve() / "bin/spine"
    # Compiling takes minutes, so every process shares one cache.
    cache = os.environ.get("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    env = ONE_THREAD | {"NUMBA_CACHE_DIR": cache}
    flags = ["-c", detector_config(tmp_path, "hdf5", ONE_BATCH), "-s", COSMICS_HDF5]
    run_bare(tmp_path, spine, *flags, "-o", "clean.h5", env=env)

    config = str(detector_config(tmp_path, "hdf5", BATCH_SIZE))
    account = run_campaign(
        cluster,
        quarantined=0,
        inputs=[str(COSMICS_HDF5)],
        spine={"command": shlex.quote(str(spine)), "config": config, "env": env},
    )
    assert account.status["events"]["written"] == ROWS
    assert_equals_bare_run(output_of(cluster, COSMICS), tmp_path / "clean.h5")
    assert_reduce_keeps_to_its_crash(cluster, COSMICS, SPARSE_BATCH)
    assert_bare_spine_crashed_in_the_embedder(cluster)


def reconstruct_bare(folder, setup, source, guilty):
    """Run the rows between the guilty ones through the bare tools, and return SPINE's output."""
    folder.mkdir()

    def run(*words):
        script = 'words=("$@"); set --; . "$0"; "${words[@]}"'
        run_bare(folder, "bash", "-c", script, setup, *words, env=ONE_THREAD)

    parts = []
    for before, stop in itertools.pairwise([-1, *guilty, ROWS]):
        parts.append(f"rows-to-{stop}.root")
        rows = ["-s", str(before + 1), "-n", str(stop - before - 1)]
        run("run_flow2supera.py", "-c", "2x2_data", "-o", parts[-1], *rows, source)
    run("hadd", "all.root", *parts)
    run(
        "spine", "-c", detector_config(folder, "larcv", ONE_BATCH), "-s", "all.root", "-o", "all.h5"
    )
    return folder / "all.h5"


@pytest.mark.needs_root_stack
@needs_samples
@pytest.mark.timeout(3600)
def test_real_flow_files_through_flow2supera_and_spine(cluster, tmp_path):
    """SPINEBOARD_TEST_ROOT must put SPINE 0.15.5's `spine` on the PATH, and set NUMBA_CACHE_DIR."""
    setup = str(Path(os.environ["SPINEBOARD_TEST_ROOT"]).resolve())
    # Rows 12 and 23 have a hit whose position is NaN, and row 60 has a NaN time.
    guilty = {COSMICS: [], "2x2_nan_hits": [12, 23, 60]}
    sources = {name: SAMPLES / f"real/{name}.FLOW.hdf5" for name in guilty}
    tool = {"setup": setup, "env": ONE_THREAD}

    account = run_campaign(
        cluster,
        quarantined=3,
        inputs=[str(source) for source in sources.values()],
        flow2supera=tool | {"config": "2x2_data"},
        spine=tool | {"config": str(detector_config(tmp_path, "larcv", BATCH_SIZE))},
    )
    lost = sorted(account.quarantined, key=lambda row: row["flow_row"])
    assert [(row["file"], row["stage"], row["flow_row"]) for row in lost] == [
        (name, "convert", row) for name, rows in guilty.items() for row in rows
    ]
    assert lost[0]["signature"] == lost[1]["signature"] != lost[2]["signature"]
    assert account.status["events"]["written"] == 2 * ROWS - len(lost)

    for name, source in sources.items():
        clean = reconstruct_bare(tmp_path / name, setup, source, guilty[name])
        assert_equals_bare_run(output_of(cluster, name), clean)
    assert_reduce_keeps_to_its_crash(cluster, COSMICS, SPARSE_BATCH)
