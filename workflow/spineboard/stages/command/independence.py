"""Find out whether a range's output depends on the events before it.

If it does, a product that was joined from several ranges is not what one run would have given.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.core.errors import FileError
from spineboard.core.task import Task
from spineboard.process.attempt import PARTS
from spineboard.stage.added import outputs
from spineboard.stages.command.folder import fresh

if TYPE_CHECKING:
    from spineboard.stages.command.stage import CommandStage

_TRIAL = "ranges are independent"


def _is_text(path: Path) -> bool:
    with path.open("rb") as stream:
        return b"\0" not in stream.read(1 << 20)


def refuse_dependence(stage: "CommandStage", task: Task, files: Mapping[str, Path]) -> None:
    """Run two good events together and apart, and raise if outputs like `files` then differ.

    A binary file holds times and ids, so only text can be compared, and only if it repeats.
    """
    trials = stage.trials("command", "join")
    texts = [key for key, path in files.items() if _is_text(path)]
    if not (texts and stage.habits.pair) or trials.has_passed(_TRIAL):
        return
    of, first = stage.habits.pair
    with fresh(task.state / PARTS) as scratch:

        def run(first: int, count: int) -> dict[str, Path]:
            folder = scratch.another()
            made = folder.places(outputs(of))
            values = stage.values(of, made, first=first, count=count)
            ran = stage.call("command", values, folder, folder.path / "log", stalls=True)
            return made if ran.status == 0 else {}

        runs = [run(first, 2), run(first, 1), run(first + 1, 1), run(first, 2)]
        if not all(runs):
            return
        for key in texts:
            together, one, two, again = (made[key] for made in runs)
            if not all(path.is_file() for path in (together, one, two, again)):
                continue
            stage.merge([(one, 0, 1), (two, 0, 1)], joined := scratch.another().path / one.name)
            if together.read_bytes() == again.read_bytes() != joined.read_bytes():
                raise FileError(
                    f"{task.name}: `{stage.block}.command` gives another {{{key}}} for entries "
                    f"{first} and {first + 1} of {of.name} together than apart and joined, so a "
                    "file made from several ranges would be wrong. Fix the command or `join`, or "
                    "take out `entries` and `join`. Then run the same command."
                )
    trials.record_pass(_TRIAL)
