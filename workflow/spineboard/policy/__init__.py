"""What to run next, decided from the journal. Nothing here knows a tool, a file or a clock.

`History` folds the records into `Facts`: the ledger, the pace and the court's evidence. `decide`
applies the brakes, and leaves the rest to the unit's `Strategy`: `Batches` or `Ranges`.
"""

from spineboard.policy.decide import decide
from spineboard.policy.history import History
from spineboard.policy.odds import Tally
from spineboard.policy.plans import (
    Around,
    Batch,
    Decision,
    Finish,
    Need,
    Plan,
    Quarantine,
    Refer,
    Role,
    Stop,
)

__all__ = [
    "Around",
    "Batch",
    "Decision",
    "Finish",
    "History",
    "Need",
    "Plan",
    "Quarantine",
    "Refer",
    "Role",
    "Stop",
    "Tally",
    "decide",
]
