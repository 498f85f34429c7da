"""The convert stage's drop list, its use of hadd and its view of the tool's version."""

import numpy as np
import pytest

from spineboard.config import Flow2supera
from spineboard.core.errors import FileError, TryAgain
from spineboard.formats import larcv
from spineboard.stages.flow2supera import hadd
from spineboard.stages.flow2supera.drops import NAME, DropList, read_warnings
from spineboard.stages.flow2supera.markers import RowMarkers
from spineboard.stages.flow2supera.stage import Flow2superaStage
from spineboard.stages.flow2supera.version import versions

TAINTED = "[Inputreader] WARNING: other entries impacted by bad event IDs: "


@pytest.mark.parametrize(
    "rows",
    [[5], [np.int64(5), np.int64(64)], np.arange(3, 900, 2)],
    ids=["list", "numpy", "wrapped"],
)
def test_a_warning_lists_rows_however_they_print(rows):
    log = f"Scanning event IDs: 9it [00:00, 5it/s]{TAINTED}{rows}\n   IDs stored: [[7, 8]]\n"
    assert read_warnings(log, 1000) == (set(rows), set())


def test_rows_that_numpy_leaves_out_are_in_doubt():
    listed, doubtful = read_warnings(f"{TAINTED}{np.arange(10, 3000, 2)}", 4000)
    assert (listed, doubtful) == ({10, 12, 14, 2994, 2996, 2998}, set(range(15, 2994)))


@pytest.mark.parametrize("rows", ["[1 2", "[1.5]", "[... 3]", "rows 1 to 3\n[2]"])
def test_a_warning_that_cannot_be_read_leaves_every_row_in_doubt(rows):
    assert read_warnings(TAINTED + rows, 4) == (set(), {0, 1, 2, 3})


def test_a_saved_drop_list_holds_only_for_its_own_input_and_settings(tmp_path):
    log = [f"{TAINTED}[1 ... 5]\n".encode()]
    DropList(tmp_path, "key", 7).learn(log, RowMarkers(written={0, 2}, dropped={1, 3}))
    saved = DropList(tmp_path, "key", 7)
    assert (saved.dropped, saved.doubtful) == ({1, 3, 5}, {4})
    assert DropList(tmp_path, "another key", 7).doubtful == set(range(7))
    (tmp_path / NAME).write_text('{"format": 1, "ke')
    assert DropList(tmp_path, "key", 7).doubtful == set(range(7))


@pytest.fixture
def join_lines(tmp_path, monkeypatch):
    """Join text files of one line each, with a shell script as a stand-in for hadd."""
    monkeypatch.setattr(larcv, "count_entries", lambda path: path.read_text().count("\n"))

    def join(count, script):
        (tmp_path / "hadd").write_text(script)
        sources = [tmp_path / f"{number}-{'x' * 200}.root" for number in range(count)]
        for number, source in enumerate(sources):
            source.write_text(f"{number}\n")
        settings, target = Flow2supera(config="2x2", hadd="bash hadd"), tmp_path / "all.root"
        hadd.join(Flow2superaStage(settings, tmp_path, tmp_path), sources, target)
        return target.read_text().split()

    return join


def test_thousands_of_parts_are_joined_in_order_by_short_command_lines(join_lines, tmp_path):
    script = 'all="$*"; [ $1 = -ff ] && [ ${#all} -lt 100000 ] && cat "${@:3}" > "$2"'
    assert join_lines(3000, script) == [str(number) for number in range(3000)]
    assert [path.name for path in tmp_path.glob("all*")] == ["all.root"]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ('cat "$3" > "$2"', FileError),
        ('echo "SysError in <TFile::WriteBuffer>: (No space left on device)"; : > "$2"', TryAgain),
    ],
    ids=["short", "full disk"],
)
def test_hadd_is_not_trusted_for_exiting_with_0(join_lines, script, error):
    with pytest.raises(error, match="Finished work is kept"):
        join_lines(2, script)


def test_the_version_is_read_beside_the_script(tmp_path):
    (tmp_path / "lib/python3.10/site-packages/flow2supera-4.1.2.dist-info").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/run.py").write_text("one")
    settings = Flow2supera(config="2x2", command="python3 bin/run.py")
    before = versions(settings, tmp_path)
    (tmp_path / "bin/run.py").write_text("two")
    assert before["flow2supera"] == "4.1.2"
    assert versions(settings, tmp_path)["script"] != before["script"]
