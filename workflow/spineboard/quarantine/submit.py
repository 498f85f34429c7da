"""Run one stage of a retry as a run of its own: here, or as jobs under a Snakemake profile."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from spineboard import WORKFLOW_DIR
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import Interrupted, SetupError, SpineboardError
from spineboard.runs.folder import Asked, Manifest, Run, pack_name
from spineboard.worker.job import Job, refusals

# A retry runs a few events of each file, so one job can take many.
FILES_PER_JOB = 200


def here(
    subject: FileSet, stage: str, files: list[InputFile], asked: Asked, stop: threading.Event
) -> list[SpineboardError]:
    """Work on one file at a time, since this may be a login node. Return what went wrong."""
    with tempfile.TemporaryDirectory(prefix="spineboard-retry-") as folder:
        run = Run(Path(folder, "run"))
        run.begin(subject, "mix", {}, asked)
        try:
            Job(run, stage, Manifest(files), stop).work(len(os.sched_getaffinity(0)), most_slots=1)
        except Interrupted as error:
            return [*refusals(run), error]
        return refusals(run)


def under(
    profile: str,
    subject: FileSet,
    stage: str,
    files: list[InputFile],
    asked: Asked,
    stop: threading.Event,
) -> list[SpineboardError]:
    """Submit the packs, wait for them, and return what went wrong."""
    size = subject.stage_of(files[0], stage).settings.files_per_job or FILES_PER_JOB
    run = Run.new()
    run.begin(subject, "mix", {stage: size}, asked)
    for number, at in enumerate(range(0, len(files), size), 1):
        run.write_manifest(pack_name(stage, f"{number:04}"), Manifest(files[at : at + size]))
    status, logs = _snakemake(run, profile, stop), run.folder / "logs"
    if status and not logs.exists() and not stop.is_set():
        raise SetupError(
            f"Snakemake ran no job under the profile '{profile}'. Its message is above."
        )
    unfinished = f"some {stage} jobs did not finish (see {logs}). The same command continues."
    return refusals(run) + ([Interrupted(unfinished)] if status else [])


def _snakemake(run: Run, profile: str, stop: threading.Event) -> int:
    argv = [sys.executable, "-m", "snakemake", f"--snakefile={WORKFLOW_DIR / 'rules/retry.smk'}"]
    argv += [f"--profile={profile}", "--nolock", "--keep-going", "--config", f"run={run.folder}"]
    # In a session of its own it gets one interrupt, on which it cancels its jobs.
    with subprocess.Popen(argv, stdout=sys.stderr, start_new_session=True) as process:
        while process.poll() is None:
            if stop.wait(0.1):
                process.send_signal(signal.SIGINT)
                break
    return process.returncode
