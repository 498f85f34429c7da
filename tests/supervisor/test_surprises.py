"""Things that change or break around a running supervisor. SPINE is mostly a quick stand-in."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import psutil
import pytest
import yaml

import kit
from kit.agreement import command
from kit.spine import make_input
from kit.wrapper import SPINEBOARD, Job, alive, wait_for
from spineboard.config import Spine
from spineboard.core import isolated
from spineboard.core.errors import FileError, SetupError, TryAgain
from spineboard.core.task import standalone
from spineboard.formats import events, spine_hdf5
from spineboard.process.attempt import Attempt
from spineboard.process.follow import Process
from spineboard.stages.spine.numba_cache import NumbaCache
from spineboard.stages.spine.shim import settings
from spineboard.stages.spine.stage import RESOLVED_CONFIG, SpineStage
from spineboard.state.journal import Journal
from spineboard.state.lease import Lease
from spineboard.supervisor.options import Options
from spineboard.supervisor.supervisor import Supervisor

COMMAND = shlex.join([sys.executable, str(Path(kit.__file__).parent / "quick_spine" / "run.py")])


def write_config(folder, crash_on=None):
    io = {"reader": {"name": "hdf5"}, "writer": {"name": "hdf5"}}
    config = {"base": {"seed": 0}, "io": io, "crash_on": crash_on}
    (folder / "c.yaml").write_text(yaml.safe_dump(config))


def make_task(folder, name="a", pattern="TTTTT"):
    source = make_input(folder / f"{name}.h5", pattern)
    return standalone("infer", source, folder / f"{name}.out", folder)


def make_attempt(folder):
    return Attempt(
        1,
        folder,
        stall_seconds=None,
        checkpoint_seconds=1,
        stop=threading.Event(),
        on_step=id,
        startup_seconds=60,
    )


@pytest.fixture
def stage(tmp_path):
    write_config(tmp_path)
    stage = SpineStage(Spine(command=COMMAND, config="c.yaml"), tmp_path, tmp_path)
    yield stage
    stage.shut_down()


@pytest.mark.slow
def test_warm_process_that_dies_between_files(stage, tmp_path):
    supervisor = Supervisor(stage)
    supervisor.run(make_task(tmp_path))
    [idle] = psutil.Process(stage._server.process._child.pid).children()
    idle.kill()
    wait_for(lambda: not alive(idle.pid), "the warm process to die")
    result = supervisor.run(make_task(tmp_path, "b"))
    assert [attempt["written"] for attempt in result["attempts"]] == [0, 5]


def test_config_edited_between_files_is_not_claimed_by_the_old_process(stage, tmp_path):
    supervisor = Supervisor(stage, Options(campaign=True))
    supervisor.run(make_task(tmp_path))
    write_config(tmp_path, crash_on=99)
    with pytest.raises(SetupError, match="the resolved config changed"):
        supervisor.run(make_task(tmp_path, "b"))
    assert [path.name for path in tmp_path.glob("infer/b.out-*/*.log")] == ["attempt-1.log"]


@pytest.mark.slow
def test_input_replaced_during_the_run_is_not_mixed(stage, tmp_path, on_message):
    write_config(tmp_path, crash_on=2)
    task, other = make_task(tmp_path), make_input(tmp_path / "other.h5", "TLTLT")

    def swap_after_first_crash(line):
        if "attempt 1 failed" in line:
            other.replace(task.source)

    on_message(swap_after_first_crash)
    result = Supervisor(stage).run(task)
    assert sum(attempt["written"] for attempt in result["attempts"]) == 2 * result["written"]
    assert Supervisor(stage).run(task) == result


def test_unreadable_sizes_only_cost_a_hint(stage, tmp_path, monkeypatch):
    task, sizes = make_task(tmp_path), events.sizes

    def unreadable(path):
        if path == task.source:
            raise FileError(f"{path} has a bad reference")
        return sizes(path)

    monkeypatch.setattr(events, "sizes", unreadable)
    write_config(tmp_path, crash_on=2)
    Supervisor(stage).run(task)
    assert spine_hdf5.read_scalars(task.output, "index") == [0, 1, 3, 4]


def test_work_stops_when_the_lease_is_lost(stage, tmp_path, monkeypatch):
    task = make_task(tmp_path, pattern="T" * 200)
    check = Lease.check

    def broken_once_work_has_begun(lease):
        if any(task.state.glob("parts/*.h5")):
            (task.state / "lease").unlink(missing_ok=True)
        check(lease)

    monkeypatch.setattr(Lease, "check", broken_once_work_has_begun)
    with pytest.raises(TryAgain, match="took it over"):
        Supervisor(stage).run(task)
    assert sum(p.read_text().count('"done"') for p in task.state.glob("parts/*.progress")) < 200


def test_paused_holder_does_not_cut_its_successors_journal(tmp_path):
    paused = Journal(tmp_path)
    paused.append({"t": "order", "progress": "first"})
    Journal(tmp_path).append({"t": "order", "progress": "successor"})
    with pytest.raises(TryAgain, match="another process"):
        paused.append({"t": "order", "progress": "late"})
    assert Journal(tmp_path).records[-1] == {"t": "order", "progress": "successor"}


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGHUP, signal.SIGINT, signal.SIGXCPU])
def test_signal_to_the_check_of_a_part_loses_no_work(stage, tmp_path, monkeypatch, number):
    monkeypatch.setattr(isolated, "call", lambda *_: isolated.Died("a signal", -number))
    with pytest.raises(TryAgain):
        stage.readable(tmp_path / "part.h5", 5)


@pytest.mark.slow
def test_banner_is_forgotten_when_batches_go_on(tmp_path):
    attempt = make_attempt(tmp_path)
    script = 'echo "terminate called recursively"; read -r _; printf "$1" >> "$0"; read -r _'
    steps = r'{"t": "done"}\n{"t": "part"}\n'
    process = Process(["bash", "-c", script, str(attempt.progress), steps])
    leave = threading.Timer(2.5, process.send, [b""])

    def on_line(_):
        process.send(b"")
        wait_for(lambda: attempt.progress.exists() and attempt.progress.read_text(), "the steps")
        leave.start()

    ending = process.follow(attempt, on_line, banner_seconds=1)
    leave.cancel()
    attempt.close_log()
    assert ending.status == 0


@pytest.mark.slow
def test_a_hang_after_a_banner_is_cut_short_though_a_batch_read_ahead_finishes(tmp_path):
    attempt = make_attempt(tmp_path)
    script = 'echo "terminate called recursively"; read -r _; printf "$1" >> "$0"; sleep 30'
    step = r'{"t": "done", "seconds": 0.1}\n'
    process = Process(["bash", "-c", script, str(attempt.progress), step])
    ending = process.follow(attempt, lambda _: process.send(b""), banner_seconds=1)
    attempt.close_log()
    assert ending.failed and not ending.stalled


def test_writer_that_escapes_the_tree_cannot_hold_the_supervisor(tmp_path, monkeypatch):
    attempt = make_attempt(tmp_path)
    process = Process(["true"])
    reads = iter(range(5000))
    monkeypatch.setattr(process, "_kill_tree", lambda: None)
    monkeypatch.setattr(process, "read", lambda s: b"" if s else b"line %d\n" % next(reads))
    assert process.follow(attempt, lambda _: None).status == 0
    attempt.close_log()


def test_damaged_numba_archive_is_passed_over(tmp_path):
    archive = tmp_path / "numba-cache.zip"
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("f.nbi", "compiled")
    data = bytearray(archive.read_bytes())
    data[data.index(b"PK\1\2") + 10] = 77  # the method of compression
    archive.write_bytes(data)
    cache = NumbaCache(tmp_path)
    assert list(cache.folder.iterdir()) == []
    cache.remove()


def test_overlay_is_refused():
    loader = {"dataset": {}, "collate_fn": {"name": "all", "overlay": {"multiplicity": 2}}}
    with pytest.raises(settings.Refused, match="overlay"):
        settings.prepare({"io": {"loader": loader, "writer": {"name": "hdf5"}}}, "in", "out")


@pytest.mark.slow
def test_closed_terminal_does_not_stop_the_work(tmp_path):
    write_config(tmp_path, crash_on=2)
    task = make_task(tmp_path)
    reader, writer = os.pipe()
    os.close(reader)
    flags = ["-c", "c.yaml", "-s", task.source, "-o", task.output, "--spine", COMMAND]
    status = subprocess.call([*SPINEBOARD, "infer", *flags], cwd=tmp_path, stderr=writer)
    os.close(writer)
    assert status == 0
    assert spine_hdf5.read_scalars(task.output, "index") == [0, 1, 3, 4]


@pytest.mark.slow
def test_config_with_a_placeholder_keeps_its_folder(tmp_path):
    job = Job(tmp_path, "T", workers=0)
    folder = tmp_path / "configs"
    folder.mkdir()
    job.config.rename(folder / "chain.yaml")
    job.config = folder / "main.yaml"
    job.config.write_text("include: chain.yaml\nbase:\n  log_dir: %TMPDIR%/logs\n")
    job.run()
    [resolved] = job.state.rglob(RESOLVED_CONFIG)
    assert yaml.safe_load(resolved.read_text())["base"]["parent_path"] == str(folder)


def test_a_finished_file_is_judged_alike_from_any_folder(tmp_path):
    make_task(tmp_path)
    write_config(tmp_path)
    (script := tmp_path / "run.sh").write_text(f'exec {COMMAND} "$@"\n')
    paths = "-c", tmp_path / "c.yaml", "-s", tmp_path / "a.h5", "-o", tmp_path / "a.out"
    words = "infer", *paths, "--state", tmp_path / "state", "--spine", f"bash {script}"
    (elsewhere := tmp_path / "elsewhere").mkdir()
    assert command(tmp_path, *words)[0] == command(elsewhere, *words)[0] == 0
    script.write_text(f'export GAIN=2; exec {COMMAND} "$@"\n')
    status, _, said = command(elsewhere, *words)
    assert (status, "run.sh has been edited" in said) == (2, True)
