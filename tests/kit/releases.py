"""One scenario for any release of SPINE: a healthy file, then one with three kinds of crash.

One event segfaults, one raises an exception, and the last batch segfaults for being sparse.

A release is a folder made by `pip install --no-deps --target`.
"""

import gc
import multiprocessing
import os
import shlex
import sys
from pathlib import Path

import yaml

import spineboard
from kit.compare import differences, unlike_types
from kit.csv_files import ana_files, clean_ana_files, logged_entries
from kit.faults import ONE_THREAD
from spineboard.config import Spine
from spineboard.core.task import standalone
from spineboard.stages.spine.stage import SpineStage
from spineboard.state.journal import Journal
from spineboard.supervisor.supervisor import Supervisor
from spineboard_demo import bugs, detector, larcv_file

PATTERN, BAD_ENTRIES = "TTTT" + "TPTT" + "TTQT" + "LL", [5, 10]
ENVIRONMENT = {**ONE_THREAD, "NUMBA_DISABLE_JIT": "1"}
_REFUSED = 99
# Bare runs are forked from one process, which imports these once for all releases.
_FORKS = multiprocessing.get_context("forkserver")
_SCIPY = [f"scipy.{name}" for name in ("integrate", "interpolate", "optimize", "spatial", "stats")]
_FORKS.set_forkserver_preload(["kit.releases", "torch", "pandas", *_SCIPY])


class BareSpineFails(Exception):
    """The release does not run the scenario even without spineboard and without bugs."""


def make_input(path, pattern):
    entries = [
        larcv_file.Entry(entry, 100 + entry, entry, detector.voxels(letter, entry))
        for entry, letter in enumerate(pattern)
    ]
    larcv_file.write(path, larcv_file.DATA_IMAGE, entries)
    path.with_suffix(".pattern").write_text(pattern)
    return path


def write_config(folder, release):
    """Return the config, and the files that it includes."""
    stored = ["run_info", "meta", "trigger", "particles", "sum", "points"]
    stored += ["reco_particles", "reco_interactions"]
    loader = {"batch_size": 4, "shuffle": False, "num_workers": 1, "collate_fn": "all"}
    save = {"obj_type": "particle", "run_mode": "reco", "match_mode": None}
    save["particle"] = ["id", "size", "calo_ke"]
    config = {
        "base": {"world_size": 0, "iterations": -1, "seed": 0, "unwrap": True},
        "io": {
            "loader": loader | {"dataset": {"name": "larcv", "file_keys": None}},
            "writer": {"name": "hdf5", "overwrite": True, "keys": stored},
        },
        "model": {
            "name": "stand_in",
            "to_numpy": True,
            "network_input": {"data": "data"},
            "modules": {"stand_in": {}},
        },
        "build": {
            "mode": "reco",
            "units": "cm",
            "fragments": False,
            "particles": True,
            "interactions": True,
        },
        "post": {"calo_ke": {"run_mode": "reco"}},
        "ana": {"save": save},
    }
    if (release / "spine/geo").is_dir():
        config["geo"] = {"detector": "2x2-single"}
    includes = []
    if any("load_config" in path.read_text() for path in release.glob("spine/bin/*.py")):
        includes = [folder / "post.yaml"]
        includes[0].write_text(yaml.safe_dump({"post": config.pop("post")}))
        config["include"] = "post.yaml"
    (folder / "spine.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder / "spine.yaml", includes


def _bare(release, folder, arguments):
    """Run SPINE with its worker and no shim, and then see whether `check` would refuse it."""
    # Or else its loader would start a server of its own, and import everything again.
    multiprocessing.set_start_method("fork", force=True)
    gc.disable()
    os.chdir(folder)
    log = os.open("bare.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(ENVIRONMENT | {bugs.FIXED_VARIABLE: "all"})
    sys.path.insert(0, str(release))
    from kit import any_release
    from spineboard.stages.spine.shim import compat

    compat.allow_config_flag()
    any_release.main(arguments)
    if refusal := compat.refusal():
        print(refusal)
        sys.exit(_REFUSED)


def run_bare(release, folder, config, source):
    output = folder / "clean.h5"
    arguments = ["--config", str(config), "-s", str(source), "-o", str(output)]
    process = _FORKS.Process(target=_bare, args=(release, folder, arguments))
    process.start()
    process.join()
    last_line = (folder / "bare.log").read_text().strip().rpartition("\n")[2]
    assert process.exitcode != _REFUSED, last_line
    if process.exitcode:
        raise BareSpineFails(last_line)
    return output


def recover(release, folder):
    """Assert that all files are a bare clean run's less the bad events.

    Return SPINE's version, and the fields that depend on loader workers.
    """
    config, includes = write_config(folder, release)
    sources = [make_input(folder / "healthy.root", "TT"), make_input(folder / "in.root", PATTERN)]
    clean = run_bare(release, folder, config, sources[1])
    settings = Spine(
        command=shlex.join([sys.executable, "-m", "kit.any_release"]),
        config=str(config),
        env=ENVIRONMENT | {"PYTHONPATH": f"{release}:{Path(__file__).parents[1]}"},
    )
    healthy, task = (standalone("infer", s, s.with_suffix(".h5"), folder) for s in sources)
    stage = SpineStage(settings, folder, folder)
    with Supervisor(stage) as supervisor:
        assert supervisor.run(healthy)["written"] == 2
        result = supervisor.run(task)
    first = result["attempts"][0]
    assert first["warm"] and first["written"] == 4, f"a warm process failed: {first['failure']}"
    assert [event["entry"] for event in result["quarantined"]] == BAD_ENTRIES
    unlike = differences(task.output, clean, BAD_ENTRIES) + unlike_types(task.output, clean)
    assert not unlike, unlike
    compared = spineboard.compare(clean, task.output)
    assert [event.entry for event in compared.broken] == BAD_ENTRIES, compared.left_out
    assert (compared.paired_verdict, compared.reasons) == ("identical", ["broken"])
    assert ana_files(task.output) == clean_ana_files(folder / "logs", without=BAD_ENTRIES)
    kept = [entry for entry in range(len(PATTERN)) if entry not in BAD_ENTRIES]
    logged = logged_entries(folder / "logs/in_spine_log.csv")
    assert logged[0] == 0 and logged == [entry for entry in kept if entry in logged]
    assert any(attempt["warm"] for attempt in result["attempts"][1:]), "no process was reused"
    stage.validate(task.output, task.source, kept, kept)
    ready = next(record for record in Journal(task.state).records if record["t"] == "ready")
    assert list(ready["includes"]) == list(map(str, includes)), ready["includes"]
    dependent = result["loading"]["differences"] if "loading" in result else []
    return ready["provenance"]["versions"]["spine"], dependent
