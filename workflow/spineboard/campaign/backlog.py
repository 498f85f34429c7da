"""What a run has to do, given where each file stands."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from spineboard.campaign import sidecar
from spineboard.campaign.file_status import FileStatus, assessments
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.campaign.waits import Fault, Waits, stopped_at
from spineboard.config import OnChange
from spineboard.core.errors import SetupError
from spineboard.core.records import Provenance
from spineboard.state.on_disk import Product
from spineboard.state.stage_status import Change, StageStatus, State, Why
from spineboard.supervisor.holds import Wait


@dataclass
class Backlog:
    """`work` lists each stage's files, with those that failed in an earlier run last."""

    on_change: OnChange
    work: dict[str, list[InputFile]]
    # For each stage, the names of the files that it gave up on in an earlier run.
    failed_before: dict[str, set[str]]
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
    # The stages whose brakes are still on record, even if the user has asked for another try.
    braked: set[str] = field(default_factory=set)
    # The names of the stale files, under each stage and change.
    stale: dict[tuple[str, Change], list[str]] = field(default_factory=dict)
    # The changes of settings that this run leaves as they are, by stage.
    kept: dict[str, set[str]] = field(default_factory=dict)

    # What each stage's tool would record, where it was started to ask.
    probed: Mapping[str, Provenance | None] = field(default_factory=dict)

    def _note_settings(self, found: FileStatus) -> None:
        for stage, change in found.changes(Why.KEPT):
            self.kept.setdefault(stage, set()).add(change.token)
        for each in found.chain:
            if (made := each.summary) and made["provenance"] and made["written"]:
                stage, provenance = each.place.stage, made["provenance"][-1]
                if made["status"] != "complete":
                    self.begun_with.setdefault(stage, {})[found.name] = provenance
                elif (each.stands or found.last.stands) and not each.changes:
                    self.finished_with[stage] = provenance

    def add(self, found: FileStatus, held_at: Collection[str]) -> None:
        """Sort one file, which is not to be run at the stages `held_at`."""
        file, redo = found.file, self.on_change == "redo"
        self._note_settings(found)
        needed = found.needed(redo)
        stale = found.stale
        if redo:
            # What is not the campaign's to make again stays as it is, which must not pass unsaid.
            theirs = {each.place.stage for each in found.chain if each.facts.read_only}
            left = [pair for pair in found.changes(*Why) if pair[0] in theirs]
            stale = left if needed else stale or left
        if stale:
            for key in stale:
                self.stale.setdefault(key, []).append(file.name)
            if not (redo and needed):
                self.held.append(file)
                return
        if not needed:
            return
        stuck = {each.place.stage for each in found.without_input(redo, needed)}.union(held_at)
        for each in needed:
            stage = each.place.stage
            if stuck and stuck.intersection(s.place.stage for s in [each, *found.reads(each)]):
                stuck.add(stage)
            elif each.is_foreign and (each is needed[0] or not each.place.holds_record):
                if self.to_adopt[-1:] != [file]:
                    self.to_adopt.append(file)
            else:
                self.sizes[file] = (found.chain[0].facts.source_stamp or (0,))[0]
                self.work[stage].append(file)
                if each.state is State.FAILED:
                    self.failed_before[stage].add(file.name)
        if stuck or stale:
            self.held.append(file)

    def add_waiting(self, files: list[tuple[FileStatus, dict[str, Wait]]], waits: Waits) -> None:
        """Sort the files that are held at some stage. That depends on the others, so do it last."""
        groups: dict[Fault, list[tuple[FileStatus, StageStatus]]] = defaultdict(list)
        still_paused: set[Fault] = set()
        for found, own in files:
            for each in found.chain:
                if (wait := own.get(each.place.stage)) and wait.until == "time":
                    groups[fault := waits.fault_of(each)].append((found, each))
                    if not wait.is_over:
                        still_paused.add(fault)
        due = [members for fault, members in groups.items() if fault not in still_paused]
        let_go = {(found.file, each.place.stage) for members in due for found, each in members}
        lack_escorts = []
        for found, own in files:
            held_at = {stage for stage in own if (found.file, stage) not in let_go}
            if wanting := {stage for stage, wait in own.items() if wait.until == "escort"}:
                lack_escorts.append((found, held_at, wanting))
            else:
                self.add(found, held_at)
        # Any other file of the run may bring one. No tool is started for these until it has.
        hopeful = {stage for stage, others in self.work.items() if others}
        for found, held_at, wanting in lack_escorts:
            self.add(found, held_at - (wanting & hopeful))
        for members in due:
            self._choose_first(members)

    def _choose_first(self, members: list[tuple[FileStatus, StageStatus]]) -> None:
        """The file that has waited longest goes first, so that none can hold up the rest."""
        stage, redo = members[0][1].place.stage, self.on_change == "redo"

        def turn(member: tuple[FileStatus, StageStatus]) -> tuple[bool, float]:
            found, each = member
            return not any(ready is each for ready in found.could_start(redo)), stopped_at(each)

        planned = set(self.work[stage])
        group = [found.file for found, _ in sorted(members, key=turn) if found.file in planned]
        self.one_first.setdefault(stage, []).append(group)


