"""Finished files with quarantined events, made once and put back for each test."""

import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import yaml

import kit
from kit import toy as toys
from kit.agreement import command
from kit.spine import make_input
from kit.state import summaries
from kit.wrapper import SPINEBOARD
from spineboard.state.summary import write_summary

QUICK_SPINE = shlex.join([sys.executable, str(Path(kit.__file__).parent / "quick_spine/run.py")])
GUILTY = 2


class Scene:
    """A folder to run commands in. State holds absolute paths, so a copy returns to its place."""

    def __init__(self, folder, flags=(), env=None):
        self.folder, self.flags, self.env = folder, list(flags), env or dict(os.environ)
        self._saved = folder.with_name("saved")

    def save(self):
        shutil.copytree(self.folder, self._saved, symlinks=True)
        return self

    def restore(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self._saved, self.folder, symlinks=True)
        return self

    def spineboard(self, *words, status=0, env=None):
        """Run a command in this process, unless it starts Snakemake, which needs real streams."""
        argv, env = [*SPINEBOARD, *map(str, words)], self.env | (env or {})
        if "--profile" in words:
            done = subprocess.run(argv, cwd=self.folder, env=env, capture_output=True, text=True)
        else:
            with mock.patch.dict(os.environ, env, clear=True), mock.patch("signal.signal"):
                done = subprocess.CompletedProcess(argv, *command(self.folder, *words))
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def quarantine(self, *words, **how):
        return self.spineboard("quarantine", *words, *self.flags, **how)

    def data(self, *words, **how):
        return json.loads(self.quarantine(*words, "--format", "json", **how).stdout)


class QuickScene(Scene):
    """Five events through the quick stand-in for SPINE, which `fixed.yaml` cures."""

    def __init__(self, folder):
        folder.mkdir()
        self.state, self.output = folder / "state", folder / "out.h5"
        super().__init__(folder, ["--state", self.state])
        self.source = make_input(folder / "in.h5", "TTTTT")
        for name, entry in ("c.yaml", GUILTY), ("fixed.yaml", None):
            io = {"reader": {"name": "hdf5"}, "writer": {"name": "hdf5"}}
            config = {"base": {"seed": 0}, "io": io, "crash_on": entry}
            (folder / name).write_text(yaml.safe_dump(config))
        self.infer()

    def infer(self, *flags, status=0):
        paths = ["-c", "c.yaml", "-s", self.source, "-o", self.output, *self.flags]
        self.spineboard("infer", *paths, "--spine", QUICK_SPINE, *flags, status=status)

    @property
    def summary(self):
        [(_, found)] = summaries(self.state)
        return found

    def edit(self, change):
        [(folder, found)] = summaries(self.state)
        change(found)
        write_summary(folder, found)


@functools.cache
def _toy_scene(session_folder, patterns):
    toy = toys.ToyCampaign.make(
        Path(tempfile.mkdtemp(dir=session_folder), "campaign"), dict(patterns)
    )
    toy.run()
    return Scene(toy.path).save()


def finished_toy(tmp_path_factory, monkeypatch, patterns):
    """Return a toy campaign as its first run left it. That run is shared among tests."""
    toys.install(monkeypatch)
    scene = _toy_scene(tmp_path_factory.getbasetemp(), tuple(patterns.items()))
    return toys.ToyCampaign(scene.restore().folder)


def run_script(bundle, env, **variables):
    """Run a bundle's script from elsewhere, as an expert might."""
    return subprocess.run(
        [bundle / "run.sh"], cwd="/", env=env | variables, capture_output=True, text=True
    )
