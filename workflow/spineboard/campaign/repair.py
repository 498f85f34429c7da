"""Write back what had to be rebuilt about a file: its summaries and its catalogue metadata."""

import itertools
import logging
import signal
from collections.abc import Collection, Iterable
from pathlib import Path

from spineboard.campaign import adoption, names, sidecar
from spineboard.campaign.backlog import needs_mending
from spineboard.campaign.file_status import assessments, look
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.core import isolated
from spineboard.core.errors import Interrupted
from spineboard.core.fingerprint import size_of
from spineboard.core.records import Summary
from spineboard.state import lease, product, summary, tracked_files
from spineboard.state.on_disk import Product, relocated
from spineboard.state.stage_status import StageStatus
from spineboard.state.staleness import CurrentSettings
from spineboard.supervisor import escort_store

logger = logging.getLogger(__name__)


# An older release's samples are replaced by fingerprints if that takes no more reading than this.
MOST_BYTES_TO_UPGRADE = 200 * 10**9


def _completed(standing: StageStatus, today: CurrentSettings) -> Summary:
    made = today.upgraded(relocated(standing.facts))
    if "inherited" not in made and made["status"] == "complete":
        # Releases up to 1.1.0 did not pass on the losses of an input.
        is_as_read = not standing.facts.inputs
        made["inherited"] = product.inherited(standing.place.links) if is_as_read else []
    if standing.facts.product is not Product.OURS or not made["publications"]:
        return made
    *earlier, last = made["publications"]
    if not last["size"]:
        last = last | {"size": Path(made["output"]).stat().st_size}
    last = last | {"adler32": sidecar.published_checksum(standing)}
    return made | {"publications": [*earlier, last]}


def _mend(
    campaign: CampaignLayout,
    file: InputFile,
    today: dict[str, CurrentSettings],
    upgrade: bool = False,
) -> None:
    """A file that another process holds is left to it."""
    found = look(campaign, file, {})

    def is_due(each: StageStatus) -> bool:
        is_older = each.summary and any("files" not in s for s in each.summary["made_with"])
        return needs_mending(each) or bool(
            upgrade and is_older and each.stands and not each.facts.owner
        )

    if folders := [each.place.state for each in found.chain if is_due(each)]:
        with lease.holding(folders) as held:
            if not held:
                return
            for each in filter(is_due, look(campaign, file, {}).chain):
                if each.place.state in folders:
                    made = _completed(each, today[each.place.stage])
                    made = tracked_files.with_whole_fingerprints(made) if upgrade else made
                    held[folders.index(each.place.state)].check()
                    summary.write(Path(each.place.state), made)
        found = look(campaign, file, {})
    campaign.write_sidecars(found.chain)


def restore_lenders(campaign: CampaignLayout) -> None:
    """Escorts are looked for in the state, so after a purge put a few healthy files back."""
    healthy = (
        found
        for found in assessments(campaign, today={})
        if found.finished
        and all(map(escort_store.may_lend, found.summaries))
        and Path(found.last.place.source).is_file()
    )
    for found in itertools.islice(healthy, escort_store.FEW):
        if any(map(needs_mending, found.chain)):
            _mend(campaign, found.file, campaign.settings_today())


def _turn_down_foreign(campaign: CampaignLayout, file: InputFile, why: str) -> list[Summary]:
    """Nothing here opens the products, since one of them has just crashed its reader."""
    results = []
    for place in campaign.places(file):
        with lease.holding([place.state]) as held:
            known = summary.read(place.state)
            if held and Path(place.output).is_file() and not (known and known["publications"]):
                results.append(adoption.turned_down(campaign, place, why))
                summary.write(Path(place.state), results[-1])
    return results


def look_after(
    campaign: CampaignLayout, files: Iterable[InputFile], accept: Collection[str] = ()
) -> list[Summary]:
    """Read the files that were touched, mend their records, and adopt their foreign products.

    Return the summaries of those products. For `accept`, see `adoption.adopt`.
    """
    today, files, results = campaign.settings_today(), list(dict.fromkeys(files)), []
    paths = (path for file in files for path in names.paths_of(campaign, file))
    upgrade = sum(map(size_of, paths)) <= MOST_BYTES_TO_UPGRADE

    def see_to(file: InputFile) -> list[Summary]:
        _mend(campaign, file, today, upgrade)
        return adoption.adopt(campaign, file, accept, today)

    for file, result in zip(files, isolated.results(see_to, files), strict=True):
        if isinstance(result, isolated.Died):
            if result.how == signal.strsignal(signal.SIGKILL):
                raise Interrupted(
                    f"{file.name}: its reader was killed. The same command continues."
                )
            why = f"Reading it or its input ended the process ({result.how})."
            logger.warning(f"{file.name}: {why}")
            result = _turn_down_foreign(campaign, file, why)
        for made in result:
            adopted = f"{file.name} [{made['stage']}]: adopted {made['output']}"
            logger.info(made["stopped"]["message"] if made["stopped"] else adopted)
        results += result
    if pending := sidecar.outdated(campaign.records, campaign.config):
        left = pending.difference(file.name for file in files)
        sidecar.note_outdated(campaign.records, campaign.config, left)
    return results
