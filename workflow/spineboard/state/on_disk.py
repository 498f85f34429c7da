"""Read what is on disk about one file at one stage, and compare its data files with the record.

This is the first of the steps that `stage_status` describes. It finds the facts, such as "this
input is not the one that was read", and draws no conclusion from them. It writes nothing.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from spineboard.core.errors import FileError
from spineboard.core.fingerprint import Match, Reader, Stamp, is_whole, remember, same, stamp
from spineboard.core.records import Summary, TrackedFile
from spineboard.core.task import StageInput, StagePaths, companion_name, joint_stamp, within
from spineboard.formats import events, record
from spineboard.state import product, tracked_files, upgrade
from spineboard.state.journal import Journal
from spineboard.state.ownership import other_owner, owner_in_state
from spineboard.state.replay import Timeline
from spineboard.state.summary import (
    blank_for,
    located,
    read_summary,
    renamed,
    with_last_publication,
)
from spineboard.state.tracked_files import PRODUCT


class Product(Enum):
    """What lies at the product's path."""

    ABSENT = auto()
    OURS = auto()  # the summary's last publication
    ALTERED = auto()  # ours once, and changed since
    FOREIGN = auto()


@dataclass(slots=True)
class OnDisk:
    """The facts about one file at one stage: its summary, and how its files compare with that."""

    paths: StagePaths
    summary: Summary | None = None
    product: Product = Product.ABSENT
    # Whether `summary.json` holds all this, so that the next assessment is quick.
    cached: bool = True
    # The inputs as they are today, one stamp for all of them, and those that are lacking.
    files: dict[str, list[str]] = field(default_factory=dict)
    source_stamp: Stamp | None = None
    missing: tuple[tuple[StageInput, str], ...] = ()
    # The inputs that are not known to be those that the product was made from.
    inputs: dict[str, Match] = field(default_factory=dict)
    # The stamps of the files that are as recorded, and of those that have been found not to be.
    stamps: dict[str, Stamp] = field(default_factory=dict)
    changed: dict[str, Stamp] = field(default_factory=dict)
    # Some file has been touched or moved, and is left for a job to read.
    unread: bool = False
    # Adoption has looked at these very outputs and inputs, and has turned them down.
    refused: bool = False
    # A link to a missing file lies at the product's path.
    dangles: bool = False
    # A publication of several outputs was cut short.
    torn: bool = False
    # One of the outputs that the campaign published together is gone, and another is left.
    partly_deleted: bool = False
    # The folder of the campaign that the product or the state belongs to, if that is another.
    owner: str | None = None
    # The reused campaign's version of this one's own product, if that has events to add to it.
    with_more_events: "OnDisk | None" = None

    @property
    def read_only(self) -> bool:
        """Whether making the product would replace what this campaign has not made."""
        # In place of a reused product the campaign makes one at its own path.
        adopted = bool(self.summary and self.summary["adopted"]) and not self.paths.reused
        return bool(self.owner) or (adopted and stamp(self.paths.output) is not None)

    @property
    def shares_state(self) -> bool:
        """Whether the state folder is another campaign's, so that this one must not write to it."""
        return bool(self.owner and self.summary and "owner" not in self.summary)


