"""Run a command to its end in a tool's environment, outside any attempt."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from spineboard.config import Tool
from spineboard.diagnosis import Diagnosis, diagnose
from spineboard.launch import runtime
from spineboard.stage.process import Process

_TICK = 0.1


@dataclass(frozen=True)
class Ran:
    """A command that has ended. `status` is None if it took too long."""

    status: int | None
    text: str
    diagnosis: Diagnosis

    @property
    def why(self) -> str:
        """The line that best says why it failed."""
        if self.diagnosis.python_stack or self.status is None:
            return self.diagnosis.headline
        return self.text.strip().rpartition("\n")[2].strip() or f"exit status {self.status}"


def run_tool(
    tool: Tool,
    words: Sequence[str],
    base: Path,
    seconds: float,
    *,
    log: Path | None = None,
    mounts: Sequence[Path] = (),
    defaults: Mapping[str, str] | None = None,
    python_path: Path | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Ran:
    """End the command once `progress` has not changed for `seconds`. `log` keeps its output."""
    argv = runtime.wrap(
        tool,
        words,
        base,
        mounts=mounts,
        defaults=defaults,
        python_path=python_path,
        ends_with_input=True,
    )
    with log.open("wb") if log else tempfile.NamedTemporaryFile() as stream:
        with closing(Process(argv)) as process:
            seen, deadline = progress(), time.monotonic() + seconds
            while process.alive:
                stream.write(process.read(_TICK))
                if time.monotonic() > deadline:
                    if seen == (seen := progress()):
                        break
                    deadline = time.monotonic() + seconds
            status = process.status
            stream.write(process.drain())
        stream.flush()
        path = Path(stream.name)
        found = diagnose(path, status, stalled=status is None)
        return Ran(status, path.read_text(errors="replace"), found)
