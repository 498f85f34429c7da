"""Mend the official Slurm executor where it would wait for ever, and keep it off bad nodes.

Version 2.8 does not know that "CANCELLED by 123" and PREEMPTED have ended, waits for a job that
Slurm has forgotten, and loses all its jobs when a status query fails. Submission is left to it.
"""

import shlex
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_executor_plugin_slurm.job_status_query import (
    query_job_status,
    query_job_status_squeue,
)
from snakemake_interface_executor_plugins import utils
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from spineboard.jobs.job import BAD_NODES
from spineboard.jobs.run import Run

# A job is given up when this many polls in a row find it neither in the queue nor in accounting.
POLLS_TO_GIVE_UP = 3
# The plugin adds 10 s to its interval at each quiet poll. This caps it, in first intervals.
LONGEST_INTERVAL = 6
_ENDED = {"PREEMPTED", "REVOKED", "SPECIAL_EXIT"}
_format_value = utils.format_cli_value


def _quote_for_the_shell(value: Any, quote: bool = False, base64_encode: bool = False) -> str:
    """Snakemake quotes a job's arguments by Python's rules, which breaks on a path like `a'$b`."""
    if isinstance(value, str) and quote and not base64_encode and not utils.is_quoted(value):
        return shlex.quote(value)
    return str(_format_value(value, quote, base64_encode))


class Watch:
    """Turns Slurm's answers into states that the plugin acts on."""

    def __init__(self) -> None:
        self._unseen: Counter[str] = Counter()

    def states(
        self, jobs: Collection[str], known: Mapping[str, str], queue_answered: bool
    ) -> dict[str, str]:
        """Return a state for each job. A job cannot be called lost while Slurm is silent."""
        states = {}
        for job in jobs:
            state = known.get(job, "").partition(" ")[0].rstrip("+")
            self._unseen[job] = 0 if state else self._unseen[job] + queue_answered
            if state in _ENDED or self._unseen[job] >= POLLS_TO_GIVE_UP:
                state = "FAILED"
            states[job] = state or "PENDING"
        return states


def mend_plugin(run: Run) -> None:
    """Make `executor: slurm` mean the mended executor in this process."""

    class Executor(plugin.Executor):  # type: ignore[misc]
        def __post_init__(self, test_mode: bool = False) -> None:
            super().__post_init__(test_mode)
            # NERSC picks the partition from the QOS, and elsewhere Slurm knows its own default.
            self._fallback_partition = ""
            self._watch, self._watched = Watch(), set[str]()
            plugin.query_job_status = self._query

        async def _query(self, command: str, logger: Any) -> tuple[dict[str, str], float]:
            known, seconds = await query_job_status(command, logger)
            known, queue = known or {}, None
            if self._watched - known.keys():
                queue, _ = await query_job_status(query_job_status_squeue(self.run_uuid), logger)
            states = self._watch.states(self._watched, (queue or {}) | known, queue is not None)
            return states, seconds or 0.0

        async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
            self._watched = {job.external_jobid for job in active_jobs}
            async for job in super().check_active_jobs(active_jobs):
                yield job
            first = self.workflow.executor_settings.init_seconds_before_status_checks
            self.next_seconds_between_status_checks: int = min(
                self.next_seconds_between_status_checks, LONGEST_INTERVAL * first
            )

        def run_job(self, job: Any) -> None:
            # After a NODE_FAIL the plugin may take sacct's "None assigned" for a node.
            nodes: set[str] = self._failed_nodes | run.notes(BAD_NODES)
            self._failed_nodes: set[str] = {node for node in nodes if " " not in node}
            super().run_job(job)

    utils.format_cli_value = _quote_for_the_shell
    ExecutorPluginRegistry().get_plugin("slurm").executor = Executor
