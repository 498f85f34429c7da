import contextlib

import pytest

from spineboard.cli import main


@pytest.fixture
def ask(capsys):
    """Run a command that launches no tool, and return its standard output."""

    def run(folder, *words, status=0):
        capsys.readouterr()
        with contextlib.chdir(folder):
            found = main(list(words))
        said = capsys.readouterr()
        assert status in (found, None), said
        return said.out

    return run