class Gatherer:
    """Gathers one file's facts, stage by stage. `campaign` is the folder of the one that asks.

    For each stage, `gather`:

    1. lists the inputs, and takes a stamp of each file;
    2. finds the summary that fits the product: `summary.json`, or else what the journal adds up
       to, or else the record that the product itself carries;
    3. compares the inputs and the further outputs with the fingerprints in that summary.

    A file is read only if its stamp has changed, and at most once for all the stages.
    """

    def __init__(self, campaign: str | None, reader: Reader | None = None) -> None:
        self._campaign, self._reader = campaign, reader or Reader()
        self._stamps: dict[str, Stamp | None] = {}
        # By path, a fingerprint that an earlier stage has shown the file to have, or not to have.
        self._confirmed: dict[str, str] = {}
        self._refuted: dict[str, str] = {}

    def gather(self, paths: StagePaths) -> OnDisk:
        """Return the facts of one stage. Call it for a file's stages in their order."""
        facts = self._list_inputs(paths)
        has_state = os.access(paths.state, os.F_OK)
        if not (has_state or os.access(paths.output, os.F_OK, follow_symlinks=False)):
            self._stamps[paths.output] = None
        elif self._stamp(paths.output) is None:
            facts.dangles = os.path.islink(paths.output)
        output = self._stamp(paths.output)
        if not (has_state or output or self._has_further_output(paths)):
            return facts

        if saved := read_summary(paths.state):
            facts.summary = renamed(saved, paths.stage)
        if facts.summary and not paths.reused:
            facts.owner = owner_in_state(facts.summary, paths, output is not None, self._campaign)
        if output:
            self._identify_product(facts, output)
        elif not saved:
            facts.summary = _replayed(paths) or self._summary_of_further_outputs(facts)
        facts.cached = facts.summary is saved
        self._compare_files(facts)
        return facts

    def gather_with(self, paths: StagePaths, summary: Summary) -> OnDisk:
        """Return the facts of a stage whose summary comes from a product, not from the state."""
        facts = self._list_inputs(paths)
        facts.summary, facts.cached = summary, False
        if output := self._stamp(paths.output):
            match = self._match_product(facts, summary, output)
            facts.product = Product.FOREIGN if match is Match.OTHER else Product.OURS
        self._compare_files(facts)
        return facts

    def as_published(self, facts: OnDisk) -> OnDisk:
        """Describe the existing product, and not the unfinished work that was to replace it."""
        paths = facts.paths
        is_unfinished = facts.summary and facts.summary["status"] != "complete"
        if paths.holds_record and facts.product is Product.OURS and is_unfinished:
            with contextlib.suppress(FileError):
                if own := product.read(paths.output):
                    facts = self.gather_with(paths, product.own_summary(own, blank_for(paths)))
                    facts.cached = True
        return facts

    def _stamp(self, path: str) -> Stamp | None:
        if path not in self._stamps:
            self._stamps[path] = stamp(path)
        return self._stamps[path]

    def _list_inputs(self, paths: StagePaths) -> OnDisk:
        facts = OnDisk(paths)
        for stage_input in paths.io.inputs:
            facts.files[stage_input.key], missing = stage_input.find(self._stamp)
            if missing:
                facts.missing += ((stage_input, missing),)
        facts.source_stamp = joint_stamp(facts.files, self._stamp)
        return facts

    def _has_further_output(self, paths: StagePaths) -> bool:
        return any(self._stamp(path) for _, path in paths.io.outputs)

    # Step 2: which summary describes the product?

    def _summary_of_further_outputs(self, facts: OnDisk) -> Summary | None:
        """With the product and the state gone, the hidden record still covers the outputs left."""
        paths = facts.paths
        if paths.reused or not self._has_further_output(paths):
            return None
        if not (summaries := product.records_beside(paths.output, paths.stage)):
            return None
        summary = summaries[-1]
        facts.owner = other_owner(summary, summary["output"], paths.output, self._campaign)
        return summary | {"owner": facts.owner} if facts.owner else summary

    def _identify_product(self, facts: OnDisk, output: Stamp) -> None:
        """Set `facts.product`, and the summary that goes with it."""
        paths, saved = facts.paths, facts.summary
        if saved and saved["adopted"] and saved["status"] == "failed":
            facts.refused = saved["stamps"] == tracked_files.stamps_of(paths)
            if facts.refused:
                facts.product = Product.FOREIGN
                return

        in_state = None
        for summary in self._summaries_in_state(paths, saved, output):
            facts.summary, facts.changed = summary, {}
            if summary["publications"]:
                fits = self._match_product(facts, summary, output) is not Match.OTHER
            else:
                fits = upgrade.is_adopted_unseen(summary)
            if fits:
                facts.product = Product.OURS
                return
            if summary["changed"].get(PRODUCT) == output and not summary["adopted"]:
                facts.product = Product.ALTERED
                return
            if not (in_state and in_state["publications"]):
                in_state = summary

        # The state does not know this file, so go by the product's own record.
        facts.stamps, facts.changed = {}, {}
        has_published = bool(in_state and in_state["publications"] and not in_state["adopted"])
        if paths.holds_record:
            own, facts.product = self._read_record_inside(facts, output, has_published)
        else:
            own, facts.product = self._read_record_beside(facts, output, has_published)
        if has_published and facts.product is Product.ALTERED:
            own = None
        facts.summary = own or in_state
        if facts.product is Product.ALTERED:
            facts.changed[PRODUCT] = output
        elif own and not facts.unread:
            facts.stamps[PRODUCT] = output
        if not own or paths.reused:
            return
        if owner := other_owner(own, own["output"], paths.output, self._campaign):
            facts.summary, facts.owner = own | {"owner": owner}, owner

    def _summaries_in_state(
        self, paths: StagePaths, saved: Summary | None, output: Stamp
    ) -> Iterator[Summary]:
        """Yield the saved summary and then the journal's, which costs more to work out."""
        if saved:
            yield saved
        if (timeline := _timeline(paths)) is None:
            return
        # A supervisor that was killed as it published has left only its promise.
        if (promised := timeline.open_publication) and promised["size"] == output[0]:
            match = self._reader.match(paths.output, output, promised["fingerprint"], None)
            if match is not Match.OTHER:
                timeline.apply(promised | {"t": "published"})
        yield timeline.summarise(blank_for(paths))

    def _read_record_beside(
        self, facts: OnDisk, output: Stamp, has_published: bool
    ) -> tuple[Summary | None, Product]:
        """Identify a product by the hidden record beside it, which may have two summaries."""
        path = facts.paths.output
        summaries = product.records_beside(path, facts.paths.stage)
        for summary in reversed(summaries):
            last = summary["publications"][-1]
            if last["size"] != output[0] or self._is_refuted(path, output, last["fingerprint"]):
                continue
            match = self._reader.match(path, output, last["fingerprint"], None)
            if match is not Match.OTHER:
                facts.unread |= match is Match.UNREAD
                return summary, Product.OURS
        if summaries:
            return summaries[0], Product.ALTERED
        return None, Product.ALTERED if has_published else Product.FOREIGN

    def _read_record_inside(
        self, facts: OnDisk, output: Stamp, has_published: bool
    ) -> tuple[Summary | None, Product]:
        """Identify a product by the record in it. `has_published`: the state knows another here."""
        paths, path = facts.paths, Path(facts.paths.output)
        if_damaged = Product.ALTERED if has_published else Product.FOREIGN
        may_read = self._reader.may_read(output[0])
        is_intact = may_read and record.is_sealed(paths.output)
        try:
            # A damaged file can crash or hang the library that reads it.
            if has_published and not is_intact:
                record.try_reading(path)
            if (own := product.read(path)) is None:
                # This raises if the record is lacking only because the file is damaged.
                events.count(path)
                return None, Product.FOREIGN
            summary = product.own_summary(own, blank_for(paths), whole=may_read)
        except FileError:
            return None, if_damaged
        if not may_read:
            facts.unread = True
        elif not is_intact:
            in_state = (_replayed(paths) or read_summary(paths.state)) if has_published else None
            if own.get("sealed") or upgrade.unsealed_has_changed(paths.output, summary, in_state):
                # What the file holds now was never published.
                unknown = summary["publications"][-1] | {"fingerprint": ""}
                return with_last_publication(summary, unknown), Product.ALTERED
        return summary, Product.OURS

    # Step 3: are the files as that summary says?

    def _compare_files(self, facts: OnDisk) -> None:
        """Compare the inputs and the further outputs with the record of a finished product."""
        summary, paths = facts.summary, facts.paths
        if summary is None or facts.product is Product.FOREIGN:
            return
        is_complete = summary["status"] == "complete"
        for stage_input in paths.io.inputs:
            key = stage_input.key
            recorded, files = summary["inputs"].get(key), facts.files[key]
            if recorded and not files and stage_input.optional and self._stamp(paths.output):
                # Made again without it, a good product would give way to a poorer one.
                gone = os.path.join(summary["base"], recorded[0]["path"])
                facts.missing += ((stage_input, gone),)
            if recorded is not None and is_complete:
                match = self._match_input(facts, key, files, recorded)
                if match is not Match.SAME:
                    facts.inputs[key] = match
        if is_complete:
            if facts.product is Product.OURS and paths.io.outputs:
                self._match_further_outputs(facts, summary)
            if facts.product is Product.ABSENT and not (summary["adopted"] or facts.owner):
                facts.partly_deleted = any(map(self._stamp, paths.outputs))
            facts.cached &= facts.stamps.items() <= summary["stamps"].items()
            facts.cached &= facts.changed.items() <= summary["changed"].items()
        facts.cached &= not facts.unread

    def _match_product(self, facts: OnDisk, summary: Summary, now: Stamp) -> Match:
        last = summary["publications"][-1]
        path = facts.paths.output
        return self._match(facts, PRODUCT, path, now, last["fingerprint"], last["adler32"])

    def _match_input(
        self, facts: OnDisk, key: str, files: list[str], recorded: list[TrackedFile]
    ) -> Match:
        """Return the worst match among the files of one input."""
        if len(files) != len(recorded):
            return Match.OTHER if files else Match.GONE
        worst = Match.SAME
        for index, path in enumerate(files):
            now, stamp_key = self._stamp(path), tracked_files.input_key(key, index)
            assert now is not None
            match = self._match(facts, stamp_key, path, now, recorded[index]["fingerprint"])
            if match is not Match.SAME and match.value > worst.value:
                worst = match
        return worst

    def _match_further_outputs(self, facts: OnDisk, summary: Summary) -> None:
        """The outputs are made together, so one that is gone or altered counts for all."""
        published, different = tracked_files.further_outputs(summary), {}
        for key, path in facts.paths.io.outputs:
            if key not in published:
                continue
            if (now := self._stamp(path)) is None:
                facts.product = Product.ABSENT
                return
            recorded = published[key]["fingerprint"]
            match = self._match(facts, tracked_files.output_key(key), path, now, recorded)
            if match is Match.OTHER:
                different[key] = path, now
        if different:
            facts.torn = self._were_being_published(facts.paths, different)
            facts.product = Product.OURS if facts.torn else Product.ALTERED

    def _were_being_published(
        self, paths: StagePaths, outputs: dict[str, tuple[str, Stamp]]
    ) -> bool:
        """Say whether these outputs are those of a publication that was cut short."""
        timeline = _timeline(paths)
        if not (timeline and timeline.open_publication):
            return False
        promised = timeline.open_publication.get("outputs", {})
        return outputs.keys() <= promised.keys() and all(
            self._reader.match(path, now, promised[key]["fingerprint"], None) is not Match.OTHER
            for key, (path, now) in outputs.items()
        )

    def _match(
        self,
        facts: OnDisk,
        key: str,
        path: str,
        now: Stamp,
        recorded: str,
        adler32: str | None = None,
    ) -> Match:
        """Compare one file with its `recorded` fingerprint, and note the result under `key`."""
        assert facts.summary is not None
        last_good = facts.summary["stamps"].get(key)
        if now == last_good:
            match = Match.SAME
        elif now == facts.summary["changed"].get(key) or self._is_refuted(path, now, recorded):
            match = Match.OTHER
        elif path in self._confirmed:
            match = Match.SAME if same(self._confirmed[path], recorded) else Match.OTHER
        else:
            match = self._reader.match(path, now, recorded, last_good)
            if (last_good or facts.paths.reused) and match is not Match.OTHER:
                match = (
                    upgrade.match_by_adler32(self._reader, path, now, recorded, adler32) or match
                )

        if match is Match.SAME:
            facts.stamps[key] = now
            if is_whole(recorded, now[0]):
                self._confirmed[path] = recorded
                remember(now, recorded)
        elif last_good:
            facts.stamps[key] = last_good
        if match is Match.OTHER:
            facts.changed[key], self._refuted[path] = now, recorded
        facts.unread |= match is Match.UNREAD
        return match

    def _is_refuted(self, path: str, now: Stamp, recorded: str) -> bool:
        """An older release's sample may still fit a file whose whole checksum does not."""
        return not is_whole(recorded, now[0]) and same(self._refuted.get(path), recorded)


