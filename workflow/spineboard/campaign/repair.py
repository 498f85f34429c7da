"""Write back what had to be rebuilt about a file: its summaries and its catalogue metadata."""

import itertools
import logging
import signal
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from spineboard.campaign import adoption, names, sidecar
from spineboard.campaign.backlog import needs_repair
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import assess, assessments
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.core import isolated
from spineboard.core.errors import Interrupted
from spineboard.core.fingerprint import size_of
from spineboard.core.records import Summary
from spineboard.state import lease, product, reused, upgrade
from spineboard.state.on_disk import Product, relocated
from spineboard.state.stage_status import StageStatus
from spineboard.state.staleness import CurrentSettings
from spineboard.state.summary import read_summary, with_last_publication, write_summary
from spineboard.supervisor import escort_store

logger = logging.getLogger(__name__)

# An older release's samples are replaced by fingerprints if that takes no more reading than this.
_MOST_BYTES_TO_UPGRADE = 200 * 10**9
_WAIT_SECONDS = 0.2


def _repaired_summary(step: StageStatus, today: CurrentSettings) -> Summary:
    """Return the summary with today's paths and hashes, and with what a rebuilt one lacks."""
    summary = upgrade.with_todays_hashes(relocated(step.facts), today.stage)
    if "inherited" not in summary and summary["status"] == "complete":
        inputs_are_as_read = not step.facts.inputs
        summary["inherited"] = product.inherited(step.paths.io) if inputs_are_as_read else []
    if step.facts.product is not Product.OURS or not summary["publications"]:
        return summary
    last = summary["publications"][-1].copy()
    last["size"] = last["size"] or Path(summary["output"]).stat().st_size
    last["adler32"] = sidecar.published_checksum(step)
    return with_last_publication(summary, last)


def _repair(
    campaign: CampaignLayout,
    file: InputFile,
    today: dict[str, CurrentSettings],
    replace_samples: bool = False,
) -> None:
    """Write a file's summaries and sidecars where they are due, unless another process has it."""

    def is_due(step: StageStatus) -> bool:
        is_older = step.summary and any(map(upgrade.lacks_named_files, step.summary["made_with"]))
        if replace_samples and is_older and step.has_product and not step.facts.owner:
            return True
        return needs_repair(step)

    status = assess(campaign, file, {})
    if folders := [step.paths.state for step in status.chain if is_due(step)]:
        with lease.holding(folders) as leases:
            if not leases:
                return
            # Another process may have written to them before the leases were taken.
            for step in assess(campaign, file, {}).chain:
                if step.paths.state in folders and is_due(step):
                    summary = _repaired_summary(step, today[step.stage])
                    if replace_samples:
                        summary = upgrade.with_whole_fingerprints(summary)
                    leases[folders.index(step.paths.state)].check()
                    write_summary(Path(step.paths.state), summary)
        status = assess(campaign, file, {})
    campaign.write_sidecars(status.chain)


def copy_reused_summaries(file_set: FileSet, file: InputFile) -> None:
    """Keep the summary of each of a file's reused products, before a job works on the file.

    Its tool's input is then traced as any other, and the old campaign's state is no longer needed.
    """
    chain = assess(file_set, file, {}).chain
    for own, step in zip(file_set.stage_paths(file), chain, strict=True):
        if not (step.paths.reused and step.has_product):
            continue
        summary, held = relocated(step.facts), lease.Lease(Path(step.paths.state))
        # Another job may be writing the same, or be making the campaign's own product.
        while read_summary(step.paths.state) != summary and not reused.is_begun(own):
            if held.take():
                try:
                    write_summary(Path(step.paths.state), summary)
                finally:
                    held.release()
                break
            time.sleep(_WAIT_SECONDS)


def restore_lenders(campaign: CampaignLayout) -> None:
    """Escorts are looked for in the state, so after a purge put a few healthy files back."""
    healthy = (
        status
        for status in assessments(campaign, today={})
        if status.finished
        and all(map(escort_store.may_lend, status.summaries))
        and Path(status.last.paths.source).is_file()
    )
    for status in itertools.islice(healthy, escort_store.FEW):
        if any(map(needs_repair, status.chain)):
            _repair(campaign, status.file, campaign.settings_today())


def _refuse_foreign(campaign: CampaignLayout, file: InputFile, why: str) -> list[Summary]:
    """Nothing here opens the products, since one of them has just crashed its reader."""
    refusals = []
    for paths in campaign.stage_paths(file):
        paths = (campaign.reuse and campaign.reuse.taken(file, paths)) or paths
        with lease.holding([paths.state]) as leases:
            known = read_summary(paths.state)
            if leases and Path(paths.output).is_file() and not (known and known["publications"]):
                refusals.append(adoption.refusal(campaign, paths, why))
                write_summary(Path(paths.state), refusals[-1])
    return refusals


def repair_and_adopt(
    campaign: CampaignLayout, files: Iterable[InputFile], accept: Collection[str] = ()
) -> list[Summary]:
    """Read the files that were touched, repair their records, and adopt their foreign products.

    Return the summaries of those products. For `accept`, see `adoption.adopt`.
    """
    today, files, results = campaign.settings_today(), list(dict.fromkeys(files)), []
    paths = (path for file in files for path in names.paths_of(campaign, file))
    replace_samples = sum(map(size_of, paths)) <= _MOST_BYTES_TO_UPGRADE

    def one_file(file: InputFile) -> list[Summary]:
        _repair(campaign, file, today, replace_samples)
        return adoption.adopt(campaign, file, accept, today)

    for file, result in zip(files, isolated.results(one_file, files), strict=True):
        if isinstance(result, isolated.Died):
            if result.status == -signal.SIGKILL:
                raise Interrupted(
                    f"{file.name}: its reader was killed. The same command continues."
                )
            why = f"Reading it or its input ended the process ({result.how})."
            logger.warning(f"{file.name}: {why}")
            result = _refuse_foreign(campaign, file, why)
        for summary in result:
            if summary["stopped"]:
                logger.info(summary["stopped"]["message"])
            else:
                logger.info(f"{file.name} [{summary['stage']}]: adopted {summary['output']}")
        results += result
    if pending := sidecar.outdated(campaign.records, campaign.config):
        left = pending.difference(file.name for file in files)
        sidecar.note_outdated(campaign.records, campaign.config, left)
    return results
