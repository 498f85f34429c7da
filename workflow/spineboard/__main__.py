"""`python -m spineboard`, for rules and jobs that have no `spineboard` on their PATH."""

import sys

from spineboard.cli import main

sys.exit(main())
