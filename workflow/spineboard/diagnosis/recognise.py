"""Moved: import these from `spineboard.diagnosis`."""

from spineboard.diagnosis.stored_failures import as_hang, former_signature, lines_of, same_failure

__all__ = ["as_hang", "former_signature", "lines_of", "same_failure"]
