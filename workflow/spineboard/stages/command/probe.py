"""What `check` asks of a command stage. It runs none of the commands."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.config import shell
from spineboard.stage.probe import Probe, missing_around, missing_commands

if TYPE_CHECKING:
    from spineboard.stages.command.stage import CommandStage

_PLAIN_WORD = re.compile(r"[\w/.+-]+(?=\s|$)")


def _program(command: str, base: Path) -> str | None:
    """Return what the command starts with, if it can be told without running it."""
    command = command.strip()
    first = next((p for p in shell.pieces(command) if p.text not in "'\""), None)
    if first and first.kind == "local":
        return str(base / first.text)
    return word[0] if (word := _PLAIN_WORD.match(command)) else None


def _missing_files(stage: "CommandStage") -> Iterator[str]:
    if stage.settings.config and not stage.config_path:
        yield f"the config {stage.base / stage.settings.config} does not exist. Fix `config`."


def ask(stage: "CommandStage", visible: Sequence[Path]) -> Probe:
    """Find what would stop a launch."""
    tool, base, seconds = stage.settings, stage.base, stage.recovery.startup_seconds
    programs = {key: _program(getattr(tool, key) or "", base) for key in stage.commands}
    commands = {key: shlex.quote(program) for key, program in programs.items() if program}
    problems = (
        list(_missing_files(stage))
        or missing_around(tool, base, seconds, visible)
        or missing_commands(tool, base, seconds, commands, by_shell=True)
    )
    return Probe(problems, provenance=stage.provenance())
