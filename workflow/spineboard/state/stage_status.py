"""Decide whether one file is current, stale, missing or failed at one stage.

Why is a file stale? The answer is put together in four steps:

1. `on_disk` finds the product's record, and compares the inputs and the outputs with it.
2. `staleness` compares the settings in that record with today's.
3. `judge`, here, turns each difference into a `Change`, with the text that the user sees. Any
   change that the user has not chosen to keep makes the product stale.
4. `campaign.file_status` does that for each of a file's stages, and says which have to run.

This module is pure: it reads no record itself.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from spineboard.core.errors import InputError
from spineboard.core.fingerprint import Match, same, token
from spineboard.core.records import Summary
from spineboard.core.task import StageInput, StagePaths
from spineboard.core.vocabulary import Unit
from spineboard.state import tracked_files, upgrade
from spineboard.state.on_disk import OnDisk, Product
from spineboard.state.ownership import BY_HAND, ID_FILE
from spineboard.state.summary import has_gained_events, lineage


class State(StrEnum):
    """A file's state at a stage. Only `CURRENT` and `STALE` have a product, made or adopted."""

    MISSING = auto()
    FOREIGN = auto()
    PARTIAL = auto()
    FAILED = auto()
    # Out of date. Of these, `FileStatus.stale` has those that wait for the user's choice.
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
    """One difference from today. `token` names a change of settings, so that it can be kept."""

    why: Why
    text: str
    token: str = ""
    # What has changed, if the text names paths that are this file's own.
    subject: str = ""

    @property
    def group(self) -> str:
        """A name that like changes of other files share."""
        return token("g", self.subject or self.text)


class UpstreamStatus(NamedTuple):
    """The summary of the stage that makes an input, and whether the file there, if any, is its."""

    summary: Summary
    describes_file: bool = True


@dataclass(slots=True, eq=False)
class StageStatus:
    """One file's state at one stage, with the facts and the changes behind it.

    `changes` are those of the last product, even of one that has been cleaned away.
    """

    facts: OnDisk
    state: State
    changes: list[Change]

    @property
    def paths(self) -> StagePaths:
        return self.facts.paths

    @property
    def stage(self) -> str:
        return self.facts.paths.stage

    @property
    def summary(self) -> Summary | None:
        return self.facts.summary

    @property
    def has_product(self) -> bool:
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
    def is_refused_reuse(self) -> bool:
        """Whether a reused product was not adopted, so that `redo` makes one in its place."""
        return bool(self.paths.reused) and self.is_foreign and self.state is State.FAILED

    @property
    def events(self) -> int | None:
        """The events written so far, or None at a stage that does not count any."""
        if self.paths.unit is Unit.FILE:
            return None
        return self.summary["written"] if self.summary else 0

    @property
    def has_losses(self) -> bool:
        """Whether this stage has dropped or quarantined any event."""
        summary = self.facts.summary
        return bool(summary and (summary["dropped"] or summary["quarantined"]))

    @property
    def missing_input(self) -> str | None:
        """The path of an input that it lacks. One that no stage makes is named first."""
        missing = sorted(self.facts.missing, key=lambda pair: bool(pair[0].stage))
        return missing[0][1] if missing else None

    def has(self, *reasons: Why) -> list[Change]:
        """Return the changes of these kinds."""
        return [change for change in self.changes if change.why in reasons]

    # A finished product has work for just these two reasons. Planning asks here, and so does the
    # supervisor once it holds the lease.

    @property
    def needs_fold_back(self) -> bool:
        """Whether any run brings the product up to date with its input, unasked."""
        return any(change.why is Why.FOLD_BACK for change in self.changes)

    @property
    def needs_redo(self) -> bool:
        """Whether `on_change=redo` makes the product again from the start."""
        return any(change.why is not Why.FOLD_BACK for change in self.changes)


