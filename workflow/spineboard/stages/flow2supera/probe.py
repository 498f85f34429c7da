"""What `check` asks of flow2supera and hadd."""

import contextlib
import re
import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.core import formatting
from spineboard.core.errors import FileError, SetupError
from spineboard.core.textfile import read_yaml
from spineboard.formats import larcv, truth
from spineboard.process.run import blamed, run_tool
from spineboard.stage.probe import Probe
from spineboard.stages.flow2supera import command_line, hadd
from spineboard.stages.flow2supera.markers import END

if TYPE_CHECKING:
    from spineboard.stages.flow2supera.stage import Flow2superaStage

_SIMULATION_KEYWORDS = ("2x2", "2x2_mpvmpr", "fsd_sim", "ndlar_beam", "ndlar_mpvmpr")


def _needs_truth(stage: "Flow2superaStage") -> bool:
    if (path := stage.config_path) is None:
        return stage.settings.config in _SIMULATION_KEYWORDS
    try:
        return bool(read_yaml(path)["Flow2Supera"]["DataType"][0] == "sim")
    except (LookupError, TypeError, SetupError):
        return False


def _fault_at_start(stage: "Flow2superaStage") -> str | None:
    """With no input to give, see that its imports work."""
    tool = stage.settings
    command = [*shlex.split(tool.command), "--help"]
    ran = run_tool(tool, command, stage.base, stage.recovery.startup_seconds)
    # Not by its status: some builds crash whenever they exit.
    if "--config" in ran.text:
        return None
    return f"`{tool.command}` does not start ({ran.why}). Mend its set-up."


def _fault_on_input(stage: "Flow2superaStage", sample: Path, scratch: Path) -> str | None:
    """Convert no rows, which loads the config and opens the input, then join what that leaves."""
    tool, output = stage.settings, scratch / "empty.root"
    ran = command_line.convert(stage, output, sample, 0, 0)
    if "Invalid configuration" in ran.text:
        keywords = "".join(re.findall(r"predefined config keys:( .*)", ran.text)[:1])
        return (
            f"the config {tool.config} is neither a file nor one of the keywords{keywords}. "
            "Mend `config`."
        )
    if END not in ran.text or not output.is_file():
        return (
            f"`{tool.command}` does not start on {sample} ({ran.why}). "
            "Mend its set-up or its config, or leave that input out."
        )
    parts = [output, shutil.copyfile(output, scratch / "empty-too.root")]
    if failed := hadd.attempt(stage, parts, scratch / "joined.root"):
        return (
            f"`{tool.hadd}` cannot join two files ({failed.why}), as recovery must. "
            "Name ROOT's hadd with `hadd`."
        )
    return None


def ask(stage: "Flow2superaStage", scratch: Path, sample: Path | None) -> Probe:
    """Start flow2supera as a job would, if there is an input that it should take."""
    needs_truth = _needs_truth(stage)
    if sample is None or (needs_truth and truth.is_data(sample)):
        fault = _fault_at_start(stage)
    else:
        fault = _fault_on_input(stage, sample, scratch)
    return Probe([fault] if fault else [], [], stage.provenance(), needs_truth)


def try_rows(stage: "Flow2superaStage", source: Path, rows: int, scratch: Path) -> Path:
    """Convert the first rows, and raise unless some are written."""
    output, log = scratch / f"trial{stage.ending}", scratch / f"{stage.name}.log"
    ran = command_line.convert(stage, output, source, 0, rows)
    log.write_text(ran.text, encoding="utf-8")
    # flow2supera may crash as it exits, after good work.
    with contextlib.suppress(FileError):
        if larcv.count_entries(output):
            return output
    why = "it dropped them all" if END in ran.text else ran.why
    raise blamed(ran.diagnosis, FileError)(
        f"flow2supera converted none of the first {formatting.count(rows, 'row')} "
        f"of {source} ({why}). "
        f"Read {log}, or try another number of rows."
    )
