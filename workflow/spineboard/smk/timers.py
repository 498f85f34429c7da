"""Let Snakemake exit when its run is over."""

import threading

_SCHEDULER = "snakemake.scheduling."


def cancel_wake_ups() -> None:
    """The scheduler sets a timer with each job it starts, and Python would wait for the last.

    That is a second by default, and the whole span of a `--max-jobs-per-timespan`.
    """
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            module = getattr(thread.function, "__module__", None) or ""
            if module.startswith(_SCHEDULER):
                thread.cancel()
