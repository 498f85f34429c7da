"""The wrapper itself is killed, stopped or doubled, with real SPINE under it."""

import signal
import sys
from collections import Counter

import pytest

from kit.spine import Rule
from kit.wrapper import WITH_SHORT_LEASES, Job, alive, kill_tree, wait_for

pytestmark = pytest.mark.slow

TRACKS = "T" * 100
WITH_A_SHORT_LEASE = """
import runpy
from spineboard.state import lease
lease.SECONDS = 3.0
runpy.run_module("spineboard", run_name="__main__")
"""


def start_and_reach_entry_50(tmp_path):
    job = Job(tmp_path, TRACKS, [Rule("wait", any_of=[50], until=tmp_path / "go")])
    process = job.start()
    wait_for(lambda: job.faults.fired, "the fourth batch")
    return job, process


def times_computed(job):
    return Counter(event for batch in job.faults.batches for event in batch.events)


@pytest.mark.parametrize("victim", ["whole tree", "supervisor"])
def test_sigkill_costs_only_the_batch_in_flight(tmp_path, clean, victim):
    job, process = start_and_reach_entry_50(tmp_path)
    kill_tree(process.pid) if victim == "whole tree" else process.kill()
    process.communicate()
    wait_for(lambda: not alive(job.faults.starts[0]["pid"]), "the orphaned shim to exit")
    assert not job.output.exists()
    job.faults.set()
    job.run()
    job.assert_equals(clean(TRACKS))
    assert {event for event, times in times_computed(job).items() if times > 1} == set(
        range(48, 64)
    )


@pytest.mark.parametrize(
    "warning", [signal.SIGTERM, pytest.param(signal.SIGURG, marks=pytest.mark.extended)]
)
def test_warning_signal_commits_the_work(tmp_path, clean, warning):
    job, process = start_and_reach_entry_50(tmp_path)
    process.send_signal(warning)
    wait_for(lambda: list(job.state.rglob("*.stop")), "the stop request")
    (tmp_path / "go").touch()
    said, _ = process.communicate()
    assert process.returncode == 75, said
    assert (job.summary["status"], job.summary["written"]) == ("interrupted", 64)
    job.run()
    job.assert_equals(clean(TRACKS))
    assert max(times_computed(job).values()) == 1


def test_a_wrapper_that_wakes_after_a_takeover_changes_nothing(tmp_path, clean, monkeypatch):
    monkeypatch.setattr("kit.wrapper.SPINEBOARD", [sys.executable, "-c", WITH_A_SHORT_LEASE])
    rules = [Rule("wait", any_of=[20], until=tmp_path / "go"), Rule("segfault", any_of=[37])]
    job = Job(tmp_path, TRACKS, rules)
    paused = job.start(program=WITH_SHORT_LEASES)
    wait_for(lambda: job.faults.fired, "the second batch")
    paused.send_signal(signal.SIGSTOP)
    try:
        (tmp_path / "go").touch()
        assert "waiting for it" in job.run(program=WITH_SHORT_LEASES)
        paths = [job.output, *job.state.rglob("summary.json"), *job.state.rglob("journal.jsonl")]
        before = [path.read_bytes() for path in paths]
    finally:
        paused.send_signal(signal.SIGCONT)
        said, _ = paused.communicate()
    assert (paused.returncode, "took it over" in said) == (75, True), said
    assert [path.read_bytes() for path in paths] == before
    job.assert_equals(clean(TRACKS), lost=[37])


@pytest.mark.needs_strace
def test_two_wrappers_make_one_output_without_flock(tmp_path, clean):
    job = Job(tmp_path, TRACKS, workers=0)
    no_flock = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o/dev/null",
        "-eflock",
        "-einject=flock:error=524",
    ]
    twins = [job.start(prefix=no_flock) for _ in range(2)]
    said = [twin.communicate()[0] for twin in twins]
    assert [twin.returncode for twin in twins] == [0, 0], said
    assert job.faults.launches == 1
    job.assert_equals(clean(TRACKS))


@pytest.mark.needs_strace
def test_disk_that_fills_under_spine_blames_no_event(tmp_path, clean):
    job = Job(tmp_path, TRACKS, workers=0)
    # Only HDF5 writes with pwrite.
    fault = "-einject=pwrite64:error=ENOSPC:when=150+"
    job.run(prefix=["strace", "-f", "--seccomp-bpf", "-o/dev/null", "-epwrite64", fault], status=75)
    assert job.summary["stopped"]["blame"] == "storage"
    assert (job.faults.launches, job.lost) == (1, [])
    job.run("--retry-failed")
    job.assert_equals(clean(TRACKS))


def test_work_is_not_mixed_across_configs_unasked(tmp_path, clean):
    job, process = start_and_reach_entry_50(tmp_path)
    kill_tree(process.pid)
    process.communicate()
    job.faults.set()
    job.config.write_text(job.config.read_text().replace("seed: 0", "seed: 1"))
    assert "the resolved config changed" in job.run(status=2)
    job.run("--on-change=mix")
    job.assert_equals(clean(TRACKS))
    assert len(job.summary["provenance"]) == 2
    job.config.write_text(job.config.read_text().replace("seed: 1", "seed: 2"))
    assert "--on-change redo" in job.run(status=2)
    assert "already finished" in job.run("--on-change=keep")
