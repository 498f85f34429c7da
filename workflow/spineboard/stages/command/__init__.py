"""Guard any command, as a block under `stages` describes it."""
