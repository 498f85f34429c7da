"""Real SPINE gives one bug one signature, in a loader worker and in the main process."""

import pytest

from kit.faults import Rule
from kit.wrapper import Job

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("action", ["segfault", pytest.param("hang", marks=pytest.mark.extended)])
def test_a_bug_in_the_loader(tmp_path, action):
    rule = Rule(action, where="loader", any_of=[5], times=2)
    job = Job(tmp_path, "T" * 8, [rule], batch_size=2, workers=1)
    job.run(*(["--stall", "10"] if action == "hang" else []))
    failed = [attempt for attempt in job.summary["attempts"] if attempt["failure"]]
    assert [attempt["in_flight"]["workers"] for attempt in failed] == [1, 0]
    first, second = (attempt["failure"] for attempt in failed)
    assert first["signature"] == second["signature"]
    assert "in act (faulty_network.py:" in first["headline"]
    assert (first["kind"] == "hang") == (action == "hang")
