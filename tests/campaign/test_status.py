import json

import pytest

from kit.campaign import disown
from kit.finished import EVENTS, Folder, finished_copy
from spineboard.state.lease import Lease
from spineboard_demo.flow_file import write_flow

FINISHED = {"complete": 3, "with_losses": 1, "running": 0, "waiting": 0, "failed": 0}


@pytest.fixture
def folder(tmp_path_factory, capsys):
    return finished_copy(tmp_path_factory, capsys)


def status_of(folder, exit_status):
    status = json.loads(folder.command("status", "--format", "json", status=exit_status))
    files = folder.campaign.files() + folder.campaign.archived()
    assert sum(status["files"].values()) == status["total"] == len(files)
    return status


def stop(folder, name, blame, node, kind="native_crash", signature="abc", state="failed"):
    folder.task(name).output.unlink()
    failure = {"kind": kind, "headline": "in \x1b[31mstride", "signature": signature}
    failure |= {"blame": blame, "signal": None, "python_stack": [], "native_frames": []}
    stopped = {"blame": blame, "failure": failure, "node": node, "log": "attempt-1.log"}
    stopped |= {"exit_status": 3, "message": name, "time": 0}
    folder.edit(name, status=state, stopped=stopped)


@pytest.mark.slow
def test_a_finished_campaign_is_counted_and_left_untouched(folder):
    before = folder.listing()
    status = status_of(folder, 0)
    assert (status["format"], status["files"], status["events"]) == (1, FINISHED, EVENTS)
    assert status["of_which"]["empty"] == 1
    assert (status["causes"], status["mixed_provenance"]) == ([], False)
    lines = [" ".join(line.split()) for line in folder.command("status").splitlines()]
    assert {"Files 4", "complete 3 (1 empty)", "with losses 1", "written 18"} <= set(lines)
    assert folder.listing() == before


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["convert", "infer"])
def test_a_file_runs_only_while_its_lease_is_held(folder, stage):
    folder.task("night").output.unlink()
    folder.task("night", stage).output.unlink(missing_ok=True)
    folder.edit("night", stage, status="running")
    lease = Lease(folder.task("night", stage).state)
    assert lease.take()
    try:
        assert status_of(folder, 75)["files"] == FINISHED | {"complete": 2, "running": 1}
    finally:
        lease.release()
    status = status_of(folder, 75)
    assert status["files"] == FINISHED | {"complete": 2, "waiting": 1}
    assert [(c["cause"], c["stage"]) for c in status["causes"]] == [("killed", stage)]


@pytest.mark.parametrize("dangling_link", [False, True])
def test_a_file_whose_output_is_gone_waits(folder, dangling_link):
    output = folder.task("night").output
    output.unlink()
    if dangling_link:
        output.symlink_to("nowhere")
    status = status_of(folder, 75)
    assert (status["files"]["waiting"], status["events"]["written"]) == (1, 13)
    assert status["unfinished"] == {"convert": 0, "infer": 1}


def test_an_output_with_no_record_is_not_taken_for_complete(folder):
    disown(folder.path)
    status = status_of(folder, 75)
    assert status["files"]["waiting"] == status["of_which"]["unchecked"] == 4
    assert "4 unchecked" in folder.command("status", status=75)


def test_a_campaign_with_no_inputs_is_not_finished(folder):
    folder.configure(inputs=["flow/*.mistyped"])
    assert "no file matches" in folder.command("status", status=75)


def test_only_an_input_that_is_still_needed_is_missing(folder):
    (folder.path / "list.txt").write_text("flow/night.FLOW.hdf5\nflow/absent.FLOW.hdf5\n")
    (folder.path / "flow/night.FLOW.hdf5").unlink()
    folder.configure(inputs=["list.txt"], input_root="flow")
    status = status_of(folder, 3)
    assert (status["files"]["complete"], status["of_which"]["missing_input"]) == (3, 1)
    assert [(c["cause"], c["files"]) for c in status["causes"]] == [("missing input", ["absent"])]


def test_failed_files_are_grouped_by_cause(folder):
    stop(folder, "empty", "file", "nid1", "gpu_oom", "oom")
    stop(folder, "night", "file", "nid1")
    stop(folder, "sparse", "file", "nid2")
    stop(folder, "night/lossy", "node", "nid3", "node_fault", "ecc", "interrupted")
    status = status_of(folder, 3)
    assert (status["files"]["failed"], status["files"]["waiting"]) == (3, 1)
    assert [(c["state"], c["cause"], c["count"], c["nodes"]) for c in status["causes"]] == [
        ("failed", "crash", 2, {"nid1": 1, "nid2": 1}),
        ("failed", "memory", 1, {"nid1": 1}),
        ("waiting", "node", 1, {"nid3": 1}),
    ]
    assert status["causes"][0]["log"] == str(folder.task("night").state / "attempt-1.log")
    text = folder.command("status", status=3)
    assert "2 files failed at infer: crash" in text
    assert "nid1 (1), nid2 (1)" in text and "spineboard diagnose" in text
    assert "\x1b" not in text


def test_files_that_really_fail_alike_make_one_group(tmp_path, capsys):
    folder = Folder(tmp_path, capsys).write({"a": "T", "b": "TTTTTTTT"})
    for name, size in ("a", 3000), ("b", 5000):
        source = folder.task(name, "convert").source
        source.write_bytes(source.read_bytes()[:size])
    folder.supervise("convert")
    write_flow(tmp_path / "flow/late.FLOW.hdf5", "T")
    status = status_of(folder, 3)
    [group] = status["causes"]
    assert (group["stage"], group["cause"], group["files"]) == ("convert", "input", ["a", "b"])
    assert "truncated" in group["headline"]
    assert status["files"]["waiting"] == 1


def test_mixed_provenance_is_shown_but_moved_weights_are_not(folder):
    [made] = folder.summary("night")["provenance"]
    for name in "night", "night/lossy", "sparse":
        folder.edit(name, provenance=[made | {"weights": {f"/{name}.ckpt": "f" * 64}}])
    assert not status_of(folder, 0)["mixed_provenance"]
    folder.edit("sparse", provenance=[made | {"versions": {"spine": "9.9"}}])
    assert [kind["files"] for kind in status_of(folder, 0)["provenance"]["infer"]] == [2, 1]
    assert "1 file, such as sparse: spine 9.9" in folder.command("status")
