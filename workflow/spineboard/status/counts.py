"""Count a campaign's files and events."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import TypedDict, get_args

from spineboard.campaign import lost_events
from spineboard.campaign.file_status import FileStatus, Progress
from spineboard.campaign.waits import Waits
from spineboard.config import Config
from spineboard.core.errors import FileError, TryAgain
from spineboard.core.records import Provenance, QuarantinedEvent, Summary, Until
from spineboard.core.task import StagePaths
from spineboard.state import lease
from spineboard.state.replay import caught_up
from spineboard.state.stage_status import StageStatus, State, Why
from spineboard.state.summary import exact_config, provenance_key
from spineboard.status.causes import Cause, Causes, Stale
from spineboard.status.disk import DiskSample, Footprint, published_bytes

FORMAT = 1
# A loss of more than this share of the events is pointed out.
NOTABLE_SHARE = 0.01
# While files are still to come, a share says something only after this many have had losses.
_ENOUGH_FILES, _ENOUGH_EVENTS = 10, 1000
_FINISHED = ("complete", "with_losses")
_OF_WHICH = (
    "empty",
    "adopted",
    "accepted",
    "kept",
    "archived",
    "unchecked",
    "stale",
    "missing_input",
)


@dataclass
class StageTally:
    """A stage's finished files and their events, and the work that runs will still give it."""

    done: int = 0
    events: int = 0
    reused: int = 0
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
    # When the first of the files that have today's settings was made.
    current_since: float = float("inf")
    # Of the files that a pilot prefers for their losses: those done and left, and their bytes.
    lossy_done: int = 0
    lossy_size_done: float = 0
    lossy_left: int = 0
    lossy_size_left: float = 0
    # What its finished files take on disk, and the bytes of the stale products that are to go.
    footprint: Footprint | None = None
    replaced_bytes: int = 0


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


class Losses(TypedDict):
    """A notable loss: `lost` of the published files' `events`, `count` to the commonest bug."""

    lost: int
    events: int
    stage: str
    signature: str
    headline: str
    count: int
    # One of those, and the command that shows it.
    example: str
    command: str


class Counts(TypedDict):
    """What the files' states add up to. `files` has each file once, and `of_which` some again."""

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
        if exact := exact_config(provenance):
            first = self._hashes.setdefault(exact, provenance["config_hash"])
            provenance = provenance | {"config_hash": first}
        return provenance_key(provenance)

    def add(self, name: str, status: StageStatus) -> None:
        provenances = status.summary["provenance"] if status.summary else []
        # A variable or a script that was kept from other settings is no part of a provenance.
        changes = status.has(Why.KEPT)
        kept = tuple(change.token or change.text for change in changes)
        why = "; ".join(change.text for change in changes) or None
        # What releases put into a command's provenance differs, so only `kept` can be compared.
        is_comparable = status.paths.holds_record or kept
        if len(provenances) > 1:
            kept = ()
        if not is_comparable:
            provenances = provenances[:1]
        for provenance in provenances:
            key = self._key(provenance) if is_comparable else None, kept
            if key not in self.kinds:
                self.kinds[key] = Origin(provenance=provenance, files=0, example=name, kept=why)
            self.kinds[key]["files"] += 1


class _LossCount:
    """Adds up lost events. A held file's convictions are no losses until it is published."""

    def __init__(self) -> None:
        self._events = self._lost = self._files_with_losses = 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], QuarantinedEvent] = {}
        self._more_to_come = False

    def add(self, file: FileStatus, will_run: bool) -> None:
        """Count a file. `will_run` says that it is unfinished, and not held."""
        published = [summary for summary in file.summaries if summary["status"] == "complete"]
        if not published:
            self._more_to_come |= will_run
            return
        self._events += published[0]["entries"] or published[0]["written"]
        if not any(summary["quarantined"] for summary in published):
            return
        self._files_with_losses += 1
        complete = (
            step for step in file.chain if step.summary and step.summary["status"] == "complete"
        )
        self._lost += len(lost_events.at_stages(complete).quarantined)
        for summary in published:
            for event in summary["quarantined"]:
                key = summary["stage"], event["signature"]
                self._counts[key] += 1
                self._examples.setdefault(key, event)

    def notable(self) -> Losses | None:
        """Return the losses if they are too many to pass over. The caller fills in `command`."""
        lost = self._lost
        enough = self._files_with_losses >= _ENOUGH_FILES and self._events >= _ENOUGH_EVENTS
        if lost <= NOTABLE_SHARE * self._events or (self._more_to_come and not enough):
            return None
        [(key, count)] = self._counts.most_common(1)
        example = self._examples[key]
        return Losses(
            lost=lost,
            events=max(lost, self._events),
            stage=key[0],
            signature=key[1],
            headline=example["headline"],
            count=count,
            example=example["id"],
            command="",
        )


