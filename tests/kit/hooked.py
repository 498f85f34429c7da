"""A campaign of the quick stand-in for SPINE, with a test's own code run inside the tool.

`at_start` runs before SPINE's command line, and `each_event` before each event is written. Both
run in the campaign's folder. `each_event` sees the input's `name`.
"""

import contextlib
import shlex
import sys
import textwrap
from pathlib import Path

import yaml

from kit import campaign as kit
from kit.spine import make_input
from spineboard.commands import init
from spineboard.core.errors import TryAgain
from spineboard.state.summary import read_summary

QUICK_SPINE = Path(__file__).with_name("quick_spine")
TOOL = """
import os, runpy, signal, sys, time
from pathlib import Path

{at_start}

import h5py

def wait_for(condition):
    while not condition():
        time.sleep(0.02)

events = 0

class File(h5py.File):
    def __init__(self, path, mode="r", **options):
        global events
        if mode == "a":
            name, events = Path(path).parent.parent.name, events + 1
{each_event}
        super().__init__(path, mode, **options)

h5py.File = File
sys.path.insert(0, {folder!r})
runpy.run_path(os.path.join({folder!r}, "run.py"), run_name="__main__")
"""


class Hooked:
    def __init__(self, folder, patterns, at_start="", each_event="", spine=None, **config):
        self.folder = folder
        (folder / "in").mkdir()
        for name, pattern in patterns.items():
            make_input(folder / "in" / f"{name}.h5", pattern)
        code = TOOL.format(
            at_start=textwrap.dedent(at_start),
            each_event=textwrap.indent(textwrap.dedent(each_event), " " * 12),
            folder=str(QUICK_SPINE),
        )
        (folder / "tool.py").write_text(code)
        io = {"reader": {"name": "hdf5"}, "writer": {"name": "hdf5"}}
        (folder / "c.yaml").write_text(
            yaml.safe_dump({"base": {"seed": 0}, "io": io, "crash_on": None})
        )
        self.command = shlex.join([sys.executable, str(folder / "tool.py")])
        block = {"command": self.command, "config": "c.yaml", **(spine or {})}
        values = {"inputs": ["in/*.h5"], "spine": block, **config}
        init.make(folder, values)
        self.campaign = kit.load(folder)
        self.run = kit.begin(folder)

    def submit(self, names=None, cpus=1, stop=None):
        """Do a job. Return it, with `again` set to its error if it wants another submission."""
        job = kit.job(self.run, "infer", names, stop)
        job.again = None
        with contextlib.chdir(self.folder):
            try:
                job.work(cpus)
            except TryAgain as error:
                job.again = error
        return job

    def summary(self, name):
        [file] = (file for file in self.campaign.files() if file.name == name)
        return read_summary(self.campaign.state(file, "infer"))
