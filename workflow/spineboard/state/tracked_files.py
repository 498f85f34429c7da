"""The files that a record describes: what they were, and whether they still are."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from spineboard.core.fingerprint import Stamp, fingerprint, glance, is_whole, same, size_of, stamp
from spineboard.core.records import Publication, Summary, TrackedFile
from spineboard.core.task import SOURCE, StagePaths, companion_path, joint_stamp
from spineboard.state import summary

Inputs = dict[str, list[TrackedFile]]
# The key of the product among a summary's stamps.
PRODUCT = "output"


def see(
    files: Mapping[str, list[str]], base: str, read: Callable[[str], str] = fingerprint
) -> Inputs:
    """Fingerprint those of the files that can be read."""
    found: Inputs = {key: [] for key in files}
    for key, paths in files.items():
        for path in paths:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                found[key].append(
                    TrackedFile(path=summary.within(path, base), fingerprint=read(path))
                )
    return found


def are_same(then: Inputs, now: Inputs) -> bool:
    """Compare by content alone, since an input may move without being a change."""
    old, new = ({key: each for key, each in inputs.items() if each} for inputs in (then, now))
    return old.keys() == new.keys() and all(
        len(old[key]) == len(new[key])
        and all(
            same(a["fingerprint"], b["fingerprint"])
            for a, b in zip(old[key], new[key], strict=True)
        )
        for key in old
    )


def are_whole(inputs: Inputs, base: str) -> bool:
    """Say whether no input is known by a mere sample."""
    files = (each for seen in inputs.values() for each in seen)
    sizes = ((each, size_of(os.path.join(base, each["path"]))) for each in files)
    return all(is_whole(each["fingerprint"], size) for each, size in sizes)


def input_key(key: str, at: int) -> str:
    """Return the key of one of an input's files among a summary's stamps."""
    return f"{key}.{at}" if at else key


def output_key(key: str) -> str:
    """Return the key of a further output among a summary's stamps."""
    return f"{PRODUCT}.{key}"


def further_outputs(made: Summary) -> dict[str, TrackedFile]:
    """Return the further outputs of the last publication."""
    return made["publications"][-1].get("outputs", {}) if made["publications"] else {}


def _described(made: Summary) -> Iterator[tuple[str, str, str]]:
    for key, files in made["inputs"].items():
        for at, each in enumerate(files):
            yield input_key(key, at), os.path.join(made["base"], each["path"]), each["fingerprint"]
    for last in made["publications"][-1:]:
        yield PRODUCT, made["output"], last["fingerprint"]
    for key, each in further_outputs(made).items():
        path = str(companion_path(made["output"], each["path"]))
        yield output_key(key), path, each["fingerprint"]


def stamped(made: Summary) -> Summary:
    """Add the stamp of each file that is known, with no long read, to be as the summary says."""
    stamps: dict[str, Stamp] = {}
    for key, path, recorded in _described(made):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if recorded and (now := stamp(path)) and glance(path).startswith(recorded):
                stamps[key] = now
    return made | {"stamps": stamps}


def with_whole_fingerprints(made: Summary) -> Summary:
    """Put fingerprints in place of an older release's samples, where the stamps vouch for them."""
    stamps = made.get("stamps", {})
    whole = {
        key: fingerprint(path)
        for key, path, recorded in _described(made)
        if key in stamps and stamps[key] == stamp(path) and not is_whole(recorded, stamps[key][0])
    }

    def upgraded(key: str, each: Any) -> Any:
        return each | {"fingerprint": whole[key]} if key in whole else each

    inputs: Inputs = {
        key: [upgraded(input_key(key, at), each) for at, each in enumerate(files)]
        for key, files in made["inputs"].items()
    }
    last: list[Publication] = [upgraded(PRODUCT, each) for each in made["publications"][-1:]]
    return made | {"inputs": inputs, "publications": made["publications"][:-1] + last}


def stamp_of_outputs(place: StagePaths) -> Stamp | None:
    """Return what any write to any of a stage's outputs changes."""
    return joint_stamp({PRODUCT: place.outputs})


def stamps_of(place: StagePaths) -> dict[str, Stamp]:
    """Return one stamp for a stage's inputs and one for its outputs, whatever they hold."""
    found = {SOURCE: joint_stamp(place.links.files()), PRODUCT: stamp_of_outputs(place)}
    return {key: each for key, each in found.items() if each}
