"""Write back what had to be rebuilt about a file: its summaries and its catalogue metadata."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from spineboard.campaign import sidecar
from spineboard.campaign.assess import assessments, look
from spineboard.campaign.backlog import needs_mending
from spineboard.campaign.layout import Campaign, File
from spineboard.core.records import Summary
from spineboard.jobs import adoption
from spineboard.store import lease, summary
from spineboard.supervisor import lenders
from spineboard.supervisor.drift import Today
from spineboard.supervisor.facts import Product, relocated, stamped
from spineboard.supervisor.standing import Standing


def _completed(standing: Standing, today: Today) -> Summary:
    made = today.upgraded(relocated(standing.facts))
    if standing.facts.product is not Product.OURS or not made["publications"]:
        return made
    *earlier, last = made["publications"]
    if not last["size"]:
        last = last | {"size": Path(made["output"]).stat().st_size}
    last = last | {"adler32": sidecar.published_checksum(standing)}
    return made | {"publications": [*earlier, last]}


def _mend(campaign: Campaign, file: File, today: dict[str, Today]) -> None:
    """A file that another process holds is left to it."""
    found = look(campaign, file, {})
    if folders := [each.place.state for each in found.chain if needs_mending(each)]:
        with lease.holding(folders) as held:
            if not held:
                return
            for each in filter(needs_mending, look(campaign, file, {}).chain):
                if each.place.state in folders:
                    made = stamped(_completed(each, today[each.place.stage]))
                    held[folders.index(each.place.state)].check()
                    summary.write(Path(each.place.state), made)
        found = look(campaign, file, {})
    campaign.write_sidecars(found.chain)


def restore_lenders(campaign: Campaign) -> None:
    """Escorts are looked for in the state, so after a purge put a few healthy files back."""
    healthy = (
        found
        for found in assessments(campaign, today={})
        if found.finished
        and all(map(lenders.may_lend, found.summaries))
        and Path(found.last.place.source).is_file()
    )
    for found in itertools.islice(healthy, lenders.FEW):
        if any(map(needs_mending, found.chain)):
            _mend(campaign, found.file, campaign.settings_today())


def look_after(campaign: Campaign, files: Iterable[File]) -> None:
    """Mend the files' records, and adopt their foreign products."""
    today = campaign.settings_today()
    for file in dict.fromkeys(files):
        _mend(campaign, file, today)
        adoption.adopt(campaign, file)
