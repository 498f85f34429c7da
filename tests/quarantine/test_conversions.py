"""Retries of `spineboard convert`, with the stand-in converter."""

import h5py
import pytest

from kit.state import problems
from quarantine.scenes import Scene
from spineboard.formats import events
from spineboard_demo import flow_file
from spineboard_demo.campaign import command

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("quarantine-conversions")]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Row 1 has no trigger, and crashes a converter whose config does not ask for one."""
    folder = tmp_path_factory.mktemp("conversion") / "scene"
    source = flow_file.write_flow(folder / "in.hdf5", "TX" + "T" * 120)
    with h5py.File(source, "r+") as file:
        file[flow_file.EVENTS][1, "n_ext_trigs"] = 0
    scene = Scene(folder, ["--state", folder / "state"])
    tools = ["--flow2supera", command("converter"), "--hadd", command("hadd")]
    scene.spineboard(
        "convert", "-c", "2x2_data", "-s", source, "-o", "o.root", *tools, *scene.flags
    )
    return scene.save()


@pytest.fixture
def scene(converted):
    return converted.restore()


def test_a_crash_in_the_whole_file_is_not_called_a_crash_alone(scene):
    [row] = scene.data("list")
    assert [tried["batch_size"] for tried in row["settings_tried"]] == [None, 1, 1]
    assert "attempt 1: in a range of rows;" in scene.quarantine("show", row["id"]).stdout


def test_a_fix_may_drop_the_row_on_purpose(scene):
    result = scene.data("retry", "--all", "--config", "fsd_data")
    assert [event["outcome"] for event in result["events"]] == ["dropped on purpose"]
    assert scene.data("veto") == []
    assert events.trigger_ids(scene.folder / "o.root") == [0, *range(2, 122)]
    assert problems(scene.folder / "state") == []
