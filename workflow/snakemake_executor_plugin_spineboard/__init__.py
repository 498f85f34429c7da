"""`--executor spineboard`: the official Slurm executor, made to outlast Slurm's bad days.

Every start of Snakemake imports this package, so it imports nothing of spineboard's.
"""

from snakemake_executor_plugin_slurm import common_settings

from snakemake_executor_plugin_spineboard.executor import Executor
from snakemake_executor_plugin_spineboard.settings import ExecutorSettings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
