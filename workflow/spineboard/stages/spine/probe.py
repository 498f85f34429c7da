"""What `check` asks of SPINE."""

import json
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spineboard.config import Spine
from spineboard.formats import truth
from spineboard.formats.events import Kind
from spineboard.process.run import Ran, run_tool
from spineboard.stage.probe import Probe, answers

if TYPE_CHECKING:
    from spineboard.stages.spine.stage import SpineStage

_BOOT = Path(__file__).with_name("probe_boot")
_FIRST_WITH_NEW_LABELS = (0, 12, 4)
_READERS: dict[str, Kind] = {"larcv": "larcv", "hdf5": "spine"}


def _start(stage: "SpineStage", scratch: Path) -> Ran:
    """Start it as a launch does, but with a hook that only describes the resolved config."""
    tool, config = stage.settings, stage.config_argument(scratch)
    defaults = {"NUMBA_CACHE_DIR": str(scratch), **stage.secret_names()}
    if (original := stage.config_path) and config != str(original):
        defaults["SPINE_CONFIG_PATH"] = defaults["SPINEBOARD_PARENT_PATH"] = str(original.parent)
    words = [*shlex.split(tool.command), "--config", config]
    words += ["--source", "unused.root", "--output", str(scratch / "unused.h5")]
    return run_tool(
        tool,
        [*words, *tool.args],
        stage.base,
        stage.recovery.startup_seconds,
        mounts=[scratch, _BOOT.parent],
        defaults=defaults,
        python_path=_BOOT,
    )


def _why_silent(stage: "SpineStage", ran: Ran) -> str:
    tool = stage.settings
    if ran.status == 0:
        return (
            f"`{tool.command}` ended before SPINE had a config ({ran.why}). The command must "
            "start SPINE's own command line, and leave PYTHONPATH in force."
        )
    if stage.config_path is None and Path(tool.config).name in ran.why:
        return f"the config {tool.config} does not exist ({ran.why}). Fix `config`."
    return f"`{tool.command}` cannot load {tool.config} ({ran.why}). Fix it, or the set-up."


def _unreadable_by_cafmaker(facts: dict[str, Any]) -> list[str]:
    notes, version = [], facts["provenance"]["versions"]["spine"]
    if facts["format"] != 1:
        notes.append(
            f"ND_CAFMaker cannot read the output's format {facts['format']}. "
            "To make CAFs, remove `io.writer.format_version`."
        )
    if tuple(map(int, re.findall(r"\d+", version)[:3])) >= _FIRST_WITH_NEW_LABELS:
        notes.append(
            f"ND_CAFMaker (at 96c020a) cannot read the particles' enum labels that SPINE {version} "
            "writes. To make CAFs, use a release before 0.12.4, or test your ND_CAFMaker."
        )
    return notes


def ask(stage: "SpineStage", scratch: Path) -> Probe:
    """Have SPINE resolve its config, which costs its imports. No model is built."""
    config, ran = stage.settings.config, _start(stage, scratch)
    if not answers(ran):
        return Probe([_why_silent(stage, ran)])
    facts, probe = json.loads(answers(ran)[-1]), Probe()
    for weights in dict.fromkeys(facts.get("no_weights", ())):
        probe.problems.append(
            f"the weights {weights} cannot be read. Fix `weight_path` in {config}."
        )
    if "unsupported" in facts:
        probe.problems.append(facts["unsupported"])
    if "untried" in facts:
        probe.problems.append(
            f"SPINE could not be tried on an empty event ({facts['untried']}). Fix that, or the "
            "set-up, and check again."
        )
    if "refused" in facts:
        probe.problems.append(f"{config} cannot be run in pieces: {facts['refused']}")
    if not probe.problems:
        probe.provenance, probe.notes = facts["provenance"], _unreadable_by_cafmaker(facts)
        probe.needs_truth = any(tree.startswith(truth.TREES) for tree in facts["trees"])
        probe.reads = _READERS.get(facts["reader"])
        probe.trees = facts["trees"] if facts["with_root"] else []
        probe.problems += [
            f"SPINE cannot load {what} ({why}). Fix its set-up, or {config}."
            for what, why in facts["lacks"].items()
        ]
    return probe


def limited(tool: Spine, entries: int) -> Spine:
    """Return settings that stop after the first entries. Older releases count batches."""
    return tool.model_copy(update={"args": [*tool.args, "-n", str(entries)]})
