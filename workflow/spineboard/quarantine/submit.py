"""Run one stage of a retry as a run of its own: here, or as jobs under a Snakemake profile."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from spineboard import WORKFLOW_DIR
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import Interrupted, SetupError, SpineboardError
from spineboard.node.stop_request import StopRequest
from spineboard.runs.folder import Convictions, Pack, PackedFile, Run, pack_name
from spineboard.runs.queue import WorkQueue
from spineboard.state import lease
from spineboard.worker.job import Job, refusals

# A retry runs a few events of each file, so one job can take many.
FILES_PER_JOB = 200


def _begin(
    run: Run, file_set: FileSet, stage: str, files: list[InputFile], asked: Convictions, size: int
) -> list[str]:
    """Write the run's folder, with packs of this size, and return their names."""
    run.begin(file_set, "mix", retry=asked)
    for number, at in enumerate(range(0, len(files), size), 1):
        packed = [PackedFile(file) for file in files[at : at + size]]
        run.write_pack(Pack(pack_name(stage, f"{number:04}"), stage, packed))
    return run.pack_names()


def here(
    file_set: FileSet, stage: str, files: list[InputFile], asked: Convictions, stop: StopRequest
) -> list[SpineboardError]:
    """Work on one file at a time, since this may be a login node. Return what went wrong."""
    with lease.scratch_folder("spineboard-retry-", Path(tempfile.gettempdir())) as folder:
        run = Run(Path(folder, "run"))
        [pack] = _begin(run, file_set, stage, files, asked, len(files))
        WorkQueue(run)[pack].open()
        try:
            Job(run, pack, stop).work(len(os.sched_getaffinity(0)), most_slots=1)
        except Interrupted as error:
            return [*refusals(run), error]
        return refusals(run)


def under(
    profile: str,
    file_set: FileSet,
    stage: str,
    files: list[InputFile],
    asked: Convictions,
    stop: StopRequest,
) -> list[SpineboardError]:
    """Submit the packs, wait for them, and return what went wrong."""
    size = file_set.stage_of(files[0], stage).settings.files_per_job or FILES_PER_JOB
    run = Run.new()
    _begin(run, file_set, stage, files, asked, size)
    status, logs = _snakemake(run, profile, stop), run.folder / "logs"
    if status and not logs.exists() and not stop.is_set():
        raise SetupError(
            f"Snakemake ran no job under the profile '{profile}'. Its message is above."
        )
    unfinished = f"some {stage} jobs did not finish (see {logs}). The same command continues."
    return refusals(run) + ([Interrupted(unfinished)] if status else [])


def _snakemake(run: Run, profile: str, stop: StopRequest) -> int:
    argv = [sys.executable, "-m", "snakemake", f"--snakefile={WORKFLOW_DIR / 'rules/retry.smk'}"]
    argv += [f"--profile={profile}", "--nolock", "--keep-going", "--config", f"run={run.folder}"]
    # In a session of its own it gets one interrupt, on which it cancels its jobs.
    with subprocess.Popen(argv, stdout=sys.stderr, start_new_session=True) as process:
        while process.poll() is None:
            if stop.wait(0.1):
                process.send_signal(signal.SIGINT)
                break
    return process.returncode
