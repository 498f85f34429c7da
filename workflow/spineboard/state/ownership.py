"""Which campaign a product or a state folder belongs to. A campaign changes only its own."""

import os
import secrets
from pathlib import Path

from spineboard.config import FILE_NAME
from spineboard.core import durable
from spineboard.core.records import Summary
from spineboard.state import summary

# The owner of what `infer` or `convert` has made.
BY_HAND = "a single-file command"
ID_FILE = ".spineboard/id"


def identity(folder: Path | str) -> str | None:
    """Return a campaign's id, which it has from its first run on."""
    try:
        return Path(folder, ID_FILE).read_text(errors="replace").strip() or None
    except FileNotFoundError:
        return None


def name_campaign(folder: Path) -> None:
    """Give a campaign its id, unless it has one."""
    if not identity(folder):
        durable.write_text(folder / ID_FILE, f"{secrets.token_hex(8)}\n")


def _is_campaign(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in (FILE_NAME, ".spineboard"))


def other_owner(made: Summary, recorded: str, found_at: str, campaign: str | None) -> str | None:
    """Return the folder of the campaign whose file this is, unless that is `campaign`.

    The summary says that the file lay at `recorded`. A copy belongs to whoever has it.
    """
    base = made["base"]
    # Such a command names a file by its input's path.
    if os.path.isabs(made["name"]):
        return BY_HAND if campaign else None
    if base in (campaign, ""):
        return None
    real, inside = os.path.realpath(found_at), summary.within(recorded, base)
    homes = [base] if os.path.realpath(os.path.join(base, inside)) == real else []
    # The other campaign may have moved, with its files.
    if real.endswith(f"/{inside}"):
        homes.append(real.removesuffix(f"/{inside}"))
    own = campaign and os.path.realpath(campaign)
    if live := [home for home in homes if _is_campaign(home)]:
        return next((home for home in live if os.path.realpath(home) != own), None)
    # It has moved without its files, or is gone. Only its id can show that it is this one.
    is_other = campaign and homes and made.get("campaign") not in (None, identity(campaign))
    return base if is_other else None
