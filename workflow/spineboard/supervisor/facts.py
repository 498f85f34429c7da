"""Gather what is on disk about one file at one stage. It only reads.

Truth flows one way: the product's own record, then the journal, then the summary.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from spineboard.core.errors import FileError
from spineboard.core.fingerprint import Stamp, fingerprint, stamp
from spineboard.core.links import Input, Links, joint_stamp
from spineboard.core.records import Summary
from spineboard.core.vocabulary import Unit
from spineboard.formats import events
from spineboard.store import summary
from spineboard.store.journal import Journal
from spineboard.supervisor import linked, product
from spineboard.supervisor.timeline import Timeline


class Place(NamedTuple):
    """One file at one stage, as text, which is much cheaper than a `Task`."""

    name: str
    stage: str
    unit: Unit
    source: str
    output: str
    state: str
    # Only an added stage has these.
    links: Links | None = None

    def output_named(self, key: str | None) -> str:
        """Return one of the further outputs, or else the product."""
        return dict(self.links.outputs)[key] if key and self.links else self.output

    @property
    def outputs(self) -> list[str]:
        """The product and the further outputs."""
        return [self.output, *(path for _, path in (self.links.outputs if self.links else ()))]

    def blank(self) -> Summary:
        """Return a summary that knows only these paths."""
        return summary.blank(self.stage, self.name, self.source, self.output)


class Product(Enum):
    """What lies at the product's path."""

    ABSENT = auto()
    OURS = auto()  # the summary's last publication
    ALTERED = auto()  # ours once, and changed since
    FOREIGN = auto()


_BEYOND_MENDING = (Product.ABSENT, Product.ALTERED)


@dataclass(slots=True)
class Facts:
    """`cached` says that `summary.json` holds all this, so that the next look is quick."""

    place: Place
    summary: Summary | None
    product: Product
    cached: bool
    # The input as it is today. None if it is gone, or if nothing was made from it.
    source_stamp: Stamp | None = None
    source_fingerprint: str | None = None
    # At an added stage the stamp is of all its inputs, and these are the inputs themselves, if
    # they were touched since the last look. Then come those that it lacks, each with a path.
    inputs: linked.Inputs | None = None
    missing: tuple[tuple[Input, str], ...] = ()
    # A publication of several outputs was cut short.
    torn: bool = False


def replay(place: Place, published: str | None = None) -> Summary | None:
    """Derive the summary from the journal. `published` is the product's fingerprint."""
    records = Journal(Path(place.state)).records
    if not records[1:]:
        return None
    timeline = Timeline(place.unit, records)
    # A wrapper that was killed as it published has left only its promise.
    if (promised := timeline.open_publication) and promised["fingerprint"] == published:
        timeline.apply(promised | {"t": "published"})
    return timeline.summarise(place.blank())


def _candidates(place: Place, cached: Summary | None, published: str) -> Iterator[Summary]:
    yield from filter(None, [cached])
    yield from filter(None, [replay(place, published)])


def _identify(place: Place, cached: Summary | None) -> tuple[Summary | None, Product]:
    """Find the account that fits the product, when the summary does not vouch for it."""
    now, known = fingerprint(place.output), None
    for made in _candidates(place, cached, now):
        # Release 1.0.0 took no fingerprint of what it adopted.
        last = [publication["fingerprint"] for publication in made["publications"][-1:]]
        if last == [now] or (not last and made["status"] == "complete"):
            return made, Product.OURS
        known = known if known and known["publications"] else made
    ours = known is not None and bool(known["publications"]) and not known["adopted"]
    if place.links:
        if own := product.made_beside(place.output):
            return own, Product.OURS
        return known, Product.ALTERED if ours else Product.FOREIGN
    try:
        if (found := product.read(place.output)) is None:
            events.count(Path(place.output))
            return known, Product.FOREIGN
        rebuilt = product.own_summary(found, place.blank())
    except FileError:
        return known, Product.ALTERED if ours else Product.FOREIGN
    if (
        known
        and ours
        and rebuilt["publications"][-1]["time"] in (0, known["publications"][-1]["time"])
    ):
        return known, Product.ALTERED
    return rebuilt, Product.OURS


def gather(*chain: Place) -> list[Facts]:
    """Gather one file's facts at each stage. A built-in one reads the product before it."""
    found, source = [], stamp(chain[0].source)
    for place in chain:
        output = stamp(place.output)
        if place.links:
            found.append(_gather_linked(place, place.links, output))
        else:
            found.append(with_source(_gather(place, source, output)))
        source = output
    return found


def _gather_linked(place: Place, links: Links, output: Stamp | None) -> Facts:
    looks = {each: each.look() for each in links.inputs}
    files = {each.key: paths for each, (paths, _) in looks.items()}
    facts = _gather(place, joint_stamp(files), output)
    facts.missing = tuple((each, path) for each, (_, path) in looks.items() if path)
    if not (made := facts.summary) or made["status"] != "complete":
        return facts
    if made.get("stamps", {}).get("source") != facts.source_stamp:
        facts.inputs = linked.see(files, summary.base_today(made, place.state))
        facts.cached &= not facts.source_stamp or bool(linked.changed(made["inputs"], facts.inputs))
    if facts.product is Product.OURS:
        _look_at_further_outputs(facts, made, dict(links.outputs))
    return facts


