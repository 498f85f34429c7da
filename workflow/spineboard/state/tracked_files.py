"""The inputs and the outputs that a summary lists: their fingerprints, and their stamps.

A summary keeps the stamp that each file had when it was last known to have its fingerprint. While
the stamp holds, the file need not be read again.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping

from spineboard.core.fingerprint import (
    Stamp,
    fingerprint,
    is_whole,
    quick_fingerprint,
    same,
    size_of,
    stamp,
)
from spineboard.core.records import Summary, TrackedFile
from spineboard.core.task import SOURCE, StagePaths, companion_path, joint_stamp, within

Inputs = dict[str, list[TrackedFile]]
# The key of the product among a summary's stamps.
PRODUCT = "output"


def fingerprinted(
    files: Mapping[str, list[str]], base: str, read: Callable[[str], str] = fingerprint
) -> Inputs:
    """Fingerprint those of the files that can be read."""
    inputs: Inputs = {key: [] for key in files}
    for key, paths in files.items():
        for path in paths:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                inputs[key].append(TrackedFile(path=within(path, base), fingerprint=read(path)))
    return inputs


def are_same(then: Inputs, now: Inputs) -> bool:
    """Compare by content alone, since an input may move without being a change."""
    for key in then.keys() | now.keys():
        old = [file["fingerprint"] for file in then.get(key, [])]
        new = [file["fingerprint"] for file in now.get(key, [])]
        if len(old) != len(new) or not all(map(same, old, new)):
            return False
    return True


def are_whole(inputs: Inputs, base: str) -> bool:
    """Say whether no input is known by a mere sample."""
    return all(
        is_whole(file["fingerprint"], size_of(os.path.join(base, file["path"])))
        for files in inputs.values()
        for file in files
    )


def input_key(key: str, index: int) -> str:
    """Return the key of one of an input's files among a summary's stamps."""
    return f"{key}.{index}" if index else key


def output_key(key: str) -> str:
    """Return the key of a further output among a summary's stamps."""
    return f"{PRODUCT}.{key}"


def further_outputs(summary: Summary) -> dict[str, TrackedFile]:
    """Return the further outputs of the last publication."""
    return summary["publications"][-1].get("outputs", {}) if summary["publications"] else {}


def listed(summary: Summary) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the path and the recorded fingerprint of each input and output."""
    for key, files in summary["inputs"].items():
        for index, file in enumerate(files):
            path = os.path.join(summary["base"], file["path"])
            yield input_key(key, index), path, file["fingerprint"]
    if summary["publications"]:
        yield PRODUCT, summary["output"], summary["publications"][-1]["fingerprint"]
    for key, file in further_outputs(summary).items():
        path = str(companion_path(summary["output"], file["path"]))
        yield output_key(key), path, file["fingerprint"]


def stamped(summary: Summary) -> Summary:
    """Add the stamp of each file that is known, with no long read, to be as the summary says."""
    stamps: dict[str, Stamp] = {}
    for key, path, recorded in listed(summary):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if recorded and (now := stamp(path)) and quick_fingerprint(path).startswith(recorded):
                stamps[key] = now
    return summary | {"stamps": stamps}


def stamp_of_outputs(paths: StagePaths) -> Stamp | None:
    """Return what any write to any of a stage's outputs changes."""
    return joint_stamp({PRODUCT: paths.outputs})


def stamps_of(paths: StagePaths) -> dict[str, Stamp]:
    """Return one stamp for a stage's inputs and one for its outputs, whatever they hold."""
    stamps = {SOURCE: joint_stamp(paths.io.files()), PRODUCT: stamp_of_outputs(paths)}
    return {key: value for key, value in stamps.items() if value}
