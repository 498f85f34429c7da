"""All that spineboard uses of Snakemake, and of its Slurm executor, that they do not promise.

This is why both are capped at one minor release. Before raising a cap, run
tests/smk/test_internals.py, which tries each of these against the real thing.

Every start of Snakemake imports this module, so it imports nothing heavy.
"""

import argparse
import ast
import contextlib
import functools
import io
import re
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import get_job_wildcards, set_gres_string
from snakemake_executor_plugin_slurm.validation import validate_slurm_extra
from snakemake_executor_plugin_slurm_jobstep import (
    get_cpu_setting,
    get_gpu_setting,
    get_node_setting,
)


class Workflow:
    """Snakemake's `workflow` object, as a Snakefile is given it."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def is_controller(self) -> bool:
        """Whether this is the process that the user started. A job parses the Snakefile again."""
        return bool(self._workflow.is_main_process)

    @property
    def executor(self) -> str | None:
        """The executor's name. There is none while rules are parsed, or only to be described."""
        plugin = self._workflow.executor_plugin
        return str(plugin.name) if plugin else None

    @property
    def is_dry_run(self) -> bool:
        """Whether `--dry-run` was given."""
        return bool(self._workflow.dryrun)

    @property
    def is_real(self) -> bool:
        """Whether jobs will run."""
        return bool(self.executor) and not (self.is_dry_run or self._workflow.touch)

    @property
    def is_local(self) -> bool:
        """Whether the jobs run on this machine. In a dry run they always do."""
        return bool(self._workflow.local_exec)

    @property
    def has_started_jobs(self) -> bool:
        """Whether Snakemake would now answer an interrupt by cancelling its jobs."""
        return bool(self._workflow.scheduler)

    @property
    def cores(self) -> int:
        """The value of `--cores`."""
        return int(self._workflow.cores)

    @property
    def retries(self) -> int:
        """The value of `--retries`."""
        return int(self._workflow.execution_settings.retries)

    @property
    def runs_hooks(self) -> bool:
        """False under `--no-hooks`."""
        return not self._workflow.execution_settings.no_hooks

    @property
    def graph(self) -> Any:
        """The `DAGSettings`: the targets, and the flags that cut the graph."""
        return self._workflow.dag_settings

    @property
    def targets(self) -> set[str]:
        """The rules and files that are asked for: the command line's, or else the default rule."""
        return set(self.graph.targets or [self._workflow.default_target])

    @property
    def given_config(self) -> Mapping[str, Any]:
        """The values of `--config`."""
        return dict(self._workflow.config_settings.config)

    @property
    def typed_config(self) -> list[str]:
        """The words of `--config`, before Snakemake took them for numbers or YAML."""
        return list(self._workflow.config_settings.config_args or ())

    @property
    def given_config_files(self) -> list[Path]:
        """The values of `--configfile`."""
        return list(map(Path, self._workflow.overwrite_configfiles or ()))

    @property
    def sources(self) -> list[Path]:
        """The rule files and config files that are in use."""
        return [Path(str(path)) for path in (*self._workflow.linemaps, *self._workflow.configfiles)]

    @property
    def rule_resources(self) -> dict[str, Any]:
        """The `Resources` that `--set-resources` gives each rule."""
        return dict(self._workflow.resource_settings.overwrite_resources)

    @property
    def default_resources(self) -> Any:
        """The `Resources` of `--default-resources`, or None."""
        return self._workflow.resource_settings.default_resources

    def replace_resources(self, of_rules: Mapping[str, Any], default: Any) -> None:
        """Change both, for the rules that are read from now on."""
        settings = self._workflow.resource_settings
        settings.overwrite_resources, settings.default_resources = of_rules, default
        # Snakemake has parsed them once already if our rules are included after others.
        for cached in "_parsed_overwrite_resources", "_parsed_default_resources":
            assert hasattr(type(settings), cached)
            vars(settings).pop(cached, None)

    def is_target(self, path: str) -> bool:
        """Say whether the command line asks for this file."""
        return path in self._workflow.dag.targetfiles

    def force(self, path: str) -> None:
        """Do as `--forcerun`, whose own setting is read before a workflow can reach it."""
        self._workflow.dag.forcefiles.add(path)

    def force_jobs_after(self, checkpoint_output: str) -> None:
        """Force the jobs that wait for a checkpoint."""
        dag = self._workflow.dag
        for job in dag.jobs:
            if job.is_checkpoint and checkpoint_output in job.output:
                for waiting in dag.depending[job]:
                    dag.forcefiles.update(waiting.output)

    def wrap_execution(self, wrapper: Callable[[Callable[[], None]], None]) -> None:
        """Have `wrapper` called with a function that builds the graph and runs its jobs.

        Snakemake has no hook for the end of a run. `onsuccess` and `onerror` miss one with nothing
        to do, and a user's own would replace ours.
        """
        execute = self._workflow.execute

        def wrapped(*args: Any, **options: Any) -> None:
            wrapper(functools.partial(execute, *args, **options))

        self._workflow.execute = wrapped

    def print_error(self, error: Exception) -> None:
        """Show an error as Snakemake does, less the frame that caught it."""
        from snakemake.exceptions import print_exception

        below = error.__traceback__ and error.__traceback__.tb_next
        print_exception(error.with_traceback(below), self._workflow.linemaps)


