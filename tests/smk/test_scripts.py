"""The text that is handed to Slurm: a job's script, and the controller's scrontab."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from spineboard import cli
from spineboard.smk import job_script


@pytest.mark.parametrize(
    ("resources", "seconds"),
    [
        ({}, None),
        ({"runtime": 240}, 14400),
        ({"runtime": 240, "slurm_extra": "--time-min=90"}, 5400),
        ({"runtime": 240, "slurm_extra": "--time-min 1:30:05"}, 5405),
        ({"runtime": 2880, "slurm_extra": "--time-min='1-2'"}, 93600),
    ],
)
def test_a_job_counts_on_the_least_time_that_it_can_be_given(resources, seconds):
    assert job_script.least_seconds(resources) == seconds


def scrontab(folder):
    assert cli.main(["init", str(folder)]) == 0
    return (folder / "nersc/scrontab").read_text()


def test_the_scrontab_starts_this_environment_s_snakemake_in_its_campaign(tmp_path):
    folder = tmp_path / "it's run 7"
    command = scrontab(folder).splitlines()[-1].removeprefix("0 * * * * ")
    probe = command.replace("snakemake --profile nersc", "sh -c 'pwd; command -v snakemake'")
    shown = subprocess.check_output(["sh", "-c", probe], env={"PATH": os.defpath}, text=True)
    assert shown.splitlines() == [str(folder), f"{sys.prefix}/bin/snakemake"]


@pytest.mark.needs_slurm
def test_two_campaigns_controllers_have_names_of_their_own(tmp_path):
    """The local Slurm has no scrontab, so sbatch reads the line, as it does by the same rules."""
    for folder in (tmp_path / "a/run 7", tmp_path / "b/run 7"):
        [flag] = re.findall(r"#SCRON (--job-name.*)", scrontab(folder))
        sbatch = shlex.split("sbatch --parsable --hold -A dune -q shared -o /dev/null")
        job = subprocess.check_output(sbatch, input=f"#!/bin/sh\n#SBATCH {flag}\n", text=True)
        name = subprocess.check_output(["squeue", "-ho", "%j", "-j", job.strip()], text=True)
        subprocess.run(["scancel", job.strip()], check=True)
        assert name == f"spineboard:{folder}\n"