def needs_mending(standing: StageStatus) -> bool:
    """Say whether a stage's summary had to be rebuilt, or no longer vouches for its files."""
    facts, made = standing.facts, standing.summary
    # A state folder that is shared with another campaign is that one's to mend.
    if not made or facts.product is Product.FOREIGN or (facts.owner and "owner" not in made):
        return False
    # Of the files that a built-in stage reads, only a flow file cannot have lost events before.
    may_inherit = standing.stands and "inherited" not in made and facts.place.stage != "convert"
    return not facts.cached or (may_inherit and not all(i.stage for i in facts.place.links.inputs))


def _lacks_sidecar(campaign: CampaignLayout, found: FileStatus) -> bool:
    for each in found.chain[len(found.line) - 1 :]:
        if sidecar.is_described(each):
            path = sidecar.path_for(each, campaign.config)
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
    backlog = Backlog(on_change, {s: [] for s in stages}, {s: set() for s in stages})
    today = campaign.settings_today(on_change)
    backlog.probed = probed or {}
    for stage, provenance in backlog.probed.items():
        today[stage].provenance = provenance
    dangling: list[str] = []
    outdated = sidecar.outdated(campaign.records, campaign.config)
    waits, waiting = Waits(campaign, on_change), []
    for found in assessments(campaign, today=today):
        if not retry_failed and (own := waits.at_each_stage(found, on_change == "redo")):
            waiting.append((found, own))
        else:
            backlog.add(found, held_at=())
        for each in found.chain:
            made = each.summary
            if made and made["status"] != "complete" and made["written"]:
                change = today[each.place.stage].change(made)
                if change and change.why is Why.SETTINGS:
                    backlog.begun_otherwise[each.place.stage] = found.name, change.text
        is_outdated = outdated is None or found.file.name in outdated
        if is_outdated and any(map(sidecar.is_described, found.chain)):
            backlog.old_sidecars.add(found.file.name)
            backlog.to_describe.append(found.file)
        elif any(map(needs_mending, found.chain)) or _lacks_sidecar(campaign, found):
            backlog.to_describe.append(found.file)
        if any(each.facts.dangles for each in found.chain):
            dangling += (each.place.output for each in found.needed() if each.facts.dangles)
    # Files are moved to other storage and leave links, so an outage looks like a mass deletion.
    if len(dangling) >= campaign.config.brake_after:
        raise SetupError(
            f"{len(dangling):,} products, such as {dangling[0]}, are links to missing files. Check "
            "that their storage is mounted, or delete the links to have them made again."
        )
    backlog.add_waiting(waiting, waits)
    backlog.held.sort()
    backlog.braked = set(waits.brakes)
    failed = set().union(*backlog.failed_before.values())
    for files in backlog.work.values():
        files.sort(key=lambda file: file.name in failed)
    return backlog
