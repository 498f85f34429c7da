"""Python runs this as it starts under a command stage, to note an exception that ends it.

A log cannot tell such a traceback from one that was handled. The tool may use any Python, even
2.7, so this file has no newer syntax and imports nothing of ours.
"""

import atexit
import os
import sys


def _note_uncaught_exception():  # type: () -> None
    error, note = getattr(sys, "last_value", None), os.environ.get("SPINEBOARD_COMMAND")
    # `head` ends the program that feeds it, and that is no failure.
    if note and error is not None and type(error).__name__ != "BrokenPipeError":
        # Its traceback is then in a file of its script's, and not in our log.
        is_unheard = os.path.isfile("/dev/stderr")
        open(note + (".unheard" if is_unheard else ""), "a").close()
    elif note and "traceback" in sys.modules:
        # This one may have printed a traceback, and gone on.
        open(note + ".survived", "a").close()


atexit.register(_note_uncaught_exception)

# Give way to the next file of this name. Python 2 would empty a module that nothing refers to.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]
sys.modules["_spineboard_command"] = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = sys.modules["_spineboard_command"]
