"""The batch script of one job: learn the deadline, then run Snakemake as one step."""

import ast
import contextlib
import re
import shlex
from typing import Any

from snakemake_executor_plugin_slurm_jobstep import (
    get_cpu_setting,
    get_gpu_setting,
    get_node_setting,
)

# Slurm before 23.02 does not set SLURM_JOB_END_TIME. If squeue does not answer either, the job
# counts on the least time that it can have been given.
_DEADLINE = """\
unset SPINEBOARD_DEADLINE
ask() {{ SLURM_TIME_FORMAT=%s timeout 30 squeue --noheader --format=%e --jobs="$SLURM_JOB_ID"; }}
began=$(date +%s)
end=${{SLURM_JOB_END_TIME:-$(ask)}}
case $end in '' | *[!0-9]*) end={fallback} ;; esac
if [ -n "$end" ]; then export SPINEBOARD_DEADLINE="$end"; fi
"""
_TIME_MIN = re.compile(r"--time-min[= ]+['\"]?(?:(\d+)-)?([\d:]+)")
_LITERAL_OR_WORD = re.compile(
    r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\S)|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\S)+"""
)


def for_the_shell(command: str) -> str:
    """Snakemake quotes a job's arguments by Python's rules, which breaks on a path like `a'$b`."""

    def requote(match: re.Match[str]) -> str:
        if match[1] and (match[1][0] == '"' or "\\" in match[1]):
            with contextlib.suppress(SyntaxError, ValueError):
                if repr(text := ast.literal_eval(match[1])) == match[1]:
                    return shlex.quote(text)
        return match[0]

    return _LITERAL_OR_WORD.sub(requote, command)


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


def write(job: Any, command: str) -> str:
    """Return the script that runs Snakemake's `command`.

    The official executor starts a second Snakemake only to call srun. That one would quote the
    command anew, and drop SLURM_JOB_END_TIME.
    """
    seconds = least_seconds(job.resources)
    lines = ["#!/bin/sh", _DEADLINE.format(fallback=f"$((began + {seconds}))" if seconds else "")]
    command = for_the_shell(command)
    # An MPI rule calls srun itself.
    if "mpi" not in job.resources.keys():  # noqa: SIM118
        cpus = get_cpu_setting(job, bool(get_gpu_setting(job)))
        step = f"srun -n1 --cpu-bind=q {cpus} {get_gpu_setting(job)} {get_node_setting(job)}"
        lines.append("unset SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_NODE")
        command = f"printf '%s\\n' {shlex.quote(command)} | {step} sh -s"
    return "\n".join([*lines, command, ""])
