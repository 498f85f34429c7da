"""Why an event was convicted, in words: which trials, where, and how sure."""

from collections.abc import Sequence

from spineboard.core import formatting
from spineboard.core.records import Opinion

_COMPANY = {"batch": "in its batch", "escort": "beside a good event", "alone": "alone"}


def verdict(opinions: Sequence[Opinion]) -> str:
    """Say whether a second GPU or node has agreed."""
    return "confirmed" if len(opinions) > 1 else "unconfirmed"


def _trials(opinion: Opinion) -> str:
    pieces = []
    for company, text in _COMPANY.items():
        if numbers := [t["attempt"] for t in opinion["trials"] if t["company"] == company]:
            noun = "attempt" if len(numbers) == 1 else "attempts"
            pieces.append(f"{text} ({noun} {formatting.spans(numbers)})")
    return " and ".join(pieces)


def _opinion(opinion: Opinion) -> str:
    place = opinion["node"] + ("" if opinion["gpu"] is None else f", GPU {opinion['gpu']}")
    kinds = len({trial["signature"] for trial in opinion["trials"]})
    how = "always in the same way" if kinds == 1 else f"in {kinds} different ways"
    passed, chance = opinion["controls_passed"], opinion["chance"]
    controls = passed + opinion["controls_failed"]
    odds = "Too little else has run here to rule out chance by number."
    if chance < 0.5:
        odds = (
            f"Random crashes would do this to an innocent event at most once in {_about(chance)}."
        )
    return (
        f"On {place} it failed {_trials(opinion)}, {how}, and never passed. "
        f"Known good work passed {passed:,} of {controls:,} times. {odds}"
    )


def _about(chance: float) -> str:
    """Round down to one digit, so that the claim stays true."""
    exact = str(int(1 / max(chance, 1e-12)))
    return f"{int(exact[0].ljust(len(exact), '0')):,}"


def reasons(opinions: Sequence[Opinion], retried: bool = False) -> list[str]:
    """Return a few sentences for each place that gave evidence, and what they add up to."""
    if not opinions:
        return ["Unconfirmed: the release that convicted it did not weigh its trials."]
    if len({opinion["node"] for opinion in opinions}) > 1:
        last = "Confirmed on another node."
    elif len(opinions) > 1:
        last = "Confirmed on another GPU of the same node."
    elif opinions[0].get("known_bug"):
        last = "Its bug was known from another event, so it needed no other GPU or node."
    else:
        last = "Unconfirmed: no other GPU or node was at hand."
        last += "" if retried else " A retry elsewhere would tell."
    return [*map(_opinion, opinions), last]
