"""What all of ND_Production's steps share. Variables are named without their prefix."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from spineboard import site
from spineboard.core.errors import SetupError

Variables = Mapping[str, str]
# The keys of a config or of a block, before they are checked.
Values = dict[str, Any]

_IMAGE = "deeplearnphysics/larcv2:ub2204-cu124-torch251-larndsim"


def checkout(given: Variables) -> str:
    """Return where ND_Production is."""
    return given.get("DIR", "ND_Production")


def base(given: Variables, name: str) -> str:
    """Production's scripts fall back on their checkout."""
    return os.path.normpath(given.get(name, checkout(given)))


def _cuda_libraries(root: str) -> str:
    folders = f"{root}/math_libs/12.2/targets/x86_64-linux/lib:{root}/cuda/12.2/lib64"
    return f"export LD_LIBRARY_PATH={folders}:$LD_LIBRARY_PATH"


def container(given: Variables) -> Values:
    """Return the block that enters the image as the scripts do."""
    image = given.get("CONTAINER", _IMAGE)
    match given.get("RUNTIME", "SHIFTER").upper():
        case "SHIFTER":
            return {
                "runtime": "shifter",
                "image": image,
                "options": list(site.SHIFTER_OPTIONS),
                "prelude": [
                    "[ ! -e /environment ] || source /environment",
                    _cuda_libraries(site.SHIFTER_CUDA),
                ],
            }
        case "PODMAN-HPC":
            sdk = f"{site.HPC_SDK}:/opt/cuda"
            return {
                "runtime": "podman-hpc",
                "image": image,
                "mounts": [checkout(given), "$SCRATCH", site.READ_ONLY_CFS, sdk],
                "prelude": [_cuda_libraries("/opt/cuda")],
            }
        case "SINGULARITY":
            own = shlex.quote(f"../admin/container_env.{image}.sh")
            return {
                "runtime": "apptainer",
                "image": os.path.join(given.get("CONTAINER_DIR", ""), image),
                "mounts": ["/cvmfs", checkout(given)],
                "prelude": [
                    f'for f in {own} /opt/environment; do [ -e "$f" ] && source "$f" && break; done'
                ],
            }
        case "NONE":
            return {"runtime": "none"}
    raise SetupError(
        f"RUNTIME is '{given['RUNTIME']}'. Choose SHIFTER, SINGULARITY, PODMAN-HPC or NONE."
    )


def literal(text: str) -> str:
    """Escape text for a template."""
    return text.replace("{", "{{").replace("}", "}}")


def under(given: Variables, folder: str, rest: str) -> str:
    """Return a template in the base folder that the variable `folder` names."""
    return os.path.normpath(f"{literal(base(given, folder))}/{rest}")


def simulated(given: Variables, step: str, variable: str, tier: str, ending: str) -> str:
    """Return the template of a simulation's files. `variable` holds their name."""
    name = literal(given[variable])
    return under(given, "OUTDIR_BASE", f"{step}/{name}/{tier}/{{sub}}/{name}.{{index}}.{ending}")


def relative(template: str, output_dir: str) -> str:
    """Start a template at `output_dir`, as the config does, unless it is absolute and elsewhere."""
    start = literal(output_dir)
    if os.path.isabs(template) and not template.startswith(f"{start}/"):
        return template
    return os.path.relpath(template, start)


def logs(given: Variables, step: str, data: bool, output_dir: str) -> Values:
    """Return the templates of a step's log and timing file. `step` is its folder."""
    folder, stem = "", "{name}.h5"
    if not data:
        name = literal(given["OUT_NAME"])
        folder, stem = f"{step}/{name}/", f"{{sub}}/{name}.{{index}}"
    log = under(given, "LOGDIR_BASE", f"{folder}LOGS/{stem}.log")
    timing = under(given, "LOGDIR_BASE", f"{folder}TIMING/{stem}.time")
    return {"log": relative(log, output_dir), "timing": relative(timing, output_dir)}
