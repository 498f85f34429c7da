"""Gather what is on disk about one file at one stage. It only reads.

Truth flows one way: the product's own record, then the journal, then the summary.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from spineboard.core import durable
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import Match, Reader, Stamp, is_whole, remember, same, stamp
from spineboard.core.records import Publication, Summary, TrackedFile
from spineboard.core.task import StageInput, StagePaths, joint_stamp
from spineboard.formats import catalogue, record, seal
from spineboard.state import product, summary, tracked_files
from spineboard.state.journal import Journal
from spineboard.state.ownership import identity, other_owner
from spineboard.state.replay import Timeline
from spineboard.state.tracked_files import PRODUCT


class Product(Enum):
    """What lies at the product's path."""

    ABSENT = auto()
    OURS = auto()  # the summary's last publication
    ALTERED = auto()  # ours once, and changed since
    FOREIGN = auto()


@dataclass(slots=True)
class OnDisk:
    """`cached` says that `summary.json` holds all this, so that the next look is quick."""

    place: StagePaths
    summary: Summary | None = None
    product: Product = Product.ABSENT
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

    @property
    def read_only(self) -> bool:
        """Whether making the product would replace what this campaign has not made."""
        adopted = bool(self.summary and self.summary["adopted"])
        return bool(self.owner) or (adopted and stamp(self.place.output) is not None)


