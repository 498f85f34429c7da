"""The checks of one finished file at one stage. Each yields its problems."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from spineboard.core import durable, words
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import Summary
from spineboard.formats import events
from spineboard.store import summary


def triggers_of(path: Path) -> list[int] | None:
    """Return a file's trigger ids, if it is there and has any."""
    return events.trigger_ids(path) if path.is_file() else None


def _missing(result: Summary) -> list[int]:
    return [*result["dropped"], *(event["entry"] for event in result["quarantined"])]


def check_sums(result: Summary, upstream: Summary | None) -> Iterator[str]:
    """The summary names each entry once, and takes up all that the stage before wrote."""
    entries, selection, missing = result["entries"], result["selection"], _missing(result)
    if entries is None:
        return
    if twice := [entry for entry, times in Counter(missing).items() if times > 1]:
        yield f"entries {words.spans(twice)} are counted twice"
    if strangers := set(missing).difference(selection or range(entries)):
        yield f"entries {words.spans(strangers)} are counted, but are not among the input's"
    if result["written"] + len(missing) != entries:
        yield (
            f"{entries} entries are not {result['written']} written + {len(result['dropped'])} "
            f"dropped + {len(result['quarantined'])} quarantined"
        )
    if upstream is None:
        return
    if not _fits(result, upstream["written"]):
        yield f"it accounts for {entries} entries, but {upstream['written']} were converted"
    elif upstream["entries"] is not None:
        rows = dict(enumerate(summary.written_entries(upstream)))
        for event in result["quarantined"]:
            if event["flow_row"] not in (None, row := rows.get(event["entry"])):
                yield f"entry {event['entry']} is flow row {row}, not {event['flow_row']}"


def _fits(result: Summary, available: int) -> bool:
    if result["selection"] is None:
        return result["entries"] in (None, available)
    return max(result["selection"], default=-1) < available


def check_input(result: Summary) -> Iterator[str]:
    """The input, if it is still there, is the one that was processed."""
    source = Path(result["source"])
    if not source.is_file():
        return
    if not _fits(result, count := events.count(source)):
        yield f"it accounts for {result['entries']} entries, but {source} has {count}"
    elif result["source_fingerprint"] not in (None, fingerprint(source)):
        yield f"{source} has changed since the output was made"


def check_order(output: Path, triggers: list[int] | None) -> Iterator[str]:
    """The output holds some of these triggers, each once and in order."""
    rest = iter(triggers or ())
    if triggers is not None and not all(found in rest for found in triggers_of(output) or ()):
        yield f"the triggers of {output} are not its input's, each once and in order"


def _compare(
    what: str, found: Sequence[int] | None, expected: Sequence[int] | None
) -> Iterator[str]:
    if found is None or expected is None:
        return
    for place, (have, want) in enumerate(zip(found, expected, strict=False)):
        if have != want:
            yield f"event {place} of the output has {what} {have}, not {want}"
            return


def check_output(
    result: Summary, triggers: list[int] | None, upstream: Summary | None
) -> Iterator[str]:
    """The output is as published, reads back, and holds these triggers in this order."""
    output = Path(result["output"])
    if not output.is_file():
        yield f"{output} is missing"
        return
    # First, because a damaged file can crash the library that reads it.
    for published in result["publications"][-1:]:
        size, checksum = output.stat().st_size, durable.adler32(output)
        if (size, checksum) != (published["size"], published["adler32"]):
            yield (
                f"{output} has {size} bytes and checksum {checksum}, but was published with "
                f"{published['size']} and {published['adler32']}"
            )
            return
    if (count := events.count(output)) != result["written"]:
        yield f"{output} holds {words.count(count, 'event')}, not {result['written']}"
        return
    if result["stage"] == "infer":
        yield from _check_spine_output(result, upstream)
    else:
        # This reads through every entry's image.
        events.sizes(output)
    yield from _compare("trigger id", events.trigger_ids(output), triggers)


def _check_spine_output(result: Summary, upstream: Summary | None) -> Iterator[str]:
    from spineboard.formats import spine_hdf5

    output = Path(result["output"])
    try:
        spine_hdf5.verify(output, result["written"])
        index = spine_hdf5.read_scalars(output, "index")
        record = spine_hdf5.read_record(output)
    except spine_hdf5.Damaged as error:
        yield f"the output does not read back: {error}"
        return
    if result["entries"] is not None:
        # SPINE's index counts the selected entries.
        lost, selected = set(_missing(result)), result["selection"] or range(result["entries"])
        yield from _compare("index", index, [n for n, e in enumerate(selected) if e not in lost])
    if record is None:
        if not result["adopted"]:
            yield f"{output} lacks spineboard's record"
        return
    stated = sorted(event["entry"] for event in record["missing"])
    if stated != sorted(_missing(result)) or record["entries"] != result["entries"]:
        yield (
            f"the output's own record says that it lacks entries [{words.spans(stated)}] of "
            f"{record['entries']}, not [{words.spans(_missing(result))}] of {result['entries']}"
        )
    # Two standalone runs know nothing of each other, and have different names.
    if upstream and upstream["name"] == result["name"]:
        rows = [*record["dropped_upstream"], *(e["entry"] for e in record["missing_upstream"])]
        if sorted(rows) != sorted(_missing(upstream)):
            yield (
                f"the output's own record says that it lacks flow rows [{words.spans(rows)}], "
                f"not [{words.spans(_missing(upstream))}]"
            )
