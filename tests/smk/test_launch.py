"""How Snakemake's command line is read, for the commands that are suggested later."""

import pytest
from snakemake.cli import get_argument_parser

from spineboard.smk import invocation


@pytest.fixture
def typing(monkeypatch, tmp_path):
    (tmp_path / "profiles/site").mkdir(parents=True)
    (tmp_path / "nersc").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PWD", "/")
    return lambda typed: monkeypatch.setattr("sys.argv", ["snakemake", *typed.split()])


@pytest.mark.parametrize(
    ("typed", "flags", "config"),
    [
        ("all --cores all -pF -Rinfer", "--cores all -p", ""),
        ("--cores all all", "--cores all", ""),
        ("--profile=nersc -C only=x mine=1 -k", "--profile nersc -k", "mine=1"),
        ("-j 4 --until convert --config on_change=redo -- all", "-j 4", ""),
        ("--profile tmp -d run7", "--profile /tmp", ""),
        ("--forcea --prof nersc --omit-fr infer", "--profile nersc", ""),
        ("-kj4 --allowed-rules convert -P x", "-k -j 4", ""),
        ("--apptainer-args=--nv", "--apptainer-args=--nv", ""),
        ("--workflow-profile nersc", "--workflow-profile nersc --profile nersc", ""),
        ("--workflow-profile site", "--workflow-profile site --profile profiles/site", ""),
        ("--workflow-profile none", "--workflow-profile none", ""),
    ],
)
def test_what_was_for_one_run_is_not_repeated(typing, typed, flags, config):
    typing(typed)
    read = invocation.read()
    assert (read.flags, read.config) == (flags.split(), config.split())
    assert read.for_one_run == [word for word in ("only=x", "on_change=redo") if word in typed]


@pytest.mark.parametrize("typed", ["-S", "-t", "-D", "-l", "-kn", "--archive a.tar", "--report"])
def test_a_command_that_runs_no_job_is_known(typing, typed):
    typing(typed)
    assert not invocation.means_to_run()


@pytest.mark.parametrize("typed", ["", "--report a.html --report-after-run", "-c 1 --config n=1"])
def test_a_real_run_is_known(typing, typed):
    typing(typed)
    assert invocation.means_to_run()


def test_snakemake_has_every_option_that_is_named():
    assert (
        set(vars(get_argument_parser().parse_args([])))
        >= invocation.FOR_ONE_RUN | invocation.RUNS_NOTHING | invocation.PATHS
    )
