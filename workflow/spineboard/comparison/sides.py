"""List the outputs of a campaign, a folder or a single file, and pair them with another's."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from spineboard.campaign.file_status import FileStatus, assess, assessments
from spineboard.campaign.layout import CampaignLayout
from spineboard.comparison import origin
from spineboard.comparison.identity import sample_of_events, unique_matches
from spineboard.comparison.origin import OutputHistory
from spineboard.comparison.result import Why
from spineboard.config import FILE_NAME
from spineboard.core import isolated
from spineboard.core.errors import FileError, SetupError
from spineboard.formats import events, record, spine_hdf5
from spineboard.formats.open_files import files_kept_open, reading
from spineboard.formats.spine_hdf5.columns import ColumnReader, is_other_hdf5
from spineboard.state import stage_status
from spineboard.state.stage_status import State

_ENDINGS = (".h5", ".hdf5", ".hdf")
# A campaign's state holds parts, which are SPINE files too.
_STATE = ("tmp", "spineboard")
# As much of a fingerprint as every release recorded.
_DIGITS = 32
READ_ERRORS = (FileError, SetupError, spine_hdf5.DamagedOutput, OSError, MemoryError)


class Problem(NamedTuple):
    """Why an output cannot be compared."""

    why: Why
    detail: str = ""


class ListedOutput(NamedTuple):
    """One output, made or not. `name` is its name in its campaign, or its path in its folder."""

    name: str
    path: str
    problem: Problem | None = None
    origin: OutputHistory = OutputHistory()
    # Hashes of a few of its events, by which it is known under another name.
    events: tuple[int, ...] = ()


class Listing(NamedTuple):
    """The outputs of one side."""

    path: Path
    kind: Literal["campaign", "folder", "file"]
    outputs: list[ListedOutput]


def list_outputs(given: str | os.PathLike[str]) -> Listing:
    """Find a side's outputs, and look into each. Nothing is written."""
    path = Path(given).expanduser().absolute()
    if not os.path.exists(path):
        raise SetupError(f"{path} does not exist. Give a campaign, a folder or a SPINE file.")
    if not path.is_dir():
        listing = Listing(path, "file", [ListedOutput(path.name, str(path))])
    elif os.path.exists(path / FILE_NAME):
        listing = Listing(path, "campaign", _of_campaign(path))
    else:
        listing = Listing(path, "folder", list(_of_folder(path)))
    outputs = [output for output in _each(_look_into, listing.outputs) if output]
    if not outputs:
        raise SetupError(
            f"{path} {'is not a' if listing.kind == 'file' else 'holds no'} SPINE output. Give a "
            "campaign, a folder of SPINE's HDF5 files, or one such file."
        )
    return listing._replace(outputs=outputs)


def _each(
    look: Callable[[ListedOutput], ListedOutput | None], outputs: list[ListedOutput]
) -> Iterator[ListedOutput | None]:
    with closing(isolated.results(look, outputs)) as results:
        for output, result in zip(outputs, results, strict=True):
            if isinstance(result, isolated.Died):
                yield output._replace(problem=damage(output, result))
            else:
                yield result


def damage(output: ListedOutput, cause: Exception | isolated.Died) -> Problem:
    """Describe a file that did not read."""
    if isinstance(cause, isolated.Died):
        return Problem("damaged", f"The reader stopped at {output.path}: {cause.how}.")
    if isinstance(cause, OSError | MemoryError):
        return Problem("damaged", f"{output.path} could not be read ({cause!r}).")
    return Problem("damaged", str(cause).removesuffix(".") + ".")


