"""Readers of the files that the stages take in, needing neither ROOT nor SPINE."""
