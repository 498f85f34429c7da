"""End a pause. It starts nothing itself: scrontab's next start continues, or you can.

Run it in the campaign's folder.
"""

import argparse

from spineboard.campaign import pause
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    campaign = CampaignLayout.load()
    if not pause.is_paused(campaign.folder):
        print("The campaign is not paused. `spineboard status` says how it stands.")
        return 0
    pause.resume(campaign.folder)
    print("Resumed. If scrontab runs this campaign, its next start continues. To continue now:")
    print(f"  {Commands(campaign).snakemake()}")
    return 0
