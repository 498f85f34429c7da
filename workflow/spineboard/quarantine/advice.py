"""What to do next about a crash, as commands that can be pasted."""

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus
from spineboard.campaign.suggest import Commands
from spineboard.core.errors import InputError
from spineboard.quarantine.listing import Row, standing_of
from spineboard.quarantine.reductions import Reduction
from spineboard.quarantine.requests import can_retry
from spineboard.quarantine.retry import check_source
from spineboard.stage.base import Stage


def obstacle(commands: Commands, row: Row, found: FileStatus) -> str | None:
    """Return why a crash cannot be run again, and what to do about that."""
    try:
        if "folded_back" not in row:
            check_source(commands, found, standing_of(found, row))
    except InputError as error:
        return f"It cannot be run again as it is: {error}"
    return None


def steps(
    subject: FileSet,
    commands: Commands,
    row: Row,
    file: FileStatus,
    reduced: Reduction | None,
    more_frames: bool = False,
) -> list[tuple[str, str]]:
    """Return only those that the row, its stage and its file allow, each after what it does."""
    kind, id_ = subject.kinds.get(row["stage"], Stage), row["id"]
    found: list[tuple[str, list[str]]] = []
    is_open = "folded_back" not in row and not obstacle(commands, row, file)
    can_run = is_open and row.get("entries") != []
    if can_run and kind.specimen is not Stage.specimen:
        what = "Find the hits that cause it"
        if reduced:
            what = "Write those hits to a bundle" if reduced["finished"] else "Go on reducing it"
        found.append((f"{what} (runs {kind.tool} here)", ["reduce", id_, f"reduced-{id_}"]))
    if can_run and kind.reproduce is not Stage.reproduce:
        found.append(("Write a bundle that reproduces it", ["export", id_, f"bug-{id_}"]))
    # A product that has since been deleted has nothing to fold an event into.
    is_lost, finished = is_open and "attempt" not in row, can_retry(file, standing_of(file, row))
    if is_lost and finished:
        what = "After a fix, fold back every event with this signature"
        found.append((what, ["retry", "--signature", row["signature"]]))
    if more_frames:
        found.append(("See every frame", ["show", id_, "--all-frames"]))
    offered = [(what, commands.spineboard("quarantine", *words)) for what, words in found]
    if is_lost and not finished and commands.is_campaign:
        what = "The file is not finished. After a fix, this tries its events again"
        offered.append((what, commands.snakemake(only=row["file"], retry_failed="true")))
    return offered
