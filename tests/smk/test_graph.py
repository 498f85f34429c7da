"""The job graph that Snakemake resolves. No job runs, so products and state are made by hand."""

import re
import shutil

import pytest

from kit import campaign as kit
from kit.cluster import OnSlurm
from kit.graph import counts, plan
from spineboard import SNAKEFILE, WORKFLOW_DIR
from spineboard.campaign import adoption

pytestmark = pytest.mark.slow


def jobs(folder, *args):
    return counts(plan(folder, *args))


def empty_inputs(folder, count):
    (folder / "flow").mkdir(exist_ok=True)
    for number in range(count):
        (folder / "flow" / f"run.{number:07}.FLOW.hdf5").touch()
    return folder


def test_each_file_gets_a_job_per_stage_and_a_dry_run_writes_nothing(tmp_path):
    folder = empty_inputs(kit.make(tmp_path, {}), 3)
    graph = plan(folder)
    assert counts(graph) == {"convert": 3, "infer": 3, "close": 1, "campaign": 1}
    for job in graph:
        assert all(path.startswith(".snakemake/") for path in job["output"])
        if job["rule"] == "infer":
            assert job["needs"] == [f"convert-{job['wildcards']['pack']}"]
            assert (WORKFLOW_DIR / "envs/spine-cpu.yaml").samefile(job["conda"])
        else:
            assert job["conda"] is None
    assert not (folder / "results").exists()
    assert list(folder.glob(".snakemake/spineboard*")) == []


def test_without_flow2supera_there_is_no_convert_job(tmp_path):
    folder = kit.make(tmp_path, {}, flow2supera=None, inputs="*.root")
    (folder / "a.LARCV.root").touch()
    assert jobs(folder) == {"infer": 1, "close": 1, "campaign": 1}


def test_nersc_packs_a_production_into_tens_of_jobs_in_a_clone_too(tmp_path):
    folder = empty_inputs(kit.make(tmp_path / "made", {}), 6400)
    clone = tmp_path / "clone"
    for name in ("rules", "profiles", "envs"):
        shutil.copytree(WORKFLOW_DIR / name, clone / name)
    for path in (SNAKEFILE, WORKFLOW_DIR / "nersc", folder / "config.yaml"):
        shutil.copy(path, clone, follow_symlinks=False)
    (clone / "flow").symlink_to(folder / "flow")
    assert jobs(clone, "--profile", "nersc") == {"convert": 13, "infer": 25, "close": 1, "all": 1}


def test_only_what_is_left_is_packed_and_the_config_outranks_the_profile(tmp_path):
    folder = kit.make(tmp_path, dict.fromkeys("abcde", "TT"), spine={"files_per_job": 2})
    kit.run_here(folder, stages=["convert"])
    (folder / "results/a.LARCV.root").unlink()
    found = jobs(folder, "--profile", "nersc")
    assert found == {"convert": 1, "infer": 3, "close": 1, "campaign": 1}


def test_products_follow_templates_and_nothing_is_converted_for_an_existing_output(tmp_path):
    template = {"output": "SPINE/{sub}/reco.{index}.hdf5"}
    folder = empty_inputs(kit.make(tmp_path, {}, spine=template), 2)
    (folder / "results/SPINE/0000000").mkdir(parents=True)
    (folder / "results/SPINE/0000000/reco.0000001.hdf5").touch()
    expected = {"convert": 1, "infer": 1, "adopt": 1, "close": 1, "campaign": 1}
    assert jobs(folder) == expected
    # A refused output is looked at again only when that is asked for, and never made again.
    campaign = kit.load(folder)
    adoption.adopt(campaign, campaign.files()[1])
    assert jobs(folder, "--config", "retry_failed=true") == expected
    del expected["adopt"]
    assert jobs(folder, "--forceall") == expected


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"spine": {"comand": "spine"}}, "Did you mean 'command'?"),
        ({"spine": {"files_per_job": "auto"}}, "leave the key out"),
        ({"inputs": "flow/*.h5"}, "no file matches"),
    ],
)
def test_a_bad_config_stops_snakemake_with_one_plain_message(tmp_path, changes, said):
    kit.edit(kit.make(tmp_path, {}), **changes)
    text = kit.snakemake(tmp_path, status=2)
    assert said in text and "Traceback" not in text


