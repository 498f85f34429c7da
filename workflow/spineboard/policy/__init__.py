"""What to run next, decided from the journal. Nothing here knows a tool, a file or a clock.

Read it in this order:

1. `plans`: the questions and the answers.
2. `history` folds the records into `facts`: the `ledger`, the `pace` and the `court`'s evidence.
3. `decide` applies the brakes and the limit on `losses`, and has `loading` check a finished file.
4. The unit's `strategy` plans the rest: `ranges`, or `batches` with its `escorts` and `trials`.
5. `accused` and `verdicts` weigh an event's failures, by the sums in `odds`.
"""

from spineboard.policy.decide import decide
from spineboard.policy.history import History
from spineboard.policy.plans import (
    Batch,
    Decision,
    Finish,
    HardwareContext,
    Need,
    Plan,
    Postpone,
    Quarantine,
    Redo,
    Refer,
    Role,
    Stop,
)
from spineboard.policy.statistics import Tally

__all__ = [
    "Batch",
    "Decision",
    "Finish",
    "HardwareContext",
    "History",
    "Need",
    "Plan",
    "Postpone",
    "Quarantine",
    "Redo",
    "Refer",
    "Role",
    "Stop",
    "Tally",
    "decide",
]
