"""What an operator reads first: the state line, the next step, and the counts behind them."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from spineboard.api import Status
from spineboard.campaign.file_status import Progress


class Headline(NamedTuple):
    """`advice` is what the state line says to do next, if anything."""

    tone: Literal["good", "loss", "bad", "busy", "idle"]
    text: str
    advice: str


@dataclass
class Overview:
    """What `spineboard status` says."""

    status: Status

    @property
    def files(self) -> dict[Progress, int]:
        return self.status["files"]

    @property
    def events(self) -> dict[str, int]:
        return self.status["events"]

    @property
    def finished(self) -> int:
        return self.files["complete"] + self.files["with_losses"]

    def heading(self) -> tuple[str, str]:
        """Return the state line. Why a campaign stopped is cut short, and the rest returned too."""
        if self.status["state"] != "stopped":
            return self.verdict().text, ""
        because = self.status["stopped_because"] or ""
        lead = re.split(r": | \(|\. |\n", because, maxsplit=1)[0]
        rest = because.removeprefix(lead).lstrip(":. \n")
        return f"Stopped: {lead.rstrip('.')}", re.sub(r"(?s)^\((.*)\)$", r"\1", rest)

    def verdict(self) -> Headline:
        """Return the state line, in the colour of its worst news."""
        text, _, advice = self.status["headline"].partition(" Next: ")
        text, state = text.removesuffix("."), self.status["state"]
        if self.files["failed"] or self.status["stale"]:
            return Headline("bad", text, advice)
        if state == "finished":
            return Headline("loss" if self.events["quarantined"] else "good", text, advice)
        return Headline("busy" if state in ("running", "queued") else "idle", text, advice)
