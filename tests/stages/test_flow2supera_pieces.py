"""The convert stage's drop list, its use of hadd and its view of the tool's version."""

import numpy as np
import pytest
import uproot

from spineboard.config import Flow2supera, Recovery
from spineboard.core.errors import SetupError, TryAgain
from spineboard.formats import larcv
from spineboard.stage.base import BadPart
from spineboard.stages.flow2supera import parts
from spineboard.stages.flow2supera.rows import DROP_LIST, DropList, RowMarkers, read_warnings
from spineboard.stages.flow2supera.stage import Flow2superaStage, versions
from spineboard_demo import converter
from spineboard_demo.flow_file import write_flow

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
    (tmp_path / DROP_LIST).write_text('{"format": 1, "ke')
    assert DropList(tmp_path, "key", 7).doubtful == set(range(7))


@pytest.fixture
def join_lines(tmp_path, monkeypatch):
    """Join text files of one line each, with a shell script as a stand-in for hadd."""
    monkeypatch.setattr(
        larcv, "count_entries", lambda path: path.read_text().count("\n") if path.exists() else -1
    )
    monkeypatch.setattr(parts, "damage", lambda path: None)

    def join(count, script):
        (tmp_path / "hadd").write_text(script)
        sources = [tmp_path / f"{number}-{'x' * 200}.root" for number in range(count)]
        for number, source in enumerate(sources):
            source.write_text(f"{number}\n")
        settings, target = Flow2supera(config="2x2", hadd="bash hadd"), tmp_path / "all.root"
        parts.join(Flow2superaStage(settings, tmp_path, tmp_path), settings.hadd, sources, target)
        return target.read_text().split()

    return join


def test_thousands_of_parts_are_joined_in_order_by_short_command_lines(join_lines, tmp_path):
    script = 'all="$*"; [ $1 = -ff ] && [ ${#all} -lt 100000 ] && cat "${@:3}" > "$2"'
    assert join_lines(3000, script) == [str(number) for number in range(3000)]
    assert [path.name for path in tmp_path.glob("all*")] == ["all.root"]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ('cat "$3" > "$2"', SetupError),
        ("exit 1", SetupError),
        ("kill -SEGV $$", SetupError),
        ('echo "Error in <TFile::Init>: file is truncated"; exit 1', SetupError),
        ('echo "SysError in <TFile::WriteBuffer>: (No space left on device)"; : > "$2"', TryAgain),
    ],
    ids=["short", "silent", "crash", "blames a sound part", "full disk"],
)
def test_sound_parts_are_not_blamed_for_a_failure_of_hadd(join_lines, script, error):
    with pytest.raises(error, match="Finished work is kept"):
        join_lines(2, script)


def test_a_hadd_that_hangs_gets_the_configured_time(converted):
    stage, _, part = converted
    stage.settings = Flow2supera(config="fsd_data", hadd="bash -c 'sleep 3000'")
    stage.recovery = Recovery(startup_seconds=0.2)
    with pytest.raises(SetupError, match=r"no progress for 0\.2 s"):
        stage.merge([(part, 0, 3), (part, 0, 3)], part.with_name("all.root"))


def test_the_version_is_read_beside_the_script(tmp_path):
    (tmp_path / "lib/python3.10/site-packages/flow2supera-4.1.2.dist-info").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/run.py").write_text("one")
    settings = Flow2supera(config="2x2", command="python3 bin/run.py")
    before = versions(settings, tmp_path)
    (tmp_path / "bin/run.py").write_text("two")
    assert before["flow2supera"] == "4.1.2"
    assert versions(settings, tmp_path)["script"] != before["script"]


@pytest.fixture
def converted(tmp_path):
    """A stage whose hadd fails, a flow file, and its rows 0, 2 and 3 as a LArCV file."""
    source, output = write_flow(tmp_path / "a.h5", "TDTT"), tmp_path / "a.root"
    converter.convert(str(source), output, "fsd_data", 0, None)
    settings = Flow2supera(config="fsd_data", hadd="false")
    return Flow2superaStage(settings, tmp_path, tmp_path), source, output


def spoil_voxels(path):
    """Overwrite some packed data, which leaves every count and trigger id as it was."""
    with uproot.open(path) as file:
        branch = file["sparse3d_hits_tree"]["_voxel_v._id"]
        middle = int(branch.member("fBasketSeek")[0] + branch.member("fBasketBytes")[0] // 2)
    with path.open("r+b") as stream:
        stream.seek(middle)
        stream.write(bytes(16))


def test_a_product_must_hold_just_its_rows_in_order(converted):
    stage, source, output = converted
    stage.validate(output, source, [0, 2, 3], [0, 2, 3])
    wrong = {(0, 1, 3): "trigger ids", (0, 3, 2): "trigger ids", (0, 2): "more", (0, 2, 4): "lacks"}
    for rows, message in wrong.items():
        with pytest.raises(BadPart, match=message):
            stage.validate(output, source, rows, rows)


def test_a_product_is_counted_and_read_back_though_its_source_is_gone(converted):
    stage, source, output = converted
    source.unlink()
    stage.validate(output, source, [0, 2, 3], [0, 2, 3])
    with pytest.raises(BadPart, match="fewer entries"):
        stage.validate(output, source, range(4), range(4))
    spoil_voxels(output)
    with pytest.raises(BadPart, match="is damaged"):
        stage.validate(output, source, [0, 2, 3], [0, 2, 3])


def test_a_damaged_part_is_blamed_for_a_failure_of_hadd(converted):
    stage, _, part = converted
    spoil_voxels(part)
    with pytest.raises(BadPart, match=r"the part a\.root is damaged"):
        stage.merge([(part, 0, 3), (part, 0, 3)], part.with_name("all.root"))
