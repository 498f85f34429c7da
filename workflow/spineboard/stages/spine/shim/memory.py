"""See whether an `ana` script or a post-processor remembers anything from one event to the next."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import inspect
import logging
import os
import pickle
import types
from typing import Any, Iterator

from . import uses

# SPINE's base class sets these for every event.
_PER_EVENT = ("writers", "base_dict")
_NOTHING = repr(None)


def _is_fixed(value: Any) -> bool:
    """Code, and SPINE's geometry and the like, fill caches as they are used and gather nothing."""
    home = type(value).__module__
    is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    if is_code or home.startswith("numba.") or isinstance(value, logging.Logger):
        return True
    is_writer = hasattr(type(value), "append")
    return home.startswith("spine.") and not home.startswith("spine.ana.") and not is_writer


def _content(value: Any, seen: set[int]) -> Any:
    """Return something that compares equal for as long as the value is unchanged."""
    if value is None or isinstance(value, (str, bytes, int, float)):
        return repr(value)
    if _is_fixed(value) or id(value) in seen:
        return id(value)
    seen = seen | {id(value)}
    if isinstance(value, dict):
        return [(_content(key, seen), _content(item, seen)) for key, item in value.items()]
    if isinstance(value, (list, tuple, set, frozenset, collections.deque)):
        return [_content(item, seen) for item in value]
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:
        return _content(getattr(value, "__dict__", id(value)), seen)


def _attributes(step: Any) -> dict[str, Any]:
    scopes = [*map(vars, reversed(type(step).__mro__)), vars(step)]
    return {f"self.{name}": value for scope in scopes for name, value in scope.items()}


def _contents(values: dict[str, Any], step: Any) -> dict[str, Any]:
    own_names = {path: path.rpartition(".")[2] for path in values}
    return {
        path: _content(values[path], {id(step)})
        for path, name in own_names.items()
        if not name.startswith("__") and name not in _PER_EVENT
    }


def own(step: Any) -> dict[str, Any]:
    """Return the content of a step's attributes, of its classes' and of its module's variables."""
    module = getattr(inspect.unwrap(type(step).process), "__globals__", {})
    return _contents({**module, **_attributes(step)}, step)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _used_by(function: types.FunctionType) -> dict[str, Any]:
    """Return a function's closure, defaults and attributes, and the variables that it names."""
    lead, code = f"{function.__module__}.{function.__qualname__}", function.__code__
    used = {f"{lead}.{name}": value for name, value in vars(function).items()}
    used[f"{lead}.defaults"] = function.__defaults__, function.__kwdefaults__
    for at, cell in enumerate(function.__closure__ or ()):
        # A cell may be empty.
        with contextlib.suppress(ValueError):
            used[f"{lead}.{code.co_freevars[at]}"] = cell.cell_contents
    names = set(_names_in(code))
    scopes = [function.__globals__]
    for scope in scopes:
        for name in names & scope.keys():
            value = used[f"{scope.get('__name__')}.{name}"] = scope[name]
            is_module = isinstance(value, types.ModuleType) and _is_the_users(vars(value))
            if is_module and all(vars(value) is not known for known in scopes):
                scopes.append(vars(value))
    return used


def _is_the_users(scope: dict[str, Any]) -> bool:
    path = scope.get("__file__")
    return isinstance(path, str) and not os.path.realpath(path).startswith(uses.installed_folders())


def reachable(step: Any) -> dict[str, Any]:
    """Return the content of a step's attributes, and of all that the user's code in it names."""
    values, home = _attributes(step), type(step).__module__
    waiting, seen = list(values.values()), set()
    while waiting:
        value = waiting.pop()
        value = getattr(value, "__func__", value) if inspect.ismethod(value) else value
        value = value.__func__ if isinstance(value, (staticmethod, classmethod)) else value
        if id(value) in seen:
            continue
        seen.add(id(value))
        used: dict[str, Any] = {}
        if isinstance(value, types.FunctionType):
            if value.__module__ == home or _is_the_users(value.__globals__):
                used = _used_by(value)
        else:
            kind = value if isinstance(value, type) else type(value)
            module = inspect.getmodule(kind)
            if module and kind is not type(step) and _is_the_users(vars(module)):
                used = {f"{kind.__qualname__}.{name}": item for name, item in vars(kind).items()}
        values.update(used)
        waiting += used.values()
    return _contents(values, step)


def first_change(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    """Name something whose content differs."""
    changed = [name for name in {*before, *now} if before.get(name) != now.get(name)]
    return min(changed, default=None)


class Watch:
    """What some steps of the chain could reach before their first event."""

    def __init__(self, steps: dict[str, Any]) -> None:
        self._steps = steps
        self._before = {label: reachable(step) for label, step in steps.items()}

    def change(self, allow_loading: bool) -> str | None:
        """Say in words what has changed.

        With `allow_loading`, what had no value may get one, as a table that is read on first use.
        """
        for label, step in self._steps.items():
            before, now = self._before[label], reachable(step)
            if allow_loading:
                unset = [name for name in now if before.get(name, _NOTHING) == _NOTHING]
                before.update({name: now[name] for name in unset})
            if name := first_change(before, now):
                return f"`{label}` carries `{name}` from event to event"
        return None
