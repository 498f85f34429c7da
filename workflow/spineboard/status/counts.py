"""Count a campaign's files and events."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypedDict, get_args

from spineboard.campaign import lost_events
from spineboard.campaign.file_status import FileStatus, Progress
from spineboard.campaign.waits import Waits
from spineboard.core.errors import FileError, TryAgain
from spineboard.core.records import Provenance, Until
from spineboard.core.task import StagePaths
from spineboard.state import lease, summary
from spineboard.state.replay import caught_up
from spineboard.state.stage_status import StageStatus, State, Why
from spineboard.status.causes import Cause, Causes, Stale
from spineboard.status.losses import LossCount, Losses

FORMAT = 1
_SOME = ("empty", "adopted", "accepted", "kept", "archived", "unchecked", "stale", "missing_input")


@dataclass
class StageTally:
    """A stage's finished files and their events, and the work that runs will still give it."""

    done: int = 0
    events: int = 0
    # The entries that are written, dropped or quarantined, in all but running files.
    settled: int = 0
    # The files that are yet to be taken up, and the bytes of the campaign's inputs that are to do.
    to_begin: int = 0
    size_left: float = 0
    largest_left: float = 0
    # Whether some files were made with other settings, for which any run would refuse to start.
    has_other_settings: bool = False
    # When its earliest attempt on record began.
    first_attempt: float = float("inf")


class Origin(TypedDict):
    """One provenance, and how many finished files hold events made with it."""

    provenance: Provenance
    files: int
    example: str
    # How those files differ from today's settings, if they were kept.
    kept: str | None


class BrakedStage(TypedDict):
    """A stage at which no run starts a file."""

    stage: str
    why: str
    held_until: Until
    next_try: float | None


class Counts(TypedDict):
    """`files` counts each file once. `of_which` counts some of them again."""

    format: int
    total: int
    files: dict[Progress, int]
    of_which: dict[str, int]
    # Unfinished files, by the stage that they have reached.
    unfinished: dict[str, int]
    # `written` is in finished outputs, and `checkpointed` in the parts of unfinished ones.
    events: dict[str, int]
    # The events that its inputs lacked already, because an earlier campaign quarantined them.
    inherited: int
    stale: list[Stale]
    causes: list[Cause]
    brakes: list[BrakedStage]
    losses: Losses | None
    provenance: dict[str, list[Origin]]
    mixed_provenance: bool


class _Origins:
    """Counts the ways in which one stage's finished files were made."""

    def __init__(self) -> None:
        self.kinds: dict[Hashable, Origin] = {}
        # For each exact digest of a config, the hash that stands for it beside older records.
        self._hashes: dict[str, str] = {}

    def _key(self, provenance: Provenance) -> Hashable:
        if exact := summary.exact_config(provenance):
            first = self._hashes.setdefault(exact, provenance["config_hash"])
            provenance = provenance | {"config_hash": first}
        return summary.essence(provenance)

    def add(self, name: str, standing: StageStatus) -> None:
        # A variable or a script that was kept from other settings is no part of a provenance.
        kept = [change.token or change.text for change in standing.has(Why.KEPT)]
        why = "; ".join(change.text for change in standing.has(Why.KEPT))
        provenances = standing.summary["provenance"] if standing.summary else []
        # What releases put into a command's provenance differs, so there only `kept` tells.
        is_telling = standing.place.holds_record or kept
        for provenance in provenances if is_telling else provenances[:1]:
            key = self._key(provenance) if is_telling else None, *(() if provenances[1:] else kept)
            if key not in self.kinds:
                self.kinds[key] = Origin(
                    provenance=provenance, files=0, example=name, kept=why or None
                )
            self.kinds[key]["files"] += 1


def _tally(tallies: dict[str, StageTally], found: FileStatus, progress: Progress) -> None:
    finished = progress in ("complete", "with_losses")
    needed = () if finished else [each.place.stage for each in found.needed()]
    size = (found.chain[0].facts.source_stamp or (0,))[0]
    for each in found.chain:
        stage, made = each.place.stage, each.summary
        tally = tallies[stage]
        # A running file's job knows better how far it is.
        running = progress == "running" and stage in needed and lease.is_held(each.place.state)
        if made and made["attempts"]:
            tally.first_attempt = min(tally.first_attempt, made["attempts"][0]["started"])
        if made and not running:
            made = caught_up(each.place, made)
            tally.settled += made["written"] + len(made["dropped"]) + len(made["quarantined"])
        if finished or found.is_done(stage):
            tally.done += 1
            tally.events += each.events or 0
        elif stage in needed and progress != "failed" and each.state is not State.FOREIGN:
            left = float(size)
            if made and made["entries"] and each.state is State.PARTIAL and not running:
                left *= 1 - made["written"] / made["entries"]
            tally.to_begin += not running
            tally.size_left += left
            tally.largest_left = max(tally.largest_left, 0 if running else left)


