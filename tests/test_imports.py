"""Imports between the parts of the package run one way."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import spineboard

PACKAGE = Path(spineboard.__file__).parent


def part_of(module):
    # The stages' interface belongs to the supervisor that calls it.
    return "supervisor" if module.startswith("stages.base") else module.partition(".")[0]


def imported(node):
    """Yield what is imported when the code runs, inside functions too."""
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def test_no_cycle_and_a_policy_that_stands_alone():
    uses = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        own = part_of(".".join(path.relative_to(PACKAGE).with_suffix("").parts))
        for name in imported(ast.parse(path.read_bytes())):
            if name.startswith("spineboard."):
                uses[own] |= {part_of(name.removeprefix("spineboard."))} - {own}
    assert "policy" in uses["supervisor"]
    assert uses["policy"] == set()
    graphlib.TopologicalSorter(uses).prepare()
