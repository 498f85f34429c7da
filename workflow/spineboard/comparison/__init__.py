"""Compare two sets of SPINE outputs, event by event. docs/compare.md gives the method.

The package is not called `compare`, since importing it would then hide `spineboard.compare()`.
"""
