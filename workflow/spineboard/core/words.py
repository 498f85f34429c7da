"""Counts and lists of entries as messages show them."""

from collections.abc import Iterable, Sequence

from spineboard.core.positions import ranges


def count(number: int, noun: str) -> str:
    """Return `1 event` or `2 events`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spans(numbers: Iterable[int], most: int = 6) -> str:
    """Return `3, 7-9`, cut short after `most` pieces."""
    pieces = [str(r[0]) if len(r) == 1 else f"{r[0]}-{r[-1]}" for r in ranges(sorted(set(numbers)))]
    return ", ".join(pieces[:most] + ["..."] * (len(pieces) > most))


def some(names: Sequence[str], most: int = 3) -> str:
    """Return `a, b, c and 2 more`."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more
