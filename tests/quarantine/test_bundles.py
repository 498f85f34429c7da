"""What a bundle holds and what its script does. A shell line stands in for SPINE."""

import hashlib
import os
import shlex
import sys
from pathlib import Path

import pytest
import yaml

from quarantine.scenes import run_script
from spineboard.campaign.standalone import StandaloneState
from spineboard.quarantine import bundle, listing
from spineboard.stages.spine import reproduce

WORKS = "sh -c 'echo done > out/output.h5'"


def locate(state):
    [row] = listing.quarantined(StandaloneState(state))
    return bundle.locate(StandaloneState(state), row.id)


def bundle_of(quick, folder, run=False):
    return bundle.export(locate(quick.state), folder, run=run)


def use_command(quick, line, **settings):
    command = shlex.join(["sh", "-c", line])
    quick.edit(lambda found: found["tool"].update(command=command, **settings))


@pytest.fixture
def weights(quick):
    """Make it as if the run had weights, a calibration file and a selection of entries."""
    path = quick.folder / "the weights.ckpt"
    path.write_bytes(b"w" * 1000)
    (quick.folder / "gain.csv").write_text("1")
    [resolved] = quick.state.glob("*/*/resolved.yaml")
    config = yaml.safe_load(resolved.read_text())
    config["io"]["reader"] |= {"n_skip": 1, "skip_entry_list": [4]}
    config |= {"model": {"weight_path": str(path)}, "post": {"gain": ("gain.csv", 2)}}
    resolved.write_text(yaml.dump(config))
    hashes = {str(path): hashlib.sha256(path.read_bytes()).hexdigest()}
    quick.edit(lambda found: found["quarantined"][0]["provenance"].update(weights=hashes))
    return path


def test_small_files_are_copied_and_large_ones_borrowed(quick, weights, tmp_path, monkeypatch):
    monkeypatch.setattr(reproduce, "COPY_BYTES", 100)
    bundle_of(quick, tmp_path)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert config["io"]["reader"] == {"name": "hdf5", "file_keys": ["input.h5", "input_escort.h5"]}
    assert config["post"] == {"gain": ["files/gain.csv", 2]}
    assert [path.name for path in (tmp_path / "files").iterdir()] == ["gain.csv"]

    passed = run_script(tmp_path, dict(os.environ), SPINE=WORKS)
    assert (passed.returncode, passed.stderr) == (0, "")
    assert (tmp_path / config["model"]["weight_path"]).samefile(weights)
    weights.write_bytes(b"other")
    assert "not the weights" in run_script(tmp_path, dict(os.environ), SPINE=WORKS).stderr
    weights.unlink()
    missing = run_script(tmp_path, dict(os.environ), SPINE=WORKS)
    assert (missing.returncode, "Put a copy" in missing.stderr) == (125, True)


def test_a_token_that_the_config_names_is_not_copied(quick, weights, tmp_path):
    (quick.folder / "db.token").write_text("made-up")
    [resolved] = quick.folder.rglob("resolved.yaml")
    resolved.write_text(resolved.read_text().replace("gain.csv", "db.token"))
    bundle_of(quick, tmp_path)
    assert [path.name for path in (tmp_path / "files").iterdir()] == [weights.name]
    assert "files/db.token" in (tmp_path / "run.sh").read_text()


def test_a_bundle_finds_its_files_after_the_folder_has_moved(quick, weights, tmp_path):
    moved = quick.folder.rename(tmp_path / "moved") / "state"
    bundle.export(locate(moved), tmp_path / "b", run=False)
    assert {path.name for path in (tmp_path / "b/files").iterdir()} == {"gain.csv", weights.name}
    passed = run_script(tmp_path / "b", dict(os.environ), SPINE=WORKS)
    assert (passed.returncode, passed.stderr) == (0, "")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("echo done > out/output.h5", "did not reproduce"),
        ("true", "another signature"),
        ("echo 'ModuleNotFoundError: No module named torch'; exit 1", "another signature"),
    ],
)
def test_another_ending_is_not_called_a_reproduction(quick, tmp_path, line, said):
    use_command(quick, line)
    check = bundle_of(quick, tmp_path, run=True)
    assert (check.reproduced, said in check.verdict) == (False, True), check


