"""Accept products that spineboard did not make, by their event count. They are only read."""

import itertools
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from spineboard.campaign import sidecar
from spineboard.campaign.assess import Assessment, look
from spineboard.campaign.layout import Campaign, File
from spineboard.core import words
from spineboard.core.errors import FileError, InputError
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import Publication, Seen, Summary
from spineboard.core.task import companion_name
from spineboard.formats import events, flow
from spineboard.formats.unreadable import reading
from spineboard.stage import added
from spineboard.stage.base import BadPart
from spineboard.store import lease, summary
from spineboard.supervisor import linked, product
from spineboard.supervisor.facts import Place, Product, stamped
from spineboard.supervisor.standing import Standing

logger = logging.getLogger(__name__)

# Simulation may drop this many more rows at a file's end than it does together anywhere else.
_TAIL_ALLOWANCE = 2


def _untriggered(source: Path) -> list[int]:
    import h5py

    with reading(source), h5py.File(source, locking=False) as file:
        rows = file[flow.EVENTS]
        if "n_ext_trigs" not in rows.dtype.names:
            return []
        return [row for row, triggers in enumerate(rows["n_ext_trigs"]) if not triggers]


def _dropped(source: Path, output: Path, count: int) -> tuple[int, list[int]]:
    """Return the flow file's rows, and those that seem to have been dropped on purpose."""
    ids = flow.trigger_ids(source)
    if count >= len(ids):
        return len(ids), []
    if not flow.is_simulation(source):
        return len(ids), _untriggered(source)
    # Rows are converted in order, so a gap was passed over, and only the end can be cut short.
    present = set(events.trigger_ids(output) or ())
    absent = [row for row, trigger in enumerate(ids) if trigger not in present]
    *gaps, tail = (
        len(list(group))
        for kept, group in itertools.groupby([t in present for t in ids] + [False])
        if not kept
    )
    tail -= 1
    cut_short = not count or tail > max(gaps, default=0) + _TAIL_ALLOWANCE
    return len(ids), absent[: len(absent) - tail] if cut_short else absent


def _summary(campaign: Campaign, place: Place, entries: int | None) -> Summary:
    blank = place.blank()
    if place.links:
        blank["inputs"] = linked.see(place.links.files(), str(campaign.folder))
    return blank | {
        "status": "complete",
        "adopted": True,
        "entries": entries,
        "written": entries or 0,
        "tool": campaign.tool(place.stage).model_dump(mode="json"),
        "base": str(campaign.folder),
        "state": summary.within(place.state, str(campaign.folder)),
    }


def _expected(campaign: Campaign, place: Place, output: Path, count: int) -> Summary:
    """Describe the work on the first input that a product of `count` events should come from."""
    source = Path(place.source)
    # The input of an old product may have been purged, which leaves nothing to compare with.
    if not source.exists():
        return _summary(campaign, place, count)
    if events.kind(source) == "flow":
        entries, dropped = _dropped(source, output, count)
    else:
        entries, dropped = events.count(source), []
    made = _summary(campaign, place, entries)
    return made | {
        "written": entries - len(dropped),
        "dropped": dropped,
        "source_fingerprint": fingerprint(source),
    }


def _check(campaign: Campaign, standing: Standing, before: Standing | None) -> list[Summary]:
    """Return the product's summary, after that of a stage before which has left nothing else."""
    place, output = standing.place, Path(standing.place.output)
    if (kind := events.kind(output)) != (wanted := campaign.kinds[place.stage].writes):
        raise FileError(f"{output} is a {kind} file, not a {wanted} file.")
    for old in sidecar.ours(output).values():
        lost = old["metadata"].get("spineboard.events_quarantined")
        if lost and old.get("size") == output.stat().st_size:
            raise FileError(
                f"Release 1.0.0 made it and quarantined {words.count(lost, 'event')}, and the "
                "state that said which is gone."
            )
    count, results = events.count(output), []
    if before is None:
        result = _expected(campaign, place, output, count)
    else:
        upstream = before.summary
        if upstream is None or upstream["status"] != "complete":
            upstream = _expected(campaign, before.place, output, count)
            # With no intermediate left, this is the only account of the dropped rows.
            results = [upstream] if before.facts.product is Product.ABSENT else []
        result = _summary(campaign, place, upstream["written"])
        result["source_fingerprint"] = fingerprint(place.source) if before.stands else None
    if count != result["written"]:
        raise FileError(
            f"{output} is {'short' if count < result['written'] else 'too long'}: it holds "
            f"{words.count(count, 'event')}, and its input should give {result['written']:,}."
        )
    return [*results, result | {"publications": [_publication(output, count)]}]