class Gatherer:
    """Gathers one file's facts, stage by stage. `campaign` is the folder of the one that asks."""

    def __init__(self, campaign: str | None, reader: Reader | None = None) -> None:
        self._campaign, self._reader = campaign, reader or Reader()
        self._stamps: dict[str, Stamp | None] = {}
        # What the stages so far have shown of their outputs, which later ones read.
        self._known: dict[str, str] = {}
        # The fingerprint that a file has been shown not to have.
        self._refuted: dict[str, str] = {}

    def _stamp(self, path: str) -> Stamp | None:
        if path not in self._stamps:
            self._stamps[path] = stamp(path)
        return self._stamps[path]

    def gather(self, place: StagePaths) -> OnDisk:
        """Read the summary, and go further back only where it is lost or does not fit the files."""
        facts, has_state = self._with_files(place), os.access(place.state, os.F_OK)
        if not (has_state or os.access(place.output, os.F_OK, follow_symlinks=False)):
            self._stamps[place.output] = None
        elif self._stamp(place.output) is None:
            facts.dangles = os.path.islink(place.output)
        output = self._stamp(place.output)
        if not (has_state or output or self._has_further_output(place)):
            return facts
        saved = summary.read(place.state)
        facts.summary = cached = saved and summary.renamed(saved, place.stage)
        if cached and (self._campaign not in (None, cached["base"]) or "owner" in cached):
            facts.owner = self._owner(place, cached, output)
        if output is None:
            facts.summary = cached or replay(place) or self._ask_further_outputs(facts)
        else:
            self._identify(facts, output)
        facts.cached = facts.summary is saved
        self._compare(facts)
        return facts

    def recalled(self, place: StagePaths, made: Summary) -> OnDisk:
        """Return the facts of a stage whose account a later product has kept."""
        facts = self._with_files(place)
        facts.summary, facts.cached = made, False
        if output := self._stamp(place.output):
            found = self._match(facts, PRODUCT, place.output, output, made["publications"][-1])
            facts.product = Product.FOREIGN if found is Match.OTHER else Product.OURS
        self._compare(facts)
        return facts

    def _with_files(self, place: StagePaths) -> OnDisk:
        facts = OnDisk(place)
        for each in place.links.inputs:
            facts.files[each.key], missing = each.look(self._stamp)
            if missing:
                facts.missing += ((each, missing),)
        facts.source_stamp = joint_stamp(facts.files, self._stamp)
        return facts

    def _has_further_output(self, place: StagePaths) -> bool:
        return any(self._stamp(path) for _, path in place.links.outputs)

    def _ask_further_outputs(self, facts: OnDisk) -> Summary | None:
        """With the product and the state gone, the record still tells of the outputs left."""
        place = facts.place
        if not self._has_further_output(place):
            return None
        if not (records := product.records_beside(place.output, place.stage)):
            return None
        made = records[-1]
        facts.owner = other_owner(made, made["output"], place.output, self._campaign)
        return made | {"owner": facts.owner} if facts.owner else made

    def _owner(self, place: StagePaths, made: Summary, output: Stamp | None) -> str | None:
        if self._campaign is None:
            return None
        if "owner" in made:
            is_claimed = made.get("campaign", 0) == identity(self._campaign)
            return (
                made["owner"]
                if output and (not is_claimed or os.path.isdir(made["owner"]))
                else None
            )
        if owner := made.get("state") and other_owner(
            made, made["state"], place.state, self._campaign
        ):
            return owner
        # A copy of a campaign has a state of its own, and may still share the products.
        is_telling = output or not made.get("state")
        return (
            other_owner(made, made["output"], place.output, self._campaign) if is_telling else None
        )

    def _match(
        self, facts: OnDisk, key: str, path: str, now: Stamp, then: Publication | TrackedFile
    ) -> Match:
        """Compare one file with its record, and note the result for the next look."""
        made, recorded = facts.summary, then["fingerprint"]
        vouched = made.get("stamps", {}).get(key) if made else None
        known_other = made.get("changed", {}).get(key) if made else None
        if now == vouched:
            found = Match.SAME
        elif now == known_other or self._is_refuted(path, now, recorded):
            found = Match.OTHER
        elif path in self._known:
            found = Match.SAME if same(self._known[path], recorded) else Match.OTHER
        else:
            found = self._reader.match(path, now, recorded, vouched)
            # An older release kept only a sample of a large product, but also its whole adler32.
            adler32 = dict(then).get("adler32") if vouched else None
            if adler32 and found is not Match.OTHER and not is_whole(recorded, now[0]):
                found = Match.UNREAD
                if self._reader.may_read(now[0]):
                    found = Match.SAME if durable.adler32(Path(path)) == adler32 else Match.OTHER
        if found is Match.SAME:
            facts.stamps[key] = now
            if is_whole(recorded, now[0]):
                self._known[path] = recorded
                remember(now, recorded)
        elif vouched:
            facts.stamps[key] = vouched
        if found is Match.OTHER:
            facts.changed[key], self._refuted[path] = now, recorded
        facts.unread |= found is Match.UNREAD
        return found

    def _is_refuted(self, path: str, now: Stamp, recorded: str) -> bool:
        """An older release's sample may still fit a file whose whole checksum does not."""
        return not is_whole(recorded, now[0]) and same(self._refuted.get(path), recorded)

    def _identify(self, facts: OnDisk, output: Stamp) -> None:
        """Find the account that fits the product."""
        place, cached = facts.place, facts.summary
        if cached and cached["adopted"] and cached["status"] == "failed":
            facts.refused = cached.get("stamps") == tracked_files.stamps_of(place)
            if facts.refused:
                facts.product = Product.FOREIGN
                return
        known = None
        for made in self._accounts(place, cached, output):
            facts.summary, facts.changed = made, {}
            # Release 1.0.0 took no fingerprint of what it adopted.
            fits = made["status"] == "complete"
            for last in made["publications"][-1:]:
                fits = self._match(facts, PRODUCT, place.output, output, last) is not Match.OTHER
            if fits:
                facts.product = Product.OURS
                return
            known = known if known and known["publications"] else made
            if made.get("changed", {}).get(PRODUCT) == output and not made["adopted"]:
                facts.product = Product.ALTERED
                return
        facts.stamps, facts.changed = {}, {}
        ours = known is not None and bool(known["publications"]) and not known["adopted"]
        own, facts.product = self._ask_product(facts, output, ours)
        if own and ours and known and facts.product is Product.ALTERED:
            own = None
        facts.summary = own or known
        if facts.product is Product.ALTERED:
            facts.changed[PRODUCT] = output
        elif own and not facts.unread:
            facts.stamps[PRODUCT] = output
        if own and (owner := other_owner(own, own["output"], place.output, self._campaign)):
            facts.summary, facts.owner = own | {"owner": owner}, owner

    def _accounts(
        self, place: StagePaths, cached: Summary | None, output: Stamp
    ) -> Iterator[Summary]:
        yield from filter(None, [cached])
        timeline = _timeline(place)
        # A wrapper that was killed as it published has left only its promise.
        if timeline and (promised := timeline.open_publication) and promised["size"] == output[0]:
            found = self._reader.match(place.output, output, promised["fingerprint"], None)
            if found is not Match.OTHER:
                timeline.apply(promised | {"t": "published"})
        if timeline:
            yield timeline.summarise(summary.of_place(place))

    def _ask_product(
        self, facts: OnDisk, output: Stamp, ours: bool
    ) -> tuple[Summary | None, Product]:
        """Go by the product's own record. `ours` says that the state knows of another one here."""
        place, otherwise = facts.place, Product.ALTERED if ours else Product.FOREIGN
        if not place.holds_record:
            made = None
            for made in reversed(product.records_beside(place.output, place.stage)):
                last = made["publications"][-1]
                if self._is_refuted(place.output, output, last["fingerprint"]):
                    continue
                if last["size"] == output[0] and (
                    (found := self._reader.match(place.output, output, last["fingerprint"], None))
                    is not Match.OTHER
                ):
                    facts.unread |= found is Match.UNREAD
                    return made, Product.OURS
            return made, Product.ALTERED if made else otherwise
        may_read = self._reader.may_read(output[0])
        sealed = may_read and seal.holds(place.output)
        try:
            # A damaged file can crash or hang the library that reads it.
            if ours and not sealed and not record.opens(Path(place.output)):
                return None, otherwise
            if (own := product.read(place.output)) is None:
                product.count(place.output)
                return None, Product.FOREIGN
            rebuilt = product.own_summary(own, summary.of_place(place), whole=may_read)
        except FileError:
            return None, otherwise
        if not may_read:
            facts.unread = True
        elif not (sealed or self._fits_unsealed(place, own, rebuilt, ours)):
            *earlier, last = rebuilt["publications"]
            altered = rebuilt | {"publications": [*earlier, last | {"fingerprint": ""}]}
            return altered, Product.ALTERED
        return rebuilt, Product.OURS

    def _fits_unsealed(
        self, place: StagePaths, own: product.ProductRecord, made: Summary, ours: bool
    ) -> bool:
        """Releases up to 1.1.0 sealed nothing, so only the state and the sidecar know them."""
        *earlier, last = made["publications"]
        known = replay(place) or summary.read(place.state) if ours else None
        times = [each["time"] for each in known["publications"][-1:]] if known else []
        if own.get("sealed") or (times and last["time"] in (0, *times)):
            return False
        published = catalogue.checksum(place.output, last["events"], len(earlier))
        return published is None or published == durable.adler32(Path(place.output))

    def _compare(self, facts: OnDisk) -> None:
        """Compare the inputs and the further outputs with the record of a finished product."""
        if (made := facts.summary) is None or facts.product is Product.FOREIGN:
            return
        complete = made["status"] == "complete"
        for each in facts.place.links.inputs:
            then, paths = made["inputs"].get(each.key), facts.files[each.key]
            if then and not paths and each.optional and self._stamp(facts.place.output):
                # Made again without it, a good product would give way to a poorer one.
                facts.missing += ((each, os.path.join(made["base"], then[0]["path"])),)
            if then is not None and complete:
                found = self._match_input(facts, each.key, paths, then)
                if found is not Match.SAME:
                    facts.inputs[each.key] = found
        if complete and facts.product is Product.OURS and facts.place.links.outputs:
            self._match_further_outputs(facts, made)
        if complete and facts.product is Product.ABSENT and not (made["adopted"] or facts.owner):
            facts.partly_deleted = any(map(self._stamp, facts.place.outputs))
        if complete and (facts.stamps, facts.changed) != (made.get("stamps"), {}):
            noted = made.get("stamps", {}).items(), made.get("changed", {}).items()
            facts.cached &= facts.stamps.items() <= noted[0] and facts.changed.items() <= noted[1]
        facts.cached &= not facts.unread

    def _match_input(
        self, facts: OnDisk, key: str, paths: list[str], then: list[TrackedFile]
    ) -> Match:
        if len(paths) != len(then):
            return Match.OTHER if paths else Match.GONE
        worst = Match.SAME
        for at, path in enumerate(paths):
            now = self._stamp(path)
            assert now is not None
            found = self._match(facts, tracked_files.input_key(key, at), path, now, then[at])
            if found is not Match.SAME and found.value > worst.value:
                worst = found
        return worst

    def _match_further_outputs(self, facts: OnDisk, made: Summary) -> None:
        """The outputs stand or fall together."""
        published, other = tracked_files.further_outputs(made), {}
        for key, path in (pair for pair in facts.place.links.outputs if pair[0] in published):
            if (now := self._stamp(path)) is None:
                facts.product = Product.ABSENT
                return
            if (
                self._match(facts, tracked_files.output_key(key), path, now, published[key])
                is Match.OTHER
            ):
                other[key] = path, now
        if other:
            timeline = _timeline(facts.place)
            promised = ((timeline and timeline.open_publication) or {}).get("outputs", {})
            facts.torn = other.keys() <= promised.keys() and all(
                self._reader.match(*other[key], promised[key]["fingerprint"], None)
                is not Match.OTHER
                for key in other
            )
            facts.product = Product.OURS if facts.torn else Product.ALTERED


