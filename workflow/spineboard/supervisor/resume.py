"""Pick up where the last run of a file ended, and notice what has changed since."""

from spineboard.config import OnChange
from spineboard.core import durable
from spineboard.core.errors import FileError, SetupError
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import Provenance, Record, Summary
from spineboard.core.task import Task
from spineboard.stage.attempt import PARTS, read_steps
from spineboard.store import summary
from spineboard.supervisor.state import FileState


def finish_interrupted_records(state: FileState) -> None:
    """Write the records that a killed wrapper did not get to."""
    timeline, task = state.timeline, state.task
    if timeline.open_order:
        steps, _ = read_steps(task.state / PARTS / timeline.open_order["progress"])
        state.record("steps", steps=steps)
    if timeline.attempts and timeline.attempts[-1]["ended"] is None:
        state.record("end", failure=None, interrupted=True)
    promised = timeline.open_publication
    if promised and task.output.is_file() and durable.adler32(task.output) == promised["adler32"]:
        state.record("published", **{k: v for k, v in promised.items() if k not in ("t", "time")})


def maker_of_source(task: Task) -> Summary | None:
    """Return the summary of the stage that made the input, if it made this very file."""
    upstream = summary.read(task.upstream) if task.upstream else None
    if upstream is None or upstream["status"] != "complete" or not task.source.is_file():
        return None
    made = [publication["fingerprint"] for publication in upstream["publications"][-1:]]
    return upstream if made in ([], [fingerprint(task.source)]) else None


def flow_rows(task: Task) -> list[int] | None:
    """Return the flow row of each entry of the input, if the convert stage recorded them."""
    upstream = maker_of_source(task)
    if upstream is None or upstream["entries"] is None:
        return None
    rows = summary.written_entries(upstream)
    return rows if len(rows) == upstream["written"] else None


def _moved(state: FileState, rows: list[int] | None) -> list[int] | None:
    """Return each entry's new number, if the input changed only by a fold-back."""
    source, upstream = state.timeline.source, maker_of_source(state.task)
    if not (upstream and rows and source.get("rows") and state.history.ledger.written):
        return None
    earlier = [publication["fingerprint"] for publication in upstream["publications"][:-1]]
    if source["fingerprint"] not in earlier or state.timeline.ready.get("selection"):
        return None
    entries = {row: entry for entry, row in enumerate(rows)}
    return [entries[row] for row in source["rows"]] if set(source["rows"]) <= set(rows) else None


def start_over(state: FileState) -> None:
    """Forget all work on the file. A standing output stays until a new one replaces it."""
    task = state.task
    now = fingerprint(task.source) if task.source.is_file() else None
    state.record("source", fingerprint=now, rows=flow_rows(task), moved=None)


def stands(task: Task, before: Summary, request: str | None, on_change: OnChange) -> bool:
    """Say whether a finished output is still what is asked for, or raise if the user must say."""
    if before["publications"] and task.output.stat().st_size != before["publications"][-1]["size"]:
        raise FileError(
            f"{task.output} has changed since it was published. Delete it to have it made again."
        )
    changes = []
    # An intermediate may have been cleaned away.
    if task.source.is_file() and before["source_fingerprint"] not in (
        None,
        fingerprint(task.source),
    ):
        changes.append("its input")
    if request and before["request"] not in (None, request):
        changes.append("the config or command")
    if changes and on_change == "stop":
        raise SetupError(
            f"{task.output} is finished, but {' and '.join(changes)} changed since. "
            "Pass `--on-change keep` to leave it, or `--on-change redo` to make it again."
        )
    return not changes or on_change != "redo"


def follow_source(state: FileState) -> None:
    """Record the input. Work on an earlier one is kept only across a fold-back."""
    known = state.timeline.source.get("fingerprint")
    if known != fingerprint(state.task.source) and not follow_fold_back(state):
        if state.history.ledger.written:
            state.log.info("the input has changed, so the work done on the old one is not used")
        start_over(state)


def follow_fold_back(state: FileState) -> bool:
    """Renumber the file's events if rows were folded back into its input, and say so."""
    task = state.task
    if not task.upstream or not task.source.is_file() or not state.timeline.source:
        return False
    now, rows = fingerprint(task.source), flow_rows(task)
    if (
        now == state.timeline.source["fingerprint"]
        or not rows
        or not (moved := _moved(state, rows))
    ):
        return False
    state.record("source", fingerprint=now, rows=rows, moved=moved, total=len(rows))
    return True


def differences(old: Provenance, new: Provenance) -> list[str]:
    """Say in words how two provenances differ. Weights may move without being a change."""
    changes = [
        f"{name} {old['versions'].get(name)} became {new['versions'].get(name)}"
        for name in sorted(old["versions"].keys() | new["versions"].keys())
        if old["versions"].get(name) != new["versions"].get(name)
    ]
    if old["config_hash"] != new["config_hash"]:
        changes.append("the resolved config changed")
    if sorted(old["weights"].values()) != sorted(new["weights"].values()):
        changes.append("the weights changed")
    return changes


def admit(state: FileState, ready: Record, on_change: OnChange) -> None:
    """Let a process go on with the file, unless that would mix its work with unlike work."""
    timeline, ledger = state.timeline, state.history.ledger
    reselected = bool(timeline.ready) and (
        ready["total"] != ledger.total or ready["selection"] != timeline.ready["selection"]
    )
    changes = (
        differences(timeline.provenance[-1], ready["provenance"]) if timeline.provenance else []
    )
    changes += ["the selected entries changed"] * reselected
    if changes and ledger.written:
        what = "; ".join(changes)
        if on_change == "stop" or (reselected and timeline.published):
            raise SetupError(
                f"{state.task.name} is partly done, but {what}. Undo that, or choose with "
                "`on_change` in the config or `--on-change`: `keep` leaves finished files and "
                "starts this one again, and `mix` keeps its finished events too."
            )
        if on_change == "mix" and not reselected:
            state.log.info(f"{what}; the output will record both")
            changes = []
        else:
            state.log.info(f"{what}, so the file starts again")
    if changes:
        start_over(state)
    state.record("ready", **{key: value for key, value in ready.items() if key != "t"})
