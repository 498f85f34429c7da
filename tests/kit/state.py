"""Read a state folder that has no config."""

from pathlib import Path

from spineboard.campaign.standalone import StandaloneState, recorded
from spineboard.commands import verify
from spineboard.core.fingerprint import stamp
from spineboard.state.summary import state_folders


def summaries(root):
    """Return each file's state folder and its summary."""
    return [(Path(folder), recorded(folder)) for folder in state_folders(root)]


def problems(root):
    """Return what `verify --state` finds wrong."""
    return [
        line
        for verdict in verify.verdicts(StandaloneState(root))
        for line in verify.describe(verdict)
    ]


def snapshot(folder):
    """Return every path below a folder, with each file's content and what a write would change."""
    return {
        str(path): path.is_file() and (path.read_bytes(), stamp(path)) for path in folder.rglob("*")
    }
