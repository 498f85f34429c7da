"""What `check` asks of SPINE."""

import json
import re
from pathlib import Path
from typing import TypedDict

from spineboard.config import Spine
from spineboard.core.records import Provenance
from spineboard.formats import larcv
from spineboard.formats.events import Kind
from spineboard.process.run import Ran
from spineboard.stage.probe import Probe, answers

_FIRST_WITH_NEW_LABELS = (0, 12, 4)
_READERS: dict[str, Kind] = {"larcv": "larcv", "hdf5": "spine"}


class _Answer(TypedDict, total=False):
    """What shim/describe.py prints. The first four are problems. The rest need a sound config."""

    no_weights: list[str]
    unsupported: str
    untried: str
    refused: str
    provenance: Provenance
    format: int
    reader: str
    with_root: bool
    trees: list[str]
    lacks: dict[str, str]


def _why_silent(tool: Spine, config_path: Path | None, ran: Ran) -> str:
    if ran.status == 0:
        return (
            f"`{tool.command}` ended before SPINE had a config ({ran.why}). The command must "
            "start SPINE's own command line, and leave PYTHONPATH in force."
        )
    if config_path is None and Path(tool.config).name in ran.why:
        return f"the config {tool.config} does not exist ({ran.why}). Fix `config`."
    return f"`{tool.command}` cannot load {tool.config} ({ran.why}). Fix it, or the set-up."


def _unreadable_by_cafmaker(facts: _Answer) -> list[str]:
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


def read_answer(tool: Spine, config_path: Path | None, ran: Ran) -> Probe:
    """Interpret a run of SPINE in which the shim has only described the config."""
    config = tool.config
    if not answers(ran):
        return Probe([_why_silent(tool, config_path, ran)])
    facts: _Answer = json.loads(answers(ran)[-1])
    probe = Probe()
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
        probe.needs_truth = any(tree.startswith(larcv.TRUTH_PRODUCTS) for tree in facts["trees"])
        probe.reads = _READERS.get(facts["reader"])
        probe.trees = facts["trees"] if facts["with_root"] else []
        probe.problems += [
            f"SPINE cannot load {what} ({why}). Fix its set-up, or {config}."
            for what, why in facts["lacks"].items()
        ]
    return probe
