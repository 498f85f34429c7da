"""Is the hardware bad? What the campaign knows of that, beyond any one file's journal.

- `GpuHealth` counts the passes and the random crashes of a job's GPUs, and retires the bad ones.
  The policy weighs a suspect's failures against those counts.
- `NodeHealth` notes where the tool has started, and so knows a bad node from a bad set-up.
"""

import json
import logging
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spineboard.core import stored
from spineboard.core.fingerprint import token
from spineboard.core.host import node_name
from spineboard.core.records import AttemptSummary, Failure
from spineboard.core.vocabulary import Unit
from spineboard.policy.evidence import MEMORY_KINDS
from spineboard.policy.plans import Stop
from spineboard.policy.statistics import Tally
from spineboard.stage.base import Stage

logger = logging.getLogger(__name__)

# So many nodes that fail alike, with no good start since, are not all bad.
FEW_NODES = 3
# A good start is noted at most this often.
_REFRESH_SECONDS = 60.0
_STARTS_THE_TOOL = {"container", "workdir", "setup", "env"}


@dataclass
class _GpuNote:
    node: str
    gpu: str | None
    counts: Tally
    retired: bool


def _total(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


def _names_on_the_node(visible: Sequence[str]) -> dict[str | None, str | None]:
    """Slurm numbers each job's GPUs from 0, and gives the node's own numbers separately."""
    given = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    if given and len(own := given.split(",")) == len(visible):
        return dict(zip(sorted(visible, key=lambda gpu: (len(gpu), gpu)), own, strict=True))
    return {gpu: gpu for gpu in visible} or {None: None}


def retired(folder: Path) -> list[tuple[str, str | None]]:
    """Return the node and the name of each GPU that a run's stages have retired."""
    notes = (stored.Cache(path, _GpuNote).load() for path in sorted(folder.glob("*/[!.]*.json")))
    return [(note.node, note.gpu) for note in notes if note and note.retired]


class GpuHealth:
    """How each GPU of a job has fared in this run, and which are still used.

    A GPU is retired as soon as one file fails on it in a way that blames the hardware. It is known
    to be `bad` once that file has finished on another. If it fails there too, the GPU is back.

    A stage with no GPU counts for its host, as GPU None. Any thread may count and read, but only
    one at a time may change which are retired.
    """

    def __init__(self, visible: Sequence[str] = (), folder: Path | None = None) -> None:
        """The run's jobs leave each other notes in `folder`."""
        self.visible, self._folder = visible, folder
        self._names = _names_on_the_node(visible)
        self._earlier = {gpu: self._read(gpu) for gpu in self._names}
        # For each GPU, what each file of this job has seen of it.
        self._files: dict[str | None, dict[str, Tally]] = {}
        # The GPUs that were retired because of each file.
        self._retired_by: dict[str, set[str]] = {}
        self.bad: set[str] = set()
        self.retired = {gpu for gpu in visible if self._earlier[gpu].retired}
        if not self.in_use:
            # With no other at hand, a bad GPU is a bad node, which the job must find for itself.
            self.retired = set()

    @property
    def in_use(self) -> list[str]:
        """The GPUs that are not retired."""
        return [gpu for gpu in self.visible if gpu not in self.retired]

    def others(self, gpu: str | None) -> list[str]:
        """Return the GPUs in use beside this one."""
        return [other for other in self.in_use if other != gpu]

    def count(self, gpu: str | None, name: str, counts: Tally) -> None:
        """Replace what one file has seen of a GPU."""
        self._files.setdefault(gpu, {})[name] = counts

    def tally(self, gpu: str | None, without: str | None = None) -> Tally:
        """Return a GPU's counts, less those of one file."""
        files = self._files.get(gpu, {}).copy()
        counts = [counts for name, counts in files.items() if name != without]
        if gpu in self._earlier:
            counts.append(self._earlier[gpu].counts)
        return _total(counts)

    def tally_of_others(self, gpu: str | None) -> Tally:
        """Return the counts of the other GPUs in use, together."""
        return _total(map(self.tally, self.others(gpu)))

    def retire(self, gpu: str, name: str, problem: str) -> None:
        """Stop using a GPU on which this file has failed."""
        self._retired_by.setdefault(name, set()).add(gpu)
        if gpu not in self.retired:
            self.retired.add(gpu)
            logger.warning(
                f"GPU {gpu} of {node_name()} is retired, and the others go on. {problem}"
            )

    def note_finished(self, name: str) -> None:
        """Note that a file has finished, so it was not the cause of what failed before."""
        self.bad |= self._retired_by.pop(name, set()) & self.retired

    def bring_back(self, name: str | None = None) -> bool:
        """Use the GPUs again that one file, or any, has had retired. Say whether there are any."""
        gpus = self.retired if name is None else self._retired_by.pop(name, set())
        if back := (gpus & self.retired) - self.bad:
            self.retired -= back
            logger.warning(
                f"GPU {', '.join(sorted(back))} no longer counts as bad, since another fails too"
            )
        return bool(back)

    def _note(self, gpu: str | None) -> stored.Cache[_GpuNote] | None:
        name = token("g", f"{node_name()} {self._names[gpu]}")
        return stored.Cache(self._folder / f"{name}.json", _GpuNote) if self._folder else None

    def _read(self, gpu: str | None) -> _GpuNote:
        note = self._note(gpu)
        return (note and note.load()) or _GpuNote(node_name(), self._names[gpu], Tally(), False)

    def save(self) -> None:
        """Add this job's counts to the notes, and retire the bad GPUs for the run. Call it once."""
        for gpu in {*self._files, *self.bad}:
            if note := self._note(gpu):
                before = self._read(gpu)
                counts = _total([before.counts, *self._files.get(gpu, {}).values()])
                note.save(replace(before, counts=counts, retired=before.retired or gpu in self.bad))


@dataclass
class _NodeNote:
    node: str
    # When a start last worked, or 0, and in which Slurm job.
    worked: float = 0
    job: str | None = None
    # When a start last failed, or 0, and how. The first file that failed so since a good start.
    failed: float = 0
    signature: str = ""
    file: str = ""


class NodeHealth:
    """Where a stage's set-up has worked and where it has failed.

    Each node writes only its own note. Notes from other settings do not count.
    """

    def __init__(self, stage: Stage) -> None:
        settings = stage.settings.model_dump(mode="json", include=_STARTS_THE_TOOL)
        self.set_up = token("u", stage.request() + json.dumps(settings, sort_keys=True))
        self._unit, self._folder = stage.unit, stage.root / f"nodes-{stage.name}"
        self._note = self._note_at(self._folder / f"{token('n', node_name())}.json")

    def _note_at(self, path: Path) -> stored.Cache[_NodeNote]:
        return stored.Cache(path, _NodeNote, set_up=self.set_up)

    def _own(self) -> _NodeNote:
        return self._note.load() or _NodeNote(node_name())

    def _others(self) -> list[_NodeNote]:
        paths = set(self._folder.glob("[!.]*.json")) - {self._note.path}
        return [note for path in paths if (note := self._note_at(path).load())]

    @property
    def worked_here(self) -> bool:
        """Whether the tool has ever got going on this node."""
        return bool(self._own().worked)

    @property
    def worked_elsewhere(self) -> bool:
        """Whether the tool has ever got going on another node."""
        return any(note.worked for note in self._others())

    def note_good_start(self) -> None:
        """Note that a new process has got through some work."""
        own, job = self._own(), os.environ.get("SLURM_JOB_ID")
        if own.worked < max(own.failed, time.time() - _REFRESH_SECONDS) or own.job != job:
            self._note.save(replace(own, worked=time.time(), job=job))

    def may_be_the_file(self, name: str) -> bool:
        """Say whether the tool has worked in this job, and since then fails only on this file."""
        own = self._own()
        return own.worked > 0 and own.job == os.environ.get("SLURM_JOB_ID") and own.file == name

    def failed(self, name: str, signature: str) -> bool:
        """Note a failed start, and say whether the other nodes show that it is not this one's."""
        own, others = self._own(), self._others()
        again = own.failed > own.worked and own.signature == signature
        file = own.file if again else name
        self._note.save(replace(own, failed=time.time(), signature=signature, file=file))
        since = max(note.worked for note in [own, *others])
        alike = [note for note in others if note.signature == signature and note.failed > since]
        return len(alike) + 1 >= FEW_NODES or any(note.worked for note in alike)

    def weigh_set_up(
        self, name: str, signature: str, attempts: Sequence[AttemptSummary]
    ) -> Stop | None:
        """Blame the node for what reads as a fault of the set-up, if the campaign knows better."""
        is_general = self.failed(name, signature)
        if is_general or not self.worked_elsewhere or self.may_be_the_file(name):
            return None
        # On a node that has worked, a failure that came along with the file is not the node's.
        elsewhere = (attempt["failure"] for attempt in attempts if attempt["node"] != node_name())
        if self.worked_here and any(old and old["signature"] == signature for old in elsewhere):
            return None
        return Stop("node", f"the tool fails on {node_name()}, though it has worked on other nodes")

    def weigh(
        self,
        stop: Stop,
        failure: Failure,
        name: str,
        attempts: Sequence[AttemptSummary],
        fails_to_start: bool,
    ) -> Stop:
        """Correct the policy's blame, which rests on one file, by where else the tool has worked.

        `attempts` are those on the file `name`, and `failure` is the last one's.
        """
        if stop.blame == failure["blame"] == "setup":
            return self.weigh_set_up(name, failure["signature"], attempts) or stop
        in_a_batch = attempts and attempts[-1]["in_flight"]
        if stop.blame == failure["blame"] == "node" and not in_a_batch:
            if not self.worked_here and self.failed(name, failure["signature"]):
                return Stop("setup", "several nodes fail alike")
            return stop
        if not fails_to_start or stop.blame not in ("setup", "node", "file"):
            return stop
        if failure["kind"] in MEMORY_KINDS:
            return stop
        # A tool that takes ranges reads all of its input as it starts.
        tool_ran = failure["signal"] or failure["python_stack"] or failure["kind"] == "hang"
        if self._unit is Unit.RANGE and tool_ran and self.worked_here:
            return Stop("file", f"{stop.why}, though it starts on other files")
        gone_bad = stop.blame == "node" and self.worked_here and not self.worked_elsewhere
        otherwise = stop if gone_bad else Stop("setup", stop.why)
        return self.weigh_set_up(name, failure["signature"], attempts) or otherwise
