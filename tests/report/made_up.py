"""A made-up campaign's inputs, outputs and summaries, written without running any tool."""

import json
import random
from pathlib import Path

from spineboard.campaign.layout import CampaignLayout
from spineboard.core import stored
from spineboard.core.fingerprint import fingerprint, stamp
from spineboard.core.records import AttemptSummary, Failure, InFlight, Provenance, Stopped, Summary
from spineboard.state import summary
from spineboard_demo import detector, larcv_file

PROVENANCE = Provenance(versions={"spine": "1.4.3"}, config_hash="c0ffee", weights={})
START = 1_760_000_000


def failure(site, kind="native_crash", blame="event"):
    return Failure(
        kind=kind,
        blame=blame,
        headline=f"SIGSEGV in {site}" if kind == "native_crash" else site,
        signature="s" + site.encode().hex()[-9:],
        signal="SIGSEGV" if kind == "native_crash" else None,
        python_stack=[f"network.py:{40 + depth} in {site}_caller_{depth}" for depth in range(12)],
        native_frames=[f"{site}_native_{depth}" for depth in range(12)],
    )


def write_larcv(path, events):
    """Write each array of voxels as one entry."""
    entries = [larcv_file.Entry(n, n, START + n, voxels) for n, voxels in enumerate(events)]
    larcv_file.write(path, larcv_file.DATA_IMAGE, entries)


class MadeUp:
    """Add files, then point the report at `folder`, or at `state`."""

    def __init__(self, folder, events=None):
        self.folder = Path(folder)
        self.state = self.folder / "results/tmp/spineboard"
        (self.folder / "in").mkdir(parents=True)
        (self.folder / "config.yaml").write_text("inputs: [in]\nspine: {config: spine.yaml}\n")
        events = events or [detector.voxels(kind, n) for n, kind in enumerate("TPQETTLT")]
        self.sizes = [len(voxels) for voxels in events]
        self.sample = self.folder / "sample.root"
        write_larcv(self.sample, events)
        self._fingerprint = fingerprint(self.sample)
        self._random = random.Random(0)

    def campaign(self):
        return CampaignLayout.load(self.folder / "config.yaml")

    def waiting(self, name):
        """Add an input that no job has touched. It stays empty unless a picture needs it."""
        source = self.folder / "in" / f"{name}.LARCV.root"
        source.touch()
        return source

    def add(self, name, lost=None, recovered=(), stopped=None, node="nid001", **changes):
        """Add a file. `lost` maps entries to failures, and `stopped` is a failure too."""
        lost, source = lost or {}, self.waiting(name)
        if lost:
            source.write_bytes(self.sample.read_bytes())
        attempts, quarantined = [], []

        def attempt(why, failed=None, entries=(), escort=(), written=0):
            number = len(attempts) + 1
            started = attempts[-1]["ended"] + 1 if attempts else START
            batch = InFlight(
                role="trial",
                entries=list(entries),
                escort=list(escort),
                workers=0,
                first_in_process=True,
            )
            attempts.append(
                AttemptSummary(
                    number=number,
                    started=started,
                    ended=started + self._random.uniform(10, 30) + 10 * written,
                    node=node,
                    gpu="0",
                    warm=False,
                    why=why,
                    written=written,
                    log=f"attempt-{number}.log",
                    failure=failed,
                    in_flight=batch if entries else None,
                )
            )
            return number

        for failed in recovered:
            attempt("going on at full speed", failed, [4, 5])
        for entry, failed in lost.items():
            numbers = [attempt("beside an escort", failed, [entry], [0]) for _ in range(2)]
            numbers.append(attempt("running the suspect alone", failed, [entry]))
            attempt("running a control")
            trials = [
                {"attempt": number, "company": company, "signature": failed["signature"]}
                for number, company in zip(numbers, ("escort", "escort", "alone"), strict=True)
            ]
            opinion = {"node": node, "gpu": "0", "trials": trials, "counted": 2, "chance": 1e-6}
            opinion |= {"controls_passed": 775, "controls_failed": 0}
            identity = dict.fromkeys(("flow_row", "event", "trigger_id"), entry)
            quarantined.append(
                failed
                | identity
                | {"run": 0, "subrun": 0, "trigger_type": 5, "trigger_time_ns": 0}
                | {"id": f"e{self._random.getrandbits(36):09x}", "entry": entry}
                | {"trigger_time_s": START + entry, "size": self.sizes[entry], "time": START}
                | {"attempts": numbers, "provenance": PROVENANCE, "node": node}
                | {"log": f"attempt-{numbers[1]}.log", "opinions": [opinion]}
            )
        written = 2 if stopped else len(self.sizes) - len(lost)
        attempt("going on at full speed", stopped, written=written)

        output = self.folder / "results" / f"{name}.MLRECO_SPINE.hdf5"
        result = Summary(
            format=stored.FORMAT,
            stage="infer",
            name=name,
            source=str(source),
            output=str(output),
            status="failed" if stopped else "complete",
            adopted=False,
            entries=len(self.sizes),
            selection=None,
            written=written,
            dropped=[],
            quarantined=quarantined,
            folded_back=[],
            sizes=self.sizes if lost else None,
            attempts=attempts,
            provenance=[PROVENANCE],
            publications=[],
            stopped=stopped
            and Stopped(
                exit_status=3,
                message=f"{name}: {stopped['headline']}",
                blame=stopped["blame"],
                failure=stopped,
                node=node,
                log=attempts[-1]["log"],
                time=START,
            ),
            source_fingerprint=self._fingerprint,
            request=None,
            tool={},
            base=str(self.folder),
        )
        result |= changes
        # Not write_summary, whose syncs would make a large campaign slow to set up.
        folder = self.state / "infer" / name
        folder.mkdir(parents=True)
        for each in attempts:
            if each["failure"]:
                (folder / each["log"]).touch()
        if not stopped:
            output.touch()
        result["stamps"] = {"source": stamp(source), "output": stamp(output)}
        result["stamps"] = {key: value for key, value in result["stamps"].items() if value}
        (folder / summary.NAME).write_text(json.dumps(result))
        return result
