"""The status as lines of plain text."""

from tabulate import tabulate

from spineboard.core import formatting
from spineboard.core.messages import printable
from spineboard.runs.record import Retired
from spineboard.status.campaign_state import JobRow, describe_hold, shortened
from spineboard.status.causes import Cause
from spineboard.status.cost import WASTE
from spineboard.status.counts import NOTABLE_SHARE, Losses, Origin, has_no_inputs
from spineboard.status.forecast import Caveat, Forecast, StageForecast
from spineboard.status.gather import Running, StageProgress, Status

_MOST_SHOWN = 8
_MOST_STALE = 100
_MOST_NODES = 5
_CAVEATS: dict[Caveat, str] = {
    "local": "these are hours of the machine that it ran on, and say nothing of a cluster's",
    "few_files": "this is rough, since it comes from so few files",
    "slots_unfilled": "a full node may be slower: the pilot had fewer files than a node has slots",
}


def hours(number: float) -> str:
    """Give three figures, but none beyond a third of a second."""
    places = sum(number < limit for limit in (100, 10, 1, 0.1))
    return f"{number:,.{places}f}" if number >= 0.00005 else "0"


def stage_facts(stage: StageProgress) -> str:
    facts = [f"{stage['done']:,} of {formatting.count(stage['total'], 'file')}"]
    if stage["reused"]:
        facts[0] += f" ({stage['reused']:,} reused)"
    if stage["events"]:
        facts.append(formatting.count(stage["events"], "event"))
    if rate := stage["events_per_second"]:
        facts.append(f"{rate:,.0f} a second" if rate >= 10 else f"{rate:.2g} a second")
    return ", ".join(facts)


def cost_lines(status: Status) -> list[str]:
    """Describe the node-hours, once a job has run."""
    cost = status["cost"]
    if not cost["node_hours"]:
        return []
    used = f"{hours(cost['node_hours'])} used"
    if cost["gpu_hours"]:
        used += f" ({hours(cost['gpu_hours'])} GPU-hours)"
    if (forecast := cost["forecast_node_hours"]) is None:
        used += ", and no forecast until every stage has done some work"
    elif forecast > cost["node_hours"]:
        used += f", about {hours(forecast)} in the end"
    if not cost["complete"]:
        used += "; some earlier jobs left no record"
    parts = ", ".join(f"{hours(cost['wasted'][key])} {name}" for key, name in WASTE.items())
    return [f"{'Node-hours':15}{used}", f"{'  wasted':15}{hours(cost['wasted_hours'])} ({parts})"]


def _estimate(rest: Forecast | StageForecast) -> str:
    node_hours, disk = rest["node_hours"], rest["disk_bytes"]
    known = [] if node_hours is None else [f"{hours(node_hours)} node-hours"]
    if disk is not None:
        known.append(f"{formatting.size(disk)} of disk")
    return f"about {' and '.join(known)}" if known else "not measured yet"


def forecast_rows(status: Status) -> list[tuple[str, str]]:
    """Describe the work that is left, with a label for each row, once any has been measured."""
    rest = status["forecast"]
    if not rest or all(stage["node_hours"] is None for stage in rest["stages"].values()):
        return []
    total = _estimate(rest)
    if rest["replaced_bytes"] and rest["disk_bytes"] is not None:
        total += f", in place of {formatting.size(rest['replaced_bytes'])}"
    rows = [("The rest", total)]
    for name, stage in rest["stages"].items():
        rows.append(
            (f"  {name}", f"{formatting.count(stage['files'], 'file')}, {_estimate(stage)}")
        )
    return rows + [("  note", _CAVEATS[caveat]) for caveat in rest["caveats"]]


def forecast_lines(status: Status) -> list[str]:
    return [f"{label:14} {text}" for label, text in forecast_rows(status)]


def _count_lines(status: Status) -> list[str]:
    files, of_which, events = status["files"], status["of_which"], status["events"]
    whole = {
        "stale": of_which["stale"],
        "no longer among the inputs": of_which["archived"],
        "kept from other settings": of_which["kept"],
        "unchecked": of_which["unchecked"],
        "accepted on your word": of_which["accepted"],
        "more excluded": status["excluded"],
    }
    notes = {
        "complete": {"empty": of_which["empty"], "adopted": of_which["adopted"]},
        "failed": {"missing input": of_which["missing_input"]},
    }
    none = "(no file matches `inputs`) " if has_no_inputs(status) else ""
    rows = [("Files", status["total"], none + _aside(whole))]
    rows += [(f"  {s.replace('_', ' ')}", n, _aside(notes.get(s, {}))) for s, n in files.items()]
    written, dropped, lost = events["written"], events["dropped"], events["quarantined"]
    rows += [
        ("Events", written + dropped + lost, ""),
        ("  written", written, _aside({"more in unfinished files": events["checkpointed"]})),
        ("  dropped", dropped, "(on purpose, by the tool)" if dropped else ""),
        ("  quarantined", lost, "(see `spineboard quarantine list`)" if lost else ""),
    ]
    if status["inherited"]:
        rows.append(("Lost before", status["inherited"], "(see `spineboard quarantine veto`)"))
    return tabulate(rows, tablefmt="plain", intfmt=",", preserve_whitespace=True).splitlines()


