"""Start each tool in its own environment, to find what is missing there."""

import hashlib
import json
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.config import Flow2supera, Recovery, Spine, Tool
from spineboard.core.records import Provenance
from spineboard.launch import containers, runtime
from spineboard.stage.base import Stage
from spineboard.stage.run import Ran, run_tool
from spineboard.stages.flow2supera.version import versions
from spineboard.stages.spine.stage import SHIM, SpineStage

_BOOT = Path(__file__).with_name("check_boot")
_MARK = "spineboard-check "
_GET_IMAGE = {
    "shifter": "Fetch it with `shifterimg pull`",
    "podman-hpc": "Fetch it with `podman-hpc pull`",
    "apptainer": "Fetch it with `apptainer pull`",
    "conda": "Create the environment",
}


@dataclass
class Probe:
    """What one tool lacks, and what it would run with."""

    problems: list[str] = field(default_factory=list)
    provenance: Provenance | None = None
    # The products that SPINE's config reads.
    trees: list[str] = field(default_factory=list)


def _answers(ran: Ran) -> list[str]:
    """Return the marked lines, among whatever a set-up script printed."""
    return re.findall(f"^{_MARK}(.*)$", ran.text, re.MULTILINE)


def _failed_tests(tests: dict[str, str], tool: Tool, base: Path, mounts: Sequence[Path]) -> Ran:
    """Run shell conditions. Each one that fails answers with its message."""
    lines = [
        f"{test} || printf '\\n{_MARK}%s\\n' {shlex.quote(text)}" for text, test in tests.items()
    ]
    script = "\n".join([*lines, f"printf '\\n{_MARK}\\n'"])
    return run_tool(tool, ["bash", "-c", script], base, Recovery().startup_seconds, mounts=mounts)


def _missing_on_host(tool: Tool, base: Path) -> Iterator[str]:
    container = tool.container
    if container.runtime == "none":
        return
    if not shutil.which(program := containers.program(container)):
        yield f"{program} is not installed here. Put it on the PATH, or change `container`."
    if (image := containers.image_path(container, base)) and not image.exists():
        step = _GET_IMAGE[container.runtime]
        yield f"the image {image} does not exist. {step}, or mend `container.image`."
    for folder, _ in containers.own_mounts(container, base):
        if not folder.exists():
            yield f"the mount {folder} does not exist. Mend `container.mounts`."


def _missing_before_setup(tool: Tool, base: Path, visible: Sequence[Path]) -> list[str]:
    quote, container = shlex.quote, tool.container
    folder = runtime.working_folder(tool, base)
    tests = {f"the folder {folder} does not exist. Mend `workdir`.": f"[ -d {quote(str(folder))} ]"}
    if tool.setup:
        script = base / tool.setup
        # A script in a missing folder is the same fault.
        excuse = f" || [ ! -d {quote(str(folder))} ]" * script.is_relative_to(folder)
        message = f"the set-up script {script} cannot be read. Mend `setup`."
        tests[message] = f"[ -r {quote(str(script))} ]{excuse}"
    for path in visible:
        message = f"{path} cannot be seen inside the container. Move it to a file system that can."
        tests[message] = f"[ -e {quote(str(path))} ]"
    # A job's node may have no way to fetch an image.
    options = container.options + ["--pull=never"] * (container.runtime == "podman-hpc")
    bare = container.model_copy(update={"prelude": [], "options": options})
    plain = tool.model_copy(update={"workdir": Path("/"), "setup": None, "container": bare})
    ran = _failed_tests(tests, plain, base, [*visible, *runtime.named_folders(tool, base)])
    if _answers(ran):
        return _answers(ran)[:-1]
    step = _GET_IMAGE.get(container.runtime, "Check that bash works")
    return [f"the image {container.image} does not start ({ran.why}). {step}, or mend `container`."]


def _command_test(command: str) -> str:
    program, *rest = shlex.split(command)
    scripts = [f"[ -r {shlex.quote(word)} ]" for word in rest[:1] if word.endswith(".py")]
    return " && ".join([f'[ -x "$(type -P -- {shlex.quote(program)})" ]', *scripts])


