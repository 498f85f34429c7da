"""A small campaign that real SPINE has finished. It is run once, and each test gets a copy."""

import contextlib
import functools
import shutil

import yaml

from kit.campaign import edit, load
from kit.spine import write_config
from spineboard.cli import main
from spineboard.state.summary import read_summary, write_summary
from spineboard.supervisor.supervisor import Supervisor
from spineboard_demo.campaign import command
from spineboard_demo.flow_file import write_flow

# `night/lossy` has a dropped row (2), and a quarantined one at each stage (4 and 7).
FILES = {"empty": "DD", "night": "TTTTT", "night/lossy": "TTDTXTTPTT", "sparse": "TTTTLL"}
EVENTS = {"written": 18, "dropped": 3, "quarantined": 2, "checkpointed": 0}


class Folder:
    """A campaign's folder, and the ways in which tests meddle with it."""

    def __init__(self, path, capsys=None):
        self.path, self._capsys = path, capsys

    def write(self, files):
        for name, pattern in files.items():
            write_flow(self.path / "flow" / f"{name}.FLOW.hdf5", pattern)
        write_config(self.path / "spine.yaml", batch_size=4, workers=0, dataset="larcv")
        convert = {"command": command("converter"), "config": "fsd_data", "hadd": command("hadd")}
        infer = {"command": command("launcher"), "config": "spine.yaml"}
        config = {"inputs": ["flow"], "flow2supera": convert, "spine": infer}
        (self.path / "config.yaml").write_text(yaml.safe_dump(config))
        return self

    def configure(self, **changes):
        edit(self.path, **changes)

    @property
    def campaign(self):
        return load(self.path)

    def task(self, name, stage="infer"):
        campaign = self.campaign
        return campaign.task(next(f for f in campaign.files() if f.name == name), stage)

    def edit(self, name, stage="infer", **changes):
        """Change a file's summary."""
        folder = self.task(name, stage).state
        write_summary(folder, read_summary(folder) | changes)

    def summary(self, name, stage="infer"):
        return read_summary(self.task(name, stage).state)

    def supervise(self, *stages):
        """Run every file, and return the outcomes."""
        campaign, outcomes = self.campaign, []
        for stage in stages or campaign.stages:
            tasks = [campaign.task(file, stage) for file in campaign.files()]
            with Supervisor(campaign.stage(stage), campaign.options()) as supervisor:
                supervisor.run_all(tasks, lambda _, outcome: outcomes.append(outcome))
        return outcomes

    def command(self, *words, status=0):
        """Run spineboard in the folder, and return what it printed."""
        self._capsys.readouterr()
        with contextlib.chdir(self.path):
            found = main([str(word) for word in words])
        said = "".join(self._capsys.readouterr())
        assert found == status, said
        return said

    def listing(self):
        return {path: path.stat().st_mtime_ns for path in self.path.rglob("*") if path.is_file()}


@functools.cache
def original(session_folder):
    folder = Folder(session_folder / "finished").write(FILES)
    assert [outcome for outcome in folder.supervise() if isinstance(outcome, Exception)] == []
    return folder


def finished_copy(tmp_path_factory, capsys):
    path = tmp_path_factory.mktemp("copy") / "it's {a} [cöpy]"
    shutil.copytree(original(tmp_path_factory.getbasetemp()).path, path)
    return Folder(path, capsys)
