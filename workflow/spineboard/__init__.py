"""Run flow2supera and SPINE over a campaign, and finish despite events that crash them.

From Python, `open_campaign` reads a campaign and `compare` compares two: see docs/python.md.
"""

from importlib import import_module
from pathlib import Path

__version__ = "1.1.0"

_HERE = Path(__file__).resolve().parent
# A wheel carries the workflow inside the package; a clone has it at the top.
WORKFLOW_DIR = _HERE / "_workflow" if (_HERE / "_workflow").is_dir() else _HERE.parents[1]
SNAKEFILE = WORKFLOW_DIR / "Snakefile"

# Every process imports this module, so the API loads on first use. `__init__.pyi` has its types.
__all__ = [
    "Campaign",
    "Comparison",
    "Crash",
    "Event",
    "File",
    "FoldedBack",
    "SpineboardError",
    "Status",
    "Vetoed",
    "compare",
    "open_campaign",
]


def __getattr__(name):
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # These two load NumPy and h5py, which the others do without.
    module = "comparison.engine" if name in ("compare", "Comparison") else "api"
    return getattr(import_module(f"spineboard.{module}"), name)


def __dir__():
    return sorted({*globals(), *__all__})
