"""`summary.json`: a cache of what one file's journal, or its product's own record, adds up to.

Here it is read and written, and here are the questions that a summary answers by itself.
"""

import os
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from spineboard.core import stored
from spineboard.core.fingerprint import same
from spineboard.core.records import Provenance, Publication, Summary
from spineboard.core.task import StagePaths, within
from spineboard.state import journal, upgrade

NAME = "summary.json"
# How the folder of a dry run begins, which is no part of the state around it.
SCRATCH_PREFIX = ".dry-run-"


def write_summary(folder: Path, summary: Summary) -> None:
    """Replace the summary in a file's state folder."""
    stored.save(folder / NAME, summary)


def read_summary(folder: Path | str, for_paths: bool = False) -> Summary | None:
    """Return a state folder's summary, or None if it has none or its counts cannot be trusted."""
    summary = stored.load_cache(f"{folder}/{NAME}", Summary)
    if summary is None or (upgrade.is_miscounted(summary) and not for_paths):
        return None
    return upgrade.summary(summary)


def state_folders(root: Path | str) -> Iterator[str]:
    """Yield every state folder under `root`, in name order."""
    for folder, children, files in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith(SCRATCH_PREFIX))
        if NAME in files or journal.NAME in files:
            yield folder


def blank_summary(stage: str, name: str, source: str, output: str) -> Summary:
    """Return the summary of a file of which nothing is known yet."""
    return Summary(
        format=stored.FORMAT,
        stage=stage,
        name=name,
        source=source,
        output=output,
        status="running",
        adopted=False,
        entries=None,
        selection=None,
        written=0,
        dropped=[],
        quarantined=[],
        folded_back=[],
        sizes=None,
        attempts=[],
        provenance=[],
        publications=[],
        stopped=None,
        source_fingerprint=None,
        request=None,
        tool={},
        base="",
        stamps={},
        changed={},
    )


def blank_for(paths: StagePaths) -> Summary:
    """Return a summary that knows only a file's paths."""
    return blank_summary(paths.stage, paths.name, paths.source, paths.output)


def with_last_publication(summary: Summary, last: Publication) -> Summary:
    """Return the summary with another record of its current output."""
    return summary | {"publications": [*summary["publications"][:-1], last]}


def stored_paths(digests: dict[str, str], base: str) -> dict[str, str]:
    """Return the digests under their paths as stored."""
    return {within(path, base): digest for path, digest in digests.items()}


def base_today(summary: Summary, folder: Path | str) -> str:
    """Return where the summary's `base` is now, if it has moved together with the state."""
    if "state" not in summary:
        return upgrade.base_by_output(summary, Path(folder))
    moved = str(folder).removesuffix(f"/{summary['state']}")
    return summary["base"] if moved == str(folder) else moved


def located(summary: Summary, folder: Path | str) -> Summary:
    """Return the summary with the paths of today."""
    old, new = summary["base"], base_today(summary, folder)
    return summary | {
        "source": os.path.join(new, within(summary["source"], old)),
        "output": os.path.join(new, within(summary["output"], old)),
        "base": new,
    }


def renamed(summary: Summary, stage: str) -> Summary:
    """Return the summary under its stage's name of today, which its state folder has too."""
    if summary["stage"] == stage:
        return summary
    result = summary | {"stage": stage}
    # The folder is ROOT/STAGE/NAME, and the other two may hold the stage's name as well.
    parts = list(Path(summary.get("state", "")).parts)
    index = len(parts) - len(Path(summary["name"]).parts) - 1
    if index >= 0 and parts[index] == summary["stage"]:
        parts[index] = stage
        result["state"] = str(Path(*parts))
    return result


def written_entries(summary: Summary) -> list[int]:
    """Return the input's entry behind each event of a complete output, in order."""
    missing = {*summary["dropped"], *(event["entry"] for event in summary["quarantined"])}
    selection = summary["selection"] or range(summary["entries"] or 0)
    return [entry for entry in selection if entry not in missing]


def lineage(summary: Summary) -> list[str]:
    """Return the fingerprints of the last publication, and of the earlier ones that it extends."""
    fingerprints = []
    for index in reversed(range(len(summary["publications"]))):
        fingerprints.append(summary["publications"][index]["fingerprint"])
        if not upgrade.is_fold_back(summary, index):
            break
    return fingerprints


def has_gained_events(summary: Summary, version: str) -> bool:
    """Say whether a retry has added events since a product had this fingerprint."""
    versions = summary["publications"]
    then = [old["events"] for old in versions if same(old["fingerprint"], version)]
    return bool(summary["folded_back"] and then) and then[-1] < versions[-1]["events"]


def provenance_key(provenance: Provenance) -> Hashable:
    """Return what tells one provenance from another. Weights may move without being a change."""
    versions, weights = provenance["versions"].items(), provenance["weights"].values()
    return frozenset(versions), provenance["config_hash"], frozenset(weights)


def exact_config(provenance: Provenance) -> str | None:
    """Return the digest that outranks `config_hash`, which a move or a new token can change."""
    return provenance.get("uses", {}).get("the resolved config")


def distinct(provenances: Iterable[Provenance]) -> list[Provenance]:
    """Return each provenance once. One with no `uses` may be like any that has them."""
    unique, detailed = {}, set()
    for provenance in provenances:
        exact = provenance | {"config_hash": exact_config(provenance) or provenance["config_hash"]}
        unique[provenance_key(exact), repr(provenance.get("uses"))] = provenance
        if "uses" in provenance:
            detailed.add(provenance_key(provenance))
    return [one for one in unique.values() if "uses" in one or provenance_key(one) not in detailed]