def with_upstream(chain: Sequence[StageStatus], last: StageStatus) -> list[StageStatus]:
    """Return one step of a file's chain, after all the steps that it comes from."""
    steps, wanted = [], {last.stage}
    for step in reversed(chain[: chain.index(last) + 1]):
        if step.stage in wanted:
            steps.append(step)
            wanted.update(step.paths.io.reads)
    return steps[::-1]


def judge(
    facts: OnDisk, settings_change: Change | None, upstream: Mapping[str, UpstreamStatus]
) -> StageStatus:
    """Return a file's status at one stage. `upstream` has the stages before it, by name."""
    summary = facts.summary
    if facts.product is Product.FOREIGN:
        # A refusal to adopt holds until the outputs, the inputs or the stage's block change.
        is_refused = facts.refused and not settings_change
        return StageStatus(facts, State.FAILED if is_refused else State.FOREIGN, [])
    if summary is None:
        return StageStatus(facts, State.MISSING, [])
    is_complete, is_absent = summary["status"] == "complete", facts.product is Product.ABSENT
    if facts.owner and (is_absent or not is_complete):
        return StageStatus(facts, State.STALE, [Change(Why.INPUT, why_read_only(facts))])
    if not is_complete:
        return StageStatus(facts, _unfinished_state(facts, summary), [])

    changes = list(_file_changes(facts, summary, upstream))
    if settings_change:
        changes.append(settings_change)
    if facts.paths.reused:
        origin = f" (it is reused from {facts.paths.reused.campaign}, which no run changes)"
        changes = [change._replace(text=change.text + origin) for change in changes]
    if (changes or is_absent) and facts.read_only:
        if is_absent:
            changes.append(Change(Why.INPUT, "one of its outputs is gone"))
        changes = [_left_to_the_user(change, facts) for change in changes]
    elif _would_replace_unasked(facts, changes):
        # As with a changed input, only `redo` clears this: `keep` asks to leave the rest alone.
        text = "one of its outputs is gone, and cannot be made again without changing the others"
        changes.append(Change(Why.INPUT, text))
    elif is_absent:
        return StageStatus(facts, State.MISSING, changes)
    is_stale = any(change.why is not Why.KEPT for change in changes)
    return StageStatus(facts, State.STALE if is_stale else State.CURRENT, changes)


def _unfinished_state(facts: OnDisk, summary: Summary) -> State:
    if summary["adopted"] or _bad_input_was_replaced(facts, summary):
        return State.MISSING
    return State.FAILED if summary["status"] == "failed" else State.PARTIAL


def _bad_input_was_replaced(facts: OnDisk, summary: Summary) -> bool:
    stopped = summary["stopped"]
    if not stopped or stopped["blame"] != InputError.blame or "source_stamp" not in stopped:
        return False
    return facts.source_stamp not in (None, stopped["source_stamp"])


def _file_changes(
    facts: OnDisk, summary: Summary, upstream: Mapping[str, UpstreamStatus]
) -> Iterator[Change]:
    """Yield what has happened to the outputs and the inputs of a finished product."""
    paths = facts.paths
    if facts.product is Product.ALTERED:
        others = " or another output" if paths.io.outputs else ""
        text = f"{paths.output}{others} has changed since it was published"
        yield Change(Why.ALTERED, text, subject="output")
    for stage_input in paths.io.inputs:
        # An input that is new to the config is a change of settings.
        if stage_input.key not in summary["inputs"]:
            continue
        producer = upstream.get(stage_input.stage or "")
        may_differ = stage_input.key in facts.inputs or (producer and _has_run_again(producer))
        if may_differ and (change := _input_change(facts, summary, stage_input, producer)):
            yield change
    if facts.with_more_events:
        yield Change(
            Why.FOLD_BACK, "the campaign that it reuses has recovered events that it lacks"
        )
    if facts.torn:
        yield Change(Why.FOLD_BACK, "the publication of its outputs was cut short")


