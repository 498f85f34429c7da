"""Find the inputs that have arrived since a run was planned."""

import os
import time

from spineboard.campaign.file_status import assess
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.core.errors import SpineboardError
from spineboard.core.fingerprint import stamp
from spineboard.core.host import still_written

# An input counts as whole when nothing has written to it for this long.
QUIET_SECONDS = 120.0
# Listing a large campaign is slow, so it gets no more than this share of the time.
_SHARE = 0.02


class NewInputs:
    """Finds inputs that have no product or state yet. Any other is left to the next run."""

    def __init__(self, campaign: CampaignLayout) -> None:
        self._config = campaign.config
        self._known = {file.path for file in campaign.files()}
        self._due = 0.0

    def find(self, now_or_never: bool = False) -> dict[InputFile, int]:
        """Return each new input once, with its size, when it has stopped growing."""
        began = time.monotonic()
        if began < self._due and not now_or_never:
            return {}
        try:
            campaign = CampaignLayout(self._config)
            new = [f for f in campaign.files() if f.path not in self._known and _is_quiet(f)]
            fresh = {f: os.path.getsize(f.path) or 1 for f in new if _is_untouched(campaign, f)}
        except (SpineboardError, OSError):
            # The next run says what is wrong, and this one goes on with the files that it has.
            return {}
        finally:
            self._due = began + (time.monotonic() - began) / _SHARE
        self._known.update(file.path for file in new)
        return fresh


def _is_quiet(file: InputFile) -> bool:
    seen = stamp(file.path)
    is_old = seen is not None and time.time() - seen[1] / 1e9 > QUIET_SECONDS
    return is_old and not still_written([file.path])


def _is_untouched(campaign: CampaignLayout, file: InputFile) -> bool:
    chain = assess(campaign, file, {}).chain
    return not any(step.summary or os.path.lexists(step.paths.output) for step in chain)
