"""What a run has to do: each file's `FileStatus.needed`, less what is stale or held."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from spineboard.campaign import sidecar
from spineboard.campaign.file_status import FileStatus, assessments
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.waits import Fault, Waits, stopped_at
from spineboard.config import OnChange
from spineboard.core.errors import SetupError
from spineboard.core.records import Provenance
from spineboard.state import upgrade
from spineboard.state.stage_status import Change, StageStatus, State, Why
from spineboard.state.staleness import CurrentSettings
from spineboard.supervisor.holds import Wait

# Files that wait for the end of one pause, each with the step at which it waits.
_PausedFiles = list[tuple[FileStatus, StageStatus]]


@dataclass
class Backlog:
    """A campaign's files, sorted by what a run is to do with them. `find` makes it."""

    on_change: OnChange
    # Each stage's files, with those that failed in an earlier run last.
    work: dict[str, list[InputFile]]
    # For each stage, the names of the files that it gave up on in an earlier run.
    failed_before: dict[str, set[str]]
    # What each stage's tool would record, where it was started to ask.
    probed: Mapping[str, Provenance | None] = field(default_factory=dict)
    # The bytes of each input that has work, or 0 if it is gone.
    sizes: dict[InputFile, int] = field(default_factory=dict)
    # For each stage, what its finished files and its partly done ones were made with.
    finished_with: dict[str, Provenance] = field(default_factory=dict)
    begun_with: dict[str, dict[str, Provenance]] = field(default_factory=dict)
    # For each stage, a partly done file whose variables or scripts have changed, and how.
    begun_otherwise: dict[str, tuple[str, str]] = field(default_factory=dict)
    # Files with a product that spineboard did not make, and has not yet looked at.
    to_adopt: list[InputFile] = field(default_factory=list)
    # Files whose summary or catalogue metadata has to be written again.
    to_describe: list[InputFile] = field(default_factory=list)
    # The names of those of them whose metadata is of an earlier config.
    old_sidecars: set[str] = field(default_factory=set)
    # Files that no job could finish. Some of their stages may have work all the same.
    held: list[InputFile] = field(default_factory=list)
    # For each stage, groups of files whose pause is over. The rest of a group follow its first.
    one_first: dict[str, list[list[InputFile]]] = field(default_factory=dict)
    # Files that have lost events at a stage that the run makes again.
    lossy: set[InputFile] = field(default_factory=set)
    # The stages whose brakes are still on record, even if the user has asked for another try.
    braked: set[str] = field(default_factory=set)
    # The names of the stale files, under each stage and change.
    stale: dict[tuple[str, Change], list[str]] = field(default_factory=dict)
    # The changes of settings that this run leaves as they are, by stage.
    kept: dict[str, set[str]] = field(default_factory=dict)
    # For each stage, how many products are taken from another campaign.
    reused: Counter[str] = field(default_factory=Counter)

    def count_reused(self, status: FileStatus) -> None:
        """Count the products of a file that this run takes from another campaign."""
        for step in status.chain:
            is_replaced = self.on_change == "redo" and step.changes
            if (
                step.paths.reused
                and step.state in (State.CURRENT, State.FOREIGN)
                and not is_replaced
            ):
                self.reused[step.stage] += 1

    def describe_reuse(self, campaign: CampaignLayout) -> list[str]:
        """Say for each reused stage how many files are taken, and how many have to be made."""
        if not (old := campaign.reuse):
            return []
        return [
            f"{stage}: {self.reused[stage]:,} reused from {old.folder}, and "
            f"{len(self.work[stage]):,} to make here."
            for stage in old.stages
        ]

    def note_settings(self, status: FileStatus, today: Mapping[str, CurrentSettings]) -> None:
        """Note what a file's events were made with, for the checks of `on_change`."""
        for stage, kept in status.changes(Why.KEPT):
            self.kept.setdefault(stage, set()).add(kept.token)
        for step in status.chain:
            summary = step.summary
            if not (summary and summary["written"]):
                continue
            stage, provenances = step.stage, summary["provenance"]
            if summary["status"] != "complete":
                if provenances:
                    self.begun_with.setdefault(stage, {})[status.name] = provenances[-1]
                change = today[stage].change(summary)
                if change and change.why is Why.SETTINGS:
                    self.begun_otherwise[stage] = status.name, change.text
            elif provenances and not step.changes and (step.has_product or status.last.has_product):
                self.finished_with[stage] = provenances[-1]

    def add(self, status: FileStatus, held_at: Collection[str]) -> None:
        """Sort one file, which is not to be run at the stages `held_at`."""
        file, redo = status.file, self.on_change == "redo"
        needed, stale = status.needed(redo), status.stale
        if redo:
            # What is not the campaign's to make again stays as it is, which must not pass unsaid.
            read_only = {step.stage for step in status.chain if step.facts.read_only}
            staying = [pair for pair in status.changes(*Why) if pair[0] in read_only]
            if needed or not stale:
                stale = staying
        for key in stale:
            self.stale.setdefault(key, []).append(file.name)
        blocked: set[str] = set()
        if needed and (redo or not stale):
            blocked.update(held_at, (step.stage for step in status.without_input(redo, needed)))
            self._add_work(status, needed, blocked)
        if stale or blocked:
            self.held.append(file)

    def _add_work(self, status: FileStatus, needed: list[StageStatus], blocked: set[str]) -> None:
        """Add the needed steps, but for the `blocked` stages and those that read them."""
        file = status.file
        for step in needed:
            stage = step.stage
            if blocked and any(other.stage in blocked for other in [step, *status.reads(step)]):
                blocked.add(stage)
            elif self._is_to_adopt(step, is_first=step is needed[0]):
                if self.to_adopt[-1:] != [file]:
                    self.to_adopt.append(file)
            else:
                source_stamp = status.chain[0].facts.source_stamp
                self.sizes[file] = source_stamp[0] if source_stamp else 0
                self.work[stage].append(file)
                if self.on_change == "redo" and step.summary and step.summary["quarantined"]:
                    self.lossy.add(file)
                if step.state is State.FAILED:
                    self.failed_before[stage].add(file.name)

    def _is_to_adopt(self, step: StageStatus, is_first: bool) -> bool:
        if self.on_change == "redo" and step.is_refused_reuse:
            return False
        return step.is_foreign and (is_first or not step.paths.holds_record)

    def add_waiting(self, files: list[tuple[FileStatus, dict[str, Wait]]], waits: Waits) -> None:
        """Sort the files that are held at some stage. That depends on the others, so do it last."""
        # Files that failed alike share a pause, which ends when it has ended for all of them.
        groups: dict[Fault, _PausedFiles] = defaultdict(list)
        still_paused: set[Fault] = set()
        for status, by_stage in files:
            for step in status.chain:
                wait = by_stage.get(step.stage)
                if wait and wait.until == "time":
                    fault = waits.fault_of(step)
                    groups[fault].append((status, step))
                    if not wait.is_over:
                        still_paused.add(fault)
        due = [group for fault, group in groups.items() if fault not in still_paused]
        released = {(status.file, step.stage) for group in due for status, step in group}

        lack_escorts = []
        for status, by_stage in files:
            held_at = {stage for stage in by_stage if (status.file, stage) not in released}
            for_escort = {stage for stage, wait in by_stage.items() if wait.until == "escort"}
            if for_escort:
                lack_escorts.append((status, held_at, for_escort))
            else:
                self.add(status, held_at)
        # Any other file of the run may bring an escort. No tool is started for these until it has.
        with_work = {stage for stage, others in self.work.items() if others}
        for status, held_at, for_escort in lack_escorts:
            self.add(status, held_at - (for_escort & with_work))
        for group in due:
            self._choose_first(group)

    def _choose_first(self, group: _PausedFiles) -> None:
        """The file that has waited longest goes first, so that none can hold up the rest."""
        stage, redo = group[0][1].stage, self.on_change == "redo"

        def turn(member: tuple[FileStatus, StageStatus]) -> tuple[bool, float]:
            status, step = member
            return step not in status.could_start(redo), stopped_at(step)

        planned = set(self.work[stage])
        files = [status.file for status, _ in sorted(group, key=turn) if status.file in planned]
        self.one_first.setdefault(stage, []).append(files)