def count(
    stages: Iterable[str], files_found: Iterable[FileStatus], waits: Waits
) -> tuple[Counts, dict[str, StageTally]]:
    """Add the files up."""
    files: dict[Progress, int] = dict.fromkeys(get_args(Progress), 0)
    of_which, unfinished = dict.fromkeys(_SOME, 0), dict.fromkeys(stages, 0)
    events = dict.fromkeys(("written", "dropped", "quarantined", "checkpointed"), 0)
    origins = {stage: _Origins() for stage in unfinished}
    stale: list[Stale] = []
    tallies = {stage: StageTally() for stage in unfinished}
    causes, counted = Causes(waits), set[StagePaths]()
    losses, inherited = LossCount(), set[Hashable]()
    for found in files_found:
        progress, reached = found.progress()
        files[progress] += 1
        _tally(tallies, found, progress)
        will_run = progress == "running" or (
            progress == "waiting" and not waits.of(found.file, reached)
        )
        losses.add(found, will_run)
        if accounts := found.inherited:
            inherited |= lost_events.inherited(accounts).quarantined
        # Outside a campaign, several outputs may come from one intermediate.
        lossy = [each for each in found.chain if each.has_losses and each.place not in counted]
        if lossy:
            counted.update(each.place for each in lossy)
            lost = lost_events.at_stages(lossy)
            events["dropped"] += len(lost.dropped)
            events["quarantined"] += len(lost.quarantined)
        if (made := found.last.summary) and found.last.stands:
            events["written"] += found.written
        elif made and made["status"] != "complete":
            events["checkpointed"] += caught_up(found.last.place, made)["written"]
        if made and progress in ("complete", "with_losses"):
            of_which["empty"] += progress == "complete" and not made["written"]
            of_which["adopted"] += made["adopted"]
            of_which["kept"] += bool(found.changes(Why.KEPT))
            of_which["archived"] += found.archived
            of_which["accepted"] += any("accepted" in each for each in found.summaries)
            for each in found.chain:
                origins[each.place.stage].add(found.name, each)
            continue
        unfinished[reached.place.stage] += 1
        if progress == "running":
            continue
        if changes := found.stale:
            of_which["stale"] += 1
            for stage, _ in found.changes(Why.SETTINGS):
                tallies[stage].has_other_settings = True
            stale += [Stale(file=found.name, stage=stage, why=c.text) for stage, c in changes]
            for each in (each for each in found.chain if each.state is State.FAILED):
                causes.add(found.file, each)
            continue
        lacking = found.without_input()
        of_which["missing_input"] += bool(lacking)
        of_which["unchecked"] += not lacking and (found.unread or reached.is_unchecked)
        # Several stages may lack one path. The earliest of them stands for all.
        for each in {each.missing_input: each for each in reversed(lacking)}.values():
            causes.add_missing(each)
        failed = [s for s in found.could_start() if s.state is State.FAILED and s is not reached]
        for each in (each for each in (reached, *failed) if each not in lacking):
            causes.add(found.file, each)
    counts = Counts(
        format=FORMAT,
        total=sum(files.values()),
        files=files,
        of_which=of_which,
        unfinished=unfinished,
        events=events,
        inherited=len(inherited),
        stale=stale,
        causes=causes.groups(),
        brakes=[
            BrakedStage(stage=stage, why=why, held_until=wait.until, next_try=wait.next_try)
            for stage, (why, wait) in waits.brakes.items()
        ],
        losses=losses.notable(),
        provenance={stage: list(each.kinds.values()) for stage, each in origins.items()},
        mixed_provenance=any(len(each.kinds) > 1 for each in origins.values()),
    )
    return counts, tallies


def exit_status(status: Counts) -> int:
    """Return 0 for a finished campaign, 3 if a file has failed or is stale, and else 75."""
    if status["files"]["failed"] or status["stale"]:
        return FileError.exit_status
    unfinished = any(status["unfinished"].values()) or has_no_inputs(status)
    return TryAgain.exit_status if unfinished else 0


def has_no_inputs(status: Counts) -> bool:
    """With no inputs yet, or a mistyped glob, nobody can say that the campaign is finished."""
    return status["total"] == status["of_which"]["archived"]
