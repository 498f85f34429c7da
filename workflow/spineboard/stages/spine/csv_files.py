"""Make a file's CSV log and its `ana` files of the rows that lie beside its parts."""

import contextlib
import csv
import hashlib
import io
import itertools
import logging
import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import BinaryIO, TypedDict, cast

from spineboard.core import durable
from spineboard.core.fingerprint import sample
from spineboard.core.task import Task, within
from spineboard.process.attempt import PARTS
from spineboard.stage.base import BadPart, JoinedParts, UnlikeParts
from spineboard.stages.spine.shim import protocol

# What holds an event's entry, in the output and in the log.
ENTRY_KEYS = ("index", "file_entry_index", "source_file_entry_index")
# This leaves room for what a temporary name adds.
_LONGEST_NAME = 240
_KEPT = "{}" + protocol.ROWS_SUFFIX
_UNDO = "Go back to the earlier settings, or delete the output to make it all again."

_LogRow = dict[str, str]


class _Heading(TypedDict, total=False):
    """The first line of a file of rows."""

    format: int
    # The hash of the `ana` block, and the path of SPINE's CSV log.
    ana: str | None
    log: str | None


class _EventRows(TypedDict):
    """One event's line. `tables` has the header and the event's rows of each `ana` file."""

    position: int | None
    log: _LogRow | None
    tables: dict[str, list[str]]


class _Rows:
    """The rows of one part, or of the published output, as far as they read back."""

    def __init__(self, task: Task, part: Path) -> None:
        self._part, self._path = part, Path(f"{part}{protocol.ROWS_SUFFIX}")
        if part == task.output:
            self._path = task.state / _KEPT.format(sample(part))
        self._offsets: list[int] = []
        self.heading: _Heading = {}
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as stream:
            lines = itertools.takewhile(protocol.is_whole_row, stream)
            first = next(lines, b"")
            if first and (heading := protocol.decode_row(first))["format"] == protocol.ROWS_FORMAT:
                self.heading = cast(_Heading, heading)
                self._offsets = list(itertools.accumulate(map(len, lines), initial=len(first)))

    def lacks_ana(self, events: int) -> bool:
        """Say whether scripts ran on the part's first events, and their rows are lost."""
        from spineboard.formats import spine_hdf5

        if events < len(self._offsets):
            return False
        return bool(self.heading["ana"] if self.heading else spine_hdf5.had_ana(self._part))

    def read(self, start: int, stop: int) -> Iterator[_EventRows | None]:
        """Yield these events' records, and None for each that is lost."""
        whole = max(0, min(stop, len(self._offsets) - 1) - start)
        if whole:
            with self._path.open("rb") as stream:
                stream.seek(self._offsets[start])
                for line in itertools.islice(stream, whole):
                    yield cast(_EventRows, protocol.decode_row(line))
        yield from [None] * (stop - start - whole)


def float_types(part: Path) -> dict[str, dict[str, str]]:
    """Return the float types that SPINE chose for a part and the shim widened, by key and field."""
    rows = Path(f"{part}{protocol.ROWS_SUFFIX}")
    with contextlib.suppress(FileNotFoundError), rows.open("rb") as stream:
        if protocol.is_whole_row(heading := stream.readline()):
            return protocol.decode_row(heading).get("floats") or {}
    return {}


def can_extend(task: Task, renumbered: bool) -> bool:
    """Say whether the published output's events still have their `ana` rows, and right ones."""
    from spineboard.formats import spine_hdf5

    kept = _Rows(task, task.output)
    # A script may have put an event's entry in any column.
    if renumbered and kept.heading.get("ana"):
        return False
    return not kept.lacks_ana(spine_hdf5.count_entries(task.output))


def _fitted(lead: str, ending: str) -> str:
    room = _LONGEST_NAME - len(os.fsencode(ending))
    if len(whole := os.fsencode(lead)) > room:
        digest = hashlib.sha256(whole).hexdigest()[:8]
        lead = f"{whole[: max(0, room - 9)].decode(errors='ignore')}-{digest}"
    return lead + ending


def log_path(task: Task, plain: Path) -> Path:
    """Lead SPINE's name for the log with the input's stem, as its own `prefix_log` does.

    Where that could be another file's too, it is led by the file's name in the campaign.
    """
    name, lead = PurePath(task.name), task.source.stem
    is_distinct = lead.startswith(name.name) and f"{plain.parent}/{name.name}".endswith(f"/{name}")
    if not (name.is_absolute() or is_distinct or plain.parent == task.state):
        lead = task.name.replace("%", "%25").replace("/", "%2F")
    return plain.with_name(_fitted(lead, f"_{plain.name}"))


def _as_one_run(batches: list[_LogRow]) -> str:
    """Each process counts its own batches and sums its own times, over all its files."""
    columns = list(dict.fromkeys(column for row in batches for column in row))
    sums = {column: 0.0 for column in columns if column.endswith(("_time_sum", "_time_sum_cpu"))}
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for number, row in enumerate(batches):
        for column in sums.keys() & row.keys():
            with contextlib.suppress(KeyError, ValueError):
                sums[column] += float(row["_time".join(column.rsplit("_time_sum", 1))])
        anew = {"iter": number, "epoch": (number + 1) / len(batches), **sums}
        writer.writerow({column: anew.get(column, value) for column, value in row.items()})
    return text.getvalue()