def needs_repair(step: StageStatus) -> bool:
    """Say whether `summary.json` has to be written again, since it is lost or out of date."""
    facts, summary = step.facts, step.summary
    if not summary or step.is_foreign or facts.shares_state:
        return False
    return not facts.cached or (step.has_product and upgrade.lacks_inherited(summary, step.paths))


def _lacks_sidecar(campaign: CampaignLayout, status: FileStatus) -> bool:
    for step in status.chain[len(status.main_steps) - 1 :]:
        if sidecar.is_described(step):
            path = sidecar.path_for(step, campaign.config)
            if not os.access(path, os.F_OK, follow_symlinks=False):
                return True
    return False


def find(
    campaign: CampaignLayout,
    on_change: OnChange | None = None,
    retry_failed: bool = False,
    probed: Mapping[str, Provenance | None] | None = None,
) -> Backlog:
    """Sort the campaign's files. `probed` is what each stage's tool would record if it ran now."""
    stages, on_change = campaign.stages, on_change or campaign.config.on_change
    backlog = Backlog(on_change, {s: [] for s in stages}, {s: set() for s in stages}, probed or {})
    today = campaign.settings_today(on_change)
    for stage, provenance in backlog.probed.items():
        today[stage].provenance = provenance
    outdated = sidecar.outdated(campaign.records, campaign.config)
    waits, waiting = Waits(campaign, on_change), []
    broken_links: list[str] = []

    for status in assessments(campaign, today=today):
        file = status.file
        backlog.note_settings(status, today)
        if campaign.reuse:
            backlog.count_reused(status)
        if not retry_failed and (by_stage := waits.at_each_stage(status, on_change == "redo")):
            waiting.append((status, by_stage))
        else:
            backlog.add(status, held_at=())
        is_outdated = outdated is None or file.name in outdated
        if is_outdated and any(map(sidecar.is_described, status.chain)):
            backlog.old_sidecars.add(file.name)
            backlog.to_describe.append(file)
        elif any(map(needs_repair, status.chain)) or _lacks_sidecar(campaign, status):
            backlog.to_describe.append(file)
        if any(step.facts.dangles for step in status.chain):
            broken_links += [step.paths.output for step in status.needed() if step.facts.dangles]

    # Files are moved to other storage and leave links, so an outage looks like a mass deletion.
    if len(broken_links) >= campaign.config.brake_after:
        raise SetupError(
            f"{len(broken_links):,} products, such as {broken_links[0]}, are links to missing "
            "files. Check that their storage is mounted, or delete the links to have them made "
            "again."
        )
    backlog.add_waiting(waiting, waits)
    backlog.held.sort()
    backlog.braked = set(waits.brakes)
    failed = set().union(*backlog.failed_before.values())
    for files in backlog.work.values():
        files.sort(key=lambda file: file.name in failed)
    return backlog
