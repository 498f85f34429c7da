"""An input that hangs or crashes libhdf5 costs only its own file, and never the command."""

import os
import signal

import h5py
import pytest

from kit import campaign as kit
from spineboard import open_campaign
from spineboard.core import isolated
from spineboard.core.errors import FileError
from spineboard.formats import flow
from spineboard_demo import flow_file

pytestmark = pytest.mark.cold_start


def keep_in_a_pipe(source, table):
    """Make libhdf5 wait for ever as it reads this table."""
    os.mkfifo(pipe := source.with_suffix(".pipe"))
    with h5py.File(source, "r+") as file:
        shape, dtype = file[table].shape, file[table].dtype
        del file[table]
        file.create_dataset(table, shape, dtype, external=[(pipe, 0, 1 << 20)])


@pytest.fixture
def crashing(monkeypatch):
    """A stand-in for a bug in libhdf5: a reader that waits for such a pipe gets a real SIGSEGV."""

    def look(watchdog, look=isolated._Watchdog.look):
        # On a busy machine a process may also be idle for want of a CPU.
        if watchdog._idle_looks >= 10 and watchdog._process.status() == "sleeping":
            watchdog._process.send_signal(signal.SIGSEGV)
        return look(watchdog)

    monkeypatch.setattr(isolated, "_LOOK_SECONDS", 0.05)
    monkeypatch.setattr(isolated._Watchdog, "look", look)
    # The test of the watchdog needs the real process, and not a proxy that an earlier test left.
    monkeypatch.setattr(isolated, "_interpreters", isolated._Interpreters())


def test_a_job_outlives_an_input_whose_reader_crashes(toy, crashing):
    kit.add_inputs(toy.path, {"bad": "TT", "good": "TT"})
    keep_in_a_pipe(toy.source("bad"), flow.EVENTS)
    kit.run_here(toy.path, agree=False)
    [cause] = open_campaign(toy.path).status()["causes"]
    assert (cause["files"], cause["cause"]) == (["bad"], "input")
    assert "Segmentation fault" in cause["headline"] and toy.output("good").exists()


def test_hits_and_export_outlive_an_event_whose_reader_crashes(toy, crashing, monkeypatch):
    campaign = open_campaign(toy.path)
    [event] = campaign.quarantined(stage="convert")
    keep_in_a_pipe(toy.source(event.file), flow_file.HITS)
    # Damage on the disk changes no date.
    for module in "api.campaign", "quarantine.bundle":
        monkeypatch.setattr(f"spineboard.{module}.check_source", lambda *_: None)
    with pytest.raises(FileError, match="no hits that can be read"):
        campaign.hits(event)
    assert "Segmentation fault" in toy.command("quarantine", "export", event.id, "bug", status=3)
