"""Find what a tool's environment lacks, working inwards from its image to its commands."""

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.config import Tool
from spineboard.core.records import Provenance
from spineboard.formats.events import Kind
from spineboard.process import containers, runtime
from spineboard.process.run import Ran, run_tool

_MARK = "spineboard-check "
_GET_IMAGE = {
    "shifter": "Fetch it with `shifterimg pull`",
    "podman-hpc": "Fetch it with `podman-hpc pull`",
    "apptainer": "Fetch it with `apptainer pull`",
    "conda": "Create the environment",
}


@dataclass
class Probe:
    """What one tool lacks, and what it would run with. `problems` would stop files."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # What a launch would record. None if the tool could not say.
    provenance: Provenance | None = None
    # Whether its config is for simulation only.
    needs_truth: bool = False
    # The format that its config reads, if that chooses one, and the LArCV products that it takes.
    reads: Kind | None = None
    trees: list[str] = field(default_factory=list)


def answers(ran: Ran) -> list[str]:
    """Return the marked lines, among whatever a set-up script printed."""
    return re.findall(f"^{_MARK}(.*)$", ran.text, re.MULTILINE)


def _failed_tests(
    tests: dict[str, str], tool: Tool, base: Path, seconds: float, mounts: Sequence[Path] = ()
) -> Ran:
    """Run shell conditions. Each one that fails answers with its message."""
    lines = [
        f"{test} || printf '\\n{_MARK}%s\\n' {shlex.quote(text)}" for text, test in tests.items()
    ]
    script = "\n".join([*lines, f"printf '\\n{_MARK}\\n'"])
    return run_tool(tool, runtime.ToolCommand(["bash", "-c", script], mounts), base, seconds)


def _missing_on_host(tool: Tool, base: Path) -> Iterator[str]:
    container = tool.container
    if container.runtime == "none":
        return
    if not shutil.which(program := containers.program(container)):
        yield f"{program} is not installed here. Put it on the PATH, or change `container`."
    if (image := containers.image_path(container, base)) and not image.exists():
        step = _GET_IMAGE[container.runtime]
        yield f"the image {image} does not exist. {step}, or fix `container.image`."
    for folder, _ in containers.own_mounts(container, base):
        if not folder.exists():
            yield f"the mount {folder} does not exist. Fix `container.mounts`."


def _missing_before_setup(
    tool: Tool, base: Path, seconds: float, visible: Sequence[Path]
) -> list[str]:
    quote, container = shlex.quote, tool.container
    folder = runtime.working_folder(tool, base)
    tests = {f"the folder {folder} does not exist. Fix `workdir`.": f"[ -d {quote(str(folder))} ]"}
    if tool.setup:
        script = base / tool.setup
        message = f"the set-up script {script} cannot be read. Fix `setup`."
        tests[message] = f"[ -r {quote(str(script))} ]"
        if script.is_relative_to(folder):
            # A script in a missing folder is the same fault.
            tests[message] += f" || [ ! -d {quote(str(folder))} ]"
    for path in visible:
        message = f"{path} cannot be seen inside the container. Move it to a file system that can."
        tests[message] = f"[ -e {quote(str(path))} ]"
    options = list(container.options)
    if container.runtime == "podman-hpc":
        # A job's node may have no way to fetch an image.
        options.append("--pull=never")
    bare = container.model_copy(update={"prelude": [], "options": options})
    plain = tool.model_copy(update={"workdir": Path("/"), "setup": None, "container": bare})
    ran = _failed_tests(tests, plain, base, seconds, [*visible, *runtime.named_folders(tool, base)])
    if answers(ran):
        return answers(ran)[:-1]
    if container.runtime == "none":
        return [f"bash does not start ({ran.why}). Fix it, or `env`."]
    return [
        f"the image {container.image} does not start ({ran.why}). Fix that, or `container`. "
        f"Is the image missing? {_GET_IMAGE[container.runtime]}."
    ]


def missing_around(tool: Tool, base: Path, seconds: float, visible: Sequence[Path]) -> list[str]:
    """Say what is wrong with the runtime, image and folders. The tool must see `visible`."""
    return list(_missing_on_host(tool, base)) or _missing_before_setup(tool, base, seconds, visible)


def _command_test(command: str, by_shell: bool) -> str:
    program, *rest = shlex.split(command)
    if by_shell and "/" not in program:
        tests = [f"command -v -- {shlex.quote(program)} >/dev/null"]
    else:
        tests = [f'[ -x "$(type -P -- {shlex.quote(program)})" ]']
    if rest and rest[0].endswith(".py"):
        tests.append(f"[ -r {shlex.quote(rest[0])} ]")
    return " && ".join(tests)


def missing_commands(
    tool: Tool, base: Path, seconds: float, commands: Mapping[str, str], by_shell: bool
) -> list[str]:
    """Say which commands cannot be run after the set-up. Each is given under its config key.

    `by_shell` says that a shell runs them, so that its own words count too.
    """
    tests = {key: _command_test(text, by_shell) for key, text in commands.items()}
    ran = _failed_tests(tests, tool, base, seconds)
    if not answers(ran):
        what = "hangs" if ran.stalled else "ends the shell"
        return [f"the set-up {what} ({ran.why}). Fix `setup` or `prelude`."]
    return [
        f"the command `{commands[key]}` cannot be found or run. Fix `{key}` or `setup`."
        for key in answers(ran)[:-1]
    ]
