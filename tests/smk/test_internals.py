"""Each use of what Snakemake and its Slurm executor do not promise, tried on the real ones.

Run these before raising the cap on either.
"""

import json
import re
import shlex
import subprocess
import threading
from pathlib import Path

import pytest
import snakemake
from snakemake.scheduling.job_scheduler import JobScheduler

from kit import campaign as kit
from spineboard.smk import internals, invocation

HEAD = """\
import json, pathlib
from spineboard.smk import internals

ours = internals.Workflow(workflow)

def note(**facts):
    with open("facts", "a") as stream:
        print(json.dumps(facts, default=str), file=stream)

"""


def run(folder, rules, *flags, status=0):
    """Run a Snakefile, and return what it printed and what it noted."""
    (folder / "Snakefile").write_text(HEAD + rules)
    (folder / "facts").write_text("")
    said, facts = kit.snakemake(folder, "-c2", *flags, status=status, agree=False), {}
    for line in (folder / "facts").read_text().splitlines():
        facts |= json.loads(line)
    return said, facts


SETTINGS = """\
def look(_):
    names = [name for name, value in vars(type(ours)).items() if isinstance(value, property)]
    note(**{name: getattr(ours, name) for name in names}, until=list(ours.graph.until))
    note(asked=sorted(ours.targets), targets=[ours.is_target("out"), ours.is_target("other")])
    return []

ours.wrap_execution(lambda execute: (note(before=1), execute(), note(after=ours.has_started_jobs)))

rule make:
    input: look
    output: "out"
    shell: "touch out"
"""


def test_the_settings_of_a_real_run_are_read_and_its_end_is_seen(tmp_path):
    (tmp_path / "more.yaml").write_text("b: 1")
    flags = "out --retries 3 --no-hooks --until make --configfile more.yaml --config run=007"
    _, facts = run(tmp_path, SETTINGS, *flags.split())
    expected = {"is_controller": True, "executor": "local", "is_dry_run": False, "is_real": True}
    expected |= {"is_local": True, "cores": 2, "retries": 3, "runs_hooks": False}
    expected |= {"given_config": {"run": 7}, "typed_config": ["run=007"], "until": ["make"]}
    expected |= {"asked": ["out"]}
    expected |= {"targets": [True, False], "before": 1, "has_started_jobs": False, "after": True}
    assert {name: facts[name] for name in expected} == expected
    assert [Path(path).name for path in facts["given_config_files"]] == ["more.yaml"]
    assert {Path(path).name for path in facts["sources"]} == {"Snakefile", "more.yaml"}


def test_a_dry_run_has_an_executor_of_its_own(tmp_path):
    _, facts = run(tmp_path, SETTINGS, "-n", "--executor", "spineboard", "-j1")
    assert (facts["is_dry_run"], facts["is_real"], facts["executor"]) == (True, False, "dryrun")


def test_resources_can_be_replaced_after_a_rule_has_read_them(tmp_path):
    rules = """\
rule first:
    output: "first"

ours.replace_resources({"second": ours.rule_resources["first"]}, ours.rule_resources["third"])

rule second:
    output: "second"
    shell: "echo {resources.own} {resources.default} >second"
"""
    flags = "--default-resources default=1 --set-resources first:own=5 third:default=6"
    run(tmp_path, rules, "second", *flags.split())
    assert (tmp_path / "second").read_text() == "5 6\n"


def test_a_file_can_be_forced_while_the_graph_is_built(tmp_path):
    rules = """\
rule all:
    input: lambda _: ours.force("old") or "old"

rule make:
    output: "old"
    shell: "echo new >old"
"""
    (tmp_path / "old").touch()
    run(tmp_path, rules)
    assert (tmp_path / "old").read_text() == "new\n"


