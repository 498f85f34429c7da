"""Recovery on one release of each era of SPINE. The other tests run the newest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SWEEP = Path(__file__).resolve().parents[2] / "scripts/sweep-releases"
# docs/releases.md says what sets each apart.
ERAS = [
    ("0.7.0", "0.11.1"),
    pytest.param(("0.9.2", "0.12.1", "0.15.5"), marks=pytest.mark.extended),
]
DEPENDENT = dict.fromkeys(("0.11.1", "0.12.1"), "; loader workers change meta, particles")


@pytest.mark.slow
@pytest.mark.needs_releases
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("eras", ERAS, ids=" ".join)
def test_each_era_recovers_what_a_bare_run_with_workers_gives(eras):
    command = [sys.executable, SWEEP, os.environ["SPINEBOARD_TEST_RELEASES"], *eras]
    swept = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    expected = [f"{era} recovers, as SPINE {era}{DEPENDENT.get(era, '')}" for era in eras]
    assert swept.stdout.splitlines() == expected
    assert swept.returncode == 0
