import shutil

import pytest

from kit import toy as toys
from kit.commands import one_text_stage

# `lossy` has a dropped row (1), and a quarantined one at each stage (3 and 5).
PATTERNS = {"healthy": "TTDT", "night/lossy": "TDTXTPT"}


@pytest.fixture
def toy_tools(monkeypatch):
    toys.install(monkeypatch)


@pytest.fixture(scope="session")
def finished_toy(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        toys.install(monkeypatch)
        toy = toys.ToyCampaign.make(tmp_path_factory.mktemp("toy") / "campaign", PATTERNS)
        assert toy.run().code == 0
    return toy.path


@pytest.fixture
def toy(finished_toy, tmp_path, toy_tools):
    """A finished campaign, which has been copied, and so has also moved."""
    return toys.ToyCampaign(shutil.copytree(finished_toy, tmp_path / "it's {a} cöpy"))


@pytest.fixture
def chain(tmp_path, toy_tools):
    return one_text_stage(tmp_path / "campaign")
