"""Moved: import these from `spineboard.diagnosis`."""

from spineboard.diagnosis.exit_status import named_signal

__all__ = ["named_signal"]
