"""Which campaign a product or a state folder belongs to. A campaign changes only its own."""

import os
import secrets
from pathlib import Path

from spineboard.config import FILE_NAME
from spineboard.core import durable
from spineboard.core.records import Summary
from spineboard.core.task import StagePaths, within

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


def other_owner(summary: Summary, recorded: str, path: str, campaign: str | None) -> str | None:
    """Return the folder of the campaign that the file at `path` belongs to, unless `campaign`'s.

    The summary says that the file lay at `recorded`. A copy belongs to whoever has it.
    """
    base = summary["base"]
    # Such a command names a file by its input's path.
    if os.path.isabs(summary["name"]):
        return BY_HAND if campaign else None
    if base in (campaign, ""):
        return None
    real, inside = os.path.realpath(path), within(recorded, base)
    candidates = [base] if os.path.realpath(os.path.join(base, inside)) == real else []
    # The other campaign may have moved, with its files.
    if real.endswith(f"/{inside}"):
        candidates.append(real.removesuffix(f"/{inside}"))
    if existing := list(filter(_is_campaign, candidates)):
        own = campaign and os.path.realpath(campaign)
        return next((folder for folder in existing if os.path.realpath(folder) != own), None)
    # It has moved without its files, or is gone. Only its id can show that it is this one.
    if campaign and candidates and summary.get("campaign") not in (None, identity(campaign)):
        return base
    return None


def owner_in_state(
    summary: Summary, paths: StagePaths, has_product: bool, campaign: str | None
) -> str | None:
    """Return the other campaign that owns a file, by the summary in the file's state folder."""
    if campaign is None:
        return None
    if "owner" in summary:
        # An earlier look found that out. It ends with the product, or if the user has claimed it.
        is_claimed = "campaign" in summary and summary["campaign"] == identity(campaign)
        still_holds = has_product and (not is_claimed or os.path.isdir(summary["owner"]))
        return summary["owner"] if still_holds else None
    if summary["base"] == campaign:
        return None
    state = summary.get("state")
    if state and (owner := other_owner(summary, state, paths.state, campaign)):
        return owner
    # A copy of a campaign has a state of its own, and may still share the products.
    if has_product or not state:
        return other_owner(summary, summary["output"], paths.output, campaign)
    return None
