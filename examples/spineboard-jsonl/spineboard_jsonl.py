"""An example stage. It tidies JSON lines, and one that does not parse is a bad event."""

from pydantic import Field

from spineboard.config import CommandBlock
from spineboard.stages.command.stage import CommandStage


class Settings(CommandBlock):
    """A user gives `type: jsonl`, the input `events` and an `output`."""

    python: str = Field(default="python3", description="The interpreter to use.")
    command: str = (
        "awk -v first={first} -v count={count} 'NR > first && NR <= first + count' {events}"
        " | {python} -m json.tool --json-lines --compact --sort-keys >{output}"
    )
    entries: str = "awk 'END { print NR }' {events}"
    join: str = "cat {parts} >{output}"


class JsonLines(CommandStage):
    schema = Settings
