"""What `import spineboard` offers. The commands and the report read a campaign through it too."""

from spineboard.api.campaign import Campaign, File, open_campaign
from spineboard.core.errors import SpineboardError
from spineboard.quarantine.rows import Crash, Event, FoldedBack, Vetoed
from spineboard.status import Status

__all__ = [
    "Campaign",
    "Crash",
    "Event",
    "File",
    "FoldedBack",
    "SpineboardError",
    "Status",
    "Vetoed",
    "open_campaign",
]
