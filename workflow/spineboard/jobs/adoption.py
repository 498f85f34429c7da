"""Accept products that spineboard did not make, by their event count. They are only read."""

import itertools
import logging
import time
from pathlib import Path

from spineboard.campaign.backlog import is_complete, is_foreign
from spineboard.campaign.layout import Campaign, File
from spineboard.core import words
from spineboard.core.errors import FileError
from spineboard.core.node import node_name
from spineboard.core.records import Stopped, Summary
from spineboard.formats import events, flow
from spineboard.formats.unreadable import reading
from spineboard.store import summary
from spineboard.store.lease import Lease

logger = logging.getLogger(__name__)

_KINDS = {"convert": "larcv", "infer": "spine"}
# Simulation may drop this many more rows at a file's end than it does together anywhere else.
_TAIL_ALLOWANCE = 2


def _untriggered(source: Path) -> list[int]:
    import h5py

    with reading(source), h5py.File(source, locking=False) as file:
        rows = file[flow.EVENTS]
        if "n_ext_trigs" not in rows.dtype.names:
            return []
        return [row for row, triggers in enumerate(rows["n_ext_trigs"]) if not triggers]


def _dropped(source: Path, product: Path, count: int) -> tuple[int, list[int]]:
    """Return the flow file's rows, and those that flow2supera seems to have dropped on purpose."""
    ids = flow.trigger_ids(source)
    if count >= len(ids):
        return len(ids), []
    if not flow.is_simulation(source):
        return len(ids), _untriggered(source)
    # Rows are converted in order, so a gap was passed over, and only the end can be cut short.
    present = set(events.trigger_ids(product) or ())
    absent = [row for row, trigger in enumerate(ids) if trigger not in present]
    *gaps, tail = (
        len(list(group))
        for kept, group in itertools.groupby([t in present for t in ids] + [False])
        if not kept
    )
    tail -= 1
    cut_short = not count or tail > max(gaps, default=0) + _TAIL_ALLOWANCE
    return len(ids), absent[: len(absent) - tail] if cut_short else absent


def _summary(campaign: Campaign, file: File, stage: str, entries: int | None) -> Summary:
    task = campaign.task(file, stage)
    return Summary(
        format=summary.FORMAT,
        stage=stage,
        name=task.name,
        source=str(task.source),
        output=str(task.output),
        status="complete",
        adopted=True,
        entries=entries,
        selection=None,
        written=entries or 0,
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
        tool=campaign.tool(stage).model_dump(mode="json"),
        base=str(campaign.config.folder),
    )


def _conversion(campaign: Campaign, file: File, product: Path, count: int) -> Summary:
    """Describe the conversion that a product of `count` events should have come from."""
    # The input of an old product may have been purged, which leaves nothing to compare with.
    if not file.source.exists():
        return _summary(campaign, file, "convert", count)
    rows, dropped = _dropped(file.source, product, count)
    made = _summary(campaign, file, "convert", rows)
    made["written"], made["dropped"] = rows - len(dropped), dropped
    return made


def _check(campaign: Campaign, file: File, stage: str) -> Summary:
    task = campaign.task(file, stage)
    if (kind := events.kind(task.output)) != _KINDS[stage]:
        raise FileError(f"{task.output} is a {kind} file, not a {_KINDS[stage]} file.")
    count, inferred = events.count(task.output), None
    if stage == "convert":
        result = _conversion(campaign, file, task.output, count)
    elif task.upstream:
        converted = summary.read(task.upstream)
        if converted is None or not is_complete(converted):
            converted = inferred = _conversion(campaign, file, task.output, count)
        result = _summary(campaign, file, stage, converted["written"])
    else:
        entries = events.count(task.source) if task.source.exists() else count
        result = _summary(campaign, file, stage, entries)
    if count != result["written"]:
        raise FileError(
            f"{task.output} is {'short' if count < result['written'] else 'too long'}: it holds "
            f"{words.count(count, 'event')}, and its input should give {result['written']:,}."
        )
    # With no LArCV file left, this is the only account of the dropped rows.
    if inferred and task.upstream and not task.source.exists():
        summary.write(task.upstream, inferred)
    return result


def _refusal(campaign: Campaign, file: File, stage: str, error: FileError) -> Summary:
    result = _summary(campaign, file, stage, None)
    result["status"] = "failed"
    result["stopped"] = Stopped(
        exit_status=error.exit_status,
        message=(
            f"{file.name}: the existing output was not adopted, and is left as it is. {error} "
            f"Move or delete {result['output']}, and the same command makes it again."
        ),
        blame="input_file",
        failure=None,
        node=node_name(),
        log=None,
        time=round(time.time(), 3),
    )
    return result


def adopt(campaign: Campaign, file: File) -> None:
    """Give each foreign product of the file a summary: complete, or failed with the reason."""
    for stage in campaign.stages:
        task = campaign.task(file, stage)
        lease = Lease(task.state)
        # Whoever holds the lease is making the product or adopting it.
        if not task.output.is_file() or not lease.take():
            continue
        try:
            if is_foreign(task.state, summary.read(task.state)):
                try:
                    result = _check(campaign, file, stage)
                except FileError as error:
                    result = _refusal(campaign, file, stage, error)
                summary.write(task.state, result)
                adopted = (
                    f"{file.name} [{stage}]: adopted {words.count(result['written'], 'event')}"
                )
                logger.info(result["stopped"]["message"] if result["stopped"] else adopted)
        finally:
            lease.release()
