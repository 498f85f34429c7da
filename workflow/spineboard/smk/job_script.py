"""The batch script of one job: learn the deadline, then run Snakemake as one step."""

import re
import shlex
from pathlib import Path
from typing import Any

from spineboard.smk import internals

# Slurm before 23.02 does not set SLURM_JOB_END_TIME. If squeue does not answer either, the job
# counts on the least time that it can have been given.
_DEADLINE = """\
unset SPINEBOARD_DEADLINE
ask() {{ SLURM_TIME_FORMAT=%s timeout 30 squeue --noheader --format=%e --jobs="$SLURM_JOB_ID"; }}
began=$(date +%s)
export SPINEBOARD_BEGAN="$began"
end=${{SLURM_JOB_END_TIME:-$(ask)}}
case $end in '' | *[!0-9]*) end={fallback} ;; esac
if [ -n "$end" ]; then export SPINEBOARD_DEADLINE="$end"; fi
"""
# Under proctrack/cgroup a signal reaches only the step's task, so the task passes it on to its
# process group. A signal interrupts `wait`.
_TASK = """\
rm -f "$SPINEBOARD_NO_STEP_YET"
pass_on() {{ trap '' "$1"; kill -s "$1" -- "-$$"; interrupted=1; }}
trap 'pass_on URG' URG
trap 'pass_on TERM' TERM
{command} &
while interrupted=; wait $!; status=$?; [ -n "$interrupted" ]; do :; done
exit $status
"""
# srun needs Slurm's controller too. It is run again only if its task never began.
_STEP = """\
unset SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_NODE
export SPINEBOARD_NO_STEP_YET={logs}/"$SLURM_JOB_ID.no-step-yet.log"
touch "$SPINEBOARD_NO_STEP_YET"
for pause in 2 4 8 16 32 64 0; do
    printf %s {task} | {srun} sh -s
    status=$?
    [ -e "$SPINEBOARD_NO_STEP_YET" ] || break
    sleep $pause
done
exit $status
"""
_TIME_MIN = re.compile(r"--time-min[= ]+['\"]?(?:(\d+)-)?([\d:]+)")


def least_seconds(resources: Any) -> int | None:
    """Return the shortest wall time that Slurm may give the job, if it asks for one."""
    if not (match := _TIME_MIN.search(resources.get("slurm_extra") or "")):
        return 60 * int(resources.get("runtime") or 0) or None
    fields = [int(field or 0) for field in match[2].split(":")]
    # Slurm's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S.
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(
        n * unit for n, unit in zip(fields, units, strict=False)
    )


def write(job: Any, command: str, logs: Path, nodes: int = 1) -> str:
    """Return the script that runs Snakemake's `command`.

    The official executor starts a second Snakemake only to call srun. That one would quote the
    command anew, and drop SLURM_JOB_END_TIME.
    """
    seconds = least_seconds(job.resources)
    deadline = _DEADLINE.format(fallback=f"$((began + {seconds}))" if seconds else "")
    command = internals.quote_for_the_shell(command)
    # A job of several nodes calls srun itself, as does an MPI rule.
    if nodes > 1:
        command = _TASK.format(command=command)
    elif "mpi" not in job.resources.keys():  # noqa: SIM118
        command = _STEP.format(
            logs=shlex.quote(str(logs)),
            task=shlex.quote(_TASK.format(command=command)),
            srun=internals.srun_command(job),
        )
    return f"#!/bin/sh\n{deadline}{command}\n"