def _publication(output: Path, count: int) -> Publication:
    # Its checksum would mean reading all of it, beside the controller.
    return Publication(
        time=round(time.time(), 3),
        events=count,
        size=output.stat().st_size,
        adler32=None,
        fingerprint=fingerprint(output),
        extends=None,
    )


def _ages(found: Assessment, standing: Standing) -> Iterator[tuple[str, float]]:
    """Yield each of an added stage's input files, and when it was made."""
    ours = {}
    for maker in found.reads(standing):
        if (made := maker.summary) and not made["adopted"]:
            ours[maker.place.stage] = made
            yield maker.place.output, made["publications"][-1]["time"]
    for each in standing.place.links.inputs if standing.place.links else ():
        for path in () if each.stage in ours else each.look()[0]:
            yield path, os.path.getmtime(path)


def _check_added(campaign: Campaign, found: Assessment, standing: Standing) -> Summary:
    """Its format is unknown, so go by its stage's own check, and by its age."""
    place, output = standing.place, Path(standing.place.output)
    if product.path_beside(output).exists():
        raise FileError(
            f"{product.path_beside(output)} is the record of another file of that name."
        )
    stage, task = campaign.stage(place.stage), campaign.task(found.file, place.stage)
    coming = [each.place.stage for each in found.needed()]
    for maker in (each for each in found.reads(standing) if each.place.stage in coming):
        raise FileError(f"It should come from {maker.place.output}, which is not finished.")
    outputs = [path for path in added.outputs(task).values() if path.is_file()]
    oldest = min(outputs, key=os.path.getmtime, default=output)
    for path, made_at in _ages(found, standing):
        if made_at > oldest.stat().st_mtime:
            raise FileError(
                f"{oldest} is older than {path}, which it should come from. If only a copy has "
                "made it seem so, `touch` the outputs to have them adopted."
            )
    # With an input gone there is nothing to count, and nothing to give its check.
    count = 0 if standing.facts.missing else stage.entries(task)
    try:
        if problem := added.fault(added.outputs(task)) if standing.facts.missing else None:
            raise BadPart(problem)
        stage.inspect(task, count)
    except BadPart as error:
        raise FileError(f"Of {output}, {error}.") from None
    publication = _publication(output, count)
    publication["outputs"] = {
        key: Seen(path=companion_name(output, path), fingerprint=fingerprint(path))
        for key, path in added.links(task).outputs
    }
    return _summary(campaign, place, count) | {"publications": [publication]}


def _refusal(campaign: Campaign, place: Place, error: FileError) -> Summary:
    refused = InputError(
        f"{place.name}: the existing output was not adopted, and is left as it is. {error} "
        f"Move or delete {place.output}, and the same command makes it again."
    )
    return _summary(campaign, place, None) | {"status": "failed", "stopped": refused.stopped}


def adopt(campaign: Campaign, file: File) -> None:
    """Give each foreign product of the file a summary: complete, or failed with the reason."""
    for at, place in enumerate(campaign.places(file)):
        if not os.path.isfile(place.output):
            continue
        # Whoever holds the lease is making the product or adopting it.
        with lease.holding([place.state]) as held:
            chain = (found := look(campaign, file, {})).chain
            if not held or chain[at].facts.product is not Product.FOREIGN:
                continue
            try:
                if place.links:
                    results = [_check_added(campaign, found, chain[at])]
                else:
                    results = _check(campaign, chain[at], chain[at - 1] if at else None)
            except FileError as error:
                results = [_refusal(campaign, place, error)]
            for result in map(stamped, results):
                held[0].check()
                summary.write(Path(campaign.state(file, result["stage"])), result)
            what = place.output if place.links else words.count(result["written"], "event")
            adopted = f"{file.name} [{place.stage}]: adopted {what}"
            logger.info(result["stopped"]["message"] if result["stopped"] else adopted)
