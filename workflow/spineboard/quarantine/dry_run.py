"""`quarantine retry --dry-run`: the retry itself, on a scratch copy of the files that it takes."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assess, assessments
from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import BY_BLAME, SpineboardError
from spineboard.core.fingerprint import token
from spineboard.core.vocabulary import Unit
from spineboard.quarantine.retry import RetryRequest
from spineboard.runs.scratch_copy import ScratchCopy
from spineboard.state import lease
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import SCRATCH_PREFIX
from spineboard.supervisor import escort_store


@contextlib.contextmanager
def scratch_copy(file_set: FileSet, for_jobs: bool) -> Iterator[ScratchCopy]:
    """Lend an empty copy, and delete it afterwards, as well as any that a kill has left.

    It lies with the state, where there is room, and where jobs and containers can see it.
    """
    root = file_set.state_root
    prefix = f"{SCRATCH_PREFIX}{token('c', str(file_set.folder))}-"
    places = [folder for folder in (root, *root.parents) if folder.is_dir()]
    if not (for_jobs or os.access(places[0], os.W_OK)):
        places = [Path(tempfile.gettempdir())]
    for old in (old for place in places for old in place.glob(f"{prefix}*")):
        if not lease.is_held(old):
            shutil.rmtree(old, ignore_errors=True)
    scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=places[0]))
    try:
        with lease.holding([str(scratch)]):
            yield ScratchCopy(file_set, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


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


def fill(copy: ScratchCopy, requests: Sequence[RetryRequest]) -> list[RetryRequest]:
    """Copy all that the requests need, and return the same requests for the copy."""
    copy.copy_caches()
    copied = []
    for request in requests:
        file, stages = request.file.file, _stages_with_events(request.file)
        for step in request.file.chain:
            copy.copy_step(file, step)
        before = {stage: output for stage, output in request.before.items() if stage in stages}
        # An interrupted retry may have left an event that it has tried, and that is not chosen now.
        times = {e["id"]: e["time"] for own in request.file.summaries for e in own["quarantined"]}
        events = [event for event in request.events if times.get(event.id) in (None, event.time)]
        copied.append(replace(request, file=assess(copy, file, {}), events=events, before=before))
    for stage in {stage for request in copied for stage in request.before}:
        if copy.kinds[stage].takes_escorts:
            files = assessments(copy.original, today={})
            _copy_lenders(copy, ((file.file, file.at(stage)) for file in files))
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
