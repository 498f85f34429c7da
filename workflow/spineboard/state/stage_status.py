"""Where one file stands at one stage. This is pure, and nothing else has an opinion on it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from spineboard.core.errors import InputError
from spineboard.core.fingerprint import Match, same
from spineboard.core.records import Summary
from spineboard.core.task import StageInput, StagePaths
from spineboard.core.vocabulary import Unit
from spineboard.state import summary, tracked_files
from spineboard.state.on_disk import OnDisk, Product
from spineboard.state.ownership import BY_HAND, ID_FILE


class State(StrEnum):
    """A product that is `CURRENT` or `STALE` stands, and is spineboard's or adopted."""

    MISSING = auto()
    FOREIGN = auto()
    PARTIAL = auto()
    FAILED = auto()
    STALE = auto()
    CURRENT = auto()


class Why(Enum):
    """How a product differs from what would be made today."""

    INPUT = auto()
    SETTINGS = auto()
    ALTERED = auto()  # the product itself is not as it was published
    FOLD_BACK = auto()  # its input has gained rows or has been made anew, which any run takes in
    KEPT = auto()  # other settings, which the user chose to keep: only `redo` minds


class Change(NamedTuple):
    """`token` names a change of settings in the drift ledger."""

    why: Why
    text: str
    token: str = ""


@dataclass(slots=True)
class StageStatus:
    """`changes` are those of the last product, even of one that has been cleaned away."""

    facts: OnDisk
    state: State
    changes: list[Change]

    @property
    def place(self) -> StagePaths:
        return self.facts.place

    @property
    def summary(self) -> Summary | None:
        return self.facts.summary

    @property
    def stands(self) -> bool:
        """Whether there is a finished product."""
        return self.state in (State.CURRENT, State.STALE)

    @property
    def is_foreign(self) -> bool:
        """Whether there is a product that spineboard has neither made nor adopted."""
        return self.facts.product is Product.FOREIGN

    @property
    def is_unchecked(self) -> bool:
        """Whether there is a foreign product that is not known to be right, nor to be wrong."""
        stopped = self.summary["stopped"] if self.summary and self.state is State.FAILED else None
        return self.is_foreign and (stopped is None or stopped.get("unchecked", False))

    @property
    def events(self) -> int | None:
        """The events written so far, or None at a stage that does not count any."""
        if self.place.unit is Unit.FILE:
            return None
        return self.summary["written"] if self.summary else 0

    @property
    def has_losses(self) -> bool:
        """Whether this stage has dropped or quarantined any event."""
        made = self.facts.summary
        return bool(made and (made["dropped"] or made["quarantined"]))

    @property
    def missing_input(self) -> str | None:
        """The path of an input that it lacks, and for choice of one that no stage makes."""
        missing = sorted(self.facts.missing, key=lambda pair: bool(pair[0].stage))
        return missing[0][1] if missing else None

    def has(self, *reasons: Why) -> list[Change]:
        """Return the changes of these kinds."""
        return [change for change in self.changes if change.why in reasons]


def with_makers(chain: Sequence[StageStatus], at: int) -> list[StageStatus]:
    """Return one standing of a file, after those of all the stages that it comes from."""
    found, wanted = [], {chain[at].place.stage}
    for before in range(at, -1, -1):
        if (place := chain[before].place).stage in wanted:
            found.append(chain[before])
            wanted.update(place.links.reads)
    return found[::-1]


def _bad_input_was_replaced(facts: OnDisk, made: Summary) -> bool:
    stopped = made["stopped"]
    if not stopped or stopped["blame"] != InputError.blame or "source_stamp" not in stopped:
        return False
    return facts.source_stamp not in (None, stopped["source_stamp"])


class UpstreamStatus(NamedTuple):
    """The account of the stage that makes an input, and whether the file there, if any, is its."""

    summary: Summary
    vouches: bool = True


def _input_change(
    facts: OnDisk, made: Summary, each: StageInput, maker: UpstreamStatus | None
) -> Change | None:
    then, found = made["inputs"][each.key], facts.inputs.get(each.key, Match.SAME)
    follows = bool(facts.place.follows_makers and each.stage)
    lineage = summary.lineage(maker.summary) if maker and then else []
    if maker and lineage:
        used = then[0]["fingerprint"]
        last = tracked_files.further_outputs(maker.summary).get(each.output or "")
        was_read = any(same(used, earlier) for earlier in lineage)
        if maker.summary["status"] != "complete" and (follows or was_read):
            why = Why.FOLD_BACK if follows else Why.INPUT
            return Change(why, f"its input from {maker.summary['stage']} is being made again")
        # An intermediate may have been cleaned away, after it was made again.
        if found is Match.GONE and not same(used, last["fingerprint"] if last else lineage[0]):
            found = Match.OTHER
        if found is Match.OTHER and was_read and maker.vouches and not follows:
            return Change(Why.FOLD_BACK, "its input has recovered rows that it lacks")
        if found is not Match.OTHER and _took_a_remake_for_a_fold_back(
            made, maker.summary, lineage
        ):
            return Change(Why.INPUT, "release 1.0.0 left events of an earlier input in it")
    if found not in (Match.OTHER, Match.UNSURE):
        return None
    if found is Match.OTHER and follows:
        return Change(Why.FOLD_BACK, f"its input from {each.stage} has been made again")
    path = next(iter(facts.files[each.key]), each.paths[0])
    what = f"the files of its input `{each.key}` have" if each.is_list else f"its input {path} has"
    if found is Match.UNSURE:
        return Change(Why.KEPT, f"{what} been written to, and an earlier release kept no checksum")
    return Change(Why.INPUT, f"{what} changed")


