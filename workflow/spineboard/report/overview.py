"""What an operator reads first: a verdict, and the counts behind it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from spineboard.campaign.assess import Progress
from spineboard.campaign.status import Status, has_no_inputs
from spineboard.campaign.status_causes import Cause, stale_causes
from spineboard.core import words


class Headline(NamedTuple):
    tone: Literal["good", "loss", "bad", "busy", "idle"]
    text: str


@dataclass
class Overview:
    """The counts of `spineboard status`."""

    files: dict[Progress, int]
    events: dict[str, int]
    causes: list[Cause]
    mixed_provenance: bool = False
    stale: int = 0
    no_inputs: bool = False

    @classmethod
    def of(cls, status: Status, is_campaign: bool) -> Self:
        """Take the counts, and give the stale files a card for each reason."""
        causes = [*stale_causes(status["stale"]), *status["causes"]]
        for cause in () if is_campaign else causes:
            cause["next"] = (
                cause["next"]
                .replace("`snakemake` command", "command")
                .replace("--config on_change=", "--on-change ")
            )
        return cls(
            status["files"],
            status["events"],
            causes,
            status["mixed_provenance"],
            status["of_which"]["stale"],
            has_no_inputs(status),
        )

    @property
    def total(self) -> int:
        return sum(self.files.values())

    @property
    def finished(self) -> int:
        return self.files["complete"] + self.files["with_losses"]

    def verdict(self) -> Headline:
        """Say in one line whether someone has to act."""
        progress = f"{self.finished:,} of {words.count(self.total, 'file')} finished"
        if failed := self.files["failed"]:
            return Headline("bad", f"Needs attention: {words.count(failed, 'file')} failed")
        if self.stale:
            return Headline("bad", f"Needs attention: {words.count(self.stale, 'file')} stale")
        if self.files["running"]:
            return Headline("busy", f"In progress: {progress}")
        if self.no_inputs:
            return Headline("idle", "No file matches `inputs`: check the config")
        if self.files["waiting"]:
            return Headline("idle", f"Waiting: {progress}, and none is running")
        if lost := self.events["quarantined"]:
            return Headline("loss", f"Finished, with {words.count(lost, 'event')} quarantined")
        return Headline("good", "Finished, with no event lost")