def _has_run_again(producer: UpstreamStatus) -> bool:
    return producer.summary["status"] != "complete" or len(producer.summary["publications"]) > 1


def _input_change(
    facts: OnDisk, summary: Summary, stage_input: StageInput, producer: UpstreamStatus | None
) -> Change | None:
    """Say how one input differs from what was read. `producer` is the stage that makes it."""
    key = stage_input.key
    recorded, match = summary["inputs"][key], facts.inputs.get(key, Match.SAME)
    # Such a stage runs again by itself whenever its producer publishes.
    follows = bool(facts.paths.follows_upstream and stage_input.stage)
    versions = lineage(producer.summary) if producer and recorded else []
    if producer and versions:
        before, used = producer.summary, recorded[0]["fingerprint"]
        is_extended = any(same(used, version) for version in versions)
        if before["status"] != "complete" and (follows or is_extended):
            why = Why.FOLD_BACK if follows else Why.INPUT
            verb = "failed to make" if before["status"] == "failed" else "has yet to finish making"
            return Change(why, f"{before['stage']} {verb} its input again")
        # An intermediate may have been cleaned away, after it was made again.
        further = tracked_files.further_outputs(before).get(stage_input.output or "")
        latest = further["fingerprint"] if further else versions[0]
        if match is Match.GONE and not same(used, latest):
            match = Match.OTHER
        # A retry that had no parts to extend has made the whole input anew.
        has_gained = is_extended or (
            before["status"] == "complete" and has_gained_events(before, used)
        )
        if match is Match.OTHER and has_gained and producer.describes_file and not follows:
            return Change(Why.FOLD_BACK, "its input has recovered rows that it lacks")
        if match is not Match.OTHER and upgrade.kept_old_events(summary, before, len(versions)):
            return Change(Why.INPUT, "release 1.0.0 left events of an earlier input in it")

    if match not in (Match.OTHER, Match.UNSURE):
        return None
    if match is Match.OTHER and follows:
        return Change(Why.FOLD_BACK, f"its input from {stage_input.stage} has been made again")
    if stage_input.is_list:
        what = f"the files of its input `{key}` have"
    else:
        what = f"its input {(facts.files[key] or stage_input.paths)[0]} has"
    if match is Match.UNSURE:
        return Change(Why.KEPT, f"{what} been written to, and an earlier release kept no checksum")
    return Change(Why.INPUT, f"{what} changed", subject=f"input {key}")


def _left_to_the_user(change: Change, facts: OnDisk) -> Change:
    """No run may replace a read-only product, not even for a fold-back."""
    why = Why.INPUT if change.why is Why.FOLD_BACK else change.why
    subject = change.subject and f"read-only {change.subject} of {facts.owner}"
    return Change(why, f"{change.text} ({why_read_only(facts)})", change.token, subject)


def why_read_only(facts: OnDisk) -> str:
    """Say why the campaign may not make a product again, and what the user can do."""
    summary = facts.summary
    if facts.owner and summary and "campaign" in summary and not os.path.isdir(facts.owner):
        return (
            f"it belongs to the campaign that was in {facts.owner}; if that is this one, put "
            f"{summary['campaign']} in {ID_FILE}, and else give this one its own output paths"
        )
    if facts.owner and facts.owner != BY_HAND:
        return (
            f"it belongs to the campaign in {facts.owner}; to make it here, give this campaign "
            "its own `output_dir` and output paths"
        )
    return "this campaign or command did not make it, so move or delete it to have it made again"


def _would_replace_unasked(facts: OnDisk, changes: list[Change]) -> bool:
    """Say whether making a deleted output again would put something else in place of the rest."""
    if not facts.partly_deleted:
        return False
    reasons = {change.why for change in changes}
    # A fold-back replaces even kept outputs by itself.
    harmless = {Why.FOLD_BACK, Why.KEPT} if Why.FOLD_BACK in reasons else set()
    return bool(reasons - harmless)