def _took_a_remake_for_a_fold_back(made: Summary, upstream: Summary, lineage: list[str]) -> bool:
    """Release 1.0.0 kept its events when its input was made again, with the same rows."""
    first = len(upstream["publications"]) - len(lineage)
    if not first or not made["attempts"]:
        return False
    earlier, remade = upstream["publications"][first - 1 : first + 1]
    if "extends" in remade or remade["fingerprint"] == earlier["fingerprint"]:
        return False
    return summary.written_since(made, remade["time"]) < made["written"]


def _changes(
    facts: OnDisk, made: Summary, makers: Mapping[str, UpstreamStatus]
) -> Iterator[Change]:
    place = facts.place
    if facts.product is Product.ALTERED:
        others = " or another output" if place.links.outputs else ""
        yield Change(Why.ALTERED, f"{place.output}{others} has changed since it was published")
    # An input that is new to the config is a change of settings.
    for each in place.links.inputs:
        maker = makers.get(each.stage or "")
        is_first = not maker or (
            maker.summary["status"] == "complete" and not maker.summary["publications"][1:]
        )
        if is_first and each.key not in facts.inputs:
            continue
        if each.key in made["inputs"] and (change := _input_change(facts, made, each, maker)):
            yield change
    if facts.torn:
        yield Change(Why.FOLD_BACK, "the publication of its outputs was cut short")


def why_read_only(facts: OnDisk) -> str:
    """Say why the campaign may not make a product again, and what the user can do."""
    made = facts.summary
    if facts.owner and made and "campaign" in made and not os.path.isdir(facts.owner):
        return (
            f"it belongs to the campaign that was in {facts.owner}; if that is this one, put "
            f"{made['campaign']} in {ID_FILE}, and else give this one its own output paths"
        )
    if facts.owner and facts.owner != BY_HAND:
        return (
            f"it belongs to the campaign in {facts.owner}; to make it here, give this campaign "
            "its own `output_dir` and output paths"
        )
    return "this campaign or command did not make it, so move or delete it to have it made again"


def _would_replace_unasked(facts: OnDisk, changes: list[Change]) -> bool:
    """Say whether making a deleted output again would put something else in place of the rest."""
    reasons = {change.why for change in changes}
    # A fold-back replaces even kept outputs by itself.
    harmless = {Why.FOLD_BACK, Why.KEPT} if Why.FOLD_BACK in reasons else set()
    return facts.partly_deleted and bool(reasons - harmless)


def judge(
    facts: OnDisk, settings: Change | None, makers: Mapping[str, UpstreamStatus]
) -> StageStatus:
    """`settings` is how the summary's differ from today's. `makers` are the stages before it."""
    made, product = facts.summary, facts.product
    if product is Product.FOREIGN:
        # A refusal holds until the outputs, the inputs or the stage's block change.
        return StageStatus(
            facts, State.FAILED if facts.refused and not settings else State.FOREIGN, []
        )
    if made is None:
        return StageStatus(facts, State.MISSING, [])
    if facts.owner and (made["status"] != "complete" or product is Product.ABSENT):
        return StageStatus(facts, State.STALE, [Change(Why.INPUT, why_read_only(facts))])
    if made["status"] != "complete":
        if made["adopted"] or _bad_input_was_replaced(facts, made):
            return StageStatus(facts, State.MISSING, [])
        return StageStatus(facts, State.FAILED if made["status"] == "failed" else State.PARTIAL, [])
    changes = [*_changes(facts, made, makers), *filter(None, [settings])]
    if (changes or product is Product.ABSENT) and facts.read_only:
        if product is Product.ABSENT:
            changes.append(Change(Why.INPUT, "one of its outputs is gone"))
        # No run may do by itself what these ask for.
        changes = [
            Change(
                Why.INPUT if why is Why.FOLD_BACK else why, f"{text} ({why_read_only(facts)})", key
            )
            for why, text, key in changes
        ]
    elif _would_replace_unasked(facts, changes):
        # As with a changed input, only `redo` clears this: `keep` asks to leave the rest alone.
        text = "one of its outputs is gone, and cannot be made again without changing the others"
        changes.append(Change(Why.INPUT, text))
    elif product is Product.ABSENT:
        return StageStatus(facts, State.MISSING, changes)
    stale = any(change.why is not Why.KEPT for change in changes)
    return StageStatus(facts, State.STALE if stale else State.CURRENT, changes)
