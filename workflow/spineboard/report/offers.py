"""The commands that the page offers. Each works from any folder, and only where it would work."""

from typing import TypedDict

from spineboard.api import Crash, Event
from spineboard.campaign.assess import Assessment
from spineboard.campaign.commands import Commands
from spineboard.campaign.subject import Subject
from spineboard.core.errors import InputError
from spineboard.quarantine.requests import can_retry
from spineboard.quarantine.retry import check_source
from spineboard.stage.base import Stage
from spineboard.supervisor.standing import Standing


class Offer(TypedDict):
    """A step, in words with `code`, and the command that takes it if there is one."""

    text: str
    command: str | None


class Offers:
    def __init__(self, subject: Subject) -> None:
        self._kinds, self._commands = subject.kinds, Commands(subject, anywhere=True)
        # For each signature, the retry of all its events, if that would run any.
        self.retries: dict[str, str] = {}

    def _quarantine(self, text: str, *words: str) -> Offer:
        return Offer(text=text, command=self._commands.spineboard("quarantine", *words))

    def of_row(self, row: Event | Crash, found: Assessment, standing: Standing) -> list[Offer]:
        """Return what an expert can do with a quarantined event or a recovered crash."""
        try:
            check_source(standing)
        except InputError as error:
            return [Offer(text=f"It cannot be run again as it is: {error}", command=None)]
        offers = [
            self._quarantine("Reproduce it in a folder of its own:", "export", row.id, row.id)
        ]
        if self._kinds[row.stage].specimen is not Stage.specimen:
            text = "Cut it down to the hits that matter:"
            offers.append(self._quarantine(text, "reduce", row.id, f"{row.id}-reduced"))
        if isinstance(row, Crash):
            return offers
        if not can_retry(found, standing):
            text = "Its file is unfinished. After a fix, run that again, which tries the event too"
            if not self._commands.is_campaign:
                return [*offers, Offer(text=f"{text}.", command=None)]
            return [
                *offers,
                Offer(text=f"{text}:", command=self._commands.snakemake(only=row.file)),
            ]
        if row.signature not in self.retries:
            words = "quarantine", "retry", "--signature", row.signature
            self.retries[row.signature] = self._commands.spineboard(*words)
        return [*offers, self._quarantine("After a fix, fold it back:", "retry", row.id)]

    def of_advice(self, advice: str, command: str | None) -> list[Offer]:
        """Turn an instruction of `status` into steps. `command` is the one that it may end with."""
        last: list[Offer] = []
        if command and advice.endswith(f"`{command}`"):
            advice = advice.removesuffix(f"`{command}`")
            if not advice.endswith(", then "):
                return [Offer(text=_sentence(advice or "run", ":"), command=command)]
            advice, last = advice.removesuffix(", then "), [Offer(text="Then:", command=command)]
        before, opening, rest = advice.partition(f"`{self._commands.lead}spineboard ")
        if not opening:
            return [Offer(text=_sentence(advice, "."), command=None), *last]
        words, _, after = rest.rpartition("`")
        text = f"{before}this command{after}" if before else "run"
        return [Offer(text=_sentence(text, ":"), command=opening[1:] + words), *last]


def _sentence(text: str, end: str) -> str:
    return text[:1].upper() + text[1:].rstrip(" .") + end
