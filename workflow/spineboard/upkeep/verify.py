"""Check that every event is accounted for, once, against the files themselves."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import status
from spineboard.campaign.layout import Campaign
from spineboard.core import words
from spineboard.core.errors import FileError
from spineboard.core.records import Summary
from spineboard.store import summary
from spineboard.upkeep import verify_stage


@dataclass
class Verdict:
    """One file's result. It is sound if it has no problems and is not unfinished."""

    name: str
    problems: list[str] = field(default_factory=list)
    unfinished: str | None = None
    # What there was no longer anything to check against.
    caveats: list[str] = field(default_factory=list)
    written: int = 0
    dropped: int = 0
    quarantined: int = 0


def _check_chain(verdict: Verdict, chain: list[Summary], first_source: Path) -> None:
    """Follow the triggers from the first input through each stage's output."""
    triggers = verify_stage.triggers_of(first_source)
    if not first_source.is_file():
        verdict.caveats.append("its input is gone, so it was checked only against its own records")
    upstream = None
    for result in chain:
        problems = list(verify_stage.check_sums(result, upstream))
        if not problems and Path(result["source"]) == first_source:
            problems += verify_stage.check_input(result)
        elif not problems and upstream is None:
            # Adoption found no LArCV file, so nothing says which rows were dropped on purpose.
            problems += verify_stage.check_order(Path(result["output"]), triggers)
            verdict.caveats.append(
                "it has no record of its conversion, so dropped rows are unknown"
            )
            triggers = None
        if problems:
            verdict.problems += [f"{result['stage']}: {problem}" for problem in problems]
            return
        if result["entries"] is None:
            triggers = None
        elif triggers is not None:
            triggers = [triggers[entry] for entry in summary.written_entries(result)]
        # An intermediate may have been cleaned away.
        if result is chain[-1] or Path(result["output"]).is_file():
            found = verify_stage.check_output(result, triggers, upstream)
            verdict.problems += [f"{result['stage']}: {problem}" for problem in found]
        upstream = result


def _judge(name: str, chain: list[Summary], first_source: Path) -> Verdict:
    verdict = Verdict(name, written=chain[-1]["written"])
    verdict.dropped = sum(len(result["dropped"]) for result in chain)
    verdict.quarantined = sum(len(result["quarantined"]) for result in chain)
    try:
        _check_chain(verdict, chain, first_source)
    except (FileError, OSError) as error:
        verdict.problems.append(str(error))
    return verdict


def campaign_verdicts(campaign: Campaign) -> Iterator[Verdict]:
    """Check each of a campaign's files."""
    for file in campaign.files():
        found = status.standing(campaign, file)
        last = found.summaries.get(campaign.stages[-1])
        output = found.tasks[campaign.stages[-1]].output
        if found.finished:
            # The campaign's folder may have moved since the summaries were written.
            chain = [
                result | {"source": str(task.source), "output": str(task.output)}
                for stage, task in found.tasks.items()
                if (result := found.summaries.get(stage)) and result["status"] == "complete"
            ]
            yield _judge(file.name, chain, file.source)
        elif last and last["status"] == "complete" and not output.is_file():
            yield Verdict(file.name, [f"{output} is missing. The next run makes it again."])
        elif found.note == "unchecked":
            yield Verdict(file.name, unfinished="its output has no record yet; a run adopts it")
        else:
            state = "missing its input" if found.note else found.state
            yield Verdict(file.name, unfinished=f"{state} at {found.stage}")


def state_verdicts(root: Path) -> Iterator[Verdict]:
    """Check each file under a state folder, chaining a stage to the one that made its input."""
    results = [result for _, result in summary.find(root)]
    complete = [result for result in results if result["status"] == "complete"]
    makers = {result["output"]: result for result in complete if result["stage"] == "convert"}
    consumed = {result["source"] for result in complete}
    for result in results:
        if result["status"] != "complete":
            yield Verdict(result["name"], unfinished=f"{result['status']} at {result['stage']}")
        elif result["output"] not in makers or result["output"] not in consumed:
            chain = [*filter(None, [makers.get(result["source"])]), result]
            yield _judge(result["name"], chain, Path(chain[0]["source"]))


def verify_state(root: Path) -> list[str]:
    """Return what is wrong or unfinished under a state folder. An empty list means all is well."""
    verdicts = list(state_verdicts(root))
    if not verdicts:
        return [f"{root} holds no file's state"]
    return [line for verdict in verdicts for line in describe(verdict)]


def describe(verdict: Verdict) -> list[str]:
    """Return a line for each thing wrong with a file."""
    unfinished = [f"not finished ({verdict.unfinished})"] * bool(verdict.unfinished)
    return [f"{verdict.name}: {text}" for text in verdict.problems + unfinished]


def conclude(verdicts: list[Verdict]) -> str:
    """Return the closing lines: the sum over the sound files, and how many others there are."""
    sound = [verdict for verdict in verdicts if not describe(verdict)]
    written = sum(verdict.written for verdict in sound)
    dropped = sum(verdict.dropped for verdict in sound)
    lost = sum(verdict.quarantined for verdict in sound)
    lines = [
        f"Verified {len(sound):,} of {words.count(len(verdicts), 'file')}: "
        f"{words.count(written + dropped + lost, 'event')} = {written:,} written "
        f"+ {dropped:,} dropped + {lost:,} quarantined."
    ]
    for caveat in sorted({caveat for verdict in sound for caveat in verdict.caveats}):
        names = [verdict.name for verdict in sound if caveat in verdict.caveats]
        lines.append(f"Checked in part: {words.count(len(names), 'file')}. {names[0]}: {caveat}.")
    if unfinished := sum(bool(verdict.unfinished) for verdict in verdicts):
        lines.append(f"Not finished: {words.count(unfinished, 'file')}.")
    if wrong := sum(bool(verdict.problems) for verdict in verdicts):
        lines.append(
            f"Wrong: {words.count(wrong, 'file')}. Delete a wrong output to have it made again."
        )
    return "\n".join(lines)
