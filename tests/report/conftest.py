import pytest

from report.made_up import MadeUp


@pytest.fixture
def made(tmp_path):
    return MadeUp(tmp_path / "campaign")
