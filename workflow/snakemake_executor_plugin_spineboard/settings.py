"""The official executor's settings, as `--spineboard-*`, and one more."""

from dataclasses import dataclass, field

import snakemake_executor_plugin_slurm as official

from snakemake_executor_plugin_spineboard import released_profiles

# Longer than a day of maintenance.
PATIENCE_MINUTES = 36 * 60


@dataclass
class ExecutorSettings(official.ExecutorSettings):  # type: ignore[misc]
    """A setting may also be given as `--slurm-*`, which then outranks it."""

    patience_minutes: float = field(
        default=PATIENCE_MINUTES,
        metadata={
            "help": "How long to wait for a Slurm that does not answer, or for room under a "
            "submit limit while none of the run's own jobs is queued."
        },
    )

    def __post_init__(self) -> None:
        for name, value in released_profiles.slurm_flags().items():
            setattr(self, name, value)
        super().__post_init__()
