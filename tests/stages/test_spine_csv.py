"""SPINE's CSV log and its `ana` files, against a clean run of bare SPINE."""

import itertools
import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kit import campaign
from kit.agreement import command
from kit.compare import differences
from kit.csv_files import ana_files, clean_ana_files, logged_entries
from kit.faults import ONE_THREAD
from kit.spine import Faults, Rule, clean_run, make_input, write_config
from kit.state import summaries
from kit.wrapper import Job, kill_tree, wait_for
from quarantine.scenes import Scene
from spineboard.config import Spine
from spineboard.core.errors import SetupError
from spineboard.core.task import Task, standalone
from spineboard.formats import spine_hdf5
from spineboard.stages.spine.csv_files import log_path
from spineboard.stages.spine.stage import SpineStage
from spineboard.supervisor.supervisor import Supervisor

KIT = Path(campaign.__file__).parent
# Without -P, the kit's own `spine.py` would hide SPINE.
LAUNCHER = [sys.executable, "-P", str(KIT / "ana_scripts.py")]
SPINE = ["--spine", shlex.join(LAUNCHER)]
SAVE = {
    "obj_type": ["particle", "interaction"],
    "run_mode": "reco",
    "match_mode": None,
    "particle": ["id", "size", "calo_ke", "start_point"],
    "interaction": ["id", "size"],
}
EXTENDED = pytest.mark.extended
ANA = {"save": SAVE, "charge": {}}
# An event that crashes the network, one that crashes a script, and a sparse last batch.
PATTERN, IN_NETWORK, IN_SCRIPT = "TTTT" + "TPTE" + "TTTT" + "LL", 5, 9


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ana") / "it's [a] é"
    ana = {"save": SAVE, "charge": {"crash_on": IN_SCRIPT}}
    keys = ["run_info", "trigger", "reco_particles", "voxels_seen"]
    job = Job(folder, PATTERN, batch_size=4, workers=0, ana=ana, **{"io.writer.keys": keys})
    job.run(*SPINE, "--log-dir", "my logs")
    clean = clean_run(job.config, job.source, folder / "clean/out.h5", LAUNCHER)
    return job, clean, Scene(folder, ["--state", job.state], job.faults.env).save()


def assert_like_clean(job, clean, lost):
    job.assert_equals(clean, lost)
    assert ana_files(job.output) == clean_ana_files(Path(f"{clean}.logs"), without=lost)


def stop_at_publication(job, scene):
    """Retry an event while a folder is in the way of every `ana` file."""
    saved = {path: path.read_bytes() for path in job.folder.glob("out.h5.*.csv")}
    for path in saved:
        path.unlink()
        path.mkdir()
    job.faults.set(fixed="P")
    [row] = [row for row in scene.data("list") if row["entry"] == IN_NETWORK]
    assert "Is a directory" in scene.quarantine("retry", row["id"], status=2).stderr
    for path, content in saved.items():
        path.rmdir()
        path.write_bytes(content)


def the_log(job):
    [log] = [p for p in job.folder.rglob("*spine_log.csv") if p.parent.parent.name != "clean"]
    assert log == job.folder / "my logs/in_spine_log.csv"
    return log


