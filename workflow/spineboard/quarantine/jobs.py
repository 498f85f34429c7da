"""Run a retry as jobs under a Snakemake profile: one start of Snakemake for each stage.

So no GPU job is queued for rows that still fail to convert.
"""

import json
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from spineboard import WORKFLOW_DIR
from spineboard.campaign import portable
from spineboard.campaign.inputs import File
from spineboard.campaign.subject import Subject
from spineboard.core import durable, messages
from spineboard.core.errors import FileError, Interrupted, SetupError, SpineboardError, TryAgain
from spineboard.jobs import slots
from spineboard.jobs.job import BAD_NODES
from spineboard.jobs.run import Run
from spineboard.quarantine import retry
from spineboard.stages import STAGES
from spineboard.store import stored
from spineboard.supervisor.stopping import stop_on_signals

FORMAT = 1
# A retry runs a few events of each file, so one job can take many.
FILES_PER_JOB = 200
_PLAN = "retry.json"
_ERRORS = {kind.exit_status: kind for kind in (SetupError, FileError)}


class Plan:
    """One stage's packs and settings, fixed in a run's folder before any job starts."""

    def __init__(self, folder: str | Path) -> None:
        self.run = Run(Path(folder))
        self._values = json.loads((self.run.folder / _PLAN).read_bytes())
        self.stage: str = self._values["stage"]
        self.packs = [list(map(File._make, pack)) for pack in self._values["packs"]]
        self.subject = portable.unpack(self._values["subject"])
        self.asked = list(map(tuple, self._values["asked"]))

    @staticmethod
    def write(folder: Path, subject: Subject, stage: str, files: list[File], asked: object) -> None:
        """Cut the files into packs."""
        place = next(p for p in subject.places(files[0]) if p.stage == stage)
        size = subject.stage_for(place).settings.files_per_job or FILES_PER_JOB
        packs = [files[at : at + size] for at in range(0, len(files), size)]
        values = {"stage": stage, "packs": packs, "subject": portable.pack(subject), "asked": asked}
        stored.save(folder / _PLAN, values)

    def receipt(self, name: str) -> str:
        """Return the file in which a job leaves the errors that another submission cannot mend."""
        return f"{self.run.folder}/receipts/{name}"

    @property
    def receipts(self) -> list[str]:
        """Every pack's receipt."""
        return [self.receipt(f"{self.stage}-{pack}") for pack in range(len(self.packs))]


class RetryWiring(Plan):
    """What rules/retry.smk asks for."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.job = shlex.join([sys.executable, "-u", "-m", __name__, folder])

    def log(self, name: str) -> str:
        """Return a job's log. The tools' own logs are in the state."""
        return f"{self.run.folder}/logs/{name}.log"


def engine(profile: str, stop: threading.Event) -> retry.Engine:
    """Return the engine that submits jobs and waits for them."""

    def run(
        subject: Subject, stage: str, files: list[File], asked: object
    ) -> list[SpineboardError]:
        errors: list[SpineboardError] = []
        folder = Run.new().folder
        Plan.write(folder, subject, stage, files, asked)
        status = _snakemake(folder, profile, stop)
        for receipt in Plan(folder).receipts:
            with suppress(FileNotFoundError):
                found = json.loads(Path(receipt).read_bytes())
                errors += [_ERRORS[exit_status](message) for exit_status, message in found]
        if status and not (folder / "logs").exists() and not stop.is_set():
            raise SetupError(
                f"Snakemake ran no job under the profile '{profile}'. Its message is above."
            )
        if status:
            why = f"some {stage} jobs did not finish (see {folder / 'logs'})"
            errors.append(Interrupted(f"{why}. The same command continues."))
        return errors

    return run


def _snakemake(folder: Path, profile: str, stop: threading.Event) -> int:
    argv = [sys.executable, "-m", "snakemake", f"--snakefile={WORKFLOW_DIR / 'rules/retry.smk'}"]
    argv += [f"--profile={profile}", "--nolock", "--keep-going", "--config", f"run={folder}"]
    # In a session of its own it gets one interrupt, on which it cancels its jobs.
    with subprocess.Popen(argv, stdout=sys.stderr, start_new_session=True) as process:
        while process.poll() is None:
            if stop.wait(0.1):
                process.send_signal(signal.SIGINT)
                break
    return process.returncode


def _work(plan: Plan, pack: int, cpus: int) -> int:
    """Do one job, with a slot for each GPU, and return its exit status."""
    stop = stop_on_signals()
    gpus = slots.visible_gpus() if STAGES[plan.stage].wants_gpu else []
    errors = retry.here(stop, next(iter(gpus), None))(
        plan.subject, plan.stage, plan.packs[pack], plan.asked
    )
    for error in errors:
        print(error)
        if error.stopped["blame"] == "node":
            plan.run.note(BAD_NODES, error.stopped["node"])
    if stop.is_set() or any(isinstance(error, TryAgain) for error in errors):
        return TryAgain.exit_status
    final = [(error.exit_status, str(error)) for error in errors]
    durable.write_text(Path(plan.receipts[pack]), json.dumps(final))
    return 0


if __name__ == "__main__":
    with messages.shown():
        sys.exit(_work(Plan(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
