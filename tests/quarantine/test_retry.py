"""The retry's bookkeeping, with the real supervisor and a quick stand-in for SPINE."""

import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kit
from kit.state import problems
from quarantine.scenes import GUILTY
from spineboard.campaign.standalone import StandaloneState
from spineboard.core import durable
from spineboard.formats import spine_hdf5
from spineboard.quarantine import listing

FIX = ("--config", "fixed.yaml")


def indexes(scene):
    return spine_hdf5.read_scalars(scene.output, "index")


def test_an_event_that_still_fails_leaves_the_file_alone(quick):
    before = quick.output.stat()
    result = quick.data("retry", "--all")
    assert [event["outcome"] for event in result["events"]] == ["still fails"]
    assert result["changed"] == []
    assert (quick.output.stat().st_ino, quick.output.stat().st_mtime) == (
        before.st_ino,
        before.st_mtime,
    )
    assert len(quick.data("list")) == 1
    assert problems(quick.state) == []


@pytest.mark.slow
def test_a_link_is_replaced_and_its_archived_copy_is_reported(quick):
    archived = quick.output.rename(quick.folder / "archived.h5")
    quick.output.symlink_to(archived)
    old, [event] = durable.adler32(archived), quick.data("list")
    [change] = quick.data("retry", event["id"], *FIX)["changed"]
    assert change == {
        "output": str(quick.output),
        "old_adler32": old,
        "new_adler32": durable.adler32(quick.output),
        "events": 5,
        "stale_copy": str(archived),
    }
    assert not quick.output.is_symlink()
    assert durable.adler32(archived) == old
    assert indexes(quick) == [0, 1, 2, 3, 4]

    assert len(spine_hdf5.read_record(quick.output)["provenance"]) == 2
    assert [row["id"] for row in quick.data("list", "--folded-back")] == [event["id"]]
    assert "folded back already" in quick.quarantine("retry", event["id"]).stderr
    assert "no crash left" in quick.quarantine("export", event["id"], "b", status=2).stderr


def test_a_broken_command_costs_nothing(quick):
    failed = quick.quarantine("retry", "--all", "--spine", "no-such-spine", status=2)
    assert "unfinished" in failed.stdout
    assert [row["entry"] for row in quick.data("list")] == [GUILTY]
    assert problems(quick.state) == []
    # The broken command is not remembered.
    quick.quarantine("retry", "--all", *FIX)
    assert indexes(quick) == [0, 1, 2, 3, 4]


def test_another_input_is_refused(quick):
    [event] = quick.data("list")
    with quick.source.open("ab") as stream:
        stream.write(b"more")
    assert "has changed" in quick.quarantine("retry", "--all", *FIX, status=3).stderr
    assert "has changed" in quick.quarantine("export", event["id"], "b", status=3).stderr
    assert indexes(quick) == [0, 1, 3, 4]
    assert not (quick.folder / "b").exists()


def test_a_file_without_its_output_is_left_to_the_campaign(quick):
    quick.output.unlink()
    assert "is not finished" in quick.quarantine("retry", "--all", *FIX, status=3).stderr
    assert not quick.output.exists()


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ([], "choose the events"),
        (["q1", "--all"], "choose the events"),
        (["zz"], "nothing has the id"),
        (["--signature", "zz"], "no quarantined event has"),
        (["--all", "--spine", "'"], "Fix the quotes"),
        (["--all", "--spine", ""], "the command is empty"),
        (["--all", "--profile", "nowhere"], "ran no job"),
    ],
)
def test_bad_usage(quick, words, why):
    assert why in quick.quarantine("retry", *words, status=2).stderr


@pytest.mark.extended
@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "status", "step"), [("kill", -signal.SIGKILL, 1), ("full disk", 75, 5)]
)
def test_a_failure_at_any_write_leaves_the_old_file_or_the_new(quick, how, status, step):
    [event] = listing.quarantined(StandaloneState(quick.state))
    argv = ["quarantine", "retry", event.id, "--state", str(quick.state)]
    argv += ["--config", str(quick.folder / "fixed.yaml"), "--format", "json"]
    old, seen = durable.adler32(quick.output), set()
    with subprocess.Popen(
        [sys.executable, "-P", Path(kit.__file__).with_name("sweep.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def run(nth):
            print(json.dumps([argv, nth, how]), file=server.stdin, flush=True)
            printed = ""
            while not (line := server.stdout.readline()).strip().lstrip("-").isdecimal():
                assert line
                printed += line
            return int(line), printed

        for nth in itertools.count(1, step):
            quick.restore()
            if (ended := run(nth)[0]) == 0:
                break
            assert ended == status, f"write {nth}"
            if durable.adler32(quick.output) != old:
                assert indexes(quick) == [0, 1, 2, 3, 4]
                spine_hdf5.verify(quick.output, 5)
            seen.add(len(indexes(quick)))

            ended, printed = run(0)
            assert ended == 0, f"write {nth}"
            [change] = json.loads(printed)["changed"]
            assert (change["old_adler32"], change["events"]) == (old, 5)
            assert change["new_adler32"] == durable.adler32(quick.output)
            assert indexes(quick) == [0, 1, 2, 3, 4]
            assert problems(quick.state) == []
    assert seen == {4, 5}
