"""What to run next, decided from the journal alone. Nothing here knows a tool or a file."""

from spineboard.policy.decide import decide
from spineboard.policy.history import History
from spineboard.policy.plans import Batch, Decision, Finish, Limits, Plan, Quarantine, Role, Stop

__all__ = [
    "Batch",
    "Decision",
    "Finish",
    "History",
    "Limits",
    "Plan",
    "Quarantine",
    "Role",
    "Stop",
    "decide",
]
