"""Run a few events through every stage, away from the campaign's outputs and state."""

import contextlib
import shlex
import shutil
import tempfile
from pathlib import Path

from spineboard.campaign.layout import Campaign
from spineboard.core import task, words
from spineboard.core.errors import FileError
from spineboard.formats import events
from spineboard.stage.run import run_tool
from spineboard.stages.flow2supera.plain_path import plain_path
from spineboard.stages.spine.stage import SpineStage
from spineboard.store import summary
from spineboard.supervisor.files import Supervisor


def _convert(campaign: Campaign, source: Path, rows: int, scratch: Path) -> Path:
    stage, tool = campaign.stage("convert"), campaign.config.flow2supera
    assert tool is not None
    output, log = scratch / "trial.LARCV.root", scratch / "convert.log"
    with plain_path(scratch) as plain:
        command = [*shlex.split(tool.command), "-o", str(plain / output.name)]
        command += ["-c", str(stage.config_path or tool.config), "-n", str(rows), str(source)]
        mounts = [scratch, plain.parent, source.parent, source.resolve().parent]
        ran = run_tool(tool, command, stage.base, stage.recovery.startup_seconds, mounts=mounts)
    log.write_text(ran.text, encoding="utf-8")
    # flow2supera may crash as it exits, after good work.
    with contextlib.suppress(FileError):
        if events.count(output):
            return output
    why = ran.why if ran.status != 0 else "it dropped them all"
    raise FileError(
        f"flow2supera converted none of the first {words.count(rows, 'row')} of {source} ({why}). "
        f"Read {log}, or try another number of rows."
    )


def try_events(campaign: Campaign, source: Path, number: int) -> None:
    """Raise unless the file's first events get through. The scratch folder stays if they do not."""
    # Every container can see this place, and it is on the file system that the jobs will use.
    campaign.state_root.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="trial-", dir=campaign.state_root))
    number, spine = min(number, events.count(source)), campaign.config.spine
    print(f"Trying the first {words.count(number, 'event')} of {source}")
    if "convert" in campaign.stages:
        source = _convert(campaign, source, number, scratch)
        print(f"convert: {words.count(events.count(source), 'event')} written")
    else:
        spine = spine.model_copy(update={"args": [*spine.args, "-n", str(number)]})
    trial = task.standalone("infer", source, scratch / "trial.hdf5", scratch, scratch)
    stage = SpineStage(spine, campaign.config.folder, scratch)
    try:
        with Supervisor(stage, campaign.options(campaign=False)) as supervisor:
            result = supervisor.run(trial)
    finally:
        # Readers of the campaign's state would take it for one of the campaign's files.
        (trial.state / summary.NAME).unlink(missing_ok=True)
    lost = [f"entry {event['entry']} ({event['headline']})" for event in result["quarantined"]]
    quarantined = f"; a run would quarantine {', '.join(lost)}" * bool(lost)
    print(f"infer: {words.count(result['written'], 'event')} written{quarantined}")
    shutil.rmtree(scratch)
