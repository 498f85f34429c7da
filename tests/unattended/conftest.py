import pytest

from kit import toy as toys
from kit.unattended import Unattended


@pytest.fixture
def make(tmp_path):
    made = []

    def make(lengths, **config):
        (folder := tmp_path / "it's a campaign").mkdir()
        made.append(Unattended(folder, lengths, **config))
        return made[-1]

    yield make
    for each in made:
        each.stop()


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toys.install(monkeypatch)
    return lambda patterns: toys.ToyCampaign.make(tmp_path / "campaign", patterns)
