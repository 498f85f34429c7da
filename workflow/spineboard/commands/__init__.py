"""The work of `init`, `check`, `verify` and `clean`."""
