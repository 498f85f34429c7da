"""A campaign: its inputs, its layout, and where each file stands."""