def _of_folder(folder: Path) -> Iterator[ListedOutput]:
    def refuse(error: OSError) -> None:
        raise SetupError(f"{error.filename} cannot be listed: {error.strerror}. Check its rights.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen or Path(parent).parts[-2:] == _STATE:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(_ENDINGS) and not name.startswith("."):
                path = os.path.join(parent, name)
                yield ListedOutput(os.path.relpath(path, folder), path)


def _of_campaign(folder: Path) -> list[ListedOutput]:
    campaign = CampaignLayout.load(folder / FILE_NAME)
    campaign.inputs_may_be_gone = True
    today = campaign.settings_today()
    outputs, unread = [], {}
    for status in assessments(campaign, today=today):
        output = _from_status(status)
        if status.unread and status.last.has_product:
            unread[output.name] = output, status.file, status.archived
        else:
            outputs.append(output)

    def read_whole(output: ListedOutput) -> ListedOutput:
        """Only reading a file that was touched or moved shows whether it is still the same."""
        _, file, archived = unread[output.name]
        return _from_status(assess(campaign, file, today, archived))

    outputs += filter(None, _each(read_whole, [output for output, *_ in unread.values()]))
    return sorted(outputs, key=lambda output: output.name)


def _from_status(status: FileStatus) -> ListedOutput:
    last = status.last
    output = ListedOutput(status.name, last.paths.output)
    steps = status.with_upstream(last.stage)
    if last.summary and last.state is State.CURRENT and status.is_done(last.stage):
        before = status.main_steps[-2].summary if len(status.main_steps) > 1 else None
        return output._replace(origin=origin.from_summaries(last.summary, before))
    if last.is_foreign:
        detail = "The campaign has neither made nor adopted this output."
        return output._replace(problem=Problem("stale", detail))
    if last.has(stage_status.Why.ALTERED):
        detail = f"{output.path} has changed since it was published."
        return output._replace(problem=Problem("damaged", detail))
    if last.has_product:
        changes = "; ".join(change.text for step in steps for change in step.changes)
        return output._replace(problem=Problem("stale", f"{changes or 'It is being made again'}."))
    if last.summary and last.summary["status"] == "complete":
        detail = f"{output.path} was published, and is gone."
        return output._replace(problem=Problem("damaged", detail))
    for step in steps:
        if step.state is State.FAILED:
            stopped = step.summary["stopped"] if step.summary else None
            return output._replace(problem=Problem("failed", stopped["message"] if stopped else ""))
    for step in status.without_input():
        if step in steps:
            detail = f"{step.missing_input} does not exist."
            return output._replace(problem=Problem("failed", detail))
    return output._replace(problem=Problem("unfinished"))


def _look_into(output: ListedOutput) -> ListedOutput | None:
    """Add what the file says of itself. Return None for a file of another program's."""
    if output.problem:
        return output
    path = Path(output.path)
    try:
        with files_kept_open():
            if not output.origin.own and _is_of_another_program(path):
                return None
            events.kind(path)
            recorded = origin.from_record(path)
            # The campaign's state stands in for a record that is old, or absent.
            known = recorded if recorded.own or output.origin == OutputHistory() else output.origin
            return output._replace(origin=known, events=sample_of_events(ColumnReader(path)))
    except READ_ERRORS as error:
        return output._replace(problem=damage(output, error))


def _is_of_another_program(path: Path) -> bool:
    try:
        return events.kind(path) != "spine"
    except FileError:
        if not path.is_file():
            raise
        with reading(path), path.open("rb") as stream:
            if stream.read(len(events.HDF5_MAGIC)) == events.HDF5_MAGIC and is_other_hdf5(path):
                return True
        raise


def open_checked(output: ListedOutput) -> ColumnReader:
    """Open an output that is whole, or raise one of `READ_ERRORS`."""
    path = Path(output.path)
    reader = ColumnReader(path)
    spine_hdf5.verify(path, reader.count, values=False)
    if record.has_broken_seal(path):
        raise FileError(f"{path} does not match its own checksum. Copy or produce it again.")
    return reader


def _input(output: ListedOutput) -> list[Hashable]:
    own = output.origin.own
    return [own.fingerprint[:_DIGITS]] if own and own.fingerprint else []


def _flow_file(output: ListedOutput) -> list[Hashable]:
    upstream = output.origin.upstream
    return [upstream.fingerprint[:_DIGITS]] if upstream and upstream.fingerprint else []


def _tails(output: ListedOutput) -> list[Hashable]:
    """Return the ends of its path, as `run/a.h5` and `a.h5`."""
    parts = Path(output.path).parts
    return [parts[start:] for start in range(len(parts))]


def _unshared(
    marks: Callable[[ListedOutput], Sequence[Hashable]], outputs: list[ListedOutput]
) -> list[list[Hashable]]:
    """Return each output's marks, less those that another of its side has too."""
    counts = Counter(mark for output in outputs for mark in marks(output))
    return [[mark for mark in marks(output) if counts[mark] == 1] for output in outputs]


def pair_outputs(
    old: Listing, new: Listing
) -> list[tuple[ListedOutput | None, ListedOutput | None]]:
    """Pair files by what they were made from, else by name, else by their events.

    A single file is compared with its partner, and the rest of the other side is not at issue.
    """
    if len(old.outputs) == len(new.outputs) == 1:
        return [(old.outputs[0], new.outputs[0])]
    partners: dict[int, int] = {}
    ways: list[Callable[[ListedOutput], Sequence[Hashable]]] = [
        _input,
        _flow_file,
        lambda output: [output.name],
        _tails,
        lambda output: output.events,
    ]
    for marks in ways:
        owners = {m: at for at, own in enumerate(_unshared(marks, new.outputs)) for m in own}
        taken, wanted = set(partners.values()), {}
        for at, own in enumerate(_unshared(marks, old.outputs)):
            candidates = {owners[mark] for mark in own if mark in owners} - taken
            if at not in partners and len(candidates) == 1:
                wanted[at] = candidates.pop()
        partners.update(unique_matches(wanted, {at: at for at in wanted.values()}))

    pairs: list[tuple[ListedOutput | None, ListedOutput | None]] = []
    for at, output in enumerate(old.outputs):
        if at in partners:
            pairs.append((output, new.outputs[partners[at]]))
        elif new.kind != "file":
            pairs.append((output, None))
    if old.kind != "file":
        taken = set(partners.values())
        pairs += [(None, output) for at, output in enumerate(new.outputs) if at not in taken]
    return pairs
