"""An added stage's several inputs and outputs: what they are today, and what they were."""

import contextlib
import os
from collections.abc import Mapping

from spineboard.core.fingerprint import Stamp, fingerprint
from spineboard.core.links import joint_stamp
from spineboard.core.records import Seen, Summary
from spineboard.core.task import companion_path
from spineboard.store import summary

Inputs = dict[str, list[Seen]]


def see(files: Mapping[str, list[str]], base: str) -> Inputs:
    """Fingerprint those of the files that can be read."""
    found: Inputs = {key: [] for key in files}
    for key, paths in files.items():
        for path in paths:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                digest = fingerprint(path)
                found[key].append(Seen(path=summary.within(path, base), fingerprint=digest))
    return found


def contents(inputs: Inputs) -> dict[str, list[str]]:
    """Return the fingerprints alone, since an input may move without being a change."""
    return {key: [seen["fingerprint"] for seen in each] for key, each in inputs.items() if each}


def changed(then: Inputs, now: Inputs) -> list[str]:
    """Return the names of the inputs that differ. One that is wholly gone has been purged."""
    old = contents(then)
    return [key for key, digests in contents(now).items() if digests != old.get(key)]


def further_outputs(made: Summary) -> dict[str, Seen]:
    """Return the further outputs of the last publication."""
    return made["publications"][-1].get("outputs", {}) if made["publications"] else {}


def stamps(made: Summary) -> dict[str, Stamp]:
    """Return the joint stamps of the inputs and of the further outputs, if they are as recorded."""
    base, outputs = made["base"], further_outputs(made)
    recorded: dict[str, Inputs] = {
        "source": made["inputs"],
        "outputs": {
            key: [seen | {"path": str(companion_path(made["output"], seen["path"]))}]
            for key, seen in outputs.items()
        },
    }
    found = {}
    for name, then in recorded.items():
        files = {key: [os.path.join(base, s["path"]) for s in each] for key, each in then.items()}
        if (now := joint_stamp(files)) and not changed(then, see(files, base)):
            found[name] = now
    return found
