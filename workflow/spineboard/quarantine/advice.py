"""What to do next about a crash, as commands that can be pasted."""

from spineboard.campaign.commands import Commands
from spineboard.campaign.subject import Subject
from spineboard.quarantine.listing import Row
from spineboard.quarantine.reductions import Reduction
from spineboard.stage.base import Stage


def steps(
    subject: Subject,
    commands: Commands,
    row: Row,
    reduced: Reduction | None,
    more_frames: bool = False,
) -> list[tuple[str, str]]:
    """Return only those that the row and its stage allow, each after what it does."""
    kind, id_ = subject.kinds.get(row["stage"], Stage), row["id"]
    found: list[tuple[str, list[str]]] = []
    can_run = "folded_back" not in row and row.get("entries") != []
    if can_run and kind.specimen is not Stage.specimen:
        what = "Find the hits that cause it"
        if reduced:
            what = "Write those hits to a bundle" if reduced["finished"] else "Go on reducing it"
        found.append((f"{what} (runs {kind.tool} here)", ["reduce", id_, f"reduced-{id_}"]))
    if can_run and kind.reproduce is not Stage.reproduce:
        found.append(("Write a bundle that reproduces it", ["export", id_, f"bug-{id_}"]))
    is_lost = "folded_back" not in row and "attempt" not in row
    if is_lost and row["file_status"] == "complete":
        what = "After a fix, fold back every event with this signature"
        found.append((what, ["retry", "--signature", row["signature"]]))
    if more_frames:
        found.append(("See every frame", ["show", id_, "--all-frames"]))
    offered = [(what, commands.spineboard("quarantine", *words)) for what, words in found]
    if is_lost and row["file_status"] != "complete" and commands.is_campaign:
        what = "The file is not finished. After a fix, this tries its events again"
        offered.append((what, commands.snakemake(only=row["file"])))
    return offered