def _logged_before(log: Path | None) -> dict[str, _LogRow]:
    """Return the rows of the published log, by their first entries."""
    if log is None:
        return {}
    try:
        with log.open(encoding="utf-8", newline="") as stream:
            whole = [row for row in csv.DictReader(stream) if all([*row, *row.values()])]
        return {row["first_entry"]: row for row in whole}
    except (OSError, ValueError, KeyError, csv.Error):
        return {}


class Joiner:
    """The rows of one publication. Each event's come from the part that supplied the event."""

    def __init__(self, joined: JoinedParts, base: Path) -> None:
        """Raise `BadPart` or `UnlikeParts` if the `ana` files could not be right."""
        task, pieces = joined.task, joined.pieces
        self._joined, self._task = joined, task
        self._parts = {part: _Rows(task, part) for part in dict.fromkeys(p for p, *_ in pieces)}
        for part, _, stop in pieces:
            if self._parts[part].lacks_ana(stop):
                raise BadPart(f"the `ana` rows of {part} do not read back")
        blocks = {rows.heading.get("ana") for rows in self._parts.values()}
        if len(blocks) > 1:
            raise UnlikeParts("events of different `ana` blocks cannot share a file.", remedy=_UNDO)
        plain = self._plain_log(base)
        self._log = plain and log_path(task, plain)
        elsewhere = plain and plain.parent != task.state
        self._heading = {
            "format": protocol.ROWS_FORMAT,
            "ana": next(iter(blocks), None),
            "log": within(str(plain), str(base)) if elsewhere else None,
        }

    def _plain_log(self, base: Path) -> Path | None:
        """Return the log's folder, and SPINE's name for it."""
        task = self._task
        # That is a task's folder if it names none, and a retry is not told the first `--log-dir`.
        if task.log_dir == task.state and task.output.is_file():
            published = self._parts.get(task.output) or _Rows(task, task.output)
            if earlier := published.heading.get("log"):
                return base / str(earlier)
        new = (rows.heading.get("log") for p, rows in self._parts.items() if p != task.output)
        if path := next(filter(None, new), None):
            return task.log_dir / Path(path).name if task.log_dir else Path(path)
        return None

    def _recorded(self) -> Iterator[_EventRows]:
        """Yield each event. If its rows went with the state, the published log may have its own."""
        from spineboard.formats import spine_hdf5

        logged: dict[str, _LogRow] | None = None
        for part, start, stop in self._joined.pieces:
            index = None
            for row, event in enumerate(self._parts[part].read(start, stop), start):
                if event is None:
                    logged = _logged_before(self._log) if logged is None else logged
                    index = index or spine_hdf5.read_scalars(part, "index")
                    batch = logged.pop(str(index[row]), None) if index else None
                    event = {"position": None, "log": batch, "tables": {}}
                yield event

    def _events(self, positions: Sequence[int] | None) -> Iterator[_EventRows]:
        for at, event in enumerate(self._recorded()):
            if positions is not None and event["position"] != positions[at]:
                if self._heading["ana"]:
                    raise BadPart("a fold-back has changed the entries that its `ana` rows name")
                event["position"], batch = positions[at], event["log"] or {}
                moved = batch.keys() & {"first_entry", *ENTRY_KEYS}
                batch.update(dict.fromkeys(moved, str(positions[at])))
            yield event

    def write(self) -> dict[str, Path]:
        """Write the log. Return the `ana` files, each under the name that it is to be given."""
        stem = self._task.state / PARTS / f"joined-{secrets.token_hex(3)}"
        may_grow = self._joined.may_grow
        files: dict[str, Path] = {}
        open_tables: dict[str, tuple[str, BinaryIO]] = {}
        batches = []
        with contextlib.ExitStack() as streams:
            kept = streams.enter_context(stem.open("xb")) if may_grow else None
            if kept:
                kept.write(protocol.encode_row(self._heading))
            for event in self._events(self._joined.renumbered):
                if kept:
                    kept.write(protocol.encode_row(event))
                if event["log"]:
                    batches.append(event["log"])
                for name, (header, text) in event["tables"].items():
                    if name not in open_tables:
                        path = Path(f"{stem}-{len(files)}.csv")
                        files[_fitted(self._task.output.name, f".{name}")] = path
                        open_tables[name] = header, streams.enter_context(path.open("xb"))
                        text = header + text
                    if header != open_tables[name][0]:
                        raise UnlikeParts(
                            f"an `ana` script gives {name} other columns for some events.",
                            remedy=f"Fix the script. If the settings have changed: {_UNDO}",
                        )
                    open_tables[name][1].write(text.encode())
        self._keep(stem if may_grow else None)
        self._write_log(batches)
        return files

    def _keep(self, rows: Path | None) -> None:
        """Keep the rows for a fold-back. The published output's stay, since a kill may leave it."""
        state, output = self._task.state, self._task.output
        old = list(state.glob(_KEPT.format("*")))
        published = _KEPT.format(sample(output)) if old and output.is_file() else None
        for path in old:
            if path.name != published:
                path.unlink(missing_ok=True)
        if rows:
            durable.replace(rows, state / _KEPT.format(sample(self._joined.product)))

    def _write_log(self, batches: list[_LogRow]) -> None:
        if not (self._log and batches):
            return
        try:
            durable.write_text(self._log, _as_one_run(batches))
        except OSError as error:
            # Its folder may exist only in the container, and no output should wait for a log.
            logging.getLogger(__name__).warning(
                f"{self._task.name}: could not write {self._log}: {error.strerror}. "
                "Name another folder with `log` in the config, or with `--log-dir`."
            )
