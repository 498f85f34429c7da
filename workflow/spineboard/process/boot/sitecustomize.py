"""Python runs this as any tool starts. It is our only way into a tool's process.

1. It makes the process say where it is, when a signal from `process/stacks.py` asks.
2. Under a command stage it notes an exception that ends the process.
3. It imports the stage's `spineboard_hook`, if there is one. That is how SPINE gets the shim.
4. It runs the environment's own file of this name.

The tool may use any Python, even 2.7, so this file has no newer syntax.
"""

import atexit
import os
import signal
import sys
import time

# Real-time signals, which nothing else sends. `runtime.py` has the same numbers.
LAST_LOOK, LOOK = 59, 60
_HERE = os.path.dirname(os.path.abspath(__file__))
_FRAME = '  File "{}", line {} in {}'
_seen = []  # type: list[object]


def _print_lasting_calls(_, frame):  # type: (int, object) -> None
    """Print the calls that have not returned since the first look.

    A stack cannot show that, if a loop spends nearly all of its time in one helper.
    """
    stack = []
    while frame is not None:
        stack.append(frame)
        frame = getattr(frame, "f_back", None)
    if not _seen:
        _seen.extend(stack)
        return
    lines = ["", "Stack (most recent call first):"]
    for call in stack:
        if call in _seen:
            code, line = call.f_code, call.f_lineno  # type: ignore[attr-defined]
            lines.append(_FRAME.format(code.co_filename, line, code.co_name))
    os.write(2, "\n".join(lines).encode("ascii", "backslashreplace") + b"\n")


def _stay(_, frame):  # type: (int, object) -> None
    """Wait to be killed. The signal may have cut a wait short, so no result could be trusted."""
    while True:
        time.sleep(3600)


def _listen():  # type: () -> None
    import faulthandler

    # faulthandler answers even from native code that holds the GIL. Python's handler runs after
    # it, if the interpreter ever gets control. A forked process inherits both.
    for number, handler in (LAST_LOOK, _stay), (LOOK, _print_lasting_calls):
        signal.signal(number, handler)
        faulthandler.register(number, 2, all_threads=False, chain=True)


def _note_uncaught_exception():  # type: () -> None
    """A log cannot tell such a traceback from a handled one. `command/hidden.py` reads the note."""
    error, note = getattr(sys, "last_value", None), os.environ.get("SPINEBOARD_COMMAND")
    # `head` ends the program that feeds it, and that is no failure.
    if note and error is not None and type(error).__name__ != "BrokenPipeError":
        # Its traceback is then in a file of its script's, and not in our log.
        is_unheard = os.path.isfile("/dev/stderr")
        open(note + (".unheard" if is_unheard else ""), "a").close()
    elif note and "traceback" in sys.modules:
        # This one may have printed a traceback, and gone on.
        open(note + ".survived", "a").close()


def _run_hidden_sitecustomize():  # type: () -> None
    """The environment may have a file of this name too, further down the path."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    # One that stands before this one has run already.
    later = [folder for folder in folders[folders.index(_HERE) :] if folder != _HERE]
    if sys.version_info[0] < 3:  # noqa: UP036
        for folder in later:
            path = os.path.join(folder, "sitecustomize.py")
            if os.path.isfile(path):
                __import__("imp").load_source("hidden_sitecustomize", path)
                break
        return
    from importlib import machinery, util

    spec = machinery.PathFinder.find_spec("sitecustomize", later)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(util.module_from_spec(spec))


try:  # noqa: SIM105
    _listen()
except (ImportError, OSError, RuntimeError, ValueError):
    # A Python with no faulthandler, or a system with no such signals, gives no stack.
    pass
atexit.register(_note_uncaught_exception)
try:  # noqa: SIM105
    __import__("spineboard_hook")
except (ImportError, SyntaxError):
    # The stage has no hook, or this is an old Python that the tool's launcher uses.
    pass
_run_hidden_sitecustomize()
