"""Run spineboard many times, making its Nth durable write fail. Reads one request a line.

Each run is a fork, so that the imports are paid for once.
"""

import errno
import itertools
import json
import os
import signal
import sys
from pathlib import Path

import spineboard.cli.single_file
import spineboard.formats.spine_hdf5  # noqa: F401
from spineboard.cli import main
from spineboard.core import journal_records
from spineboard.state import journal


def fail_at(nth, how):
    """`nth` may also be a kind of record: the write that fails is then the first after one."""
    calls, job = itertools.count(1), os.getpid()

    def is_due():
        if isinstance(nth, int):
            return next(calls) >= nth
        return any(f'"t":"{nth}"' in path.read_text() for path in Path().rglob(journal.NAME))

    def guarded(call):
        def guard(*args):
            # A disk that has filled stays full.
            if is_due():
                if how == "kill":
                    # A job's forked workers go with it.
                    os.kill(job, signal.SIGKILL)
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return call(*args)

        return guard

    os.fsync, os.replace = guarded(os.fsync), guarded(os.replace)


if __name__ == "__main__":
    journal_records.check({"t": "order", "progress": "builds the schema"})
    for line in sys.stdin:
        argv, nth, how = json.loads(line)
        if (child := os.fork()) == 0:
            if nth:
                fail_at(nth, how)
            os._exit(main(argv))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
