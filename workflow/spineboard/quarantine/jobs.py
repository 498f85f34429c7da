"""Run a retry as jobs under a Snakemake profile: one start of Snakemake for each stage.

So no GPU job is queued for rows that still fail to convert.
"""

import json
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spineboard import WORKFLOW_DIR, config
from spineboard.campaign.layout import Campaign
from spineboard.core import durable, messages
from spineboard.core.errors import FileError, Interrupted, SetupError, SpineboardError, TryAgain
from spineboard.jobs import slots
from spineboard.jobs.job import BAD_NODES
from spineboard.jobs.run import Run
from spineboard.quarantine import retry
from spineboard.quarantine.requests import Request
from spineboard.quarantine.tools import Tools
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
        self.packs: list[list[str]] = self._values["packs"]

    @staticmethod
    def write(folder: Path, stage: str, requests: Sequence[Request], tools: Tools) -> None:
        """Cut the requests into packs."""
        paths, campaign = [str(request.path) for request in requests], tools.campaign
        ours = campaign and stage in campaign.stages and campaign.tool(stage).files_per_job
        size = ours or FILES_PER_JOB
        values = {
            "format": FORMAT,
            "stage": stage,
            "packs": [paths[at : at + size] for at in range(0, len(paths), size)],
            "config": campaign and campaign.config.model_dump(mode="json", exclude_unset=True),
            "folder": campaign and str(campaign.config.folder),
            "changes": tools.changes,
        }
        durable.write_text(folder / _PLAN, json.dumps(values))

    def tools(self) -> Tools:
        """Return the settings as they were when the retry began."""
        values, campaign = self._values, None
        if values["config"]:
            path = Path(values["folder"], "config.yaml")
            campaign = Campaign(config.parse(values["config"], path))
        return Tools(campaign, values["changes"])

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


def run(
    requests: Sequence[Request], tools: Tools, profile: str, stop: threading.Event
) -> list[SpineboardError]:
    """Submit the requests, wait for them, and return what went wrong."""
    for request in requests:
        request.save()
    errors: list[SpineboardError] = []
    for stage in retry.STAGES:
        chosen = [request for request in requests if retry.has_work(request, stage)]
        if not chosen or stop.is_set():
            continue
        folder = Run.new().folder
        Plan.write(folder, stage, chosen, tools)
        status = _snakemake(folder, profile, stop)
        for receipt in Plan(folder).receipts:
            with suppress(FileNotFoundError):
                found = json.loads(Path(receipt).read_bytes())
                errors += [_ERRORS[exit_status](message) for exit_status, message in found]
        if status and not (folder / "logs").exists() and not stop.is_set():
            why = f"Snakemake ran no job under the profile '{profile}'. Its message is above."
            return [*errors, SetupError(why)]
        if status:
            why = f"some {stage} jobs did not finish (see {folder / 'logs'})"
            errors.append(Interrupted(f"{why}. The same command continues."))
    return errors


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
    tools, stop, stage = plan.tools(), stop_on_signals(), plan.stage
    requests = list(filter(None, (Request.load(Path(path)) for path in plan.packs[pack])))
    parallel = tools.campaign.tool(stage).parallel if tools.campaign else None
    gpus = slots.visible_gpus() if stage == "infer" else []
    chosen = slots.choose(gpus, cpus, parallel, max(1, len(requests)))
    slots.share_threads(len(chosen))

    def fill(slot: int) -> list[SpineboardError]:
        runner = retry.Runner(replace(tools, gpu=chosen[slot]), stop)
        runner.run(requests[slot :: len(chosen)], stage)
        return runner.errors

    with ThreadPoolExecutor(len(chosen)) as pool:
        errors = [error for found in pool.map(fill, range(len(chosen))) for error in found]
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
