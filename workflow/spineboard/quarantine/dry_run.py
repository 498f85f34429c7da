"""`quarantine retry --dry-run`: the retry itself, on a scratch copy of the files that it takes."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assess, assessments
from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import BY_BLAME, SpineboardError
from spineboard.core.fingerprint import size_of, token
from spineboard.core.vocabulary import Unit
from spineboard.quarantine.listing import FileRows
from spineboard.quarantine.retry import OutputBefore, RetryRequest
from spineboard.quarantine.rows import Event
from spineboard.runs.scratch_copy import ScratchCopy
from spineboard.state import lease
from spineboard.state.on_disk import Gatherer, Product
from spineboard.state.stage_status import StageStatus, State
from spineboard.state.summary import SCRATCH_PREFIX
from spineboard.supervisor import escort_store

# The system's temporary folder may be memory, so it gets no more than this.
_MOST_TEMPORARY_BYTES = 10**9


def _is_small(requests: Sequence[RetryRequest], temporary: Path) -> bool:
    """Each product may be written twice, as parts and joined. Its input stands for a new one."""
    steps = (step.paths for request in requests for step in request.file.chain)
    size = 2 * sum(size_of(path) for paths in steps for path in (paths.source, *paths.outputs))
    return size < min(_MOST_TEMPORARY_BYTES, shutil.disk_usage(temporary).free // 2)


@contextlib.contextmanager
def scratch_copy(
    file_set: FileSet, requests: Sequence[RetryRequest], for_jobs: bool
) -> Iterator[ScratchCopy]:
    """Lend an empty copy, and delete it afterwards, as well as any that a kill has left.

    If it is large, or jobs must see it, it lies with the state.
    """
    root, temporary = file_set.state_root, Path(tempfile.gettempdir())
    prefix = f"{SCRATCH_PREFIX}{token('c', str(file_set.folder))}-"
    # The state's folder is not made for this.
    places = [folder for folder in (root, *root.parents) if folder.is_dir()]
    fits_here = _is_small(requests, temporary) or not os.access(places[0], os.W_OK)
    place = temporary if fits_here and not for_jobs else places[0]
    with lease.scratch_folder(prefix, place, [*places, temporary]) as scratch:
        yield ScratchCopy(file_set, scratch)


def _stages_with_events(file: FileStatus) -> set[str]:
    """Return the stages that can lose an event, and those that they come from.

    Any other has no bearing on the answer, and its command may hand its input on to the world.
    """
    counting = (step for step in file.chain if step.paths.unit is not Unit.FILE)
    return {before.stage for step in counting for before in file.with_upstream(step.stage)}


def _copy_lenders(copy: ScratchCopy, steps: Iterable[tuple[InputFile, StageStatus | None]]) -> None:
    """Copy a few of one stage's healthy files, for a file that has no good event to borrow from."""
    lenders = (
        (file, step)
        for file, step in steps
        if step and step.summary and escort_store.may_lend(step.summary)
        if os.path.isfile(step.paths.source)
    )
    for file, step in itertools.islice(lenders, escort_store.FEW):
        copy.copy_step(file, step)


def _old_steps(file_set: FileSet, file: FileStatus) -> dict[str, StageStatus]:
    """Return the reused campaign's finished steps at the stages that this one has yet to run."""

    def is_made(step: StageStatus | None) -> bool:
        return bool(step and step.summary and step.summary["status"] == "complete")

    if not file_set.reuse or file.archived or all(map(is_made, file.chain)):
        return {}
    steps = file_set.reuse.steps_made_again(file.file).items()
    return {name: step for name, step in steps if is_made(step) and not is_made(file.at(name))}


def lost_before(file_set: FileSet, file: FileStatus) -> list[Event]:
    """Return the events that the reused campaign lost at those stages."""
    return FileRows(FileStatus(file.file, list(_old_steps(file_set, file).values()))).quarantined


def _counts_like_entries(old: StageStatus, own: StageStatus) -> bool:
    """Say whether an old product was made from the very inputs that its stage has here."""
    if not (old.summary and old.facts.product is Product.OURS):
        return False
    paths = old.paths._replace(io=own.paths.io._replace(outputs=old.paths.io.outputs))
    facts = Gatherer(None).gather_with(paths, old.summary)
    has_same_keys = old.summary["inputs"].keys() == facts.files.keys()
    return has_same_keys and not (facts.missing or facts.inputs)


def _copy_request(copy: ScratchCopy, request: RetryRequest) -> RetryRequest:
    """Copy a file's steps, or in place of one that has yet to run, that of the reused campaign.

    Where that one had another input, only a run of the whole file can give the answer.
    """
    file, old = request.file, _old_steps(copy.original, request.file)
    borrowed, whole = old.keys() & {event.stage for event in request.events}, set[str]()
    for name in borrowed:
        *earlier, own = file.with_upstream(name)
        lacking = {step.stage for step in earlier if step.state is not State.CURRENT}
        if lacking or not _counts_like_entries(old[name], own):
            whole |= {name, *lacking}
    for step in file.chain:
        if step.stage in borrowed - whole:
            copy.copy_step(file.file, old[step.stage], borrowed=True)
        elif step.stage not in whole:
            copy.copy_step(file.file, step)

    stages = _stages_with_events(file)
    before = {stage: output for stage, output in request.before.items() if stage in stages}
    before |= dict.fromkeys(borrowed | whole, OutputBefore(adler32=None, archived=None))
    # An interrupted retry may have left an event that it has tried, and that is not chosen now.
    times = {lost["id"]: lost["time"] for own in file.summaries for lost in own["quarantined"]}
    events = [e for e in request.events if e.stage in old or times.get(e.id) in (None, e.time)]
    return RetryRequest(assess(copy, file.file, {}), events, before, whole)


def fill(copy: ScratchCopy, requests: Sequence[RetryRequest]) -> list[RetryRequest]:
    """Copy all that the requests need, and return the same requests for the copy."""
    copy.copy_caches()
    copied = [_copy_request(copy, request) for request in requests]
    asked, original = {request.file.file for request in requests}, copy.original
    for stage in {stage for request in copied for stage in request.before}:
        if copy.kinds[stage].takes_escorts:
            others = (file for file in assessments(original, today={}) if file.file not in asked)
            steps = ((f.file, _old_steps(original, f).get(stage) or f.at(stage)) for f in others)
            _copy_lenders(copy, steps)
    return copied


def outlasting(copy: ScratchCopy, errors: Sequence[SpineboardError]) -> list[SpineboardError]:
    """Return the errors with paths that outlast the copy: the real products, and saved logs."""
    state, messages = str(copy.state_root), [str(error) for error in errors]
    if any(state in message for message in messages):
        saved = Path(tempfile.mkdtemp(prefix="spineboard-logs-"))
        for log in copy.state_root.glob("*/*/*.log"):
            target = saved / log.relative_to(state)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(log, target)
        messages = [message.replace(state, str(saved)) for message in messages]
    return [
        BY_BLAME[error.blame](message.replace(copy.products, ""))
        for error, message in zip(errors, messages, strict=True)
    ]
