"""Counts, times and lists as messages show them."""

import time
from collections.abc import Iterable, Sequence

from spineboard.core.records import Loading
from spineboard.core.vocabulary import ranges


def count(number: int, noun: str) -> str:
    """Return `1 event` or `2 events`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def share(part: float, whole: float) -> str:
    """Return a percentage that shows 0% only for none, and 100% only for all."""
    percent = 100 * part / whole if whole else 0
    if 0 < percent < 0.001:
        return "under 0.001%"
    return f"{percent:.2g}%" if percent < 10 else f"{int(100 * part // whole)}%"


def spans(numbers: Iterable[int], most: int = 6) -> str:
    """Return `3, 7-9`, cut short after `most` pieces."""
    pieces = [str(r[0]) if len(r) == 1 else f"{r[0]}-{r[-1]}" for r in ranges(sorted(set(numbers)))]
    return ", ".join(pieces if len(pieces) <= most else [*pieces[:most], "..."])


def entries(numbers: Sequence[int]) -> str:
    """Return `entry 3` or `entries 3, 7-9`."""
    return f"{'entry' if len(numbers) == 1 else 'entries'} {spans(numbers)}"


def duration(seconds: float) -> str:
    """Return `40 s`, `12 min`, `3 h 10 min` or `2 days 4 h`."""
    if seconds < 90:
        return f"{max(0, seconds):.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours // 24} days {hours % 24} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def size(number: float) -> str:
    """Return a number of bytes as `820 kB` or `1.35 TB`."""
    for unit in "B", "kB", "MB", "GB", "TB":
        if number < 999.5:
            return f"{number:.3g} {unit}"
        number /= 1000
    return f"{number:,.2f} PB"


def moment(when: float) -> str:
    """Return a date and a time of day, in the local zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def some(names: Sequence[str], most: int = 3) -> str:
    """Return `a, b, c and 2 more`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def loading(how: Loading) -> str:
    """Say under which setting of the loader's workers a file was made throughout, and why."""
    sentence = f"It was made {'with' if how['workers'] else 'without'} loader workers throughout"
    if not how["differences"]:
        return f"{sentence}, since they failed. Whether they would change its results is not known."
    return f"{sentence}. On this SPINE they change {', '.join(how['differences'])}."
