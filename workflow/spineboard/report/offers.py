"""The commands that the page offers. Each works from any folder, and only where it would work."""

import re
from typing import TypedDict

from spineboard.api import Crash, Event
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus
from spineboard.campaign.suggest import Commands
from spineboard.quarantine import advice, listing
from spineboard.quarantine.reductions import Reduction
from spineboard.quarantine.requests import can_retry

# As `shlex.join` writes one: a backtick in a path is inside quotes, and so does not end it.
_COMMAND = r"""(?:spineboard|snakemake)\b(?:'[^']*'|"'"|[^`'"])*"""
# With a NUL for each command, a step goes on to the end of its command's clause.
_STEP = re.compile(r"[^\0]*\0(?:[^\0]*?(?=, then |\. |\.?$))?|[^\0]+")


class Offer(TypedDict):
    """A step, in words with `code`, and the command that takes it if there is one."""

    text: str
    command: str | None


class Offers:
    """The steps of `status` and of `quarantine show`, each with its command apart."""

    def __init__(self, subject: FileSet) -> None:
        self._subject, self.commands = subject, Commands(subject, anywhere=True)
        # For each signature, the retry of all its events, if that would run any.
        self.retries: dict[str, str] = {}

    def of_row(
        self, row: Event | Crash, found: FileStatus, reduced: Reduction | None
    ) -> list[Offer]:
        """Return what an expert can do with a quarantined event or a recovered crash."""
        if why := advice.obstacle(self.commands, vars(row), found):
            return self.of_advice(why)
        finished = can_retry(found, listing.standing_of(found, vars(row)))
        if finished and isinstance(row, Event) and row.signature not in self.retries:
            words = "quarantine", "retry", "--signature", row.signature
            self.retries[row.signature] = self.commands.spineboard(*words)
        return [
            Offer(text=f"{text}:", command=command)
            for text, command in advice.steps(
                self._subject, self.commands, vars(row), found, reduced
            )
        ]

    def of_advice(self, text: str) -> list[Offer]:
        """Turn an instruction into steps, each with at most one of the commands that it names."""
        span = re.compile(f"`({re.escape(self.commands.lead)}{_COMMAND})`")
        commands, offers = iter(span.findall(text)), []
        for step in _STEP.findall(span.sub("\0", text)):
            before, named, after = step.lstrip(",. ").partition("\0")
            if named:
                words = f"{before or 'run '}this command{after}" if after else before or "run"
                offers.append(Offer(text=_sentence(words, ":"), command=next(commands)))
            elif before:
                offers.append(Offer(text=_sentence(before, "."), command=None))
        return offers


def _sentence(text: str, end: str) -> str:
    return text[:1].upper() + text[1:].rstrip(" .") + end
