"""The page as `snakemake --report` embeds it."""

from pathlib import Path

from spineboard.campaign.layout import CampaignLayout

# Snakemake embeds the page as a URL, and Chromium opens none above 2 MB of base64.
_LARGEST_EMBEDDED = 1_570_000
_TOO_LARGE = "Too large for Chromium, except in `snakemake --report FILE.zip`"


def write_page(path: Path, campaign: CampaignLayout) -> dict[str, str]:
    """Write the page, and return the labels that Snakemake shows beside it."""
    # Every job parses the rule file that imports this module.
    from spineboard.report import build, pictures

    report = build.write(path, campaign, pictures.Budget(page_bytes=_LARGEST_EMBEDDED))
    labels = {"verdict": report.verdict}
    if path.stat().st_size > _LARGEST_EMBEDDED:
        labels["note"] = _TOO_LARGE
    return labels
