"""How a campaign stands, what it is doing and what it costs. It only reads, so jobs may run.

`gather` puts the status together from the files' `counts`, the `causes` of those that stopped, and
the jobs' `cost`, from which comes the `forecast`. `advice` has the next steps for each cause, and
`campaign_state` chooses among them for the first line. `text` prints it all, and `file_detail` one
file's history.
"""

from spineboard.status.causes import Cause
from spineboard.status.gather import Observation, Status, collect, exit_status, observe
from spineboard.status.text import render

__all__ = ["Cause", "Observation", "Status", "collect", "exit_status", "observe", "render"]
