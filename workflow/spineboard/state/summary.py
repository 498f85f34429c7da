"""`summary.json`: a cache of what one file's journal, or its product's own record, adds up to."""

import os
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from spineboard.core import stored
from spineboard.core.records import Provenance, Summary
from spineboard.core.task import StagePaths
from spineboard.state import journal, upgrade

NAME = "summary.json"


def write(folder: Path, summary: Summary) -> None:
    """Replace the summary in a file's state folder."""
    stored.save(folder / NAME, summary)


def read(folder: Path | str, for_paths: bool = False) -> Summary | None:
    """Return a state folder's summary, or None if it has none or its counts cannot be trusted."""
    made = stored.load_cache(f"{folder}/{NAME}", Summary)
    # In mid fold-back, release 1.0.0 called a file complete and counted what its output lacked.
    if made and made["status"] == "complete" and "stamps" not in made and not for_paths:
        accounted = made["written"] + len(made["dropped"]) + len(made["quarantined"])
        made = made if accounted == made["entries"] else None
    return made and upgrade.summary(made)


def folders(root: Path | str) -> Iterator[str]:
    """Yield every state folder under `root`, in name order."""
    for folder, children, files in os.walk(root):
        children.sort()
        if NAME in files or journal.NAME in files:
            yield folder


def blank(stage: str, name: str, source: str, output: str) -> Summary:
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
    )


def of_place(place: StagePaths) -> Summary:
    """Return a summary that knows only a file's paths."""
    return blank(place.stage, place.name, place.source, place.output)


def within(path: str, base: str) -> str:
    """Return a path as it is stored: from the campaign's folder, if it lies inside."""
    return path.removeprefix(f"{base}/")


def base_today(summary: Summary, folder: Path | str) -> str:
    """Return where the summary's `base` is now, if it has moved together with the state."""
    if "state" not in summary and not Path(folder).is_relative_to(summary["base"]):
        # Release 1.0.0 did not record where the state lay, so the output must show it.
        output = within(summary["output"], summary["base"])
        above = (str(up) for up in Path(folder).parents if os.path.isfile(f"{up}/{output}"))
        return next(above, summary["base"])
    moved = str(folder).removesuffix(f"/{summary.get('state')}")
    return summary["base"] if moved == str(folder) else moved


def located(summary: Summary, folder: Path | str) -> Summary:
    """Return the summary with the paths of today."""
    old, new = summary["base"], base_today(summary, folder)
    source, output = (within(path, old) for path in (summary["source"], summary["output"]))
    return summary | {
        "source": os.path.join(new, source),
        "output": os.path.join(new, output),
        "base": new,
    }


def renamed(summary: Summary, stage: str) -> Summary:
    """Return the summary under its stage's name of today, which its state folder has too."""
    if summary["stage"] == stage:
        return summary
    result = summary | {"stage": stage}
    # The folder is ROOT/STAGE/NAME, and the other two may hold the stage's name as well.
    parts = list(Path(summary.get("state", "")).parts)
    at = len(parts) - len(Path(summary["name"]).parts) - 1
    if at >= 0 and parts[at] == summary["stage"]:
        parts[at] = stage
        result["state"] = str(Path(*parts))
    return result


def written_entries(summary: Summary) -> list[int]:
    """Return the input's entry behind each event of a complete output, in order."""
    missing = {*summary["dropped"], *(event["entry"] for event in summary["quarantined"])}
    selection = summary["selection"] or range(summary["entries"] or 0)
    return [entry for entry in selection if entry not in missing]


def essence(provenance: Provenance) -> Hashable:
    """Return what tells one provenance from another. Weights may move without being a change."""
    versions, weights = provenance["versions"].items(), provenance["weights"].values()
    return frozenset(versions), provenance["config_hash"], frozenset(weights)


def exact_config(provenance: Provenance) -> str | None:
    """Return the digest that outranks `config_hash`, which a move or a new token can change."""
    return provenance.get("uses", {}).get("the resolved config")


def distinct(provenances: Iterable[Provenance]) -> list[Provenance]:
    """Return each provenance once. One of an older release may be like any that says more."""
    found, fuller = {}, set()
    for each in provenances:
        exact = each | {"config_hash": exact_config(each) or each["config_hash"]}
        found[essence(exact), repr(each.get("uses"))] = each
        if "uses" in each:
            fuller.add(essence(each))
    return [each for each in found.values() if "uses" in each or essence(each) not in fuller]


def stored_paths(digests: dict[str, str], base: str) -> dict[str, str]:
    """Return the digests under their paths as stored."""
    return {within(path, base): digest for path, digest in digests.items()}


def written_since(summary: Summary, start: float, end: float = float("inf")) -> int:
    """Count the events written by the attempts that began between two times."""
    return sum(a["written"] for a in summary["attempts"] if start <= a["started"] <= end)


def lineage(summary: Summary) -> list[str]:
    """Return the fingerprints of the last publication, and of the earlier ones that it extends."""
    found, publications = [], summary["publications"]
    for at, publication in reversed(list(enumerate(publications))):
        found.append(publication["fingerprint"])
        if "extends" in publication:
            extends = publication["extends"] is not None
        else:
            # Release 1.0.0 did not record it, but a fold-back writes only some of the events.
            since = publications[at - 1]["time"] if at else 0
            extends = written_since(summary, since, publication["time"]) < publication["events"]
        if not extends:
            break
    return found
