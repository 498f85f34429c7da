"""Progress goes to standard error alone, in a form that suits where that leads."""

import contextlib
import os
import pty
import subprocess
import sys

SCRIPT = """
import sys
from spineboard.cli import _progress
from spineboard.core import messages
_progress.BAR_SECONDS = _progress.LINE_SECONDS = {seconds}
with messages.shown(), _progress.ProgressBar("Verifying", "files") as progress:
    progress.update(1, 2000)
    progress.clear()
    print("a result")
    progress.update(1500, 2000)
print("rich" in sys.modules)
"""


def run(seconds, stderr):
    argv = [sys.executable, "-c", SCRIPT.format(seconds=seconds)]
    env = os.environ | {"TERM": "xterm"}
    return subprocess.run(argv, stdout=subprocess.PIPE, stderr=stderr, text=True, env=env)


def test_a_log_gets_plain_lines():
    done = run(0, subprocess.PIPE)
    assert done.stderr == "Verifying: 1 of 2,000 files\nVerifying: 1,500 of 2,000 files\n"
    assert done.stdout == "a result\nFalse\n"


def test_a_quick_command_shows_nothing():
    assert run(600, subprocess.PIPE).stderr == ""


def test_a_terminal_gets_a_bar_that_is_then_erased():
    screen, terminal = pty.openpty()
    done = run(0, terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while more := os.read(screen, 1 << 16):
            shown += more
    os.close(screen)
    assert done.stdout == "a result\nTrue\n"
    assert b"1,500 of 2,000 files" in shown
    assert b"a result" not in shown
    assert shown.endswith(b"\x1b[2K")
