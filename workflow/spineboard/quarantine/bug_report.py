"""A bundle's `report.md`: text to paste into a bug report."""

import re
from collections.abc import Iterable, Sequence

from spineboard.core.messages import printable
from spineboard.quarantine import script, views
from spineboard.quarantine.listing import Row
from spineboard.stage.base import Stage
from spineboard.stage.reproducer import Recipe


def fenced(lines: Iterable[str]) -> str:
    """Return a block of code. Log text may hold backticks of its own."""
    text = "\n".join(map(printable, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def text(
    stage: Stage, row: Row, recipe: Recipe, verdict: str, what: str, lead: Sequence[str]
) -> str:
    """`what` is what the tool fails on, and `lead` the paragraphs that come first."""
    container = stage.settings.container
    variables = ", ".join(f"`{name}`" for name in stage.settings.env)
    files = [f"{name}: {meaning}" for name, meaning in recipe.contents.items()]
    files += [f"{name}: left out for its size; it was {at}" for name, at in recipe.borrowed.items()]
    paragraphs = [
        f"# {recipe.tool} fails on {what} ({row['kind']}, signature {row['signature']})",
        *lead,
        fenced(views.details(row, brief=True).split("\n")),
        "## To reproduce",
        f"Run `./{script.NAME}` in this folder. It needs only {recipe.tool}, fails while the bug "
        f"lives, and passes once it is fixed. `{recipe.variable}='COMMAND' ./{script.NAME}` tries "
        "another version.",
        f"It ran under {container.runtime}, in `{container.image}`. Start the script there."
        if container.runtime != "none"
        else "",
        f"It ran with {variables} set. The values may be secret, so they are left out."
        if variables
        else "",
        "Shell lines ran before it, which are left out too: they are the config's `prelude`."
        if container.prelude
        else "",
        "When the bundle was made:",
        fenced([verdict, *recipe.notes]),
        "## Files",
        fenced(files),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
