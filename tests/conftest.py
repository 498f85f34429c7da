"""Tests that need a program skip without it, except in CI, which installs them all."""

import os
import shutil
import signal

import pytest

NEEDS = {
    "needs_slurm": (
        # Without SLURM_CONF, the clients would ask DNS for a controller.
        lambda: os.environ.get("SPINEBOARD_TEST_SLURM") and os.environ.get("SLURM_CONF"),
        "no local Slurm; start one with .ci/local_slurm.sh and source its env file",
    ),
    "needs_sparse": (
        lambda: os.environ.get("SPINEBOARD_TEST_SPARSE"),
        "no MinkowskiEngine; set SPINEBOARD_TEST_SPARSE to the prefix of envs/spine-cpu.yaml",
    ),
    "needs_releases": (
        lambda: os.environ.get("SPINEBOARD_TEST_RELEASES"),
        "set SPINEBOARD_TEST_RELEASES to a folder that pip may install releases of SPINE into",
    ),
    "needs_browser": (lambda: shutil.which("chromium"), "no chromium on PATH"),
    "needs_strace": (lambda: shutil.which("strace"), "no strace on PATH"),
}


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    for marker, (present, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and not present():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    if item.get_closest_marker("needs_root_stack") and not os.environ.get("SPINEBOARD_TEST_ROOT"):
        pytest.skip("opt-in: needs ROOT and LArCV; see docs/contributing.md")


@pytest.fixture
def on_message(caplog):
    """Call a function with each of the package's messages, as it is logged."""
    caplog.set_level("INFO", "spineboard")
    filters = caplog.handler.filters
    yield lambda act: filters.append(lambda record: act(record.getMessage()) or True)
    filters.clear()