def test_the_jobs_that_wait_for_a_checkpoint_can_be_forced(tmp_path):
    rules = """\
def after_the_check(_):
    checkpoints.check.get()
    if "checked" not in seen:
        seen.add("checked")
        ours.force_jobs_after("checked")
        note(forced=sorted(workflow.dag.forcefiles))
    return []

seen = set()

rule sum:
    input: after_the_check
    output: "sum"
    shell: "touch sum"

checkpoint check:
    output: "checked"
    shell: "touch checked"
"""
    assert run(tmp_path, rules)[1] == {"forced": ["sum"]}


def test_an_error_is_printed_without_the_frame_that_caught_it(tmp_path):
    rules = """\
def catch(execute):
    try:
        execute()
    except Exception as error:
        ours.print_error(error)
        raise SystemExit(7)

ours.wrap_execution(catch)

rule all:
    input: "absent"
"""
    said, _ = run(tmp_path, rules, status=7)
    assert "Missing input files for rule all" in said and "catch" not in said


@pytest.mark.needs_slurm
def test_a_job_s_resources_become_slurm_s_flags(tmp_path):
    """The executor is the real one, stopped before it submits."""
    rules = """\
from spineboard.smk.executor import Executor

def describe(self, job):
    logs, avoided = pathlib.Path("/50%"), {"bad"} | internals.excluded_nodes(self)
    sbatch = [internals.sbatch_command(self, job, "name", logs, n, avoided) for n in (1, 3)]
    note(sbatch=sbatch, srun=internals.srun_command(job), wildcards=internals.wildcard_text(job))
    internals.forbid_retries(job)
    self.report_job_error(SubmittedJobInfo(job))

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
Executor.run_job = describe

rule make:
    output: "{pack}.out"
    resources: slurm_account="dune", gpu=4, cpus_per_task=8, runtime=5
    shell: "true"
"""
    flags = "7.out --executor spineboard -j1 --retries 2"
    _, facts = run(tmp_path, rules, *flags.split(), status=1)
    one, three = (set(shlex.split(command)) for command in facts["sbatch"])
    assert {"dune", "--exclude=bad", "/50%%/%j.log", "--gpus=4"} <= one and "-p" not in one
    assert {"--nodes=3", "--gpus-per-node=4", "--no-kill"} <= three and "--nodes=1" not in three
    assert "--cpus-per-task=8" in facts["srun"] and facts["wildcards"] == "7"
    assert len((tmp_path / "facts").read_text().splitlines()) == 1, "it was tried again"


def test_only_the_scheduler_s_timers_are_cancelled():
    users = threading.Timer(60, print)
    users.start()
    before = set(threading.enumerate())
    JobScheduler._schedule_reevalutation(None, 60)
    [schedulers] = set(threading.enumerate()) - before
    try:
        internals.cancel_wake_ups()
        assert schedulers.finished.is_set()
        assert not users.finished.is_set()
    finally:
        users.cancel()
        schedulers.cancel()


def test_every_option_that_we_name_is_one_of_snakemake_s():
    names = {option.dest for option in internals.command_line_options()}
    assert names >= invocation.PATHS | invocation.FOR_ONE_RUN | invocation.RUNS_NOTHING


def test_a_profile_s_settings_are_told_from_the_command_line_s(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (profile := tmp_path / "profile.yaml").write_text("executor: slurm\nretries: 2\n")
    settings = internals.profile_settings(["--profile", str(tmp_path), "--retries", "1"])
    assert list(settings) == [(profile, "executor", "slurm")]


@pytest.mark.parametrize("path", ["a b", "it's $HOME", "a'b\"`c`", "back\\slash", "line\nbreak"])
def test_a_path_that_snakemake_quoted_reaches_the_job_unchanged(path):
    command = internals.quote_for_the_shell(f"printf %s {path!r}")
    assert subprocess.check_output(["sh", "-c", command], text=True) == path


def test_snakemake_is_capped_at_the_minor_release_that_these_tests_run():
    major, minor = map(int, snakemake.__version__.split(".")[:2])
    pyproject = Path(__file__).parents[2] / "pyproject.toml"
    [cap] = re.findall(r'"snakemake\[.*,<(.*)"', pyproject.read_text())
    assert cap == f"{major}.{minor + 1}"
