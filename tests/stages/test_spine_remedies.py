"""Whole recoveries on real SPINE, in which the remedy must not change what is written."""

from pathlib import Path

import pytest

from kit.compare import differences, unlike_types
from kit.csv_files import ana_files, clean_ana_files, logged_entries
from kit.spine import Rule, clean_run
from kit.wrapper import Job
from spineboard.formats import spine_hdf5

pytestmark = pytest.mark.slow

PATTERN, BAD = "T" * 16, 5
SAVE = {"obj_type": "particle", "run_mode": "reco", "match_mode": None, "particle": ["calo_ke"]}
DOUBLED = Rule("double", "worker")


def job_in(folder, *rules):
    return Job(folder, PATTERN, rules, batch_size=4, ana={"save": SAVE})


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    job = job_in(tmp_path_factory.mktemp("clean"))
    return clean_run(job.config, job.source, job.folder / "clean/out.h5")


def test_file_is_made_with_workers_throughout_if_they_change_its_values(tmp_path, clean):
    job = job_in(tmp_path, DOUBLED, Rule("segfault", any_of=[BAD]))
    job.run()
    assert job.lost == [BAD]
    loading = job.summary["loading"]
    assert loading["workers"] and "reco_particles.calo_ke" in loading["differences"]
    for row, entry in enumerate(entry for entry in range(len(PATTERN)) if entry != BAD):
        single = spine_hdf5.read_event(clean, entry)["depositions"]
        assert list(spine_hdf5.read_event(job.output, row)["depositions"]) == list(2 * single)


@pytest.mark.extended
def test_file_is_made_with_no_workers_throughout_if_a_good_event_kills_them(tmp_path, clean):
    job = job_in(tmp_path, DOUBLED, Rule("segfault", "worker", any_of=[13]))
    job.run()
    job.assert_equals(clean)
    assert ana_files(job.output) == clean_ana_files(Path(f"{clean}.logs"))
    assert not job.summary["loading"]["workers"]


def test_exceptions_leave_a_clean_runs_files_and_cost_few_launches(tmp_path, clean):
    bad = [BAD, 10, 14]
    job = job_in(tmp_path, Rule("raise", any_of=bad))
    job.run("--log-dir", "logs")
    assert job.lost == bad
    assert differences(job.output, clean, bad) + unlike_types(job.output, clean) == []
    assert ana_files(job.output) == clean_ana_files(Path(f"{clean}.logs"), without=bad)
    logged = logged_entries(tmp_path / "logs/in_spine_log.csv")
    assert logged == sorted(set(logged) - set(bad))
    assert job.faults.launches <= 3 < len(job.faults.fired)
