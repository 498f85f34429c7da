"""The stand-ins' deliberate bugs, and the switch that plays the part of a fixed version.

`SPINEBOARD_DEMO_FIXED` is `all`, or the letters of the bugs that are fixed (`P,Q` or `PQ`).
"""

import os

FIXED_VARIABLE = "SPINEBOARD_DEMO_FIXED"

NAN_CHARGE = "P"
FAR_HIT = "Q"
SPARSE_BATCH = "S"
BAD_ROW = "X"


def lives(bug: str) -> bool:
    """Whether this "version" of the stand-ins still has the bug."""
    fixed = os.environ.get(FIXED_VARIABLE, "").strip().upper()
    return fixed != "ALL" and bug not in fixed