def cancel_wake_ups() -> None:
    """Let Snakemake exit. It sets a timer with each job, and Python would wait for the last.

    That is a second by default, and the whole span of a `--max-jobs-per-timespan`.
    """
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            module = getattr(thread.function, "__module__", None) or ""
            if module.startswith("snakemake.scheduling."):
                thread.cancel()


@functools.cache
def command_line_options() -> list[argparse.Action]:
    """Return the options of the `snakemake` command."""
    from snakemake.cli import get_argument_parser

    return list(get_argument_parser()._actions)


class ProfileSetting(NamedTuple):
    """A key of a profile, with its value."""

    path: Path
    key: str
    value: object


def profile_settings(argv: list[str]) -> Iterator[ProfileSetting]:
    """Yield what the profiles of a command line set, where the line itself does not."""
    from snakemake.cli import parse_args

    # It would say again which profiles it uses.
    with contextlib.redirect_stderr(io.StringIO()):
        parser, _ = parse_args(argv)
    for source, settings in parser.get_source_to_settings_dict().items():
        kind, _, path = source.partition("|")
        if kind == "config_file":
            for key, (_, value) in settings.items():
                yield ProfileSetting(Path(path), key, value)


_LITERAL_OR_WORD = re.compile(
    r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\S)|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\S)+"""
)


def quote_for_the_shell(command: str) -> str:
    """Snakemake quotes a job's arguments by Python's rules, which breaks on a path like `a'$b`."""

    def requote(match: re.Match[str]) -> str:
        if match[1] and (match[1][0] == '"' or "\\" in match[1]):
            with contextlib.suppress(SyntaxError, ValueError):
                text = ast.literal_eval(match[1])
                if repr(text) == match[1]:
                    return shlex.quote(text)
        return match[0]

    return _LITERAL_OR_WORD.sub(requote, command)


def forbid_retries(job: Any) -> None:
    """Make a job's next failure its last."""
    job.attempt = job.restart_times + 1


def wildcard_text(job: Any) -> str:
    """Return a job's wildcards as one word."""
    return str(get_job_wildcards(job))


def excluded_nodes(executor: Any) -> set[str]:
    """Return the official executor's own set of nodes to keep jobs off."""
    nodes: set[str] = executor._failed_nodes
    return nodes


def sbatch_command(
    executor: Any, job: Any, name: str, logs: Path, nodes: int, exclude: set[str]
) -> str:
    """Turn a job's resources, which are those of each of its nodes, into sbatch's flags."""
    validate_slurm_extra(job)
    # NERSC picks the partition from the QOS, and elsewhere Slurm knows its own default.
    executor._fallback_partition = ""
    # sbatch is the judge of the account. Asking sacctmgr first would fail in an outage.
    account = re.split(r"[,\s]+", str(job.resources.get("slurm_account") or "").strip())[0]
    values = {
        "run_uuid": name,
        "slurm_logfile": f"{str(logs).replace('%', '%%')}/%j.log",
        "comment_str": f"rule_{job.name}",
        "account": f"-A {shlex.quote(account)}" if account else "",
        "partition": executor.get_partition_arg(job),
        "workdir": executor.workflow.workdir_init,
    }
    settings = executor.workflow.executor_settings
    command = get_submit_command(job, values, settings, set(map(shlex.quote, exclude)))
    gpus = set_gres_string(job)
    if nodes == 1:
        return f"{command}{gpus}"
    # Of two like flags the later counts.
    command = command.replace(" --nodes=1 ", " ", 1)
    gpus = gpus.replace(" --gpus=", " --gpus-per-node=")
    return f"{command} --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --no-kill{gpus}"


def srun_command(job: Any) -> str:
    """Return the srun that gives a job's one task all of its CPUs and GPUs."""
    gpus = get_gpu_setting(job)
    cpus = get_cpu_setting(job, bool(gpus))
    return f"srun -n1 --cpu-bind=q {cpus} {gpus} {get_node_setting(job)}"
