"""A campaign: a config, its inputs, and the jobs that work through them."""
