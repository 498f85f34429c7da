"""Hides real SPINE from the stand-in beside it."""