def _look_at_further_outputs(facts: Facts, made: Summary, paths: dict[str, str]) -> None:
    """The outputs stand or fall together."""
    published = {key: seen for key, seen in linked.further_outputs(made).items() if key in paths}
    stamps = made.get("stamps", {})
    if not published or stamps.get("outputs", 0) == joint_stamp({k: [paths[k]] for k in published}):
        return
    now = {key: _readable_fingerprint(paths[key]) for key in published}
    other = [key for key, seen in published.items() if now[key] != seen["fingerprint"]]
    if not other:
        facts.cached &= len(published) < len(linked.further_outputs(made))
    elif None in now.values():
        facts.product = Product.ABSENT
    else:
        timeline = Timeline(facts.place.unit, Journal(Path(facts.place.state)).records)
        promised = (timeline.open_publication or {}).get("outputs", {})
        facts.torn = all(k in promised and promised[k]["fingerprint"] == now[k] for k in other)
        facts.product = Product.OURS if facts.torn else Product.ALTERED


def _gather(place: Place, source: Stamp | None, output: Stamp | None) -> Facts:
    """Read the summary, and go further back only where it is lost or does not fit the files."""
    if output is None and not os.access(place.state, os.F_OK):
        return Facts(place, None, Product.ABSENT, True, source)
    cached = summary.read(place.state)
    stamps = cached.get("stamps", {}) if cached else {}
    if output is None:
        made, state = cached, Product.ABSENT
        if made is None:
            made = replay(place)
    elif cached and stamps.get("output") == output:
        refused = cached["adopted"] and cached["status"] == "failed"
        made, state = cached, Product.FOREIGN if refused else Product.OURS
    else:
        made, state = _identify(place, cached)
    fits = made is cached and (stamps.get("output") == output or state in _BEYOND_MENDING)
    return Facts(place, made, state, fits, source)


def as_published(facts: Facts) -> Facts:
    """Describe the standing product, and not the unfinished work that was to replace it."""
    if facts.place.links:
        return facts
    if facts.product is Product.OURS and facts.summary and facts.summary["status"] != "complete":
        with contextlib.suppress(FileError):
            if found := product.read(facts.place.output):
                made = product.own_summary(found, facts.place.blank())
                return with_source(Facts(facts.place, made, Product.OURS, True, facts.source_stamp))
    return facts


def with_source(facts: Facts) -> Facts:
    """Add what the input is today. It is read only if it was touched since the last look."""
    made = facts.summary
    if made and made["source_fingerprint"] and facts.source_stamp:
        facts.source_fingerprint = made["source_fingerprint"]
        if made.get("stamps", {}).get("source") != facts.source_stamp:
            facts.source_fingerprint = _readable_fingerprint(facts.place.source)
            facts.cached &= facts.source_fingerprint != made["source_fingerprint"]
    return facts


def relocated(facts: Facts) -> Summary:
    """Return the summary with the paths that its files have today."""
    assert facts.summary is not None
    place, made = facts.place, summary.located(facts.summary, facts.place.state)
    if place.links:
        made = _with_links_of_today(made, facts, dict(place.links.outputs))
    return made | {"name": place.name, "source": place.source, "output": place.output}


def _with_links_of_today(made: Summary, facts: Facts, paths: dict[str, str]) -> Summary:
    then, now = made.get("inputs", {}), facts.inputs or {}
    same = linked.contents(now).keys() - linked.changed(then, now)
    made = made | {"inputs": then | {key: now[key] for key in same}}
    if outputs := dict(linked.further_outputs(made)):
        folder = os.path.dirname(facts.place.output)
        for key in outputs.keys() & paths.keys():
            outputs[key] = outputs[key] | {"path": os.path.relpath(paths[key], folder)}
        *earlier, last = made["publications"]
        made["publications"] = [*earlier, last | {"outputs": outputs}]
    return made


def _readable_fingerprint(path: str) -> str | None:
    try:
        return fingerprint(path)
    except (FileNotFoundError, PermissionError):
        return None


def stamped(made: Summary) -> Summary:
    """Add the stamps of the input and the product, where they are the files that it describes."""
    last = made["publications"][-1]["fingerprint"] if made["publications"] else None
    described = {
        "source": (made["source"], made["source_fingerprint"]),
        "output": (made["output"], last),
    }
    stamps = {}
    if "inputs" in made:
        del described["source"]
        stamps = linked.stamps(made)
    for key, (path, expected) in described.items():
        if (now := stamp(path)) and (
            _readable_fingerprint(path) == expected if expected else made["adopted"]
        ):
            stamps[key] = now
    return made | {"stamps": stamps}
