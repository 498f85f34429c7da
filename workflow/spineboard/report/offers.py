"""The commands that the page offers. Each works from any folder, and only where it would work."""

from typing import TypedDict

from spineboard.api import Crash, Event
from spineboard.campaign.assess import Assessment
from spineboard.campaign.commands import Commands
from spineboard.campaign.subject import Subject
from spineboard.core.errors import InputError
from spineboard.quarantine.advice import steps
from spineboard.quarantine.reductions import Reduction
from spineboard.quarantine.requests import can_retry
from spineboard.quarantine.retry import check_source


class Offer(TypedDict):
    """A step, in words with `code`, and the command that takes it if there is one."""

    text: str
    command: str | None


class Offers:
    """The steps of `status` and of `quarantine show`, each with its command apart."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self.commands = subject, Commands(subject, anywhere=True)
        # For each signature, the retry of all its events, if that would run any.
        self.retries: dict[str, str] = {}

    def of_row(
        self, row: Event | Crash, found: Assessment, reduced: Reduction | None
    ) -> list[Offer]:
        """Return what an expert can do with a quarantined event or a recovered crash."""
        standing = next(each for each in found.chain if each.place.state == row.state)
        try:
            check_source(standing)
        except InputError as error:
            return [Offer(text=f"It cannot be run again as it is: {error}", command=None)]
        # A product that has since been deleted has nothing to fold an event into.
        finished = can_retry(found, standing)
        today = vars(row) | {"file_status": "complete" if finished else "interrupted"}
        if finished and isinstance(row, Event) and row.signature not in self.retries:
            words = "quarantine", "retry", "--signature", row.signature
            self.retries[row.signature] = self.commands.spineboard(*words)
        return [
            Offer(text=f"{text}:", command=command)
            for text, command in steps(self._subject, self.commands, today, reduced)
        ]

    def of_advice(self, advice: str, command: str | None) -> list[Offer]:
        """Turn an instruction of `status` into steps. `command` is the one that it may end with."""
        last: list[Offer] = []
        if command and advice.endswith(f"`{command}`"):
            advice = advice.removesuffix(f"`{command}`")
            if not advice.endswith(", then "):
                return [Offer(text=_sentence(advice or "run", ":"), command=command)]
            advice, last = advice.removesuffix(", then "), [Offer(text="Then:", command=command)]
        before, opening, rest = advice.partition(f"`{self.commands.lead}spineboard ")
        if not opening:
            text = _sentence(advice, ", then:" if last else ".")
            return [Offer(text=text, command=command if last else None)]
        words, _, after = rest.rpartition("`")
        text = f"{before}this command{after}" if before else "run"
        return [Offer(text=_sentence(text, ":"), command=opening[1:] + words), *last]


def _sentence(text: str, end: str) -> str:
    return text[:1].upper() + text[1:].rstrip(" .") + end
