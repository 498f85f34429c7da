"""One file at one stage: the supervisor's unit of work."""

import glob
import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    """All paths are absolute. `state` is this file's own folder for this stage."""

    name: str
    source: Path
    output: Path
    state: Path
    # The state folder of the stage that made `source`, which maps its entries to flow rows.
    upstream: Path | None = None
    # Where SPINE's CSV log goes.
    log_dir: Path | None = None
    # A file that the tool's output is appended to, beside the attempts' own logs.
    log: Path | None = None


def default_state_root(output_dir: Path) -> Path:
    """Return the state's usual place. Production's rescue script skips paths holding `tmp`."""
    return output_dir / "tmp" / "spineboard"


def _folder_name(output: Path) -> str:
    digest = hashlib.sha256(bytes(output.parent.resolve() / output.name)).hexdigest()[:8]
    return f"{output.name[:50]}-{digest}"


def standalone(
    stage: str, source: Path, output: Path, root: Path, log_dir: Path | None = None
) -> Task:
    """Describe a file outside any campaign. Many files may share one state root."""
    source, output = source.absolute(), output.parent.resolve() / output.name
    # Whichever stage made the input has a folder under the same name.
    upstream = next(root.absolute().glob(f"*/{glob.escape(_folder_name(source))}"), None)
    state = root.absolute() / stage / _folder_name(output)
    return Task(str(source), source, output, state, upstream, log_dir and log_dir.absolute())
