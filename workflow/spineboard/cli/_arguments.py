"""Decorators that give a command its arguments, in the order in which they are written."""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable
from typing import Any

Command = Callable[[Namespace], int]
Adder = Callable[[ArgumentParser], object]

ADDERS: dict[Command, list[Adder]] = defaultdict(list)


def arguments(add: Adder) -> Callable[[Command], Command]:
    """Declare the arguments that a function adds to the command's parser."""

    def declare(command: Command) -> Command:
        ADDERS[command].insert(0, add)
        return command

    return declare


def argument(*flags: str, completer: object = None, **options: Any) -> Callable[[Command], Command]:
    """Declare one argument, as `add_argument` takes it. A `completer` is for argcomplete."""

    def add(parser: ArgumentParser) -> None:
        parser.add_argument(*flags, **options).completer = completer  # type: ignore[attr-defined]

    return arguments(add)
