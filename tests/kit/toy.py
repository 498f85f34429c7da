"""A campaign whose tools are functions of this process, for tests that need hundreds of runs.

All the rest is real: formats, the supervisor, the policy, jobs, commands and SIGKILL. Row `X` of
a flow file crashes the converter and `P` crashes the network, unless the file `fixed` names them.
Each event's `value` is its charge times the converter's gain, the included scale and the weight.
"""

import functools
import hashlib
import os
import signal
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np
import yaml

from kit import campaign as kit
from kit.agreement import agreed, command
from kit.sweep import fail_at
from spineboard.core import durable
from spineboard.formats import spine_hdf5
from spineboard.process.attempt import Ending
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.stages.flow2supera.stage import Flow2superaStage
from spineboard.stages.spine.stage import SpineStage
from spineboard_demo import flow_file, larcv_file

_TRIGGER = np.dtype([("id", "i8"), ("time_s", "i8")])


class _Toy:
    warm = takes_escorts = False
    close, retire, shut_down = Stage.close, Stage.retire, Stage.shut_down

    def number(self, name):
        return yaml.safe_load((self.base / name).read_text())["value"]

    def crashes_on(self, letter):
        fixed = self.base / "fixed"
        return not (fixed.exists() and letter in fixed.read_text())

    def crash(self, attempt, at=None):
        attempt.write_log(b"Fatal Python error: Segmentation fault\n")
        return Ending(over=True, failed=True, status=-signal.SIGSEGV, at=at)

    def report_part(self, attempt, part, **done):
        attempt.report({"t": "done", "part": part.name, **done})
        attempt.report({"t": "part", "part": part.name, "adler32": durable.adler32(part)})


class ToyConverter(_Toy, Flow2superaStage):
    def run(self, task, plan, attempt):
        (batch,) = plan.batches
        attempt.report({"t": "batch", **asdict(batch), "workers": 0, "first": True})
        entries, dropped, gain = [], [], self.number("gain.yaml")
        with h5py.File(task.source, locking=False) as file:
            rows, hits = file[flow_file.EVENTS][:], file[flow_file.HITS][:]
            regions = file[f"{flow_file.HIT_LINKS}/ref_region"][:]
        for row in batch.keep or batch.escort:
            own = hits[slice(*regions[row])]
            if not rows[row]["n_ext_trigs"]:
                dropped.append(row)
            elif (own["t_drift"] < 0).any() and self.crashes_on("X"):
                return self.crash(attempt, row)
            else:
                voxels = np.array([[0, 0, 0, gain * own["E"].sum()]])
                entries.append(larcv_file.Entry(row, row, rows[row]["unix_ts"], voxels))
        if batch.keep and dropped:
            attempt.report({"t": "dropped", "positions": dropped})
        if batch.keep and entries:
            part = attempt.folder / f"{attempt.prefix}.root"
            larcv_file.write(part, larcv_file.DATA_IMAGE, entries)
            self.report_part(attempt, part, events=len(entries))
        else:
            attempt.report({"t": "done", "part": None, "events": 0})
        return Ending(over=True, status=0)

    def merge(self, pieces, target):
        entries = [entry for path, _, _ in pieces for entry in larcv_file.read(path)[1]]
        larcv_file.write(target, larcv_file.DATA_IMAGE, entries)


class ToyNetwork(_Toy, SpineStage):
    # A test's own function, called with the task before each batch is read.
    meddle = staticmethod(lambda task: None)

    def provenance(self):
        weights = self.base / "weights.yaml"
        return {
            "versions": {"spine": str(self.number("version.yaml"))},
            "config_hash": str(self.number("spine.yaml") * self.number("include.yaml")),
            "weights": {str(weights): hashlib.sha256(weights.read_bytes()).hexdigest()},
        }

    def open(self, task, attempt):
        if (self.base / "broken").exists():
            attempt.write_log(b"bash: spine: command not found\n")
            return Ending(over=True, failed=True, status=127)
        include = self.base / "include.yaml"
        sizes = {"total": self.count(task.source), "selection": None, "batch_size": 4, "workers": 0}
        includes = {str(include): self.digest(include.read_bytes())}
        attempt.report(
            {"t": "ready", **sizes, "provenance": self.provenance(), "includes": includes}
        )
        self._batches = 0
        return Ending()

    def run(self, task, plan, attempt):
        factor = np.prod([self.number(f"{name}.yaml") for name in ("spine", "include", "weights")])
        for batch in plan.batches:
            self.meddle(task)
            entries = _entries(task.source, task.source.stat().st_ctime_ns)
            attempt.report(
                {"t": "batch", **asdict(batch), "workers": 0, "first": not self._batches}
            )
            charges = {p: entries[p].voxels[0, 3] for p in (*batch.keep, *batch.escort)}
            if np.isnan(list(charges.values())).any() and self.crashes_on("P"):
                return self.crash(attempt)
            self._batches += 1
            if not batch.keep:
                attempt.report({"t": "done", "part": None})
                continue
            part = attempt.folder / f"{attempt.prefix}-{self._batches}.h5"
            kept = [entries[p] for p in batch.keep]
            triggers = np.array([(each.trigger_id, each.time_s) for each in kept], _TRIGGER)
            values = [int(np.nan_to_num(charges[p] * factor)) for p in batch.keep]
            _write_part(part, index=np.array(batch.keep), trigger=triggers, value=np.array(values))
            self.report_part(attempt, part)
        return Ending()

    def readable(self, part, events):
        return spine_hdf5.readable_events(part, events)


