"""Pick up where the last run of a file ended, and notice what has changed since."""

from pathlib import Path

from spineboard.config import OnChange
from spineboard.core import durable
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import Record, Summary
from spineboard.core.task import companion_path
from spineboard.stage.attempt import PARTS, last_sign_of_life, read_steps
from spineboard.store import summary
from spineboard.supervisor import linked, product
from spineboard.supervisor.drift import differences
from spineboard.supervisor.state import FileState


def finish_interrupted_records(state: FileState) -> None:
    """Write the records that a killed wrapper did not get to."""
    timeline, task = state.timeline, state.task
    if timeline.open_order:
        steps, _ = read_steps(task.state / PARTS / timeline.open_order["progress"])
        state.record("steps", steps=steps)
    if timeline.attempts and (last := timeline.attempts[-1])["ended"] is None:
        died = last_sign_of_life(task.state, last["number"], last["started"])
        state.record("end", failure=None, interrupted=True, killed=True, time=died)
    promised = timeline.open_publication
    if promised and _was_kept(promised, task.output):
        state.record("published", **{key: value for key, value in promised.items() if key != "t"})


def _was_kept(promised: Record, output: Path) -> bool:
    """The new product may be just like the old one, so its companions must have arrived too."""
    checksums = {output.name: promised["adler32"], **promised.get("companions", {})}
    paths = {companion_path(output, name): checksum for name, checksum in checksums.items()}
    return all(path.is_file() and durable.adler32(path) == paths[path] for path in paths)


def restore(state: FileState, made: Summary) -> None:
    """Journal a finished output that the journal does not know, since that was cleaned or lost."""
    known = [publication["fingerprint"] for publication in state.timeline.publications[-1:]]
    if made["status"] != "complete" or made["adopted"]:
        return
    *earlier, last = made["publications"]
    if known == [last["fingerprint"]]:
        return
    output, rows = state.task.output, None
    if output.is_file() and fingerprint(output) == last["fingerprint"]:
        last = last | {"adler32": last["adler32"] or durable.adler32(output)}
        found = None if state.task.links else product.read(output)
        if found and (upstream := product.upstream_summary(found, state.place.blank())):
            rows = summary.written_entries(upstream) if state.upstream else None
    places = {
        entry: at for at, entry in enumerate(made["selection"] or range(made["entries"] or 0))
    }
    state.record(
        "restored",
        summary=made | {"publications": [*earlier, last]},
        rows=rows,
        total=made["entries"],
        dropped=[places[entry] for entry in made["dropped"]],
        quarantined=[places[event["entry"]] for event in made["quarantined"]],
        adler32=last["adler32"],
        known_good=[],
    )


def _flow_rows(state: FileState) -> list[int] | None:
    """Return the row behind each entry of the input, if the stage before recorded them."""
    upstream = state.upstream
    if upstream is None or upstream["entries"] is None:
        return None
    rows = summary.written_entries(upstream)
    return rows if len(rows) == upstream["written"] else None


def _fingerprint(source: Path) -> str | None:
    return fingerprint(source) if source.is_file() else None


def _inputs(state: FileState) -> Record:
    links = state.task.links
    return {"inputs": linked.see(links.files(), str(state.stage.base))} if links else {}


def start_over(state: FileState) -> None:
    """Forget all work on the file. A standing output stays until a new one replaces it."""
    now = _fingerprint(state.task.source)
    state.record("source", fingerprint=now, rows=_flow_rows(state), moved=None, **_inputs(state))


def follow_source(state: FileState) -> None:
    """Record the input. Work on an earlier one is kept only across a fold-back."""
    timeline, source = state.timeline, state.task.source
    known, now = timeline.source.get("fingerprint"), _fingerprint(source)
    # A killed run never saw whether the input was written to as it read. A move is harmless.
    seen = state.stamp_of_inputs() or ()
    doubtful = timeline.unchecked and tuple(timeline.unchecked[:2]) != seen[:2]
    then, today = (linked.contents(r.get("inputs", {})) for r in (timeline.source, _inputs(state)))
    if timeline.source and known == now and then == today and not doubtful:
        return
    old, rows = timeline.source.get("rows"), _flow_rows(state)
    extended = state.upstream and known != now and known in summary.lineage(state.upstream)
    if (
        extended
        and old
        and rows
        and state.history.ledger.written
        and not timeline.ready.get("selection")
    ):
        entries = {row: entry for entry, row in enumerate(rows)}
        moved = [entries[row] for row in old]
        state.record("source", fingerprint=now, rows=rows, moved=moved, total=len(rows))
        return
    if state.history.ledger.written:
        state.log.info("the input has changed, so the whole file runs again")
    start_over(state)


def admit(state: FileState, ready: Record, on_change: OnChange) -> None:
    """Let a process go on with the file, unless that would mix its work with unlike work."""
    timeline, ledger = state.timeline, state.history.ledger
    reselected = bool(timeline.ready) and (
        ready["total"] != ledger.total or ready["selection"] != timeline.ready["selection"]
    )
    changes = (
        differences(state.stage, timeline.provenance[-1], ready["provenance"])
        if timeline.provenance
        else []
    )
    if reselected:
        changes.append("the selected entries changed")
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
