"""The MetaCat-style JSON beside each output.

It holds what was measured and what the `catalogue` block says. Any other field is left out.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from typing_extensions import TypedDict

from spineboard import __version__
from spineboard.campaign import lost_events
from spineboard.config import Config, StageBlock, shell
from spineboard.config.blocks import MEASURED
from spineboard.config.campaign import Catalogue
from spineboard.core import durable, stored
from spineboard.core.fingerprint import token
from spineboard.core.records import Record, Summary
from spineboard.core.task import StagePaths
from spineboard.core.vocabulary import Unit
from spineboard.formats import events
from spineboard.formats.catalogue import FORMAT, beside, checksum, ours, path_beside
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.stages.command.outputs import events_in
from spineboard.state.on_disk import Product
from spineboard.state.stage_status import StageStatus, with_upstream
from spineboard.supervisor.publish import set_aside

# What DUNE/MetaCatch's config/keys.yaml requires of every file, and no file can tell.
_STATED = (
    *("core.data_stream", "core.data_tier", "core.file_content_status", "core.file_type"),
    *("core.run_type", "retention.class", "retention.status"),
)
_STATED_OF_SIMULATION = ("dune_mc.gen_fcl_filename", "dune_mc.geometry_version")
_RUNS = ("core.runs", "core.runs_subruns")
_SUBRUNS_IN_A_RUN = 100_000
_FILE_FORMATS = {"larcv": "root", "spine": "hdf5", ".root": "root", ".hdf5": "hdf5", ".h5": "hdf5"}


def published_checksum(step: StageStatus) -> str | None:
    """Return the product's checksum as published, from the sidecar if the state was purged."""
    if not step.summary or not step.summary["publications"]:
        return None
    *earlier, last = step.summary["publications"]
    # We did not publish an adopted product, so a sidecar beside it is of the one that it replaced.
    if last["adler32"] is not None or step.summary["adopted"]:
        return last["adler32"]
    return checksum(step.paths.output, last["events"], len(earlier))


def write(
    chain: Sequence[StageStatus], kinds: Mapping[str, type[Stage]], config: Config | None
) -> None:
    """Bring the sidecar of each finished output up to date. Without a config, only measure."""
    for step in chain:
        summary, output = step.summary, Path(step.paths.output)
        if not (summary and is_described(step)):
            continue
        existing, steps = ours(output), with_upstream(chain, step)
        stated, kind = existing, kinds[summary["stage"]]
        if config:
            parent = Path(chain[0].paths.source)
            record = _stated(config.catalogue, config.stages, kind, output, parent)
            stated = {path_for(step, config): record}
        for path, record in stated.items():
            new = _with_measures(record, kind, summary, steps, existing.get(path))
            if new != existing.get(path):
                _replace(Path(path), new, is_ours=path in existing)
        # One under the other name would go on giving the earlier metadata.
        for path in existing.keys() - stated.keys():
            Path(path).unlink(missing_ok=True)


def is_described(step: StageStatus) -> bool:
    """Say whether a product's sidecar is this campaign's to write. Others bring their own."""
    is_ours = step.facts.product is Product.OURS and not step.paths.reused
    return step.has_product and is_ours and not step.facts.read_only


def _replace(path: Path, record: Record, is_ours: bool) -> None:
    if path.is_file() and not is_ours and path.stat().st_size:
        set_aside(path)
    durable.write_text(path, json.dumps(record, indent=2) + "\n")


class _Outdated(TypedDict):
    """The files whose sidecars may still have the metadata of earlier settings."""

    pending: list[str]


def _outdated_cache(records: Path, config: Config) -> stored.Cache[_Outdated]:
    of_stages = {name: block.metadata for name, block in config.stages.items() if block.metadata}
    text = json.dumps([config.catalogue.model_dump(), of_stages], sort_keys=True, default=str)
    return stored.Cache(records / "catalogue.json", _Outdated, settings=token("m", text))


def outdated(records: Path, config: Config) -> set[str] | None:
    """Return the files whose sidecars lack the config's metadata, or None if all may."""
    known = _outdated_cache(records, config).load()
    return set(known["pending"]) if known else None


def note_outdated(records: Path, config: Config, names: set[str]) -> None:
    """Note that all sidecars but those of these files have the config's metadata."""
    if outdated(records, config) != names:
        _outdated_cache(records, config).save({"pending": sorted(names)})


def extension(paths: StagePaths, config: Config) -> str:
    """Return how a sidecar is named. Products of unknown formats may share their stems."""
    return config.catalogue.extension if paths.holds_record else "append"


def path_for(step: StageStatus, config: Config) -> str:
    """Return where a product's sidecar goes."""
    return path_beside(step.paths.output, extension(step.paths, config))


def _without_none(record: Record) -> Record:
    return {key: value for key, value in record.items() if value is not None}


def _is_numbers(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, int) for item in value)