@functools.lru_cache(maxsize=4)
def _entries(path, _changed):
    return larcv_file.read(path)[1]


def _write_part(path, **columns):
    with h5py.File(path, "x") as file:
        file.create_dataset("info", (0,), "f4").attrs["cfg"] = "{}"
        tables = [file.create_dataset(k, data=v, maxshape=(None,)) for k, v in columns.items()]
        for table in tables:
            table.attrs["scalar"] = True
        rows = [tuple(t.regionref[at : at + 1] for t in tables) for at in range(len(tables[0]))]
        kind = np.dtype([(key, h5py.regionref_dtype) for key in columns])
        file.create_dataset("events", data=np.array(rows, kind), maxshape=(None,))


def install(monkeypatch):
    monkeypatch.setitem(STAGES, "convert", ToyConverter)
    monkeypatch.setitem(STAGES, "infer", ToyNetwork)


def charges(source):
    """Return each row's charge, as the toys' outputs hold it before any factor."""
    with h5py.File(source, locking=False) as file:
        hits, regions = file[flow_file.HITS][:], file[f"{flow_file.HIT_LINKS}/ref_region"][:]
    return [float(np.nan_to_num(hits[slice(*region)]["E"].sum())) for region in regions]


class ToyCampaign:
    """Call `install` first."""

    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def make(cls, path, patterns):
        toy = cls(path)
        path.mkdir(parents=True, exist_ok=True)
        kit.add_inputs(path, patterns)
        for name in ("gain", "spine", "include", "weights", "version"):
            toy.set(name, 1)
        tools = {"flow2supera": {"config": "gain.yaml"}, "spine": {"config": "spine.yaml"}}
        (path / "config.yaml").write_text(yaml.safe_dump({"inputs": ["flow/**/*.hdf5"], **tools}))
        return toy

    def set(self, name, value):
        (self.path / f"{name}.yaml").write_text(f"value: {value}\n")

    def fix(self, letters):
        (self.path / "fixed").write_text(letters)

    def source(self, name):
        return self.path / f"flow/{name}.FLOW.hdf5"

    def larcv(self, name):
        return self.path / f"results/{name}.LARCV.root"

    def output(self, name):
        return self.path / f"results/{name}.MLRECO_SPINE.hdf5"

    @property
    def state(self):
        return self.path / "results/tmp/spineboard"

    def held(self, name):
        """Return the value of each trigger in the output, in order."""
        with h5py.File(self.output(name), locking=False) as file:
            if "value" not in file:
                return {}
            return dict(zip(file["trigger"]["id"].tolist(), file["value"][:].tolist(), strict=True))

    def factors(self, name):
        """Return the factors that the output's events were made with."""
        given = charges(self.source(name))
        return {round(value / given[row]) for row, value in self.held(name).items() if given[row]}

    def run(self, **choices):
        """Do a run, and return the account after it."""
        self.said = "\n".join(kit.run_here(self.path, agree=False, **choices))
        return self.account()

    def command(self, *words, status=0):
        code, out, err = command(self.path, *words)
        assert status in (code, None), out + err
        return out + err

    def account(self):
        return agreed(self.path)

    def killed_at(self, nth, work):
        """Do the work in a child that is killed at its Nth durable write. Say whether it was."""
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            try:
                fail_at(nth, "kill")
                work()
            except BaseException:
                traceback.print_exc(file=sys.__stderr__)
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
