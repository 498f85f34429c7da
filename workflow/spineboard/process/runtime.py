"""Put a tool's command into its environment: container, folder, set-up script and variables."""

import os
import secrets
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from spineboard.config import Tool
from spineboard.config.tools import WITHHELD
from spineboard.core.errors import SetupError
from spineboard.process import containers, handover, threads

# A buffered log blames the wrong event, and CFS has no flock.
ALWAYS = {"PYTHONUNBUFFERED": "1", "HDF5_USE_FILE_LOCKING": "FALSE"}
# A tool that is installed beside spineboard is found, even if that environment is not active.
ADD_OWN_PATH = f'export PATH="$PATH":{shlex.quote(str(Path(sys.executable).parent))}'
# With both set, SPINE would take itself for one rank of a training run.
UNSET_RANK = "unset RANK WORLD_SIZE"
_DEVICES = "CUDA_VISIBLE_DEVICES"
# Every descendant of the tool inherits this variable, even one that leaves the session.
MARK = "SPINEBOARD_PROCESS"
# Every tool has this folder on its PYTHONPATH, and prints its stack at one of these signals.
BOOT = Path(__file__).parent / "boot"
LAST_LOOK, LOOK = 59, 60

# Says whether to wait for what `Tree.scan` finds after the first process has exited with 0.
Awaits = Callable[[Sequence[psutil.Process], Sequence[int]], bool]


@dataclass(frozen=True)
class ToolCommand:
    """A command line, and what it needs besides the environment that the tool's settings give."""

    words: Sequence[str]
    # The folders that it must be able to see from inside a container.
    mounts: Sequence[Path] = ()
    # Variables that the user's own outrank.
    defaults: Mapping[str, str] = field(default_factory=dict)
    # A folder whose `spineboard_hook.py` is imported by every Python that the command starts.
    hook: Path | None = None
    # Whether it takes orders on standard input. Any other command is killed when that closes.
    takes_orders: bool = False
    awaits: Awaits | None = None


class Command(list[str]):
    """A command line, which must be given `first_input` on its standard input as it starts.

    That holds `env` and `prelude`, since anybody on the machine can read a command line.
    It sets `MARK` to its `mark` inside the container, so a daemon that the runtime shares among
    launches has none. Its output holds the set-up's secrets, so run it as a `Process`.
    """

    def __init__(self, words: Sequence[str], mark: str, first_input: bytes = b"") -> None:
        super().__init__(words)
        self.mark, self.first_input = mark, first_input


def exports(variables: Mapping[str, str]) -> list[str]:
    """Return the shell lines that set these variables."""
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def _private_functions(tool: Tool) -> bytes:
    """Return shell code that defines `prelude` and `set_env`, and ends in a null byte."""
    prelude = tool.container.prelude
    if WITHHELD in (*prelude, *tool.env.values()):
        raise SetupError(
            "the stage has an `env` or a `prelude`, and only its config keeps their values.",
            remedy="Run this in the campaign's folder.",
        )
    if not (prelude or tool.env):
        return b""
    lines = ["prelude() { :", *prelude, "}", "set_env() { :", *exports(tool.env), "}"]
    return os.fsencode("\n".join(lines)) + b"\0"


def working_folder(tool: Tool, base: Path) -> Path:
    """Return where the tool runs, and so where its own relative paths start."""
    return base / tool.workdir if tool.workdir else base


def folders_of(*files: Path) -> list[Path]:
    """Return the folders to mount so that these files can be read, even if they are links."""
    return [path.parent for file in files for path in (file, file.resolve())]


def named_folders(tool: Tool, base: Path) -> list[Path]:
    """Return the folders that the settings themselves name."""
    folder = working_folder(tool, base)
    files = [base / tool.config, folder / tool.config]
    if tool.setup:
        files.append(base / tool.setup)
    return [base, folder, *folders_of(*filter(os.path.isfile, files))]


def wrap(tool: Tool, command: ToolCommand, base: Path) -> Command:
    """Return the command line that runs it as the tool's settings ask. `base` anchors paths."""
    quote, container = shlex.quote, tool.container
    defaults, variables, mark = dict(command.defaults), dict(ALWAYS), secrets.token_hex(8)
    lines = [f"export {MARK}={mark}"]
    # Every runtime passes its input on, whereas options such as `--cleanenv` drop variables.
    if private := _private_functions(tool):
        lines += ["""IFS= read -r -d '' private && eval "$private" || exit 127""", "unset private"]
    lines += handover.before_setup(tool)
    lines += containers.activation(container, base)
    # What is inherited was meant for the whole job. A set-up script outranks the share.
    for name, count in threads.variables().items():
        lines += [f"export {name}={quote(defaults.get(name, count))}"]
    lines += [f"cd -- {quote(str(working_folder(tool, base)))} || exit 127"]
    if container.prelude:
        lines += ["prelude </dev/null"]
    if tool.setup:
        script = quote(str(base / tool.setup))
        # The script gets no arguments and none of the command's input.
        lines += [f"[ -r {script} ] || {{ echo {script}: set-up script not found >&2; exit 127; }}"]
        lines += [f"set_up() {{ source {script}; }}", "set_up </dev/null"]
    if container.runtime == "none":
        lines += [ADD_OWN_PATH]
    else:
        # The home folder is often visible inside, with the packages of the host's Python.
        defaults["PYTHONNOUSERSITE"] = "1"
        # podman-hpc passes no variables, and an image's own outrank the job's.
        if _DEVICES in os.environ:
            variables[_DEVICES] = os.environ[_DEVICES]
    defaults["PYTHONFAULTHANDLER"] = "1"
    for name, value in defaults.items():
        lines += [f'[ -n "${{{name}:-}}" ] || export {name}={quote(value)}']
    lines += exports(variables)
    if tool.env:
        # A set-up script may have left `set -x` on.
        lines += ["{ set +x; } 2>/dev/null", "set_env"]
    lines += handover.AFTER_SETUP
    paths = [BOOT, command.hook] if command.hook else [BOOT]
    first = quote(os.pathsep.join(map(str, paths)))
    lines += [f'export PYTHONPATH={first}"${{PYTHONPATH:+:$PYTHONPATH}}"']
    if not command.takes_orders:
        lines += ["{ read -r _; kill -KILL 0; } <&0 >/dev/null 2>&1 &", "exec </dev/null"]
    lines += [UNSET_RANK]
    # A container's first process ignores signals from inside, so the command must not become it.
    lines += ['[ $$ != 1 ] || { "$@"; exit; }', 'exec "$@"']
    folders = [*named_folders(tool, base), *command.mounts, *paths]
    gpu = tool.wants_gpu if container.gpu is None else container.gpu
    launcher = containers.launcher(container, base, folders, gpu)
    shell = ["bash", "-c", "\n".join(lines), "bash"]
    return Command([*launcher, *shell, *command.words], mark, private)


def hides_files(tool: Tool) -> bool:
    """Say whether the tool sees only the folders that were mounted when it started."""
    return tool.container.runtime in ("podman-hpc", "apptainer")
