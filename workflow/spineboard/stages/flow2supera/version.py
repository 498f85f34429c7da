"""What can be told of flow2supera's version without starting it. It has no version flag."""

import hashlib
import shlex
import shutil
from pathlib import Path

from spineboard.config import Flow2supera
from spineboard.process import runtime


def versions(settings: Flow2supera, base: Path) -> dict[str, str]:
    """Return the hash of the command's script, and the version installed beside it."""
    name = shlex.split(settings.command)[-1]
    script = runtime.working_folder(settings, base) / name
    # A set-up script or a container brings a PATH that cannot be seen from here.
    if not script.is_file() and not settings.setup and settings.container.runtime == "none":
        script = Path(shutil.which(name, path=settings.env.get("PATH")) or script)
    if not script.is_file():
        return {}
    found = {"script": hashlib.sha256(script.read_bytes()).hexdigest()[:12]}
    prefix = script.resolve().parent.parent
    for info in sorted(prefix.glob("lib*/python*/*-packages/flow2supera-*.dist-info")):
        found["flow2supera"] = info.stem.partition("-")[2]
    return found