@pytest.mark.slow
@pytest.mark.xdist_group("ana")
class TestOneFile:
    def test_crashes_escorts_and_trials_leave_no_trace(self, finished):
        job, clean, scene = finished
        scene.restore()
        assert_like_clean(job, clean, [IN_NETWORK, IN_SCRIPT])
        assert len(ana_files(job.output)) == 3
        entries = logged_entries(the_log(job))
        # Each event was kept from the first batch that got through with it.
        kept = {}
        for batch in job.faults.batches:
            if batch.finished and IN_SCRIPT not in batch.events:
                kept = dict.fromkeys(batch.events, batch.events[0]) | kept
        assert entries == sorted(set(kept.values()))
        headers = [
            p.read_text().partition("\n")[0]
            for p in (the_log(job), *clean.parent.rglob("spine_log.csv"))
        ]
        assert headers[0] == headers[1]

    def test_each_fold_back_adds_just_its_rows(self, finished):
        job, clean, scene = finished
        scene.restore()
        before, earlier = logged_entries(the_log(job)), len(job.faults.batches)
        for fixed, lost in ("P", [IN_SCRIPT]), ("all", []):
            job.faults.set(fixed=fixed)
            scene.quarantine("retry", "--all", env={"SPINEBOARD_DEMO_FIXED": fixed})
            assert_like_clean(job, clean, lost)
        assert logged_entries(the_log(job)) == sorted([*before, IN_NETWORK, IN_SCRIPT])
        assert not any(12 in batch.events for batch in job.faults.batches[earlier:])

    def test_a_fold_back_whose_rows_are_damaged_runs_the_file_again(self, finished):
        job, clean, scene = finished
        scene.restore()
        [kept] = job.state.rglob("*.rows")
        kept.write_bytes(kept.read_bytes().replace(b'"position": 8', b'"position": 9'))
        job.faults.set(fixed="all")
        said = scene.quarantine("retry", "--all", env={"SPINEBOARD_DEMO_FIXED": "all"})
        assert "the whole file runs again" in said.stdout + said.stderr
        assert_like_clean(job, clean, [])
        entries = logged_entries(the_log(job))
        assert entries == sorted(set(entries))

    @EXTENDED
    def test_a_fold_back_whose_rows_are_gone_runs_the_file_again(self, finished):
        job, clean, scene = finished
        scene.restore()
        for path in [*job.state.rglob("*.rows"), *job.state.rglob("journal.jsonl")]:
            path.unlink()
        job.faults.set(fixed="all")
        scene.quarantine("retry", "--all", env={"SPINEBOARD_DEMO_FIXED": "all"})
        assert_like_clean(job, clean, [])

    def test_a_fold_back_with_another_ana_block_is_refused(self, finished):
        job, clean, scene = finished
        scene.restore()
        job.faults.set(fixed="all")
        config = yaml.safe_load(job.config.read_text())
        del config["ana"]["save"]
        (other := job.folder / "other.yaml").write_text(yaml.safe_dump(config))
        said = scene.quarantine("retry", scene.data("list")[0]["id"], "--config", other, status=3)
        assert "different `ana` blocks" in said.stderr
        assert ana_files(job.output) == clean_ana_files(Path(f"{clean}.logs"), job.lost)

    def test_verify_notices_an_ana_file_that_is_cut_short(self, finished):
        job, _, scene = finished
        scene.restore()
        path = Path(f"{job.output}.charge_sum.csv")
        path.write_bytes(path.read_bytes()[:-1])
        status, said = command(job.folder, "verify", "--state", job.state)[:2]
        assert status == 3 and path.name in said

    @EXTENDED
    def test_a_kill_at_every_write_of_a_fold_backs_publication(self, finished, tmp_path):
        job, clean, scene = finished
        scene.restore()
        before, old = logged_entries(the_log(job)), ana_files(job.output)
        new = clean_ana_files(Path(f"{clean}.logs"), [IN_SCRIPT])
        stop_at_publication(job, scene)
        held = shutil.copytree(job.folder, tmp_path / "held")
        paths = ["-c", job.config, "-s", job.source, "-o", job.output, "--state", job.state]
        argv = ["infer", *map(str, paths), *SPINE, "--log-dir", str(job.folder / "my logs")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-P", KIT / "sweep.py"], **pipes) as server:

            def run(nth):
                print(json.dumps([argv, nth, "kill"]), file=server.stdin, flush=True)
                return int(server.stdout.readline())

            for nth in itertools.count(1):
                shutil.rmtree(job.folder)
                shutil.copytree(held, job.folder)
                if (status := run(nth)) == 0:
                    break
                assert status == -signal.SIGKILL
                found = ana_files(job.output)
                assert all(found[name] in (old[name], new[name]) for name in new)
                assert found == new or spine_hdf5.count_entries(job.output) == len(PATTERN) - 2
                assert run(0) == 0
                assert_like_clean(job, clean, [IN_SCRIPT])
                assert logged_entries(the_log(job)) == sorted([*before, IN_NETWORK])
        assert nth > 15

    def test_a_part_whose_rows_are_damaged_is_made_again(self, finished):
        job, clean, scene = finished
        scene.restore()
        stop_at_publication(job, scene)
        [rows] = job.state.rglob("parts/*.rows")
        rows.write_bytes(rows.read_bytes()[:-2])
        assert "`ana` rows" in job.run(*SPINE, "--log-dir", "my logs")
        assert_like_clean(job, clean, [IN_SCRIPT])

    def test_a_kill_between_a_script_and_the_writer_repeats_no_row(self, finished, tmp_path):
        _, clean, scene = finished
        scene.restore()
        gate = tmp_path / "gate"
        rules = [Rule("wait", "written", any_of=[8], until=gate)]
        job = Job(tmp_path, PATTERN, rules, "all", batch_size=4, workers=0, ana=ANA)
        with job.start(*SPINE) as process:
            wait_for(lambda: job.faults.fired, "the third batch")
            kill_tree(process.pid)
        assert not ana_files(job.output)
        gate.touch()
        job.run(*SPINE)
        assert ana_files(job.output) == clean_ana_files(Path(f"{clean}.logs"))
        assert logged_entries(tmp_path / "logs/in_spine_log.csv") == [0, 4, 8, 12]
        assert [batch.events[0] for batch in job.faults.batches] == [0, 4, 8, 8, 12]


@pytest.mark.slow
@EXTENDED
def test_a_pack_with_borrowed_escorts_and_a_row_folded_back_before_it(tmp_path):
    # Two files have one stem. `sparse` has no event that passes alone, and X crashes the converter.
    patterns = {"day/a": "TTXTTT", "night/a": "TTTTTTT", "sparse": "LL"}
    spine = {"command": shlex.join(LAUNCHER), "log": "logs/{stem}.log"}
    folder = campaign.make(tmp_path, patterns, spine=spine)
    write_config(folder / "spine.yaml", 4, 0, "larcv", ana=ANA | {"prefix_output": True})
    faults = Faults(folder / "faults")
    campaign.run_here(folder, faults.env)
    attempts = [
        a for _, made in summaries(folder / "results/tmp/spineboard") for a in made["attempts"]
    ]
    assert any(attempt["warm"] and attempt["written"] for attempt in attempts)
    assert any(b'"borrowed"' in p.read_bytes() for p in folder.rglob("sparse/journal.jsonl"))
    Scene(folder, env=faults.env).quarantine("retry", "--all", env={"SPINEBOARD_DEMO_FIXED": "X"})

    plain = write_config(folder / "plain.yaml", 4, 0, "larcv", ana=ANA)
    for name in patterns:
        clean = folder / "clean" / f"{name}.h5"
        clean_run(plain, folder / f"results/{name}.LARCV.root", clean, LAUNCHER)
        output = folder / f"results/{name}.MLRECO_SPINE.hdf5"
        assert ana_files(output) == clean_ana_files(Path(f"{clean}.logs"))
    logs = {p.name: logged_entries(p) for p in (folder / "results/logs").rglob("*.csv")}
    assert logs["night%2Fa_spine_log.csv"] == [0, 4]
    assert logs.keys() == {
        f"{lead}_spine_log.csv" for lead in ("day%2Fa", "night%2Fa", "sparse.LARCV")
    }


@pytest.mark.slow
@pytest.mark.parametrize("state_lost", [False, pytest.param(True, marks=EXTENDED)])
def test_the_log_follows_a_row_that_is_folded_back_before_it(tmp_path, state_lost):
    folder = campaign.make(tmp_path, {"a": "TTXTTTTT"}, spine={"log": "logs/{name}.log"})
    write_config(folder / "spine.yaml", 4, 0, "larcv")
    faults = Faults(folder / "faults")
    campaign.run_here(folder, faults.env)
    log = folder / "results/logs/a.LARCV_spine_log.csv"
    assert logged_entries(log) == [0, 4]
    if state_lost:
        shutil.rmtree(folder / "results/tmp/spineboard/infer")
    Scene(folder, env=faults.env).quarantine("retry", "--all", env={"SPINEBOARD_DEMO_FIXED": "X"})
    assert logged_entries(log) == [0, 2, 5]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ana", "words"),
    [
        ({"histogram": {}}, "`histogram` carries `self.edges` from event to event"),
        ({"late_count": {}}, "`late_count` carries `self.counts`"),
        pytest.param({"global": {}}, "`global` carries `SEEN`", marks=EXTENDED),
        pytest.param({"helped": {}}, "`helped` carries `self.tally`", marks=EXTENDED),
        ({"total": {}}, "`total` acts after the last event"),
        ({"picture": {}}, "writes picture.npy"),
        ({"one": {"name": "charge"}, "two": {"name": "charge"}}, "both write charge_sum.csv"),
        pytest.param({"charge": {"append": True}}, "Remove `append`", marks=EXTENDED),
    ],
)
def test_scripts_that_cannot_be_made_right_are_refused(tmp_path, ana, words):
    job = Job(tmp_path, "TTTT", batch_size=2, workers=0, ana=ana)
    assert words in job.run(*SPINE, status=2)
    assert not list(tmp_path.glob("out.h5*"))


