"""What `check` puts on the PYTHONPATH of SPINE, in place of the shim."""