def _timeline(paths: StagePaths) -> Timeline | None:
    records = Journal(Path(paths.state)).records
    return Timeline(paths.unit, records) if records[1:] else None


def _replayed(paths: StagePaths) -> Summary | None:
    timeline = _timeline(paths)
    return timeline.summarise(blank_for(paths)) if timeline else None


def relocated(facts: OnDisk) -> Summary:
    """Return the summary with the paths and the stamps that its files have today."""
    assert facts.summary is not None
    paths, summary = facts.paths, located(facts.summary, facts.paths.state)
    inputs = dict(summary["inputs"])
    for key, files in facts.files.items():
        if key in inputs and key not in facts.inputs and len(inputs[key]) == len(files):
            inputs[key] = [
                recorded | {"path": within(path, summary["base"])}
                for recorded, path in zip(inputs[key], files, strict=True)
            ]
    if outputs := dict(tracked_files.further_outputs(summary)):
        for key, path in paths.io.outputs:
            if key in outputs:
                outputs[key] = outputs[key] | {"path": companion_name(paths.output, path)}
        summary = with_last_publication(summary, summary["publications"][-1] | {"outputs": outputs})
    return summary | {
        "name": paths.name,
        "source": paths.source,
        "output": paths.output,
        "inputs": inputs,
        "stamps": facts.stamps,
        "changed": facts.changed,
    }
