"""The user's own config and command, with each trap that would change the output."""

import shlex
import sys

import pytest
import uproot
import yaml

from kit import releases
from kit.agreement import command
from kit.compare import differences
from kit.csv_files import logged_entries
from kit.spine import SPINE, Rule, clean_run, write_config
from kit.wrapper import Job
from spineboard.formats import spine_hdf5
from spineboard.stages.spine.shim import settings
from spineboard_demo import campaign as demo

CRASH_ONCE = [Rule("segfault", nth_batch=2, times=1)]


def events_of(path):
    entries = range(spine_hdf5.count_entries(path))
    return [int(spine_hdf5.read_event(path, entry)["run_info"]["event"][0]) for entry in entries]


@pytest.mark.slow
def test_selection_and_includes_are_honoured_across_a_crash(tmp_path):
    chosen = [9, 2, 2, 7, 11, 0, 5]
    folder = tmp_path / 'it\'s [a] {b} "é" $x'
    job = Job(folder, "T" * 12, CRASH_ONCE)
    write_config(folder / "base.yaml", batch_size=3, **{"io.loader.dataset.entry_list": chosen})
    job.config.write_text("include: base.yaml\n")
    job.run("--log_dir", "my logs")
    assert events_of(job.output) == chosen
    job.assert_equals(clean_run(job.config, job.source, folder / "clean.h5"))
    assert logged_entries(folder / "my logs/in_spine_log.csv")[:2] == [0, 3]


@pytest.mark.slow
def test_traps_do_not_change_the_output(tmp_path):
    traps = {
        "base": {"iterations": 50, "split_output": True},
        "io.loader": {"shuffle": True, "sampler": "sequential"},
        "io.writer": {"append": True, "keep_open": True, "directory": "elsewhere"},
    }
    job = Job(tmp_path, "T" * 22, CRASH_ONCE, batch_size=4, **traps)
    job.config.write_text(job.config.read_text().replace("log_dir: ", "log_dir: %TMPDIR%/"))
    assert "%TMPDIR%" in job.config.read_text()
    script = tmp_path / "start.sh"
    script.write_text(f'exec {shlex.join([sys.executable, SPINE])} "$@"\n')
    job.run("--spine", f"sh {script}", "--nskip", "1", env={"RANK": "1", "WORLD_SIZE": "4"})
    assert events_of(job.output) == list(range(1, 22))


@pytest.mark.slow
def test_selection_from_a_larcv_file_keeps_its_entries_as_indexes_and_verifies(tmp_path):
    selection = {"io.loader.dataset.skip_entry_list": [0, 1, 4]}
    job = Job(tmp_path, "T", CRASH_ONCE, batch_size=2, workers=0, dataset="larcv", **selection)
    job.source = releases.make_input(tmp_path / "in.root", "T" * 7)
    job.run("--spine", demo.command("launcher"))
    assert spine_hdf5.read_scalars(job.output, "index") == [2, 3, 5, 6]
    assert command(tmp_path, "verify", "--state", job.state)[0] == 0


@pytest.mark.slow
def test_event_that_the_writer_skips_just_before_a_crash_is_written_once(tmp_path):
    rules = [Rule("skip", "writer", any_of=[1], times=1), Rule("segfault", any_of=[5], times=1)]
    job = Job(tmp_path, "T" * 8, rules, batch_size=4, workers=0)
    job.run()
    assert [fault["action"] for fault in job.faults.fired] == ["skip", "segfault"]
    assert events_of(job.output) == list(range(8))


@pytest.mark.slow
def test_reader_without_a_loader(tmp_path):
    job = Job(tmp_path, "T" * 5)
    io = {"reader": {"name": "hdf5", "file_keys": None}, "writer": {"name": "hdf5"}}
    job.config.write_text(yaml.safe_dump({"base": {"iterations": -1}, "io": io}))
    job.run()
    assert differences(job.output, clean_run(job.config, job.source, tmp_path / "clean.h5")) == []


@pytest.mark.parametrize(
    ("flags", "config", "words"),
    [
        ([], {"base.itterations": 1}, "itterations"),
        (["--spine", "no-such-spine"], {}, "no-such-spine"),
        (["--spine", "true"], {}, "before SPINE took any order"),
        (["--stall", "soon"], {}, "--stall"),
    ],
)
def test_bad_set_up_is_refused(tmp_path, flags, config, words):
    job = Job(tmp_path, "TT", **config)
    assert words in job.run(*flags, status=2)
    assert not job.output.exists()


@pytest.mark.parametrize("keep", [0, 9, 5000], ids=["empty", "wrong type", "truncated"])
def test_bad_input_is_held_without_a_launch(tmp_path, keep):
    job = Job(tmp_path, "TT")
    job.source.write_bytes(b"some text" if keep == 9 else job.source.read_bytes()[:keep])
    assert str(job.source) in job.run(status=3)
    assert (job.summary["status"], job.summary["attempts"]) == ("failed", [])


def test_input_with_no_events_gives_an_output_with_none(tmp_path):
    job = Job(tmp_path, "T")
    job.source = tmp_path / "no triggers.root"
    uproot.recreate(job.source).close()
    assert "no events" in job.run()
    assert spine_hdf5.count_entries(job.output) == 0
    assert (job.summary["status"], job.summary["attempts"]) == ("complete", [])


def test_nested_parameters_are_edited_in_place():
    writer = {"provider": "hdf5", "config": {"append": True}}
    user = {"io": {"loader": {"dataset": {"provider": "hdf5", "config": {}}}, "writer": writer}}
    io = settings.prepare(user, "in[1].h5", "out.h5")["io"]
    assert io["loader"]["dataset"] == {"provider": "hdf5", "config": {"file_keys": ["in[[]1].h5"]}}
    assert io["writer"]["config"] == {"file_name": "out.h5", "overwrite": True}


@pytest.mark.parametrize(
    ("base", "entries"),
    [({}, 22), ({"iterations": 2}, 8), ({"epochs": 0.5}, 12), ({"epochs": 3}, 22)],
)
def test_iterations_limit_the_selection_to_one_pass(base, entries):
    assert settings.entries_allowed({"base": base}, 22, 4) == entries


@pytest.mark.slow
def test_entry_filter_is_refused_since_its_events_would_leave_the_account(tmp_path):
    job = Job(tmp_path, "TT")
    assert "no veto list" in job.run("--entry-filter", "oversized.yaml", status=2)
    assert not job.output.exists()


@pytest.mark.slow
def test_secret_that_the_config_expands_is_in_no_stored_copy_of_it(tmp_path):
    job = Job(tmp_path, "TT", workers=0, **{"base.graceful_stop_file": "stop-${DB_TOKEN}"})
    job.run(env={"DB_TOKEN": "made-up-7f3a"})
    assert b"stop-${DB_TOKEN}" in job.output.read_bytes()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if b"made-up-7f3a" in path.read_bytes()] == []
