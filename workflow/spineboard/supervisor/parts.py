"""Decide which finished work can be trusted."""

from spineboard.core import durable
from spineboard.core.errors import FileError
from spineboard.core.node import boot_id
from spineboard.core.records import Record
from spineboard.policy.ledger import OUTPUT
from spineboard.supervisor.state import FileState


def inspect_open_parts(state: FileState) -> list[Record]:
    """Read back the parts that were never closed, and return the steps that settle them.

    This changes no state, so it can run while the next attempt starts.
    """
    ledger = state.history.ledger
    steps: list[Record] = []
    for name in sorted(ledger.parts.keys() - ledger.checksums.keys()):
        path, events, readable = state.part_path(name), ledger.parts[name], 0
        # After a lost node a file can read back and still hold blocks that were never written.
        if path.is_file() and state.timeline.part_boots.get(name) == boot_id():
            durable.sync(path)
            durable.sync(path.parent)
            readable = state.stage.readable(path, events)
        if readable < events:
            steps.append({"t": "lost", "part": name, "events": readable})
        if readable:
            steps.append(
                {"t": "part", "part": name, "adler32": durable.adler32(path), "torn": True}
            )
    return steps


def inspect_closed_parts(state: FileState) -> list[Record]:
    """Return the steps that give up each closed part whose checksum no longer holds."""
    steps: list[Record] = []
    for name, checksum in state.history.ledger.checksums.items():
        path = state.part_path(name)
        if path.is_file() and durable.adler32(path) == checksum:
            continue
        if name == OUTPUT:
            raise FileError(
                f"{path} has changed since it was published. Delete it to have it made again."
            )
        steps.append({"t": "lost", "part": name, "events": 0})
    return steps


def settle(state: FileState, steps: list[Record]) -> bool:
    """Journal the findings, and say whether any work was lost."""
    if steps:
        state.record("steps", steps=steps)
    return any(step["t"] == "lost" for step in steps)