def _missing_commands(tool: Tool, base: Path, commands: dict[str, str]) -> dict[str, str]:
    """Return a message under each key whose command cannot be run after the set-up."""
    ran = _failed_tests(
        {key: _command_test(text) for key, text in commands.items()}, tool, base, []
    )
    if not _answers(ran):
        return {"command": f"the set-up ends the shell ({ran.why}). Mend `setup` or `prelude`."}
    return {
        key: f"the command `{commands[key]}` cannot be found or run. Mend `{key}` or `setup`."
        for key in _answers(ran)[:-1]
    }


def _ask_flow2supera(stage: Stage, tool: Flow2supera, scratch: Path, probe: Probe) -> None:
    path = stage.config_path
    # Given no input, it checks its config and leaves.
    words = [
        *shlex.split(tool.command),
        "-o",
        str(scratch / "unused.root"),
        "-c",
        str(path or tool.config),
    ]
    ran = run_tool(tool, words, stage.base, stage.recovery.startup_seconds, mounts=[scratch])
    if "Invalid configuration" in ran.text:
        keywords = "".join(re.findall(r"predefined config keys:( .*)", ran.text)[:1])
        probe.problems.append(
            f"the config {tool.config} is neither a file nor one of the keywords{keywords}. "
            "Mend `config`."
        )
    elif "No input files" not in ran.text:
        probe.problems.append(f"`{tool.command}` does not start ({ran.why}). Mend its set-up.")
    else:
        config = path.read_bytes() if path else tool.config.encode()
        digest = hashlib.sha256(config).hexdigest()
        probe.provenance = Provenance(
            versions=versions(tool, stage.base), config_hash=digest, weights={}
        )


def _ask_spine(stage: Stage, tool: Spine, scratch: Path, probe: Probe) -> None:
    assert isinstance(stage, SpineStage)
    words = [*shlex.split(tool.command), "--config", stage.config_argument(scratch)]
    words += ["--source", str(scratch / "unused.root"), "--output", str(scratch / "unused.h5")]
    ran = run_tool(
        tool,
        [*words, *tool.args],
        stage.base,
        stage.recovery.startup_seconds,
        mounts=[scratch, SHIM],
        python_path=_BOOT,
    )
    if not _answers(ran):
        is_missing = stage.config_path is None and Path(tool.config).name in ran.why
        probe.problems.append(
            f"the config {tool.config} does not exist. Mend `config`."
            if is_missing
            else f"`{tool.command}` cannot load {tool.config} ({ran.why}). Mend it, or the set-up."
        )
        return
    facts = json.loads(_answers(ran)[-1])
    for weights in dict.fromkeys(facts["no_weights"]):
        probe.problems.append(
            f"the weights {weights} cannot be read. Mend `weight_path` in {tool.config}."
        )
    if "refused" in facts:
        probe.problems.append(f"{tool.config} cannot be run in pieces: {facts['refused']}")
    probe.provenance, probe.trees = facts.get("provenance"), facts.get("trees", [])


def probe_tool(stage: Stage, visible: Sequence[Path]) -> Probe:
    """Work inwards from the image, and stop at the first layer that lacks something.

    `visible` are paths that the tool must be able to see.
    """
    tool, base = stage.settings, stage.base
    assert isinstance(tool, Flow2supera | Spine)
    if problems := list(_missing_on_host(tool, base)) or _missing_before_setup(tool, base, visible):
        return Probe(problems)
    missing = _missing_commands(tool, base, tool.model_dump(include={"command", "hadd"}))
    probe = Probe(list(missing.values()))
    if "command" not in missing:
        with tempfile.TemporaryDirectory(prefix="spineboard-check-") as scratch:
            if isinstance(tool, Flow2supera):
                _ask_flow2supera(stage, tool, Path(scratch), probe)
            else:
                _ask_spine(stage, tool, Path(scratch), probe)
    return probe
