"""The tool's shell sends us its secrets once its set-up is over, since only it knows them.

Every runtime passes output on, so they come as a message inside the output: `START`, then
`NAME=value` and a null byte for each, then one more null byte. No variable can hold that byte.
`Process.read` takes the message out, so that nothing else ever sees it.
"""

import os
import re

from spineboard.config.tools import SECRET_NAMES, Tool

START = b"\0spineboard-secrets\0"
MOST_FILE_BYTES = 1 << 20
# A descriptor that no script is likely to open. Bash would choose 10, which some use for a lock.
_COPY = 187
# `no_effect` also names files, whose patterns need not be valid in a shell.
_OF_VARIABLES = re.compile(r"(?:[\w*?]|\[!?[\w-]+\])+", re.ASCII)

# The set-up may have redirected the output, or left any option on. So the message goes to a copy
# of the first error stream, from a subshell that uses only bash's own commands.
_DEFINITION = r"""exec {copy}>&2
spineboard_send() (
    set +aeux; IFS=$'\n'; _items=()
    for _name in $(compgen -v); do
        [[ ${{_name^^}} == @({secret}) || $_name == @({no_effect}) ]] || continue
        _items+=("$_name=${{!_name}}")
        if [[ ${{_name^^}} == *_TOKEN_FILE && -f ${{!_name}} ]]; then
            _text=; IFS= read -r -d '' -n {most} _text <"${{!_name}}"
            _items+=("$_name=$_text")
        fi
    done
    printf '%s\0' '' spineboard-secrets "${{_items[@]}}" '' >&{copy}
)"""
_SEND = "{ spineboard_send || :; } 2>/dev/null"

# The shell lines that go after the set-up.
AFTER_SETUP = (_SEND, "trap - EXIT", f"exec {_COPY}>&-")


def before_setup(tool: Tool) -> list[str]:
    """Return the shell lines that go before the set-up. One that ends the shell still sends it."""
    no_effect = filter(_OF_VARIABLES.fullmatch, map(str.strip, tool.no_effect))
    definition = _DEFINITION.format(
        secret="|".join(SECRET_NAMES),
        no_effect="|".join(no_effect),
        most=MOST_FILE_BYTES,
        copy=_COPY,
    )
    return [definition, f"trap '{_SEND}' EXIT"]


class MessageFilter:
    """Takes the message out of a process's output, which may be cut anywhere."""

    def __init__(self, expects_message: bool = True) -> None:
        # Names and values, or None until the message has come. A file's name and its content
        # both go by the variable that names it.
        self.variables: list[tuple[str, str]] | None = None if expects_message else []
        self._held = b""

    def take(self, data: bytes) -> bytes:
        """Return the output, less the message and whatever may turn out to be its start."""
        if self.variables is not None:
            return data
        before, start, rest = (self._held + data).partition(START)
        if not start:
            size = max(n for n in range(len(START)) if before.endswith(START[:n]))
            self._held = START[:size]
            return before[: len(before) - size]
        # The last byte of `START` is the first of the pair, if there is no variable.
        message, end, after = (b"\0" + rest).partition(b"\0\0")
        if not end:
            self._held = start + rest
            return before
        items = [os.fsdecode(item).partition("=") for item in message.split(b"\0")[1:]]
        self.variables, self._held = [(name, value) for name, _, value in items], b""
        return before + after
