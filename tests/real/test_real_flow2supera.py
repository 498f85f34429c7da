"""Real flow2supera and real hadd, which CI cannot install.

SPINEBOARD_TEST_ROOT names a script that puts both on the PATH when bash sources it.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kit.state import summaries
from spineboard.formats import flow, larcv

SOURCE = Path(__file__).resolve().parents[3] / "shared/samples/flow/flow_tiny.hdf5"
BAD_ROW = 4
# flow2supera's own script, unchanged, but with a real segfault as it reads one row.
CRASHING = f"""
import ctypes, os, runpy, shutil
from flow2supera.reader import InputReader

def get_entry(self, row, read=InputReader.GetEntry):
    if row == {BAD_ROW} and not os.path.exists("fixed"):
        ctypes.memset(0, 0, 1)
    return read(self, row)

InputReader.GetEntry = get_entry
runpy.run_path(shutil.which("run_flow2supera.py"), run_name="__main__")
"""

pytestmark = [
    pytest.mark.needs_root_stack,
    pytest.mark.skipif(not SOURCE.exists(), reason=f"no sample at {SOURCE}"),
    pytest.mark.timeout(3600),
]


def convert(folder, *flags):
    setup = Path(os.environ["SPINEBOARD_TEST_ROOT"]).resolve()
    command = [sys.executable, "-m", "spineboard", "convert", "--config", "2x2_data"]
    command += ["--source", SOURCE, "--output", "out.root", "--setup", setup, *flags]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    ((_, found),) = summaries(folder)
    return folder / "out.root", found


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("whole"))


def test_a_healthy_file_takes_one_launch(whole):
    output, found = whole
    assert larcv.trigger_ids(output) == flow.trigger_ids(SOURCE)
    assert len(found["attempts"]) == 1


def test_ranges_joined_by_hadd_equal_the_whole_file_less_the_bad_row(whole, tmp_path):
    # LArCV and ROOT each read some of these characters as syntax.
    folder = tmp_path / "run 7 [é] {a}, 'b' \"c\" #1?$HOME"
    folder.mkdir()
    (script := tmp_path / "crashing.py").write_text(CRASHING)
    output, found = convert(folder, "--flow2supera", shlex.join(["python3", str(script)]))

    assert [event["flow_row"] for event in found["quarantined"]] == [BAD_ROW]
    rows = [row for row in range(flow.count_entries(SOURCE)) if row != BAD_ROW]
    assert larcv.count_entries(output) == len(rows)
    for entry, row in enumerate(rows):
        assert larcv.identify(output, entry) == larcv.identify(whole[0], row)
        np.testing.assert_array_equal(larcv.hits(output, entry), larcv.hits(whole[0], row))
