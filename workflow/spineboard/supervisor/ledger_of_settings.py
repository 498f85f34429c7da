"""What a campaign's files are made with, so that they are all made alike."""

from pathlib import Path

from spineboard.config import OnChange
from spineboard.core.errors import SetupError
from spineboard.core.records import Provenance
from spineboard.supervisor import learnt
from spineboard.supervisor.resume import differences


def campaign_provenance(root: Path, stage: str) -> Provenance | None:
    """Return what the campaign's files are being made with."""
    provenance: Provenance | None = learnt.read(root / f"provenance-{stage}.json").get("provenance")
    return provenance


def keep_campaign_alike(root: Path, stage: str, now: Provenance, on_change: OnChange) -> None:
    """Refuse to make a file unlike the campaign's earlier ones, unless the user has agreed."""
    before = campaign_provenance(root, stage)
    changes = differences(before, now) if before else []
    if changes and on_change == "stop":
        raise SetupError(
            f"since this campaign's earlier files were made, {'; '.join(changes)}. Undo that, or "
            "set `on_change: keep` in the config to leave those files and go on with the new "
            "settings, or use a new `output_dir` to make them all again."
        )
    if changes:
        learnt.write(root / f"provenance-{stage}.json", {"provenance": now})


def note_published(root: Path, stage: str, provenance: Provenance) -> None:
    """The first published file sets what the others must be like. A failed one sets nothing."""
    if campaign_provenance(root, stage) is None:
        learnt.write(root / f"provenance-{stage}.json", {"provenance": provenance})