def _timeline(place: StagePaths) -> Timeline | None:
    records = Journal(Path(place.state)).records
    return Timeline(place.unit, records) if records[1:] else None


def replay(place: StagePaths) -> Summary | None:
    """Derive the summary from the journal."""
    return timeline.summarise(summary.of_place(place)) if (timeline := _timeline(place)) else None


def as_published(facts: OnDisk, gatherer: Gatherer) -> OnDisk:
    """Describe the standing product, and not the unfinished work that was to replace it."""
    place, made = facts.place, facts.summary
    if (
        place.holds_record
        and facts.product is Product.OURS
        and made
        and made["status"] != "complete"
    ):
        with contextlib.suppress(FileError):
            if found := product.read(place.output):
                own = product.own_summary(found, summary.of_place(place), whole=False)
                facts = gatherer.recalled(place, own)
                facts.cached = True
    return facts


def relocated(facts: OnDisk) -> Summary:
    """Return the summary with the paths and the stamps that its files have today."""
    assert facts.summary is not None
    place, made = facts.place, summary.located(facts.summary, facts.place.state)
    inputs = dict(made["inputs"])
    for key in inputs.keys() & facts.files.keys() - facts.inputs.keys():
        if len(inputs[key]) == len(facts.files[key]):
            paths = (summary.within(path, made["base"]) for path in facts.files[key])
            inputs[key] = [each | {"path": next(paths)} for each in inputs[key]]
    if outputs := dict(tracked_files.further_outputs(made)):
        for key, path in (pair for pair in place.links.outputs if pair[0] in outputs):
            outputs[key] = outputs[key] | {"path": os.path.relpath(path, Path(place.output).parent)}
        *earlier, last = made["publications"]
        made["publications"] = [*earlier, last | {"outputs": outputs}]
    return made | {
        "name": place.name,
        "source": place.source,
        "output": place.output,
        "inputs": inputs,
        "stamps": facts.stamps,
        "changed": facts.changed,
    }
