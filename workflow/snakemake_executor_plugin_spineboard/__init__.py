"""`--executor spineboard`. Snakemake finds an executor by its package's name."""

from snakemake_executor_plugin_slurm import common_settings

from spineboard.smk.executor import Executor, ExecutorSettings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
