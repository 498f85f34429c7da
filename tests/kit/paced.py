"""A campaign on the local Slurm whose quick stand-in for SPINE takes a set time for each event.

While the file `hold-NODE` exists, that node's processes wait before any event but their first,
except in an input for which there is a file `pass-NAME`.
"""

import contextlib
import json
import os
import signal
from collections import Counter

import psutil

from kit.agreement import command
from kit.cluster import OnSlurm, slurm
from kit.hooked import Hooked

EACH_EVENT = """
import json
node, began = os.environ["SLURMD_NODENAME"], time.time()

def note(kind):
    job, gpu = os.environ["SLURM_JOB_ID"], os.environ["CUDA_VISIBLE_DEVICES"]
    line = dict(kind=kind, name=name, node=node, job=job, gpu=gpu, pid=os.getpid(), began=began)
    with open("events.jsonl", "a") as stream:
        stream.write(json.dumps(line | dict(ended=time.time())) + "\\n")

def is_held():
    return os.path.exists(f"hold-{node}") and not os.path.exists(f"pass-{name}")

if events > 1 and is_held():
    note("held")
    wait_for(lambda: not is_held())
time.sleep(SECONDS)
note("event")
"""


class Paced(OnSlurm):
    def __init__(self, folder, lengths, seconds=0, **spine):
        super().__init__(folder, folder / "controller.log")
        self.lengths, self._failed = lengths, []
        patterns = {name: "T" * length for name, length in lengths.items()}
        code = EACH_EVENT.replace("SECONDS", str(seconds))
        self.hooked = Hooked(folder, patterns, each_event=code, spine=spine)
        (folder / "events.jsonl").touch()

    def records(self, kind):
        lines = (self.folder / "events.jsonl").read_text().split("\n")[:-1]
        return [record for record in map(json.loads, lines) if record["kind"] == kind]

    def repeats(self):
        """Return how many events of each file were computed more than once."""
        computed = Counter(record["name"] for record in self.records("event"))
        assert Counter(self.lengths) <= computed
        return computed - Counter(self.lengths)

    def finishes(self):
        # The stand-in writes no trigger ids, which the fuller check of an account goes by.
        assert self.controllers[-1].wait() == 0, self.log.read_text()
        status, said, _ = command(self.folder, "verify")
        assert not status and f"Verified {len(self.lengths)} of" in said, said

    def lose(self, record):
        """Kill the supervisor that wrote the record, with its tools, and fail its node."""
        tool = psutil.Process(record["pid"])
        supervisor = next(p for p in tool.parents() if p.cmdline()[1:3] == ["-m", "spineboard"])
        for process in [supervisor, *supervisor.children(recursive=True)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        self._failed.append(record["node"])
        slurm("scontrol", "update", f"NodeName={record['node']}", "State=DOWN", "Reason=lost")

    def stop(self):
        for hold in self.folder.glob("hold-*"):
            hold.unlink()
        super().stop()
        for node in self._failed:
            # Its slurmd is alive, and may have brought it back already.
            if slurm("sinfo", "--noheader", "--states=down", f"--nodes={node}", "--format=%N"):
                slurm("scontrol", "update", f"NodeName={node}", "State=RESUME")
