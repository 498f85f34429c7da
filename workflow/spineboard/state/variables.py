"""What is recorded of the variables that a stage is given: enough to see a change, and no value."""

import functools
import hashlib

from spineboard.config import Tool

# In place of the digest of a variable that has no effect.
IDLE = ""
# A value may be a short secret that nobody has named as one, so guessing it must be slow.
_ROUNDS = 20_000


@functools.lru_cache(maxsize=1024)
def _digest(name: str, value: str) -> str:
    text = value.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", text, name.encode(), _ROUNDS).hex()[:12]


def digests(tool: Tool, base: str) -> dict[str, str]:
    """Return a digest of each variable of `env`, and of the container's `prelude` and `options`."""
    values = {f"env.{name}": value for name, value in tool.env.items()}
    for key, lines in ("prelude", tool.container.prelude), ("options", tool.container.options):
        if text := tool.without_idle_variables("\n".join(lines)):
            values[f"container.{key}"] = text
    result = {}
    for name, value in values.items():
        # The campaign may move, and its config may or may not be edited to say so.
        forms = dict.fromkeys([value, value.replace(base, "{base}")])
        result[name] = " ".join(_digest(name, form) for form in forms)
    return result | {f"env.{name}": IDLE for name in tool.env if tool.has_no_effect(name)}


def changes(then: dict[str, str], now: dict[str, str], tool: Tool) -> list[str]:
    """Return the names of those that differ, and have an effect."""
    changed = []
    for name in sorted(then.keys() | now.keys()):
        is_variable = name.startswith("env.")
        if then.get(name) == IDLE or (is_variable and tool.has_no_effect(name[len("env.") :])):
            continue
        # Each has one digest or two, and it is enough that one of them agrees.
        if set(then.get(name, "").split()).isdisjoint(now.get(name, "").split()):
            changed.append(name)
    return changed
