"""Tab completion, in a real bash."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kit import campaign as kit

PRESS_TAB = """
eval "$(spineboard completion bash)"
export COMP_LINE=$1 COMP_POINT=${#1}
$(complete -p spineboard | sed 's/.*-F //; s/ .*//') spineboard 2>/dev/null
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("pa", ["pause"]), ("status --w", ["--watch"]), ("log ni", ["night1", "night2"])],
)
def test_tab_completes_commands_flags_and_names(tmp_path, typed, offered):
    kit.make(tmp_path, {"night1": "T", "night2": "T", "day": "T"})
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    argv = ["bash", "-c", PRESS_TAB, "-", f"spineboard {typed}"]
    said = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert said.split() == offered
