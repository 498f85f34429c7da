"""A finished run does not wait for the scheduler's timers."""

import threading

from snakemake.scheduling.job_scheduler import JobScheduler

from spineboard.smk.timers import cancel_wake_ups


def test_only_the_schedulers_timers_are_cancelled():
    users = threading.Timer(60, print)
    users.start()
    before = set(threading.enumerate())
    JobScheduler._schedule_reevalutation(None, 60)
    [schedulers] = set(threading.enumerate()) - before
    try:
        cancel_wake_ups()
        assert schedulers.finished.is_set()
        assert not users.finished.is_set()
    finally:
        users.cancel()
        schedulers.cancel()
