"""The jobs of a killed controller, with stand-ins for Slurm's clients."""

import os
import time

from spineboard.runs.record import RecordedRun
from spineboard.scheduler import orphans

# As the real ones do, they see nothing outside the partition that the user's default names.
CLIENTS = {
    "squeue": '[ "$SQUEUE_PARTITION" ] || printf "7|a|PENDING||N/A\\n8|b|COMPLETED|n|N/A\\n"',
    "scancel": '[ "$SCANCEL_PARTITION" ] || echo "$@" >"$(dirname "$0")/cancelled"',
}


def test_the_users_defaults_for_slurms_clients_hide_no_job(tmp_path, monkeypatch):
    for name, text in CLIENTS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv(f"{name.upper()}_PARTITION", "elsewhere")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    jobs = [{"id": id, "name": name, "running": False} for id, name in ("7a", "8b")]
    left = orphans.in_queue([RecordedRun({"began": time.time(), "jobs": jobs}, alive=False)])
    assert left == jobs[:1] and orphans.cancel_pending(left)
    assert (tmp_path / "cancelled").read_text() == "--state=PENDING 7\n"
