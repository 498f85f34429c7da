"""`python -m spineboard`, for rules and jobs that have no `spineboard` on their PATH."""

import gc
import sys

from spineboard.cli import main

status = main()
# Otherwise Python takes a tenth of a second to search its imports for garbage, as it exits.
gc.freeze()
sys.exit(status)
