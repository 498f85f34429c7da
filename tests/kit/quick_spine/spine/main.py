"""The shim puts its own `run` here."""
