"""The experts' loop: list what was lost, reproduce it elsewhere, and fold it back after a fix."""