def _runs(catalogue: Catalogue, parent: Path, given: object) -> Record:
    """Take the runs as given, or from the input's name, or else from its own catalogue record."""
    run = re.search(catalogue.run_pattern, parent.name) if catalogue.run_pattern else None
    named = given or ([int(run[1])] if run and (run[1] or "").isdecimal() else None)
    for record in beside(parent).values():
        inherited = {key: record["metadata"].get(key) for key in _RUNS}
        if all(inherited.values()) and named in (None, inherited["core.runs"]):
            return inherited
    return {"core.runs": named}


def _stated(
    catalogue: Catalogue,
    blocks: Mapping[str, StageBlock],
    kind: type[Stage],
    output: Path,
    parent: Path,
) -> Record:
    """Return the part that the config gives. The parent of every output is the campaign's input."""
    added = blocks.get(kind.name)
    given = catalogue.metadata | (added.metadata if added else getattr(catalogue, kind.name))
    metadata: Record = {
        "core.file_format": _FILE_FORMATS.get(kind.writes or output.suffix),
        "core.application.name": kind.name if added else kind.block,
        **_runs(catalogue, parent, given.get("core.runs")),
        **given,
    }
    if _is_numbers(runs := metadata["core.runs"]):
        # The events themselves always say subrun 0.
        metadata.setdefault("core.runs_subruns", [run * _SUBRUNS_IN_A_RUN for run in runs])
    namespace = catalogue.parent_namespace or catalogue.namespace
    record = {
        "name": output.name,
        "namespace": catalogue.namespace,
        "creator": catalogue.creator,
        "parents": [{"did": f"{namespace}:{parent.name}"} if namespace else {"name": parent.name}],
        "metadata": _without_none(metadata),
    }
    return _without_none(record)


def objections(catalogue: Catalogue, stage: str, parent: Path) -> list[str]:
    """Say what DUNE's catalogue would miss or refuse in the sidecar of this input's output."""
    metadata = _stated(catalogue, {}, STAGES[stage], parent, parent)["metadata"]
    required = _STATED + (_STATED_OF_SIMULATION if metadata.get("core.file_type") == "mc" else ())
    problems = []
    if missing := [key for key in required if key not in metadata]:
        problems.append(f"DUNE's catalogue requires {', '.join(missing)}. Add that to `metadata`.")
    if not all(_is_numbers(metadata.get(key)) for key in _RUNS):
        problems.append(
            f"DUNE's catalogue requires core.runs, a list of numbers, and {parent.name} gives "
            "none. Add or fix `run_pattern`."
        )
    return [f"catalogue: {text}" for text in problems]


def _with_measures(
    stated: Record,
    kind: type[Stage],
    summary: Summary,
    steps: list[StageStatus],
    old: Record | None,
) -> Record:
    """`steps` ends with the product's own step."""
    output = Path(steps[-1].paths.output)
    adler32 = summary["publications"][-1]["adler32"] or durable.adler32(output)
    # A command may give the same bytes again from other inputs.
    if (
        old
        and old["checksums"]["adler32"] == adler32
        and kind.writes
        and not summary.get("inherited")
    ):
        # Nothing is read twice, and what the file lacks is as it was when it was made.
        measures = {k: v for k, v in old["metadata"].items() if _is_measure(k)}
    else:
        measures = _measure(kind, output, summary, steps)
    metadata = {key: value for key, value in stated["metadata"].items() if not _is_measure(key)}
    if stated is old or "core.application.version" not in metadata:
        metadata |= _version(summary, kind.block)
    return stated | {
        "size": output.stat().st_size,
        "checksums": {"adler32": adler32},
        "metadata": metadata | measures,
    }


def _is_measure(key: str) -> bool:
    return key in MEASURED or key.startswith("spineboard.")


def _version(summary: Summary, tool: str) -> Record:
    """Name every version that made an event, so that a mixed file does not pass for a pure one."""
    used = summary["provenance"] or [event["provenance"] for event in summary["quarantined"]]
    versions = dict.fromkeys(provenance["versions"].get(tool) for provenance in used)
    return _without_none({"core.application.version": "+".join(filter(None, versions)) or None})


def _measure(kind: type[Stage], output: Path, summary: Summary, steps: list[StageStatus]) -> Record:
    summaries = (step.summary for step in steps if step.summary)
    before = lost_events.inherited(old for own in summaries for old in own.get("inherited", ()))
    own = lost_events.at_stages(steps)
    count, earlier = summary["written"], (old["adler32"] for old in summary["publications"][:-1])
    first = events.identify(output, 0)["event"] if count else None
    last = events.identify(output, count - 1)["event"] if count else None
    # A command was given so many events, which does not say how many it wrote.
    is_counted = kind.unit is not Unit.FILE and (kind.writes or events_in(output) == count)
    is_counted = is_counted or "count" in shell.fields(str(summary["tool"].get("check") or ""))
    measures = {
        **dict(zip(MEASURED, (count if is_counted else None, first, last), strict=True)),
        "spineboard.format": FORMAT,
        "spineboard.version": __version__,
        "spineboard.events_dropped": len(before.dropped) + len(own.dropped),
        "spineboard.events_quarantined": len(before.quarantined) + len(own.quarantined),
        "spineboard.provenance": summary["provenance"],
        "spineboard.earlier_adler32": list(filter(None, earlier)),
    }
    return _without_none(measures)
