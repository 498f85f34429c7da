"""Put a tool's command into its environment: folder, set-up script and variables."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from spineboard.config import Tool

# A buffered log blames the wrong event, and CFS has no flock.
_ALWAYS = {"PYTHONUNBUFFERED": "1", "HDF5_USE_FILE_LOCKING": "FALSE"}


def working_folder(tool: Tool, base: Path) -> Path:
    """Return where the tool runs, and so where its own relative paths start."""
    return base / tool.workdir if tool.workdir else base


def wrap(
    tool: Tool,
    words: Sequence[str],
    base: Path,
    *,
    mounts: Sequence[Path] = (),
    defaults: Mapping[str, str] | None = None,
    python_path: Path | None = None,
    ends_with_input: bool = False,
) -> list[str]:
    """Return the command line that runs `words` as the tool's settings ask.

    `base` anchors relative paths. `mounts` are folders that the command must see. `defaults` are
    variables that the user's own outrank. Standard input reaches the command, unless
    `ends_with_input` spends it on killing the command when the supervisor is gone.
    """
    quote = shlex.quote
    lines = [f"cd -- {quote(str(working_folder(tool, base)))} || exit 127"]
    if tool.setup:
        script = quote(str(base / tool.setup))
        # The script gets no arguments and none of the command's input.
        lines += [f"[ -r {script} ] || {{ echo {script}: set-up script not found >&2; exit 127; }}"]
        lines += [f"set_up() {{ source {script}; }}", "set_up </dev/null"]
    lines += [f'export PATH="$PATH":{quote(str(Path(sys.executable).parent))}']
    for name, value in (defaults or {}).items():
        lines += [f'[ -n "${{{name}:-}}" ] || export {name}={quote(value)}']
    lines += [f"export {name}={quote(value)}" for name, value in (_ALWAYS | tool.env).items()]
    if python_path:
        lines += [f'export PYTHONPATH={quote(str(python_path))}"${{PYTHONPATH:+:$PYTHONPATH}}"']
    if ends_with_input:
        lines += ["{ read -r _; kill -KILL 0; } <&0 >/dev/null 2>&1 &", "exec </dev/null"]
    # With both set, SPINE would take itself for one rank of a training run.
    lines += ["unset RANK WORLD_SIZE", 'exec "$@"']
    return ["bash", "-c", "\n".join(lines), "bash", *words]


def hides_files(tool: Tool) -> bool:
    """Say whether the tool sees only the folders that were mounted when it started."""
    return False
