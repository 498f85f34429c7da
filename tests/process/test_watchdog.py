"""How long a batch may take."""

from types import SimpleNamespace

import pytest

from spineboard.process.watchdog import BatchTimes, StallClock
from spineboard.supervisor.learnt import BatchTimeCache

LEARNT = BatchTimes(first=400, later=100, largest=4, largest_later=4)


def ended_after(clock, busy):
    start = clock.now
    while not clock.stalled(lambda: clock.now if busy else 0.0):
        clock.now += 1
    return clock.now - start


@pytest.mark.parametrize(
    ("fixed", "times", "size", "first", "idle", "busy"),
    [
        pytest.param(None, BatchTimes(), 4, True, 1500, 6000, id="nothing known"),
        pytest.param(None, BatchTimes(1, 1, 4, 4), 4, False, 600, 1200, id="quick batches"),
        pytest.param(None, LEARNT, 1, False, 1000, 2000, id="a smaller batch"),
        pytest.param(None, LEARNT, 8, False, 2000, 8000, id="a larger batch"),
        pytest.param(None, LEARNT, 1024, False, 7200, 28800, id="a huge batch"),
        pytest.param(None, LEARNT, 4, True, 1800, 3600, id="compiling"),
        pytest.param(None, BatchTimes(0, 5000, 4, 4), 4, False, 10000, 20000, id="very slow"),
        pytest.param(50, LEARNT, 1024, True, 50, 50, id="the user's own"),
    ],
)
def test_limit_and_cap(fixed, times, size, first, idle, busy):
    clock = StallClock(fixed, 600, 900, times)
    clock.begin_batch(size, first)
    assert idle < ended_after(clock, busy=False) <= 1.05 * idle + 3
    clock.begin_batch(size, first)
    assert busy < ended_after(clock, busy=True) <= busy + 0.05 * idle + 3


def test_compiling_is_allowed_for_only_in_a_young_process():
    clock, limits = StallClock(None, 600, 900, BatchTimes()), []
    for number in range(5):
        clock.begin_batch(1, first=not number)
        limits.append(ended_after(clock, busy=False) > 1500)
    assert limits == [True, True, True, False, False]


def test_a_first_batch_and_a_start_up_do_not_set_the_pace():
    clock = StallClock(None, 600, 900, BatchTimes())
    clock.begin_batch(2, first=True)
    clock.end_batch(300)
    clock.allow(900)
    for seconds in (500, 7, 3):
        clock.now += seconds
        clock.begin_row()
    assert clock.times == BatchTimes(first=300, later=7, largest=2, largest_later=1)


def test_times_are_kept_for_the_same_request_and_never_trusted_blindly(tmp_path):
    def timings(request="request"):
        return BatchTimeCache(SimpleNamespace(root=tmp_path, name="stage", request=lambda: request))

    timings().learn(LEARNT)
    timings().learn(BatchTimes(first=900, largest=1))
    assert timings().recall() == BatchTimes(900, 100, 4, 4)
    assert timings("another").recall() == BatchTimes()
    (path,) = tmp_path.iterdir()
    path.write_text(path.read_text().replace("900", '"long"'))
    assert timings().recall() == BatchTimes()