HIDDEN_STATE = {
    "closure": ({"ana": {"closure": {}}}, "next_count.count` from event to event"),
    "unseen": ({"ana": {"unseen": {}}}, "unseen_sum.csv gets other rows"),
    "post": ({"post": {"drift": {}}, "io.writer.keys": ["drift"]}, "`drift` carries `self.events`"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["unseen", *(pytest.param(kind, marks=EXTENDED) for kind in ("closure", "post"))]
)
def test_hidden_state_gives_a_clean_runs_result_or_is_refused(tmp_path, kind):
    config, words = HIDDEN_STATE[kind]
    config = write_config(tmp_path / "spine.yaml", batch_size=2, workers=0, **config)
    settings = Spine(command=shlex.join(LAUNCHER), config=str(config), env=ONE_THREAD)
    first, second, crashing = (
        standalone("infer", make_input(tmp_path / name, text), tmp_path / f"out-{name}", tmp_path)
        for name, text in {"a.h5": "TTTT", "b.h5": "TTTT", "c.h5": "TTPTTT"}.items()
    )
    with Supervisor(SpineStage(settings, tmp_path, tmp_path)) as supervisor:
        assert len(supervisor.run(first)["attempts"]) == 1
        supervisor.run(second)
        with pytest.raises(SetupError, match=words):
            supervisor.run(crashing)
    assert ana_files(second.output) == ana_files(first.output)
    assert differences(second.output, first.output) == []
    assert not list(tmp_path.glob("out-c.h5*"))


@pytest.mark.slow
@EXTENDED
def test_rows_of_unlike_columns_are_never_joined(tmp_path):
    # The second process begins where the columns change, so SPINE's writer sees nothing amiss.
    stall = Rule("hang", any_of=[2], times=1)
    job = Job(tmp_path, "TTTT", [stall], batch_size=2, workers=0, ana={"ragged": {}})
    process = job.start(*SPINE)
    wait_for(lambda: job.faults.fired, "the second batch")
    kill_tree(process.pid)
    process.communicate()
    assert "ragged_sum.csv other columns" in job.run(*SPINE, status=3)
    assert not list(tmp_path.glob("out.h5*"))


@pytest.mark.slow
@EXTENDED
def test_an_event_with_other_columns_is_lost_as_any_that_crashes_a_script(tmp_path):
    job = Job(tmp_path, "TTTT", batch_size=2, workers=0, ana={"ragged": {}})
    assert "keys in this entry" in job.run(*SPINE)
    assert (job.lost, ana_files(job.output)["ragged_sum.csv"].count(b"\n")) == ([2, 3], 3)


@pytest.mark.slow
@EXTENDED
def test_a_script_that_fails_on_every_event_convicts_none(tmp_path):
    job = Job(tmp_path, "TTTT", batch_size=2, workers=0, ana={"save": {"obj_type": "particle"}})
    assert "missing an essential input" in job.run(status=3)
    assert job.lost == [] and not list(tmp_path.glob("out.h5*"))


@pytest.mark.slow
@EXTENDED
def test_spines_own_diagnostics_are_not_taken_to_accumulate(tmp_path):
    ana = {
        "save": {"obj_type": "particle", "run_mode": "reco", "match_mode": None},
        "track_completeness": {"run_mode": "reco", "include_pids": None, "length_threshold": None},
    }
    job = Job(tmp_path, "TTPTTT", batch_size=2, ana=ana)
    job.run()
    assert_like_clean(job, clean_run(job.config, job.source, tmp_path / "clean/out.h5"), [2])
    assert len(ana_files(job.output)) == 2


@pytest.mark.parametrize(
    ("name", "source", "folder", "lead"),
    [
        ("/data/a.root", "/data/a.root", "/logs", "a"),
        ("a", "/out/a.LARCV.root", "/logs", "a.LARCV"),
        ("x/a", "/out/x/a.LARCV.root", "/logs/x", "a.LARCV"),
        ("x/a", "/out/x/a.LARCV.root", "/logs/xx", "x%2Fa"),
        ("5%", "/out/5%/larcv.root", "/logs", "5%25"),
    ],
)
def test_the_name_of_a_log_tells_files_apart(name, source, folder, lead):
    task = Task(name, Path(source), Path("/o.h5"), Path("/state"))
    assert log_path(task, Path(folder, "spine_log.csv")) == Path(folder, f"{lead}_spine_log.csv")


def test_long_names_fit_and_still_differ():
    tasks = [Task(f"/{n}", Path("é" * 120 + n + ".root"), Path(), Path()) for n in "ab"]
    one, other = (log_path(task, Path("spine_log.csv")).name for task in tasks)
    assert one != other and len(one.encode()) <= 240
