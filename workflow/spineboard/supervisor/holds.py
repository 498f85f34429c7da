"""What a file that failed waits for, so that the same command does not buy the failure again.

Each stop is recorded with the circumstances that it happened in. While those stay the same:

- a fault of the file holds it for good
- a lack of good events holds it until another file can lend some
- a fault of a node, the storage or the set-up holds it for a pause, which grows with each try
"""

import hashlib
import json
import os
import time
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from spineboard import __version__
from spineboard.core import formatting
from spineboard.core.errors import FileError, Interrupted, LossLimit, NodeFault, SpineboardError
from spineboard.core.fingerprint import Stamp, sample, stamp, token
from spineboard.core.host import node_name
from spineboard.core.records import UNKNOWN_PROVENANCE, Hold, Stopped, Until
from spineboard.stage.base import Stage
from spineboard.stage.named_files import NamedFiles
from spineboard.stage.script_text import is_script
from spineboard.state.summary import within
from spineboard.state.tracked_files import stamp_of_outputs
from spineboard.supervisor.errors import (
    EscortWanted,
    OtherGpuWanted,
    OtherNodeWanted,
    StillArriving,
    as_before,
)
from spineboard.supervisor.escort_store import EscortStore
from spineboard.supervisor.file_state import FileState
from spineboard.supervisor.options import Options

LONGEST_PAUSE = 24 * 3600.0
# The keys of `recovery` whose change lifts no hold, or only if it raises a file's own limit.
_NO_SETTINGS = {"max_lost_events", "max_lost_fraction", "raised_limits", "first_pause_seconds"}
# A single-file command's tool is found through the caller's own environment.
_FINDS_THE_TOOL = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
# In place of the fingerprint of a file that changed during the run: by a person, or by the tool.
_EDITED, _WRITTEN = "edited", "written"


class HoldChange(Enum):
    """What has changed since a stop, so that another try may end otherwise."""

    INPUT = auto()
    SETTINGS = auto()
    LIMIT = auto()
    ESCORT = auto()
    PLACE = auto()


class Wait(NamedTuple):
    """Why no run takes a file now. `next_try` is the end of a pause."""

    until: Until
    next_try: float | None = None

    @property
    def is_over(self) -> bool:
        """Whether it was a pause, and that has ended."""
        return self.next_try is not None and self.next_try <= time.time()

    def describe(self) -> str:
        """Say what ends the wait, in words that follow "held"."""
        if self.next_try is None:
            escort = "another file can lend an escort, or " if self.until == "escort" else ""
            return f"until {escort}the input, the settings or a limit changes"
        if self.is_over:
            return "until the next run, since the fault may have passed"
        return f"until {formatting.moment(self.next_try)}, since the fault may pass by itself"


def _fingerprint(path: Path) -> str | None:
    try:
        return sample(path)
    except OSError:
        return None


def _until(error: SpineboardError) -> Until | None:
    if isinstance(error, EscortWanted):
        return "escort"
    if isinstance(error, FileError):
        return None if isinstance(error, StillArriving) else "change"
    return None if isinstance(error, OtherGpuWanted | OtherNodeWanted) else "time"


def _last_failure(state: FileState) -> Stopped | None:
    """Return the last stop since the file was published, passing over interruptions."""
    for record in reversed(state.journal.records):
        if record["t"] == "published":
            break
        if record["t"] == "stopped" and record["stopped"]["blame"] != Interrupted.blame:
            return record["stopped"]
    return None


