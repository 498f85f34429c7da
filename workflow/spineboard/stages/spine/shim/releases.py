"""The former name of `compat`."""

from .compat import allow_config_flag, refusal

__all__ = ["allow_config_flag", "refusal"]
