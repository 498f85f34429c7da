import pytest

from spineboard.diagnosis import diagnose


@pytest.fixture
def read(tmp_path):
    """Diagnose a log given as text or bytes."""

    def read(text, *args, **options):
        log = tmp_path / "a log.txt"
        log.write_bytes(text if isinstance(text, bytes) else text.encode())
        return diagnose(log, *args, **options)

    return read
