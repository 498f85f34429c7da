"""What can be done about a crash, and what stands in the way.

`quarantine show` and the report offer these steps. The commands refuse for the same reasons.
"""

import os

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus
from spineboard.campaign.suggest import Commands, Step, sentence
from spineboard.core.errors import InputError
from spineboard.quarantine.listing import stage_of
from spineboard.quarantine.reductions import Reduction
from spineboard.quarantine.rows import Crash, Event, FoldedBack, Row
from spineboard.stage.base import Stage
from spineboard.state.on_disk import Product
from spineboard.state.stage_status import StageStatus, Why


def can_retry(file: FileStatus, stage: StageStatus) -> bool:
    """Say whether a stage has an output to fold events into, or an intermediate to make again."""
    if stage.facts.owner:
        return False
    if stage.facts.product is not Product.ABSENT:
        return stage.has_product
    was_made = stage.summary is not None and stage.summary["status"] == "complete"
    return file.is_intermediate(stage) and was_made and file.last.facts.product is Product.OURS


def can_reduce(kind: type[Stage]) -> bool:
    """Say whether a stage can cut an event down to some of its hits."""
    return kind.reducible is not Stage.reducible


def source_problem(
    commands: Commands, file: FileStatus, stage: StageStatus, remade: bool = False
) -> list[Step]:
    """Say how the input is not the one whose entries the state counts, and what to do about it.

    The list is empty if all is well. An input that a retry has `remade` is meant to differ.
    """
    paths = stage.paths
    if gone := stage.missing_input:
        use = f"{paths.stage} reads it" if paths.follows_upstream else "it holds the events"
        problem = f"{gone} is gone, and {use}."
        is_intermediate = any(gone == earlier.paths.output for earlier in file.main_steps[:-1])
        if not is_intermediate or file.archived or not file.main_steps[0].facts.source_stamp:
            return [Step(f"{problem} Put it back")]
        # One that is made again is another input, so what came from the old one must go.
        if paths.reused:
            return [Step(f"{problem} Put it back, or take {paths.stage} out of `reuse.stages`")]
        delete = f"delete {paths.output} and " if os.path.lexists(paths.output) else ""
        text = f"{problem} If no copy is left to put back, {delete}run "
        redo = {"on_change": "redo"} if paths.follows_upstream else {}
        again = Step(f"{text}each stage's command again")
        if commands.is_campaign:
            again = Step(text, commands.snakemake(only=file.name, **redo))
        return [again, Step("That makes both anew", is_alternative=True)]
    changes = stage.has(Why.INPUT)
    if not changes or remade:
        return []
    problem = (
        f"{paths.source} has changed since {paths.output} was made from it, so its entries may be "
        "other events"
    )
    if paths.follows_upstream:
        problem = f"{paths.output} is stale: {'; '.join(change.text for change in changes)}"
    if paths.reused:
        command = commands.snakemake(only=file.name, on_change="redo")
        return [Step(f"{problem}. Put the old input back, or make it here with ", command)]
    return [Step(f"{problem}. Put the old input back, or delete the output to make it again")]


def check_source(
    commands: Commands, file: FileStatus, stage: StageStatus, remade: bool = False
) -> None:
    """Raise the `source_problem`, if there is one."""
    if problem := source_problem(commands, file, stage, remade):
        raise InputError(f"{sentence(problem)}.")


def retry_command(commands: Commands, row: Row, file: FileStatus) -> str | None:
    """Return the command that retries every event with the row's signature, if it would take it."""
    stage = stage_of(file, row)
    if type(row) is not Event or not can_retry(file, stage):
        return None
    if source_problem(commands, file, stage):
        return None
    return commands.spineboard("quarantine", "retry", "--signature", row.signature)


def next_steps(
    file_set: FileSet, commands: Commands, row: Row, file: FileStatus, reduced: Reduction | None
) -> list[Step]:
    """Return the steps that the row, its stage and its file allow, or else why there are none."""
    if isinstance(row, FoldedBack):
        return []
    if problem := source_problem(commands, file, stage_of(file, row)):
        first, *rest = problem
        return [first._replace(text=f"It cannot be run again as it is: {first.text}"), *rest]

    kind, steps = file_set.kinds.get(row.stage, Stage), []
    has_entries = not isinstance(row, Crash) or bool(row.entries)
    if has_entries and can_reduce(kind):
        text = "Find the hits that cause it"
        if reduced:
            text = "Write those hits to a bundle" if reduced["finished"] else "Go on reducing it"
        command = commands.spineboard("quarantine", "reduce", row.id, f"reduced-{row.id}")
        steps.append(Step(f"{text} (runs {kind.tool} here)", command))
    if has_entries and kind.reproduce is not Stage.reproduce:
        command = commands.spineboard("quarantine", "export", row.id, f"bug-{row.id}")
        steps.append(Step("Write a bundle that reproduces it", command))
    if retry := retry_command(commands, row, file):
        steps.append(Step("After a fix, fold back every event with this signature", retry))
    elif isinstance(row, Event) and commands.is_campaign:
        command = commands.snakemake(only=row.file, retry_failed="true")
        text = "The file is not finished. After a fix, this tries its events again"
        steps.append(Step(text, command))
    return steps
