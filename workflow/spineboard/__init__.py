"""Run flow2supera and SPINE over a campaign, and finish despite events that crash them."""

from pathlib import Path

__version__ = "1.0.0"

_HERE = Path(__file__).resolve().parent
# A wheel carries the workflow inside the package; a clone has it at the top.
WORKFLOW_DIR = _HERE / "_workflow" if (_HERE / "_workflow").is_dir() else _HERE.parents[1]
SNAKEFILE = WORKFLOW_DIR / "Snakefile"
