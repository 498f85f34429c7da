"""Read a state folder that has no config."""

from pathlib import Path

from spineboard.campaign.bare_state import BareState, recorded
from spineboard.store import summary
from spineboard.upkeep import verify


def summaries(root):
    """Return each file's state folder and its summary."""
    return [(Path(folder), recorded(folder)) for folder in summary.folders(root)]


def problems(root):
    """Return what `verify --state` finds wrong."""
    return [
        line for verdict in verify.verdicts(BareState(root)) for line in verify.describe(verdict)
    ]