def describe_job(job: JobRow) -> str:
    name = f"job {job['id']}" if job["id"] else "a local job"
    since = f" for {formatting.duration(job['seconds'])}" if job["seconds"] else ""
    return (
        f"{name}: {job['stage']}, {formatting.count(job['nodes'], 'node')}, {job['state']}{since}"
    )


def file_facts(file: Running) -> str:
    """Say how far a running file is, and where."""
    progress = f"{file['done']:,} of {file['entries']:,}" if file["entries"] else "starting"
    where = file["node"] + (f" GPU {file['gpu']}" if file["gpu"] else "")
    return f"{progress} on {where}{', recovering from a crash' if file['recovering'] else ''}"


def _section(title: str, lines: list[str]) -> list[str]:
    if len(lines) > _MOST_SHOWN:
        lines = [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN:,} more"]
    return ["", title, *(f"  {line}" for line in lines)] if lines else []


def describe_retired(retired: Retired) -> str:
    return f"GPU {retired['gpu']} of {retired['node']}" if retired["gpu"] else retired["node"]


def cause_line(group: Cause) -> str:
    """Describe a group in one line."""
    return f"{describe_cause(group)[0]}: {group['headline']}"


def describe_cause(group: Cause) -> list[str]:
    """Return a few lines about one group."""
    verb = "failed" if group["state"] == "failed" else "interrupted"
    nodes = sorted(group["nodes"].items(), key=lambda item: -item[1])
    rows = {
        "why": group["headline"],
        "file": formatting.some(group["files"], 1),
        "nodes": formatting.some([f"{node} ({count})" for node, count in nodes], _MOST_NODES),
        "log": group["log"],
        "held": describe_hold(group),
        "next": group["next"],
    }
    title = (
        f"{formatting.count(group['count'], 'file')} {verb} at {group['stage']}: {group['cause']}"
    )
    return [title, *(f"  {name + ':':7}{text}" for name, text in rows.items() if text)]


def describe_losses(losses: Losses) -> list[str]:
    """Return a line each on the losses, on their commonest bug, and on what to do."""
    lost, events = losses["lost"], losses["events"]
    return [
        f"More than {NOTABLE_SHARE:.0%} of the events are lost: {lost:,} of {events:,} "
        f"({lost / events:.1%}).",
        f"  bug:   {losses['signature']} took {formatting.count(losses['count'], 'event')} "
        f"at {losses['stage']}: {losses['headline']}",
        f"  next:  `{losses['command']}`",
    ]


def _trouble_lines(status: Status) -> list[str]:
    """Describe whatever may need a person."""
    lines = []
    because = status["stopped_because"] or ""
    if status["state"] == "stopped" and shortened(because) != because.rstrip("."):
        lines += ["", "In full:", *(f"  {line}" for line in because.split("\n"))]
    for stage, kinds in status["provenance"].items():
        if len(kinds) > 1:
            lines += ["", f"The {stage} stage's outputs were made in {len(kinds)} ways:"]
            lines += [_describe_origin(kind) for kind in kinds[:_MOST_SHOWN]]
    # After a pilot, they are just the rest of the work.
    if (rows := status["stale"]) and status["state"] != "pilot":
        lines += ["", f"{formatting.count(status['of_which']['stale'], 'file')} stale:"]
        lines += [f"  {row['file']} [{row['stage']}]: {row['why']}" for row in rows[:_MOST_STALE]]
        if len(rows) > _MOST_STALE:
            lines += ["  ... `spineboard status --format json` names them all."]
        lines += [f"  next:  {status['stale_next']}"]
    if status["losses"]:
        lines += ["", *describe_losses(status["losses"])]
    for brake in status["brakes"]:
        lines += ["", f"No file is started at {brake['stage']}: {brake['why']}."]
        lines += [f"  held:  {describe_hold(brake)}"]
    for cause in status["causes"][:_MOST_SHOWN]:
        lines += ["", *describe_cause(cause)]
    if (more := len(status["causes"]) - _MOST_SHOWN) > 0:
        lines += [
            "",
            f"{formatting.count(more, 'more cause')}: see `spineboard status --format json`.",
        ]
    retired = list(map(describe_retired, status["retired"]))
    lines += _section("Retired for the run that found them bad", retired)
    for warning in status["warnings"]:
        lines += ["", f"Note: {warning}."]
    return lines


def render(status: Status) -> str:
    lines = [status["headline"], ""]
    lines += [f"{name:14} {stage_facts(stage)}" for name, stage in status["stages"].items()]
    lines += [*cost_lines(status), *forecast_lines(status), "", *_count_lines(status)]
    lines += _section("Jobs", list(map(describe_job, status["jobs"])))
    running = [f"{f['file']} [{f['stage']}]: {file_facts(f)}" for f in status["running"]]
    lines += _section("Running files", running)
    return "\n".join(map(printable, lines + _trouble_lines(status)))


def _aside(counts: dict[str, int]) -> str:
    text = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    return text and f"({text})"


def _describe_origin(kind: Origin) -> str:
    provenance = kind["provenance"]
    facts = [f"{name} {version}" for name, version in provenance["versions"].items()]
    facts += [f"config {provenance['config_hash'][:8]}"]
    facts += [f"weights {digest[:8]}" for digest in provenance["weights"].values()]
    if kind["kept"]:
        facts.append(f"kept though {kind['kept']}")
    files = formatting.count(kind["files"], "file")
    return f"  {files}, such as {kind['example']}: {', '.join(facts)}"
