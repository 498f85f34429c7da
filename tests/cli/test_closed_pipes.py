import os
import subprocess

import pytest

from kit.campaign import make
from kit.wrapper import SPINEBOARD


def unread(folder, *words, both=False):
    """Run a command whose reader has gone."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        errors = pipe if both else subprocess.PIPE
        return subprocess.run([*SPINEBOARD, *words], cwd=folder, stdout=pipe, stderr=errors)


@pytest.mark.slow
def test_a_command_keeps_its_status_when_its_reader_leaves(tmp_path):
    missing = {"command": "no-such-tool"}
    make(tmp_path, {}, flow2supera=missing, spine=missing)
    done = unread(tmp_path, "check")
    assert (done.returncode, done.stderr) == (2, b"")


def test_an_error_keeps_its_status_when_nobody_reads_it(tmp_path):
    assert unread(tmp_path, "init", "a", "--files", "1", both=True).returncode == 2


def test_a_command_that_succeeds_is_quiet_about_its_reader(tmp_path):
    done = unread(tmp_path, "init", "a")
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "a/config.yaml").exists()


def test_a_command_runs_with_its_output_closed(tmp_path):
    argv = ["bash", "-c", '"$@" >&-', "bash", *SPINEBOARD, "init", "a"]
    assert subprocess.run(argv, cwd=tmp_path).returncode == 0
