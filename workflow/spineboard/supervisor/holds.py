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
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from spineboard import __version__
from spineboard.core import formatting
from spineboard.core.errors import FileError, Interrupted, LossLimit, NodeFault, SpineboardError
from spineboard.core.fingerprint import Stamp, sample, stamp, token
from spineboard.core.host import node_name
from spineboard.core.records import UNKNOWN_PROVENANCE, Hold, Stopped, Until
from spineboard.core.task import StagePaths, within
from spineboard.stage.base import Stage
from spineboard.stage.named_files import NamedFiles
from spineboard.stage.script_text import is_script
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


class HoldPolicy:
    """The rules for holding a stage's files: it records each stop's circumstances, to compare.

    It looks at the settings once, so make a new one after they may have changed.
    """

    def __init__(self, stage: Stage, options: Options) -> None:
        self._stage, self._options = stage, options
        # Such a command runs its tool here, and in the caller's environment.
        self._alone = options.alone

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
        store = EscortStore(self._stage, UNKNOWN_PROVENANCE, any_settings=True)
        escorts = store.escorts_for(Path(source), search=False)
        return [within(escort["source"], str(self._stage.base)) for escort in escorts]

    def _node_and_gpu(self) -> str:
        return f"{node_name()} {self._stage.gpu or os.environ.get('CUDA_VISIBLE_DEVICES', '')}"

    def record(self, state: FileState, error: SpineboardError, began: float) -> Hold:
        """Return the circumstances of a failure, in a run of the file that `began` then."""
        task, until, earlier = state.task, _until(error), _last_failure(state)
        before = earlier.get("hold") if earlier else None

        def as_stored(path: Path, last_time: str | None) -> str:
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
            named={key: as_stored(path, known.get(key)) for key, path in self._named.items()},
            read={name: as_stored(base / name, known.get(name)) for name in read},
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

    def _is_limit_raised(self, hold: Hold, raised_limit: tuple[int, float]) -> bool:
        events, fraction = self._limit(raised_limit)
        return events > hold["limit"][0] or fraction > hold["limit"][1]

    def _other_files_or_node(self, stopped: Stopped, paths: StagePaths, now: Stamp | None) -> bool:
        """`now` is the stamp of the file's inputs."""
        hold = stopped["hold"]
        then = [tuple(stopped.get("source_stamp") or ()), tuple(hold["output_stamp"] or ())]
        if then != [now or (), stamp_of_outputs(paths) or ()]:
            return True
        if hold["until"] == "escort" and set(self._lenders(paths.source)) - set(hold["lenders"]):
            return True
        blames_node = self._alone and stopped["blame"] == NodeFault.blame
        return blames_node and hold["place"] != self._node_and_gpu()

    def has_changed(
        self,
        stopped: Stopped,
        paths: StagePaths,
        source_stamp: Stamp | None,
        raised_limit: tuple[int, float],
        settings_known: bool = True,
    ) -> bool:
        """Say whether another try may end otherwise. Earlier releases recorded no circumstances."""
        hold = stopped.get("hold")
        if not hold or self._other_files_or_node(stopped, paths, source_stamp):
            return True
        return settings_known and (
            self._other_settings(hold) or self._is_limit_raised(hold, raised_limit)
        )

    def _has_changed_for(self, state: FileState, stopped: Stopped) -> bool:
        inputs = state.stamp_of_inputs()
        return self.has_changed(stopped, state.paths, inputs, state.task.raised_limit)

    def refuse_if_held(self, state: FileState) -> None:
        """Raise the file's last error again, if nothing has changed since.

        A planner keeps held files from a job, but for those that lack an escort: it may bring one.
        """
        stopped = state.timeline.stopped
        wait = self.wait(stopped) if stopped else None
        if not (stopped and wait) or wait.is_over or not (self._alone or wait.until == "escort"):
            return
        if self._has_changed_for(state, stopped):
            return
        error = as_before(state.task.name, stopped)
        if isinstance(error, EscortWanted):
            error.can_borrow = lambda: self._has_changed_for(state, stopped)
            # This lets it wait for the job's other files.
            self._options.escort_may_come(state.task.name)
        raise error

    def doubts_convictions(self, state: FileState) -> bool:
        """Say whether a file past its loss limit tries its convicted events again.

        It does, unless all that has changed is that the user has raised the limit.
        """
        stopped = state.timeline.stopped
        if state.timeline.published or not stopped or stopped["blame"] != LossLimit.blame:
            return False
        hold = stopped.get("hold")
        if self._options.retry_failed or not hold or self._other_settings(hold):
            return True
        if self._other_files_or_node(stopped, state.paths, state.stamp_of_inputs()):
            return True
        return not self._is_limit_raised(hold, state.task.raised_limit)

    def pause(self, first: float, last: float) -> Wait:
        """Return the pause after a fault that was first and last met at these times.

        It is twice as long as the fault has lasted, so each is about three times the one before.
        """
        shortest = self._options.recovery.first_pause_seconds
        grown = min(2 * (last - first), LONGEST_PAUSE) if shortest else 0
        return Wait("time", last + max(shortest, grown))

    def wait(self, stopped: Stopped) -> Wait | None:
        """Return what a stop waits for, unless something `has_changed`."""
        hold = stopped.get("hold")
        if not hold or not hold["until"]:
            return None
        if hold["until"] == "time":
            return self.pause(hold["since"], stopped["time"])
        return Wait(hold["until"])
