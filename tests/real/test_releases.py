"""Recovery on one release of each era of SPINE. The other tests run the newest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SWEEP = Path(__file__).resolve().parents[2] / "scripts/sweep-releases"
# docs/releases.md says what sets each apart.
ERAS = ("0.7.0", "0.9.2", "0.10.11", "0.12.4", "0.15.5")


@pytest.mark.slow
@pytest.mark.needs_releases
@pytest.mark.timeout(1800)
def test_each_era_recovers_from_a_bad_event_and_a_sparse_last_batch():
    command = [sys.executable, SWEEP, os.environ["SPINEBOARD_TEST_RELEASES"], *ERAS]
    swept = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert swept.stdout.splitlines() == [f"{era} recovers, as SPINE {era}" for era in ERAS]
    assert swept.returncode == 0
