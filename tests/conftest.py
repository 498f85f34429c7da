"""What every test shares: how its processes start, and which programs it may need."""

import gc
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from kit.startup import warm_start

# strace sees only descendants.
COLD = ("cold_start", "needs_strace")
REAL_FSYNC = os.fsync
WARM_FOLDER = pytest.StashKey[str]()
# A test skips without the program that it needs, except in CI, which installs them all.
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


def pytest_configure(config):
    config.addinivalue_line("markers", "cold_start: its programs start afresh, and really sync")
    # Tests use SPINE here only to read and write files. With torch, each fork takes twice as long.
    sys.modules["torch"] = None
    # A shell's background job ignores SIGINT, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The workers of xdist inherit these variables, and so share the servers.
    if not hasattr(config, "workerinput"):
        paths = [os.environ.get("PYTHONPATH"), str(Path(warm_start.__file__).parent)]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        folder = tempfile.TemporaryDirectory(prefix="warm-", suffix=f"-{os.getpid()}")
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(lambda: warm_start.stop_servers(folder.name))
        os.environ[warm_start.FOLDER_VARIABLE] = folder.name
    config.stash[WARM_FOLDER] = os.environ[warm_start.FOLDER_VARIABLE]


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="treat every test as `cold_start`")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share a module's fixture on one worker, or each would build it."""
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        is_sharing = any(fixture.scope == "module" for *_, fixture in fixtures)
        if is_sharing and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_collection_finish():
    # SPINE has decided by now to do without it, and `demo` looks for it.
    del sys.modules["torch"]
    # Or else each collection walks torch and every test, and each fork copies what it walks.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    is_cold = item.config.getoption("cold") or any(map(item.get_closest_marker, COLD))
    os.environ[warm_start.FOLDER_VARIABLE] = "" if is_cold else item.config.stash[WARM_FOLDER]
    # As in kit/startup/sitecustomize.py.
    os.fsync = REAL_FSYNC if is_cold else os.fstat
    for marker, (present, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and not present():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    if item.get_closest_marker("needs_root_stack") and not os.environ.get("SPINEBOARD_TEST_ROOT"):
        pytest.skip("opt-in: needs ROOT and LArCV; see docs/contributing.md")


@pytest.fixture(autouse=True)
def _restore_signals():
    """A command that runs in this process takes them over, and Ctrl-C would not end the tests."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def on_message(caplog):
    """Call a function with each of the package's messages, as it is logged."""
    caplog.set_level("INFO", "spineboard")
    filters = caplog.handler.filters
    yield lambda act: filters.append(lambda record: act(record.getMessage()) or True)
    filters.clear()
