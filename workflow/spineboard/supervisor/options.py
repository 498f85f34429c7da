"""The options of a `Supervisor`, apart from it so that the planner need not import it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from spineboard.config import OnChange, Recovery
from spineboard.core.vocabulary import SitePattern
from spineboard.node.memory_lock import Slot
from spineboard.node.stop_request import StopRequest
from spineboard.node.time_accounting import TimeAccount


@dataclass(frozen=True)
class Options:
    """How a supervisor works. Setting `stop` makes it commit its work and give up."""

    recovery: Recovery = field(default_factory=Recovery)
    patterns: Sequence[SitePattern] = ()
    on_change: OnChange = "stop"
    # Whether all files under the state root must be made alike.
    campaign: bool = False
    # A campaign's planner keeps held files away. A command that is `alone` refuses them itself,
    # unless the user has asked to try them again.
    alone: bool = False
    retry_failed: bool = False
    stop: StopRequest = field(default_factory=StopRequest)
    # Its slot in a job. By default it has no neighbour.
    slot: Slot | None = None
    account: TimeAccount = field(default_factory=TimeAccount)
    # Gets the entries that are done and their total, in place of the rare message that says so.
    show_progress: Callable[[int, int], None] | None = None
    # Whether the named file could be taken to another node, and could wait for an escort.
    other_node: Callable[[str], bool] = lambda _: False
    escort_may_come: Callable[[str], bool] = lambda _: False
    # Whether this slot has other files to run, whose batches a verdict could wait for.
    more_work: Callable[[], bool] = lambda: False
