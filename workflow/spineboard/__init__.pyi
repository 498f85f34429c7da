from pathlib import Path

from spineboard.api import Campaign as Campaign
from spineboard.api import Crash as Crash
from spineboard.api import Event as Event
from spineboard.api import File as File
from spineboard.api import FoldedBack as FoldedBack
from spineboard.api import SpineboardError as SpineboardError
from spineboard.api import Status as Status
from spineboard.api import Vetoed as Vetoed
from spineboard.api import open_campaign as open_campaign
from spineboard.comparison.engine import compare as compare
from spineboard.comparison.result import Comparison as Comparison

__version__: str
WORKFLOW_DIR: Path
SNAKEFILE: Path
