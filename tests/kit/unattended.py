"""A campaign of the quick stand-in for SPINE that misbehaves on request, and a notifier.

While the file `fault-NAME` exists, its text is run as Python before each of that input's events
but the first. `hold()` there waits until the file is gone.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from kit import campaign as kit
from kit.agreement import command
from kit.faults import ONE_THREAD
from kit.hooked import Hooked
from kit.wrapper import wait_for

EACH_EVENT = """
fault = Path(f"fault-{name}")

def hold():
    Path(f"held-{name}").touch()
    wait_for(lambda: not fault.exists())

def tell_supervisor(number):
    import psutil
    for parent in psutil.Process().parents():
        if parent.cmdline()[1:3] == ["-m", "spineboard"]:
            parent.send_signal(number)
            return time.sleep(2)

print("event of", name, flush=True)
# A probe of the tool writes an event too.
with open("events.txt" if os.path.exists(f"in/{name}.h5") else os.devnull, "a") as seen:
    print(name, file=seen)
if fault.exists() and os.path.exists(f"begun-{name}"):
    exec(fault.read_text(), globals() | locals())
Path(f"begun-{name}").touch()
"""
NOTIFY = {"command": "sh -c 'cat >>told.jsonl'"}


class Unattended:
    def __init__(self, folder, lengths, **config):
        self.folder, self._started = folder, []
        patterns = {name: "T" * length for name, length in lengths.items()}
        Hooked(folder, patterns, each_event=EACH_EVENT, **{"notify": NOTIFY} | config)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = os.environ | ONE_THREAD | {"PATH": path}

    def fault(self, name, code):
        (self.folder / f"fault-{name}").write_text(code)

    def mend(self, *names):
        for name in names:
            (self.folder / f"fault-{name}").unlink(missing_ok=True)

    def run(self, *args, status=0):
        # The stand-in writes no trigger ids, which the fuller check of an account goes by.
        return kit.snakemake(self.folder, *args, env=self.env, status=status, agree=False)

    def run_here(self):
        """Do a run's work with no Snakemake, for a test that only needs what it leaves."""
        with contextlib.chdir(self.folder):
            kit.run_here(self.folder, agree=False)

    def start(self, *args, held, **options):
        """Return the controller, once these files wait in their `hold()`."""
        for name in held:
            self.fault(name, "hold()")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "process_group": 0}
        self._started.append(
            kit.start_snakemake(self.folder, *args, env=self.env, **pipes | options)
        )
        for name in held:
            wait_for((self.folder / f"held-{name}").exists, name)
        return self._started[-1]

    def paste(self, text):
        """Run a suggested command as a shell would, and return its status and what it said."""
        done = subprocess.run(
            text, shell=True, cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    def command(self, *words, status=0):
        code, out, err = command(self.folder, *words)
        assert code == status, out + err
        return out + err

    def status(self, *name):
        return json.loads(command(self.folder, "status", *name, "--format", "json")[1])

    def finished(self):
        return {path.name.partition(".")[0] for path in self.folder.glob("results/*.hdf5")}

    def events(self):
        return (self.folder / "events.txt").read_text().split("\n")[:-1]

    def told(self):
        path = self.folder / "told.jsonl"
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    def stop(self):
        for fault in self.folder.glob("fault-*"):
            fault.unlink()
        for controller in self._started:
            with controller:
                if controller.poll() is None:
                    os.killpg(controller.pid, signal.SIGKILL)
