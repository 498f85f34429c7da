"""The MetaCat-style JSON beside each output.

It holds what was measured and what the `catalogue` block says. Any other field is left out.
"""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spineboard import __version__
from spineboard.config.catalogue import MEASURED, Catalogue
from spineboard.core import durable
from spineboard.core.records import Summary
from spineboard.formats import events
from spineboard.store import summary

if TYPE_CHECKING:
    from spineboard.campaign.layout import Campaign, File

FORMAT = 1
Record = dict[str, Any]

_TOOLS = {"convert": ("flow2supera", "root"), "infer": ("spine", "hdf5")}


def path_beside(output: Path, extension: str = "append") -> Path:
    """Return an output's sidecar, under one of the two names that production's scripts use."""
    return output.with_name(f"{output.name if extension == 'append' else output.stem}.json")


def write(campaign: "Campaign", file: "File") -> list[Path]:
    """Bring the sidecar of each of the file's finished outputs up to date, and return them."""
    catalogue, written = campaign.config.catalogue, []
    upstream = None
    for stage in campaign.stages:
        made = summary.read(campaign.state(file, stage))
        output = Path(campaign.output(file, stage))
        if made and _stands(made, output):
            path = path_beside(output, catalogue.extension)
            old = _read(path)
            # An adopted output may come with the sidecar of whoever made it.
            if old or made["publications"] or not path.exists():
                stated = _stated(catalogue, stage, output, file.source)
                _save(path, _with_measures(stated, output, made, upstream, old), old)
                written.append(path)
        upstream = made
    return written


def refresh(made: Summary, upstream: Summary | None) -> None:
    """Measure an output again for the sidecar that it has, when no config is at hand."""
    output = Path(made["output"])
    for path in (path_beside(output), path_beside(output, "replace")):
        if (old := _read(path)) and old["name"] == output.name and _stands(made, output):
            _save(path, _with_measures(old, output, made, upstream, old), old)


def _stands(made: Summary, output: Path) -> bool:
    """Say whether the summary describes the file that is there."""
    if made["status"] != "complete" or not output.is_file():
        return False
    return not made["publications"] or made["publications"][-1]["size"] == output.stat().st_size


def _read(path: Path) -> Record | None:
    """Return a sidecar only if it is one of ours."""
    try:
        record: Record = json.loads(path.read_bytes())
        return record if record["metadata"]["spineboard.format"] == FORMAT else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _save(path: Path, record: Record, old: Record | None) -> None:
    if record != old:
        durable.write_text(path, json.dumps(record, indent=2) + "\n")


def _known(record: Record) -> Record:
    return {key: value for key, value in record.items() if value is not None}


def _stated(catalogue: Catalogue, stage: str, output: Path, parent: Path) -> Record:
    """Return the part that the config gives. The parent of both outputs is the campaign's input."""
    application, file_format = _TOOLS[stage]
    run = re.search(catalogue.run_pattern, parent.name) if catalogue.run_pattern else None
    metadata = {
        "core.file_format": file_format,
        "core.application.name": application,
        "core.runs": [int(run[1])] if run and (run[1] or "").isdecimal() else None,
        **catalogue.metadata,
        **getattr(catalogue, stage),
    }
    namespace = catalogue.parent_namespace or catalogue.namespace
    record = {
        "name": output.name,
        "namespace": catalogue.namespace,
        "creator": catalogue.creator,
        "parents": [{"did": f"{namespace}:{parent.name}"} if namespace else {"name": parent.name}],
        "metadata": _known(metadata),
    }
    return _known(record)


def _with_measures(
    stated: Record, output: Path, made: Summary, upstream: Summary | None, old: Record | None
) -> Record:
    size = output.stat().st_size
    if made["publications"]:
        adler32 = made["publications"][-1]["adler32"]
    elif old and old["size"] == size:
        adler32 = old["checksums"]["adler32"]
    else:
        adler32 = durable.adler32(output)
    if old and old["checksums"]["adler32"] == adler32:
        # Nothing is read twice, and what the file lacks is told as of its own making.
        measures = {k: v for k, v in old["metadata"].items() if _is_measure(k)}
    else:
        measures = _measure(output, made, upstream)
    metadata = {key: value for key, value in stated["metadata"].items() if not _is_measure(key)}
    if stated is old or "core.application.version" not in metadata:
        metadata |= _version(made)
    return stated | {
        "size": size,
        "checksums": {"adler32": adler32},
        "metadata": metadata | measures,
    }


def _is_measure(key: str) -> bool:
    return key in MEASURED or key.startswith("spineboard.")


def _version(made: Summary) -> Record:
    """Name every version that made an event, so that a mixed file does not pass for a pure one."""
    tool = _TOOLS[made["stage"]][0]
    versions = dict.fromkeys(provenance["versions"].get(tool) for provenance in made["provenance"])
    return _known({"core.application.version": "+".join(filter(None, versions)) or None})


def _measure(output: Path, made: Summary, upstream: Summary | None) -> Record:
    count, stages = made["written"], [stage for stage in (upstream, made) if stage]
    first, last = (events.identify(output, at)["event"] if count else None for at in (0, count - 1))
    measures = {
        **dict(zip(MEASURED, (count, first, last), strict=True)),
        "spineboard.format": FORMAT,
        "spineboard.version": __version__,
        "spineboard.events_dropped": sum(len(stage["dropped"]) for stage in stages),
        "spineboard.events_quarantined": sum(len(stage["quarantined"]) for stage in stages),
        "spineboard.provenance": made["provenance"],
        "spineboard.earlier_adler32": [old["adler32"] for old in made["publications"][:-1]],
    }
    return _known(measures)
