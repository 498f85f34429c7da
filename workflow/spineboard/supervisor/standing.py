"""Where one file stands at one stage. This is pure, and nothing else has an opinion on it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from spineboard.core.errors import InputError
from spineboard.core.links import Input
from spineboard.core.records import Summary
from spineboard.core.vocabulary import Unit
from spineboard.store import summary
from spineboard.supervisor import linked
from spineboard.supervisor.facts import Facts, Place, Product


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
class Standing:
    """`changes` are those of the last product, even of one that has been cleaned away."""

    facts: Facts
    state: State
    changes: list[Change]

    @property
    def place(self) -> Place:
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
    def events(self) -> int | None:
        """The events written so far, or None at a stage that does not count any."""
        if self.place.unit is Unit.FILE:
            return None
        return self.summary["written"] if self.summary else 0

    @property
    def missing_input(self) -> str | None:
        """The path of an input that it lacks, and for choice of one that no stage makes."""
        if self.place.links:
            missing = sorted(self.facts.missing, key=lambda pair: bool(pair[0].stage))
            return missing[0][1] if missing else None
        return None if self.facts.source_stamp else self.place.source

    def has(self, *reasons: Why) -> list[Change]:
        """Return the changes of these kinds."""
        return [change for change in self.changes if change.why in reasons]


def with_makers(chain: Sequence[Standing], at: int) -> list[Standing]:
    """Return one standing of a file, after those of all the stages that it comes from."""
    found, wanted = [], {chain[at].place.stage}
    for before in range(at, -1, -1):
        if (place := chain[before].place).stage in wanted:
            found.append(chain[before])
            wanted.update(
                place.links.reads if place.links else (s.place.stage for s in chain[:before])
            )
    return found[::-1]


def _bad_input_was_replaced(facts: Facts, made: Summary) -> bool:
    stopped = made["stopped"]
    if not stopped or stopped["blame"] != InputError.blame or "source_stamp" not in stopped:
        return False
    return facts.source_stamp not in (None, stopped["source_stamp"])


def _input_change(facts: Facts, made: Summary, upstream: Summary | None) -> Change | None:
    used, now = made["source_fingerprint"], facts.source_fingerprint
    lineage = summary.lineage(upstream) if upstream else []
    if upstream and lineage and upstream["status"] != "complete" and used in lineage:
        return Change(Why.INPUT, "its input is being made again")
    # An intermediate may have been cleaned away.
    now = now or next(iter(lineage), None)
    if used and now and used != now:
        if lineage[:1] == [now] and used in lineage:
            return Change(Why.FOLD_BACK, "its input has recovered rows that it lacks")
        return Change(Why.INPUT, f"its input {facts.place.source} has changed")
    if upstream and _took_a_remake_for_a_fold_back(made, upstream, lineage):
        return Change(Why.INPUT, "release 1.0.0 left events of an earlier input in it")
    return None


def _took_a_remake_for_a_fold_back(made: Summary, upstream: Summary, lineage: list[str]) -> bool:
    """Release 1.0.0 kept its events when its input was made again, with the same rows."""
    first = len(upstream["publications"]) - len(lineage)
    if not first or not made["attempts"]:
        return False
    earlier, remade = upstream["publications"][first - 1 : first + 1]
    if "extends" in remade or remade["fingerprint"] == earlier["fingerprint"]:
        return False
    return summary.written_since(made, remade["time"]) < made["written"]


def _link_changes(facts: Facts, made: Summary, makers: Mapping[str, Summary]) -> Iterator[Change]:
    """An added stage follows the stages that it reads. Any other change waits for the user."""
    assert facts.place.links is not None
    then, now = made["inputs"], facts.inputs or {}
    changed = linked.changed(then, now)
    for each in facts.place.links.inputs:
        maker = makers.get(each.stage or "")
        # An input that is new to the config is a change of settings.
        if each.key not in then:
            continue
        if maker and maker["status"] != "complete" and maker["publications"]:
            yield Change(Why.FOLD_BACK, f"its input from {each.stage} is being made again")
        elif each.stage and (each.key in changed or _gone_and_other(each, facts, then, maker)):
            yield Change(Why.FOLD_BACK, f"its input from {each.stage} has been made again")
        elif each.key in changed:
            path = os.path.join(made["base"], now[each.key][0]["path"])
            what = f"the files of its input `{each.key}` have" if each.is_list else ""
            yield Change(Why.INPUT, f"{what or f'its input {path} has'} changed")
    if facts.torn:
        yield Change(Why.FOLD_BACK, "the publication of its outputs was cut short")
    # It would be made again unasked, and lose what that input gave it.
    for each in facts.place.links.inputs if changed else ():
        if each.optional and then.get(each.key) and not now[each.key]:
            yield Change(Why.INPUT, f"its input `{each.key}` is gone, and another has changed")


def _gone_and_other(each: Input, facts: Facts, then: linked.Inputs, maker: Summary | None) -> bool:
    """Say whether a product that has since been deleted was already another than the one read."""
    if not (maker and maker["publications"]) or each not in dict(facts.missing):
        return False
    last = linked.further_outputs(maker).get(each.output or "") or maker["publications"][-1]
    return any(seen["fingerprint"] != last["fingerprint"] for seen in then[each.key])


def judge(
    facts: Facts,
    settings: Change | None,
    upstream: Summary | None,
    makers: Mapping[str, Summary] | None = None,
) -> Standing:
    """`settings` is how the summary's differ from today's. `upstream` made the input.

    An added stage goes by `makers`, the summaries of the stages before it.
    """
    made, product = facts.summary, facts.product
    if product is Product.FOREIGN:
        # A refusal holds until the product or its input changes.
        stamps = made.get("stamps", {}) if made and made["status"] == "failed" else {}
        refused = facts.cached and stamps.get("source") == facts.source_stamp
        return Standing(facts, State.FAILED if refused else State.FOREIGN, [])
    if made is None:
        return Standing(facts, State.MISSING, [])
    if made["status"] != "complete":
        if made["adopted"] or _bad_input_was_replaced(facts, made):
            return Standing(facts, State.MISSING, [])
        return Standing(facts, State.FAILED if made["status"] == "failed" else State.PARTIAL, [])
    of_inputs = (
        _link_changes(facts, made, makers or {})
        if facts.place.links
        else [_input_change(facts, made, upstream)]
    )
    changes = [change for change in (*of_inputs, settings) if change]
    if product is Product.ABSENT:
        return Standing(facts, State.MISSING, changes)
    if product is Product.ALTERED:
        others = " or another output" if facts.place.links and facts.place.links.outputs else ""
        text = f"{facts.place.output}{others} has changed since it was published"
        changes.insert(0, Change(Why.ALTERED, text))
    stale = any(change.why is not Why.KEPT for change in changes)
    return Standing(facts, State.STALE if stale else State.CURRENT, changes)