class Census:
    """Adds up a campaign's files one at a time, so that their states need not be kept.

    `counts` is what `status` shows, and `tallies` is what the forecast of cost starts from.
    """

    def __init__(self, stages: Iterable[str], waits: Waits, lossy: Collection[str] = ()) -> None:
        """`lossy` names the files that a pilot prefers for their losses."""
        self._waits, self._lossy = waits, lossy
        self._tallies = {stage: StageTally() for stage in stages}
        self._on_disk = {stage: DiskSample() for stage in self._tallies}
        self.unfinished_names: set[str] = set()
        self._files: dict[Progress, int] = dict.fromkeys(get_args(Progress), 0)
        self._of_which = dict.fromkeys(_OF_WHICH, 0)
        self._unfinished = dict.fromkeys(self._tallies, 0)
        self._events = dict.fromkeys(("written", "dropped", "quarantined", "checkpointed"), 0)
        self._origins = {stage: _Origins() for stage in self._tallies}
        self._stale: list[Stale] = []
        self._causes, self._losses = Causes(waits), _LossCount()
        self._inherited: set[Hashable] = set()
        self._losses_counted: set[StagePaths] = set()

    def add(self, file: FileStatus) -> None:
        progress, reached = file.progress()
        self._files[progress] += 1
        self._add_work(file, progress)
        self._add_events(file)
        is_due = progress == "waiting" and not self._waits.of(file.file, reached)
        self._losses.add(file, will_run=progress == "running" or is_due)
        if file.last.summary and progress in _FINISHED:
            self._add_finished(file, file.last.summary, progress)
            return
        self._unfinished[reached.paths.stage] += 1
        self.unfinished_names.add(file.name)
        if progress == "running":
            return
        if file.stale:
            self._add_stale(file)
        else:
            self._add_stopped(file, reached)

    def _add_work(self, file: FileStatus, progress: Progress) -> None:
        finished = progress in _FINISHED
        # Nothing is started until such files are made again, or are kept and so are finished.
        redo = not finished and bool(file.changes(Why.SETTINGS))
        needed = () if finished else [step.paths.stage for step in file.needed(redo)]
        is_lossy = file.name in self._lossy
        size = (file.chain[0].facts.source_stamp or (0,))[0]
        for step in file.chain:
            stage, record = step.paths.stage, step.summary
            tally = self._tallies[stage]
            # A running file's job knows better how far it is.
            running = progress == "running" and stage in needed and lease.is_held(step.paths.state)
            tally.reused += bool(step.paths.reused) and step.state is State.CURRENT
            # The logs of attempts that another campaign paid for have whole paths.
            for attempt in record["attempts"] if record else ():
                if not attempt["log"].startswith("/"):
                    tally.first_attempt = min(tally.first_attempt, attempt["started"])
                    break
            if record and not running and "reused" not in record:
                record = caught_up(step.paths, record)
                lost = len(record["dropped"]) + len(record["quarantined"])
                tally.settled += record["written"] + lost
            if finished or file.is_done(stage):
                tally.done += 1
                tally.events += step.events or 0
            if stage not in needed:
                self._add_current(step, size, is_lossy)
            elif running and step.state is not State.FOREIGN:
                tally.size_left += size
            elif progress != "failed" and step.state is not State.FOREIGN:
                left = float(size)
                if record and record["entries"] and step.state is State.PARTIAL:
                    left *= 1 - record["written"] / record["entries"]
                tally.to_begin += 1
                tally.size_left += left
                tally.largest_left = max(tally.largest_left, left)
                if is_lossy:
                    tally.lossy_left += 1
                    tally.lossy_size_left += left
                if step.has_product and not step.paths.reused:
                    tally.replaced_bytes += published_bytes(step)

    def _add_current(self, step: StageStatus, size: int, is_lossy: bool) -> None:
        """Take in a product, if it is like those to come."""
        record, tally = step.summary, self._tallies[step.stage]
        if not record or record["status"] != "complete" or step.changes:
            return
        if size and record["publications"]:
            self._on_disk[step.stage].add(step, size)
        if record["attempts"]:
            tally.current_since = min(tally.current_since, record["attempts"][-1]["started"])
        if is_lossy:
            tally.lossy_done += 1
            tally.lossy_size_done += size

    def _add_events(self, file: FileStatus) -> None:
        if accounts := file.inherited:
            self._inherited |= lost_events.inherited(accounts).quarantined
        # Outside a campaign, several outputs may come from one intermediate.
        lossy = [s for s in file.chain if s.has_losses and s.paths not in self._losses_counted]
        if lossy:
            self._losses_counted.update(step.paths for step in lossy)
            lost = lost_events.at_stages(lossy)
            self._events["dropped"] += len(lost.dropped)
            self._events["quarantined"] += len(lost.quarantined)
        last = file.last
        if last.summary and last.has_product:
            self._events["written"] += file.written
        elif last.summary and last.summary["status"] != "complete":
            self._events["checkpointed"] += caught_up(last.paths, last.summary)["written"]

    def _add_finished(self, file: FileStatus, last: Summary, progress: Progress) -> None:
        self._of_which["empty"] += progress == "complete" and not last["written"]
        self._of_which["adopted"] += last["adopted"]
        self._of_which["kept"] += bool(file.changes(Why.KEPT))
        self._of_which["archived"] += file.archived
        self._of_which["accepted"] += any("accepted" in record for record in file.summaries)
        for step in file.chain:
            self._origins[step.paths.stage].add(file.name, step)

    def _add_stale(self, file: FileStatus) -> None:
        self._of_which["stale"] += 1
        for stage, _ in file.changes(Why.SETTINGS):
            self._tallies[stage].has_other_settings = True
        for stage, change in file.stale:
            self._stale.append(
                Stale(file=file.name, stage=stage, why=change.text, group=change.group)
            )
        for step in file.chain:
            if step.state is State.FAILED:
                self._causes.add(file.file, step)

    def _add_stopped(self, file: FileStatus, reached: StageStatus) -> None:
        lacking = file.without_input()
        if lacking:
            self._of_which["missing_input"] += 1
        elif file.unread or reached.is_unchecked:
            self._of_which["unchecked"] += 1
        # Several stages may lack one path. The earliest of them stands for all.
        for step in {step.missing_input: step for step in reversed(lacking)}.values():
            self._causes.add_missing(step)
        failed = [s for s in file.could_start() if s.state is State.FAILED and s is not reached]
        for step in (reached, *failed):
            if step not in lacking:
                self._causes.add(file.file, step)

    def tallies(self, config: Config | None) -> dict[str, StageTally]:
        """Return each stage's work. Where any is left, look at what its files take on disk."""
        for stage, tally in self._tallies.items():
            if tally.to_begin or tally.size_left:
                tally.footprint = self._on_disk[stage].measure(config)
        return self._tallies

    def counts(self) -> Counts:
        """Return the sums so far."""
        provenance = {stage: list(o.kinds.values()) for stage, o in self._origins.items()}
        return Counts(
            format=FORMAT,
            total=sum(self._files.values()),
            files=self._files,
            of_which=self._of_which,
            unfinished=self._unfinished,
            events=self._events,
            inherited=len(self._inherited),
            stale=self._stale,
            causes=self._causes.groups(),
            brakes=[
                BrakedStage(stage=stage, why=why, held_until=wait.until, next_try=wait.next_try)
                for stage, (why, wait) in self._waits.brakes.items()
            ],
            losses=self._losses.notable(),
            provenance=provenance,
            mixed_provenance=any(len(kinds) > 1 for kinds in provenance.values()),
        )


def exit_status(status: Counts) -> int:
    """Return 0 for a finished campaign, 3 if a file has failed or is stale, and else 75."""
    if status["files"]["failed"] or status["stale"]:
        return FileError.exit_status
    unfinished = any(status["unfinished"].values()) or has_no_inputs(status)
    return TryAgain.exit_status if unfinished else 0


def has_no_inputs(status: Counts) -> bool:
    """With no inputs yet, or a mistyped glob, nobody can say that the campaign is finished."""
    return status["total"] == status["of_which"]["archived"]