class Holds:
    """Today's circumstances at one stage: it records them at a stop, and compares them later.

    It looks at the settings once, so make a new one after they may have changed. `alone` is for a
    single-file command, which runs its tool here and in the caller's environment.
    """

    def __init__(self, stage: Stage, options: Options, alone: bool = False) -> None:
        self._stage, self._options, self._alone = stage, options, alone

    @cached_property
    def _settings(self) -> str:
        values = [
            __version__,
            self._stage.settings.model_dump(mode="json"),
            self._options.recovery.model_dump(exclude=_NO_SETTINGS),
            list(self._options.patterns),
            [os.environ.get(name) for name in _FINDS_THE_TOOL if self._alone],
        ]
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    @cached_property
    def _named(self) -> dict[str, Path]:
        """A word of `env` may be secret, so each path is known by a hash."""
        base = str(self._stage.base)
        named = NamedFiles(self._stage)
        members = (path for files in named.folders.values() for path in files)
        paths = {*named.files, *named.idle, *members} - named.redirected
        return {token("f", within(str(path), base)): path for path in paths}

    def _limit(self, raised: tuple[int, float]) -> tuple[int, float]:
        recovery = self._options.recovery.at_least(*raised)
        return recovery.max_lost_events, recovery.max_lost_fraction

    def _lenders(self, source: Path | str) -> list[str]:
        escorts = EscortStore(self._stage, UNKNOWN_PROVENANCE, any_settings=True).loans(
            Path(source), False
        )
        return [within(escort["source"], str(self._stage.base)) for escort in escorts]

    def _node_and_gpu(self) -> str:
        return f"{node_name()} {self._stage.gpu or os.environ.get('CUDA_VISIBLE_DEVICES', '')}"

    def record(self, state: FileState, error: SpineboardError, began: float) -> Hold:
        """Return the circumstances of a failure, in a run of the file that `began` then."""
        task, until, earlier = state.task, _until(error), _last_failure(state)
        before = earlier.get("hold") if earlier else None

        def seen(path: Path, last_time: str | None) -> str:
            if not (now := stamp(path)) or now[2] / 1e9 < began:
                return _fingerprint(path) or ""
            by_a_person = is_script(path) and last_time not in (_EDITED, _WRITTEN)
            return _EDITED if by_a_person else _WRITTEN

        lenders = []
        if isinstance(error, EscortWanted):
            if self._options.escort_may_come(task.name):
                # It has only put off its own search for a good event.
                until = None
            # A lender that came just too late for this try still counts as a change, but only once.
            if (before and before["until"] == "escort") or not error.can_borrow():
                lenders = self._lenders(task.source)
        ready, base, loaded = state.timeline.ready, self._stage.base, []
        if ready and ready["provenance"]:
            loaded = [*ready.get("includes", {}), *ready["provenance"]["weights"]]
        read = [within(path, str(base)) for path in loaded]
        known = before["named"] | before["read"] if before else {}
        since = error.stopped["time"]
        if before and before["until"] == "time" and not self._other_settings(before):
            since = before["since"]
        return Hold(
            until=until,
            since=since,
            settings=self._settings,
            on_change=self._options.on_change,
            named={key: seen(path, known.get(key)) for key, path in self._named.items()},
            read={name: seen(base / name, known.get(name)) for name in read},
            limit=self._limit(task.raised_limit),
            output_stamp=stamp_of_outputs(state.paths),
            place=self._node_and_gpu(),
            lenders=lenders,
        )

    def _differs(self, path: Path, then: str | None, seen_here: bool) -> bool:
        now = _fingerprint(path)
        if then == _WRITTEN or (then or None) == now:
            return False
        # A job's node may lack a file system that this host has, or the other way round.
        return bool(then and now) or seen_here or path.is_relative_to(self._stage.base)

    def _other_settings(self, hold: Hold) -> bool:
        if hold["settings"] != self._settings:
            return True
        if self._options.on_change not in ("stop", hold["on_change"]):
            return True
        files = [(path, hold["named"].get(key)) for key, path in self._named.items()]
        files += [(self._stage.base / name, then) for name, then in hold["read"].items()]
        seen_here = self._alone or hold["place"].partition(" ")[0] == node_name()
        return any(self._differs(path, then, seen_here) for path, then in files)

    def news(
        self,
        stopped: Stopped,
        source: Path | str,
        source_stamp: Stamp | None,
        output_stamp: Stamp | None,
        raised_limit: tuple[int, float],
        settings_known: bool = True,
    ) -> set[HoldChange]:
        """Return what has changed since a stop. Earlier releases recorded no circumstances."""
        if not (hold := stopped.get("hold")):
            return {HoldChange.SETTINGS}
        then = [tuple(stopped.get("source_stamp") or ()), tuple(hold["output_stamp"] or ())]
        events, fraction = self._limit(raised_limit)
        raised = events > hold["limit"][0] or fraction > hold["limit"][1]
        wants_escort = hold["until"] == "escort"
        blames_place = self._alone and stopped["blame"] == NodeFault.blame
        changed = {
            HoldChange.INPUT: then != [source_stamp or (), output_stamp or ()],
            HoldChange.SETTINGS: settings_known and self._other_settings(hold),
            HoldChange.LIMIT: settings_known and raised,
            HoldChange.ESCORT: wants_escort
            and not set(self._lenders(source)) <= set(hold["lenders"]),
            HoldChange.PLACE: blames_place and hold["place"] != self._node_and_gpu(),
        }
        return {kind for kind, is_new in changed.items() if is_new}

    def _changes_for(self, state: FileState, stopped: Stopped) -> set[HoldChange]:
        inputs, outputs = state.stamp_of_inputs(), stamp_of_outputs(state.paths)
        return self.news(stopped, state.task.source, inputs, outputs, state.task.raised_limit)

    def refuse_if_held(self, state: FileState) -> None:
        """Raise the file's last error again, if nothing has changed since.

        A planner keeps held files from a job, but for those that lack an escort: it may bring one.
        """
        stopped = state.timeline.stopped
        wait = self.wait(stopped) if stopped else None
        if not (stopped and wait) or wait.is_over or not (self._alone or wait.until == "escort"):
            return
        if self._changes_for(state, stopped):
            return
        error = as_before(state.task.name, stopped)
        if isinstance(error, EscortWanted):
            error.can_borrow = lambda: bool(self._changes_for(state, stopped))
            # This lets it wait for the job's other files.
            self._options.escort_may_come(state.task.name)
        raise error

    def doubts_convictions(self, state: FileState, retry_failed: bool) -> bool:
        """Say whether a file past its loss limit tries its convicted events again."""
        stopped = state.timeline.stopped
        if state.timeline.published or not stopped or stopped["blame"] != LossLimit.blame:
            return False
        return retry_failed or self._changes_for(state, stopped) != {HoldChange.LIMIT}

    def pause(self, first: float, last: float) -> Wait:
        """Return the pause after a fault that was first and last met at these times.

        It is twice as long as the fault has lasted, so each is about three times the one before.
        """
        shortest = self._options.recovery.first_pause_seconds
        grown = min(2 * (last - first), LONGEST_PAUSE) if shortest else 0
        return Wait("time", last + max(shortest, grown))

    def wait(self, stopped: Stopped) -> Wait | None:
        """Return what a stop waits for, if there is no `news` of it."""
        hold = stopped.get("hold")
        if not hold or not hold["until"]:
            return None
        if hold["until"] == "time":
            return self.pause(hold["since"], stopped["time"])
        return Wait(hold["until"])