def test_the_recorded_set_up_is_used_while_it_exists(quick, tmp_path):
    (quick.folder / "set up.sh").write_text("set -eu\nexport FIRST=$(cat gain)\n")
    (quick.folder / "gain").write_text("a")
    line = 'echo "$FIRST"; exit 3'
    use_command(quick, line, setup="set up.sh")
    bundle_of(quick, tmp_path)
    plain = {"PATH": "/usr/bin:/bin"}
    failed = run_script(tmp_path, plain)
    assert (failed.returncode, failed.stdout.splitlines()[0]) == (1, "a")
    (quick.folder / "set up.sh").unlink()
    assert "so trying spine" in run_script(tmp_path, plain).stderr


def test_a_hang_is_a_failure(quick, tmp_path):
    bundle_of(quick, tmp_path)
    hung = run_script(tmp_path, dict(os.environ), SPINE="sh -c 'exec sleep 600'", TIME_LIMIT="0.2")
    assert (hung.returncode, "status 124" in hung.stdout) == (1, True)


@pytest.mark.parametrize(("function", "reproduced"), [("wait", True), ("other", False)])
def test_a_hang_is_reproduced_only_in_its_own_place(quick, tmp_path, function, reproduced):
    stack = [f"/e/tool.py:1 in {function}"]
    hang = {"kind": "hang", "signal": None, "python_stack": stack, "native_frames": []}
    quick.edit(lambda found: found["quarantined"][0].update(hang))
    # An alarm tells `timeout` that the time is up.
    (quick.folder / "tool.py").write_text(
        "import os, signal, time\n"
        "def wait(): os.kill(os.getppid(), signal.SIGALRM); time.sleep(600)\n"
        "wait()\n"
    )
    use_command(quick, f"exec {shlex.join([sys.executable, str(quick.folder / 'tool.py')])}")
    check = bundle_of(quick, tmp_path, run=True)
    assert check.reproduced == reproduced, check


@pytest.mark.parametrize(("function", "reproduced"), [("me::stride", True), ("me::other", False)])
def test_roots_trace_is_matched_by_its_innermost_frame(quick, tmp_path, function, reproduced):
    stack = ["me::stride in _C.so"]
    quick.edit(lambda found: found["quarantined"][0].update(native_frames=stack))
    frame = f"#5  0x00007f2c3355f305 in void {function}<float, int>(int) () from /lib/_C.so"
    use_command(quick, f"echo ' *** Break *** segmentation violation'; echo '{frame}'; exit 129")
    check = bundle_of(quick, tmp_path, run=True)
    assert (check.reproduced, "same place" in check.verdict) == (reproduced, reproduced), check


def test_a_flaky_crash_must_stay_away_in_every_repeat(quick, tmp_path):
    bundle_of(quick, tmp_path)
    third_fails = "sh -c 'echo >> runs; echo done > out/output.h5; [ $(wc -l < runs) != 3 ]'"
    for repeats, status, runs in ("2", 0, 2), ("5", 1, 3), ("0", 125, 0), ("x", 125, 0):
        (tmp_path / "runs").write_text("")
        done = run_script(tmp_path, dict(os.environ), SPINE=third_fails, REPEATS=repeats)
        assert (done.returncode, len((tmp_path / "runs").read_text())) == (status, runs)


def test_a_trial_in_a_container_sees_the_files_that_the_config_names(quick, weights, tmp_path):
    quick.edit(
        lambda found: found["tool"].update(container={"runtime": "podman-hpc", "image": "i"})
    )
    context = locate(quick.state)
    settings = context.stage.reducible(Path(context.row.state), context.crash, tmp_path).settings
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert config["model"]["weight_path"] == str(weights) and "n_skip" not in config["io"]["reader"]
    assert settings.container.mounts == [str(weights.parent)]
