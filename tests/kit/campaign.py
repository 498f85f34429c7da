"""Make a campaign of stand-in files, and run it through Snakemake or in this process.

    folder = make(tmp_path, {"a": "TTTT", "night/b": "TTPT"}, spine={"files_per_job": 2})
    snakemake(folder, env=faults.env)  # or, with no Snakemake and one warm SPINE: run_here(folder)

The letters are those of `spineboard_demo.flow_file`.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from unittest import mock

import h5py
import yaml

from kit.agreement import agreed
from kit.faults import ONE_THREAD
from spineboard.campaign import on_change as consent
from spineboard.campaign import repair
from spineboard.campaign.layout import CampaignLayout
from spineboard.commands import init
from spineboard.core import messages
from spineboard.core.errors import TryAgain
from spineboard.runs.folder import Manifest, Run
from spineboard.worker.job import Job
from spineboard_demo import campaign as demo
from spineboard_demo import larcv_file
from spineboard_demo.flow_file import write_flow


def _merge(values, changes):
    for key, value in changes.items():
        if value is None:
            values.pop(key, None)
        else:
            values[key] = values.get(key, {}) | value if isinstance(value, dict) else value
    return values


def add_inputs(folder, patterns):
    """Write `flow/NAME.FLOW.hdf5` for each name and pattern."""
    for seed, (name, pattern) in enumerate(patterns.items()):
        write_flow(folder / "flow" / f"{name}.FLOW.hdf5", pattern, seed=seed)


def make(folder, patterns, **changes):
    """Make what `init --demo` makes, with these inputs. A change of None removes the key."""
    folder.mkdir(parents=True, exist_ok=True)
    init.make(folder, _merge(demo.write(folder, files=0), changes))
    add_inputs(folder, patterns)
    return folder


def edit(folder, **changes):
    """Change keys of config.yaml. A block's other keys stay."""
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(_merge(yaml.safe_load(path.read_text()), changes)))


def load(folder):
    return CampaignLayout.load(folder / "config.yaml")


def start_snakemake(folder, *args, env=None, **options):
    """Return the running process."""
    env = env or os.environ | ONE_THREAD
    command = [sys.executable, "-m", "snakemake", *map(str, args)]
    return subprocess.Popen(command, cwd=folder, env=env, text=True, **options)


def snakemake(folder, *args, env=None, status=0, agree=True):
    """Run to the end, check the exit status and the account, and return all that was printed."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with start_snakemake(folder, *args, env=env, **pipes) as process:
        text = process.communicate()[0]
    assert process.returncode == status, text
    if agree and status < 2 and "-n" not in args and "--dry-run" not in args:
        agreed(folder)
    return text


def run_here(folder, env=None, stages=None, on_change=None, retry_failed=False, agree=True, cpus=1):
    """Do what a run with one pack per stage does, and return the lines that it printed."""
    campaign, log = load(folder), folder / "run_here.log"
    log.write_text("")
    with mock.patch.dict(os.environ, env or ONE_THREAD), messages.shown(log):
        left = consent.plan(campaign, on_change or campaign.config.on_change, retry_failed)
        consent.begin(campaign, left)
        run = Run(folder / Run.new().folder)
        run.begin(campaign, left.on_change, {}, retry_failed=retry_failed)
        repair.look_after(campaign, left.to_adopt + left.to_describe)
        for stage in stages or campaign.stages:
            manifest = Manifest(left.work[stage], left.failed_before[stage])
            with contextlib.suppress(TryAgain):
                Job(run, stage, manifest, threading.Event()).work(cpus)
    if agree:
        agreed(folder)
    return log.read_text().splitlines()


def disown(folder):
    """Leave the products as the bare tools write them: no state, no sidecar and no record."""
    shutil.rmtree(folder / "results/tmp")
    for path in folder.glob("results/**/*.json"):
        path.unlink()
    for path in folder.glob("results/**/*.root"):
        larcv_file.write(path, *larcv_file.read(path))
    for path in folder.glob("results/**/*.hdf5"):
        with h5py.File(path, "r+") as file:
            del file["info"].attrs["spineboard"]
