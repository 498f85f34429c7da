"""What bad events cost with real SPINE: launches of the model, and batches that reach it."""

import pytest

from kit.faults import Rule
from kit.wrapper import Job

pytestmark = pytest.mark.slow

BAD = [37, 141, 250, 333, 470]


@pytest.mark.parametrize(("action", "launches"), [("segfault", 17), ("raise", 3)])
def test_five_bad_events_of_500(tmp_path, action, launches):
    job = Job(tmp_path, "T" * 500, [Rule(action, any_of=BAD)])
    said = job.run()
    print(said, job.faults.launches, len(job.faults.batches))
    assert (job.lost, job.summary["written"]) == (BAD, 495)
    assert job.faults.launches <= launches
    assert len(job.faults.batches) <= 190
