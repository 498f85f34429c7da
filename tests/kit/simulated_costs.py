"""The SIMULATED cluster of `simulated_site`, whose nodes keep the real meter and price."""

import copy
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from kit.simulated_site import CPUS, MINUTES, SLOTS, Site
from spineboard import site
from spineboard.node.time_accounting import TimeAccount
from spineboard.scheduler.sample import Sample
from spineboard.status import cost, forecast
from spineboard.status.counts import StageTally

ENTRIES = 1000
# Opening and publishing, which take as long for a small file as for a large one.
FIXED_SECONDS = 8


@dataclass
class Result:
    forecast: float
    seconds_left: float
    at: float
    # What the simulated Slurm charged in the end, what the meters add up to, and when that was.
    charged: float = 0
    counted: float = 0
    end: float = 0

    @property
    def cost_error(self):
        return self.forecast / self.charged - 1

    @property
    def time_error(self):
        return self.seconds_left / (self.end - self.at) - 1


class MeteredSite(Site):
    def __init__(self, files, mean_seconds, most_nodes, qos, seed):
        super().__init__(files, mean_seconds, most_nodes, 120 if qos == "preempt" else 0, seed)
        self.whole = {file: seconds + FIXED_SECONDS for file, seconds in self.whole.items()}
        self.left, self.qos, self.meters, self.result = dict(self.whole), qos, {}, None
        self._size_done, self._all_size = 0, sum(self.sizes.values())
        # The seconds that a file spends on crashes, before its first good batch.
        self.crashes = {}

    def _before_batches(self, file):
        return FIXED_SECONDS + self.crashes.get(file, 0)

    def _meter(self, job, slot):
        key = job, slot % job.nodes
        if key not in self.meters:
            self.meters[key] = TimeAccount(job.began, lambda: self.now)
            self.meters[key].slots = SLOTS
        return self.meters[key]

    def _show(self, job, slot):
        """Tell the meter how far a slot's file is."""
        file, since = job.working[slot]
        left = (self.left[file] - (self.now - since)) / (
            self.whole[file] - self._before_batches(file)
        )
        self._meter(job, slot).progress(file.name, round(ENTRIES * (1 - min(1, left))), ENTRIES)
        return file

    def _leave(self, job, slot):
        file, meter = self._show(job, slot), self._meter(job, slot)
        meter.batch_done(file.name, kept_events=True)
        meter.end(file.name)
        return file

    def _take(self, job, slot):
        super()._take(job, slot)
        if slot in job.working:
            file, meter = job.working[slot][0], self._meter(job, slot)
            meter.begin(file.name, self.sizes[file])
            self._show(job, slot)
            fixed = self._before_batches(file) if self.left[file] == self.whole[file] else 0
            if fixed > FIXED_SECONDS:
                self._at(self.now + FIXED_SECONDS, meter.batch_begins, file.name)
                self._at(self.now + FIXED_SECONDS, meter.crashed, file.name)
            self._at(self.now + fixed, meter.batch_begins, file.name)

    def _finish(self, job, slot):
        if job.ended is None:
            self._size_done += self.sizes[self._leave(job, slot)]
        super()._finish(job, slot)
        if not self.result and self._size_done >= 0.05 * self._all_size:
            costs, seconds = self._ask()
            self.result = Result(costs["forecast_node_hours"], seconds, self.now)

    def _stop(self, job):
        for slot in job.working if job.ended is None else ():
            self._leave(job, slot)
        super()._stop(job)

    def _price(self, job):
        return site.price(self.qos, job.nodes, CPUS, 4)

    def _ask(self):
        live = [job for job in self.jobs if job.began is not None and job.ended is None]
        running = {self._show(job, slot) for job in live for slot in job.working}
        tally = StageTally()
        for file, size in self.sizes.items():
            share = min(1, self.left[file] / (self.whole[file] - FIXED_SECONDS))
            if file in running:
                tally.size_left += size
            elif file in self.finished:
                tally.settled += ENTRIES
            else:
                tally.to_begin, tally.size_left = tally.to_begin + 1, tally.size_left + share * size
                tally.largest_left = max(tally.largest_left, share * size)
        spent, tallies = cost.spending(self._records()), {"infer": tally}
        rest, seconds = forecast.of_the_rest(spent, tallies)
        return cost.total(spent, tallies, rest["node_hours"] if rest else 0), seconds

    def _records(self, pilot=False):
        records = []
        for job in (job for job in self.jobs if job.began is not None):
            for node in range(job.nodes):
                record = self._meter(job, node).read() | self._price(job)._asdict()
                record |= {
                    "run": "",
                    "job": job.id,
                    "stage": "infer",
                    "nodes": job.nodes,
                    "gpus": 4,
                }
                record |= {"began": job.began, "seen": job.ended or self.now}
                record["ended"] = job.ended is not None
                if pilot:
                    crashes = self._meter(job, node).crashes_by_file()
                    record |= {"pilot": True, "files_per_job": None, "crashes": crashes}
                records.append(record | {"deadline": job.began + 60 * MINUTES})
        return records

    def forecast_and_outcome(self, folder):
        """Return the forecast when 5% of the bytes were done, beside what came of it."""
        jobs, result = self.run_to_the_end(folder), self.result
        rate, least = (0.25, 7200) if self.qos == "preempt" else (1, 0)
        for job in jobs:
            result.charged += rate * job.nodes * max(job.ended - job.began, least) / 3600
        result.counted = self._ask()[0]["node_hours"]
        result.end = max(job.ended for job in jobs)
        return result

    def _part(self, files):
        """Return a cluster that has not begun, with only these of the files."""
        part = copy.deepcopy(self)
        part.sizes = {file: self.sizes[file] for file in files}
        part.left = dict(part.whole)
        part._all_size = sum(part.sizes.values())
        return part

    def errors_after_pilot(self, folder, size, lossy_share):
        """Return how far out the rest's node-hours are: as forecast, and by simple proportion.

        A share of the files lost events before. Their crashes take three times a file's mean time.
        """
        files, mean = list(self.sizes), sum(self.whole.values()) / len(self.whole)
        lossy = self.chance.sample(files, round(lossy_share * len(files)))
        for file in lossy:
            self.crashes[file] = 3 * mean * self.chance.uniform(0.5, 1.5)
            self.whole[file] += self.crashes[file]
        sample = Sample(SimpleNamespace(files=lambda: files, folder=Path(folder)))
        chosen = set(sample.choose(size, set(files), lossy))
        pilot = self._part(file for file in files if file in chosen)
        rest = self._part(file for file in files if file not in chosen)
        paid = pilot.forecast_and_outcome(folder).charged
        charged = rest.forecast_and_outcome(folder).charged

        done = [self.sizes[file] for file in lossy if file in chosen]
        left = [self.sizes[file] for file in lossy if file not in chosen]
        tally = StageTally(to_begin=len(rest.sizes), size_left=rest._all_size)
        tally.lossy_done, tally.lossy_size_done = len(done), sum(done)
        tally.lossy_left, tally.lossy_size_left = len(left), sum(left)
        spent = cost.spending(pilot._records(pilot=True))
        foreseen, _ = forecast.of_the_rest(spent, {"infer": tally}, sample.lossy)
        in_proportion = paid * rest._all_size / pilot._all_size
        return foreseen["node_hours"] / charged - 1, in_proportion / charged - 1
