"""Every Python that a test starts runs this first: conftest.py puts the folder on PYTHONPATH.

It makes starting and ending cheaper. Under a tool's boot hook it runs as the site's own file, which
that hook hides and then calls. Any Python 3 may run it.
"""

import atexit
import gc
import os
import sys

# A third of a short process's time goes on walking its imports, as they load and again at exit.
# Garbage lives longer this way, so a file that is left for the collector to close stays open.
gc.set_threshold(50000)
if hasattr(gc, "freeze"):
    atexit.register(gc.freeze)

if os.environ.get("SPINEBOARD_TEST_WARM") and sys.version_info >= (3, 11):
    # No test can cut the power, and waiting for the disk is half of a small run's time.
    os.fsync = os.fstat
    # The shim would take a module that stays in the list for a source file of the user's.
    __import__("warm_start")
    sys.modules.pop("warm_start").start()
