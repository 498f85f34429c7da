"""Which campaign a product or a state folder belongs to. A campaign changes only its own."""

import os

from spineboard.config import FILE_NAME
from spineboard.core.records import Summary
from spineboard.store import summary


def _is_campaign(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in (FILE_NAME, ".spineboard"))


def other_owner(made: Summary, recorded: str, found_at: str, campaign: str | None) -> str | None:
    """Return the folder of the campaign whose file this is, unless that is `campaign` or is gone.

    The summary says that the file lay at `recorded`. A copy belongs to whoever has it.
    """
    base = made["base"]
    # The name of a file that a single-file command has made is its input's path.
    if base in (campaign, "") or os.path.isabs(made["name"]):
        return None
    real, inside = os.path.realpath(found_at), summary.within(recorded, base)
    homes = [base] if os.path.realpath(os.path.join(base, inside)) == real else []
    # The other campaign may have moved, with its files.
    if real.endswith(f"/{inside}"):
        homes.append(real.removesuffix(f"/{inside}"))
    own = campaign and os.path.realpath(campaign)
    return next((h for h in homes if _is_campaign(h) and os.path.realpath(h) != own), None)