@pytest.mark.parametrize("value", ["auto", "'0'", 0, "true", ""])
def test_a_number_of_nodes_that_is_none_is_refused(tmp_path, value):
    folder = empty_inputs(kit.make(tmp_path, {}), 1)
    OnSlurm(folder, log=None).set(gpu_nodes=value)
    text = kit.snakemake(folder, "--profile", "nersc", "--dry-run", status=2)
    assert "`gpu_nodes`" in text and "Traceback" not in text


def test_a_mistyped_key_is_refused_and_the_keys_of_the_user_s_rules_pass(tmp_path):
    folder = empty_inputs(kit.make(tmp_path, {}), 1)
    text = kit.snakemake(folder, "--config", "on_chnage=redo", status=2)
    assert "Did you mean 'on_change'?" in text and "Traceback" not in text
    with (folder / "Snakefile").open("a") as snakefile:
        snakefile.write('mine = config["input"]\n')
    text = kit.snakemake(folder, "-n", "--config", "input=a", "colour=red", "retry_failed=true")
    assert re.findall(r"--config: '(\w+)' is no key", text) == ["colour"]


def test_a_dry_run_for_nersc_is_quiet(tmp_path):
    folder = empty_inputs(kit.make(tmp_path, {}), 1)
    assert "warning" not in kit.snakemake(folder, "--profile", "nersc", "--dry-run").lower()


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_a_profile_for_the_official_executor_is_refused_with_the_lines_to_change(tmp_path, flags):
    folder = empty_inputs(kit.make(tmp_path, {}), 1)
    profile = folder / "nersc/profile.yaml"
    text = profile.read_text().replace("executor: spineboard", "executor: slurm")
    profile.write_text(f"{text}slurm-logdir: logs\n")
    line = text.splitlines().index("executor: slurm") + 1
    said = kit.snakemake(folder, "--profile", "nersc", *flags, status=2)
    assert f"`executor: slurm` to `executor: spineboard` on line {line} of" in said
    assert "`slurm-logdir` to `spineboard-logdir`" in said and "Traceback" not in said


def test_the_line_to_change_is_found_in_a_profile_that_windows_saved(tmp_path):
    folder = empty_inputs(kit.make(tmp_path, {}), 1)
    (folder / "nersc/profile.yaml").write_bytes(b"\xef\xbb\xbfexecutor: slurm\r\njobs: 1\r\n")
    assert "on line 1 of" in kit.snakemake(folder, "--profile", "nersc", "-n", status=2)


def test_a_flag_of_the_official_executor_is_refused_and_not_ignored(tmp_path):
    folder = empty_inputs(kit.make(tmp_path, {}), 1)
    said = kit.snakemake(folder, "--profile", "nersc", "-n", "--slurm-logdir", "logs", status=2)
    assert "`--slurm-logdir` to `--spineboard-logdir`" in said


def test_a_large_campaign_on_this_machine_runs_in_packs(tmp_path):
    folder = empty_inputs(kit.make(tmp_path, {}), 1001)
    assert jobs(folder) == {"convert": 11, "infer": 11, "close": 1, "campaign": 1}


def test_a_quoted_number_in_the_profile_is_that_number(tmp_path):
    folder = empty_inputs(kit.make(tmp_path, {}), 6400)
    profile = folder / "nersc/profile.yaml"
    text, count = re.subn(r"(?m)^(  [cg]pu_\w+): (\d+)$", r'\1: "\2"', profile.read_text())
    text = text.replace("cpu_files_per_job: auto", 'cpu_files_per_job: "3200"')
    profile.write_text(re.sub(r"cpus_per_task: .*128'", 'cpus_per_task: "128"', text))
    found = jobs(folder, "--profile", "nersc")
    assert (count, found["convert"], found["infer"]) == (4, 2, 25)
