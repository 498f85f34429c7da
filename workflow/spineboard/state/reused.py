"""Read the record of a product that is reused: one that another campaign made, and still holds.

It is given the shape of this campaign's own records, so that all else judges it as it does those.
"""

import os
from typing import Any

from spineboard.core.fingerprint import is_whole, stamp
from spineboard.core.records import MadeWith, Summary
from spineboard.core.task import Reused, StagePaths, within
from spineboard.state import journal, tracked_files, upgrade
from spineboard.state.on_disk import Gatherer, OnDisk, Product
from spineboard.state.summary import read_summary, written_entries
from spineboard.state.tracked_files import PRODUCT

# A state folder that holds nothing, and never can.
_NO_STATE = f"{os.devnull}/state"


def gather(gatherer: Gatherer, paths: StagePaths, base: str) -> OnDisk:
    """Return the facts of a reused product, for the campaign in `base`.

    Its summary is the first of these that fits it: this campaign's copy, the one in the old
    campaign's state, and the one that the product carries.
    """
    assert paths.reused
    copy = read_summary(paths.state)
    if not (copy and _is_of_this_file(copy, paths)):
        facts = gather_afresh(gatherer, paths, base)
        # Only the copy says that a product with no record has been adopted.
        if facts.product is not Product.FOREIGN or not copy:
            return facts
    facts = gatherer.gather(paths)
    if facts.summary:
        facts.summary = _as_ours(facts.summary, paths, paths.reused, base)
    return facts


def _is_of_this_file(copy: Summary, paths: StagePaths) -> bool:
    now = stamp(paths.output)
    return now is not None and now in (copy["stamps"].get(PRODUCT), copy["changed"].get(PRODUCT))


def gather_afresh(gatherer: Gatherer, paths: StagePaths, base: str) -> OnDisk:
    """Return those facts by the old campaign's records alone."""
    assert paths.reused
    facts = gatherer.gather(paths._replace(state=paths.reused.state))
    known = facts.summary
    # The old campaign may be making it again, or have nothing to show what it adopted.
    if known and not (known["status"] == "complete" and known["publications"]):
        facts = gatherer.gather(paths._replace(state=_NO_STATE))
    facts.paths = paths
    if facts.product is Product.FOREIGN:
        facts.summary = None
    return taken(facts, paths.reused, base)


def taken(facts: OnDisk, reused: Reused, base: str) -> OnDisk:
    """Give an old campaign's summary this one's shape, and note what it cannot show."""
    if not facts.summary:
        return facts
    summary = _as_ours(facts.summary, facts.paths, reused, base)
    # The record in a product of release 1.0.0 has no settings at all.
    blank = MadeWith(request="", includes={}, weights={})
    records = summary["made_with"] or ([blank] if summary["written"] else [])
    if any(map(upgrade.lacks_named_files, records)):
        if usual := reused.settings():
            summary["made_with"] = [_filled_in(record, usual) for record in records]
        else:
            summary["unshown"] = "an earlier release did not record all that it was made with"
        if _may_have_another_input(facts, summary):
            summary["unshown"] = "its input was touched, and an earlier release kept no checksum"
    facts.summary = summary
    return facts


def _filled_in(record: MadeWith, usual: MadeWith) -> MadeWith:
    if not upgrade.lacks_named_files(record):
        return record
    return usual | record | {"request": record["request"] or usual["request"]}


def _may_have_another_input(facts: OnDisk, summary: Summary) -> bool:
    """A sample of a large file shows it to be the same only if nothing has touched it since."""
    published = summary["publications"][-1]["time"]
    for key, paths in facts.files.items():
        pairs = zip(paths, summary["inputs"].get(key, ()), strict=False)
        for index, (path, recorded) in enumerate(pairs):
            then = summary["stamps"].get(tracked_files.input_key(key, index))
            now = stamp(path)
            if now is None or now == then or is_whole(recorded["fingerprint"], now[0]):
                continue
            if now[2] / 1e9 > published:
                return True
    return False


def _as_ours(summary: Summary, paths: StagePaths, reused: Reused, base: str) -> Summary:
    """Its logs stay where they are, so they get their whole paths."""

    def with_log(item: Any) -> Any:
        name = item["log"].rpartition("/")[2]
        return item | {"log": f"{reused.state}/{name}"} if name else item

    ours: Summary = summary | {
        "reused": reused.campaign,
        "base": base,
        "state": within(paths.state, base),
        "attempts": list(map(with_log, summary["attempts"])),
        "quarantined": list(map(with_log, summary["quarantined"])),
        "folded_back": list(map(with_log, summary["folded_back"])),
    }
    # What stopped a retry there holds nothing up here.
    if summary["status"] == "complete":
        ours["stopped"] = None
    return ours


def is_begun(paths: StagePaths) -> bool:
    """Say whether the campaign has a product of its own at these paths, or has worked on one."""
    if os.access(paths.output, os.F_OK, follow_symlinks=False) or _has_journal(paths):
        return True
    # `clean` leaves nothing but this of an intermediate.
    summary = read_summary(paths.state)
    return bool(summary and "reused" not in summary)


def _has_journal(paths: StagePaths) -> bool:
    return os.access(f"{paths.state}/{journal.NAME}", os.F_OK)


# Once a campaign has its own version of a product, the old one may still recover events.


def has_all_and_more(old: Summary, own: Summary) -> bool:
    """Say whether the old campaign's product holds every event of this one's, and others too."""
    return set(written_entries(old)) > set(written_entries(own))


def recovered_since(old: Summary, own: Summary) -> set[int]:
    """Return the lost entries that the old campaign has published since they last failed here."""
    published = old["publications"][-1]["time"]
    lost = {event["entry"] for event in own["quarantined"] if event["time"] < published}
    return lost.intersection(written_entries(old))


def can_gain(own: Summary, paths: StagePaths, old: Summary) -> bool:
    """Say whether a run can add events that the old campaign has, and lose none by it."""
    if old["adopted"] or not tracked_files.are_same(old["inputs"], own["inputs"]):
        return False
    # With no journal the whole file would run again, and might fail where it once passed.
    return has_all_and_more(old, own) or bool(recovered_since(old, own) and _has_journal(paths))
