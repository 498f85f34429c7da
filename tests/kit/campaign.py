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
from unittest import mock

import h5py
import yaml

from kit.agreement import agreed
from kit.faults import ONE_THREAD
from spineboard.campaign.layout import CampaignLayout
from spineboard.commands import init
from spineboard.core import messages
from spineboard.core.errors import TryAgain
from spineboard.node.stop_request import StopRequest
from spineboard.runs.folder import ADOPT, Pack, PackedFile, Run, pack_name
from spineboard.runs.queue import WorkQueue
from spineboard.scheduler.controller import Controller, Engine
from spineboard.worker import entry_points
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
    """Do a run in this process, with a pack for each stage, and return the lines that it printed.

    The controller, the queue and the jobs are the product's. This only stands in for Snakemake.
    """
    campaign, log = load(folder), folder / "run_here.log"
    log.write_text("")
    run, one_pack = Run(folder / Run.new().folder), {"files_per_job": 10**6}
    controller = Controller(campaign, run, on_change or campaign.config.on_change, retry_failed)
    with mock.patch.dict(os.environ, env or ONE_THREAD), messages.shown(log):
        engine = Engine(resources=dict.fromkeys(campaign.stages, one_pack))
        work = controller.find_work()
        controller.refuse_if_only_stale(work)
        plan = controller.make_plan(work, engine)
        controller.begin()
        if ADOPT in plan.jobs:
            entry_points.adopt(run)
        for stage in stages or campaign.stages:
            for pack in plan.packs_of(stage):
                with contextlib.suppress(TryAgain):
                    entry_points.work_on_pack(run, pack, cpus, StopRequest())
    if agree:
        agreed(folder)
    return log.read_text().splitlines()


def begin(folder, **settings):
    """Return a run with no packs yet, for a test that makes its own jobs."""
    run = Run(folder / Run.new().folder)
    run.begin(load(folder), "stop", **settings)
    run.write_list(ADOPT, [])
    return run


def add_pack(run, stage, names=None):
    """Return the name of the run's pack of these files, by default all. It is made once."""
    files = [file for file in run.campaign.files() if names is None or file.name in names]
    packs = run.pack_names(stage)
    for name in packs:
        if [packed.file for packed in run.pack(name).files] == files:
            return name
    name = pack_name(stage, f"{len(packs) + 1:04}")
    run.write_pack(Pack(name, stage, list(map(PackedFile, files))))
    return name


def job(run, stage, names=None, stop=None):
    """Return one more submission of the job of these files."""
    pack = add_pack(run, stage, names)
    WorkQueue(run)[pack].open()
    run.count_submission(pack)
    return Job(run, pack, stop or StopRequest())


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
