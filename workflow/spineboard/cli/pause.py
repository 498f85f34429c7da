"""The commands `pause` and `resume`."""

import argparse
import contextlib

from spineboard.campaign import pause
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.cli import _state
from spineboard.core import formatting
from spineboard.core.errors import SetupError
from spineboard.runs import heartbeat, record
from spineboard.scheduler import orphans


def _see_to_the_jobs(campaign: CampaignLayout) -> None:
    runs = record.read(campaign)
    live = filter(heartbeat.is_alive, heartbeat.Activity(campaign).read())
    if running := {node["job"] or node["pid"] for node in live}:
        print(
            f"{formatting.count(len(running), 'running job')} will commit and end "
            "within a batch or so."
        )
    if any(alive for _, alive in runs):
        print("The controller will cancel its queued jobs, and exit.")
    left = orphans.in_queue(runs)
    queued = [job for job in left or () if not job["running"]]
    if left is None or (queued and not orphans.cancel_pending(queued)):
        print("Slurm did not answer. Any job that a killed controller left will end as it starts.")
    elif queued:
        print(f"Cancelled {formatting.count(len(queued), 'queued job')} of a killed controller.")


def run_pause(args: argparse.Namespace) -> int:
    """Pause the campaign. Running jobs commit their work and end, and queued ones are cancelled.

    Nothing starts, from scrontab or by hand, until `spineboard resume`. Nothing is lost.
    Run it in the campaign's folder, on any node.
    """
    folder = _state.campaign_here().folder
    if pause.is_paused(folder):
        print("The campaign was paused already.")
    else:
        pause.pause(folder)
        print("Paused.")
    # A run has its own copy of the config, so one that is wrong now must not keep it going.
    with contextlib.suppress(SetupError):
        _see_to_the_jobs(CampaignLayout.load())
    print("Nothing starts until `spineboard resume`.")
    return 0


def run_resume(args: argparse.Namespace) -> int:
    """End a pause. It starts nothing itself: scrontab's next start continues, or you can.

    Run it in the campaign's folder.
    """
    campaign = CampaignLayout.load()
    if not pause.is_paused(campaign.folder):
        print("The campaign is not paused. `spineboard status` says how it stands.")
        return 0
    pause.resume(campaign.folder)
    print("Resumed. If scrontab runs this campaign, its next start continues. To continue now:")
    print(f"  {Commands(campaign).snakemake()}")
    return 0
