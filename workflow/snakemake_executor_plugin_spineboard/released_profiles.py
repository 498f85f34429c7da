"""Keep release 1.0.0's profiles and command lines working: `executor: slurm` and `--slurm-*`.

This is the only module that changes anything of Snakemake's.
"""

import contextlib
import io
import sys
import warnings
from pathlib import Path
from typing import Any

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry


def take_over() -> None:
    """Make `executor: slurm` mean our executor in this process. A Snakefile calls this."""
    registry = ExecutorPluginRegistry()
    registry.get_plugin("slurm").executor = registry.get_plugin("spineboard").executor
    # Those profiles leave `disk_mb` to Snakemake, whose default warns in every dry run.
    warnings.filterwarnings("ignore", r"coroutine 'InputFiles\..* never awaited", RuntimeWarning)


def slurm_flags() -> dict[str, Any]:
    """Return the `--slurm-*` settings that were given, which Snakemake would drop in silence."""
    program = Path(sys.argv[0])
    if program.name != "snakemake" and program.parts[-2:] != ("snakemake", "__main__.py"):
        return {}
    from snakemake.cli import parse_args

    # It would say again which profiles it uses.
    with contextlib.redirect_stderr(io.StringIO()):
        _, args = parse_args(None)
    plugin = ExecutorPluginRegistry().get_plugin("slurm")
    given, defaults = vars(plugin.get_settings(args)), vars(plugin.settings_cls())
    return {name: value for name, value in given.items() if value != defaults[name]}
