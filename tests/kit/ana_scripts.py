"""Real SPINE's command line, with `ana` scripts of a user's own: one sound, and the rest not."""

import collections
import ctypes
import os

import numpy as np
from spine.ana import factories
from spine.ana.base import AnaBase
from spine.post.base import PostBase
from spine.post.factories import POST_DICT

from spineboard_demo import launcher

SEEN = []


class Charge(AnaBase):
    """A row for each event, with a value that takes two lines. It adds a key to the data."""

    name = "charge"

    def __init__(self, crash_on=None, **settings):
        super().__init__(**settings)
        self.update_keys({"depositions": True})
        self.crash_on = crash_on
        self.edges = np.arange(5)
        self.initialize_writer("sum")

    def process(self, data):
        charges, event = data["depositions"], data["run_info"].event
        self.append("sum", entry=data["index"], charge=np.nansum(charges), note="é\n0,0,0")
        if event == self.crash_on and os.environ.get("SPINEBOARD_DEMO_FIXED") != "all":
            self.flush_writers()
            ctypes.string_at(0)
        return {"voxels_seen": len(charges)}


class Histogram(Charge):
    name = "histogram"

    def process(self, data):
        self.edges[0] += 1


class LateCount(Charge):
    name = "late_count"
    counts = collections.Counter()  # noqa: RUF012

    def process(self, data):
        if data["index"] > 1:
            self.counts["events"] += 1


class Global(Charge):
    name = "global"

    def process(self, data):
        SEEN.append(data["index"])


class Tally:
    count = 0

    def __call__(self):
        self.count += 1


class Helped(Charge):
    name = "helped"
    tally = Tally()

    def process(self, data):
        self.tally()


class Ragged(Charge):
    """Bare SPINE fails on it: the columns change after the second event."""

    name = "ragged"

    def process(self, data):
        self.append("sum", **{"early" if data["index"] < 2 else "late": 1})


class Total(Charge):
    name = "total"

    def close_writers(self):
        super().close_writers()


class Picture(Charge):
    name = "picture"

    def process(self, data):
        np.save(f"{self.log_dir}/picture.npy", data["depositions"])


def counter():
    count = 0

    def next_count():
        nonlocal count
        count += 1
        return count

    return next_count


class Closure(Charge):
    name = "closure"
    count = staticmethod(counter())

    def process(self, data):
        self.append("sum", entry=data["index"], seen=self.count())


class Unseen(Charge):
    """Its state lies where no look at Python's objects finds it."""

    name = "unseen"

    def process(self, data):
        os.environ["SEEN"] = os.environ.get("SEEN", "") + "x"
        self.append("sum", entry=data["index"], seen=len(os.environ["SEEN"]))


class Drift(PostBase):
    """A post-processor whose result depends on how many events it has met."""

    name = "drift"

    def __init__(self):
        super().__init__()
        self.events = 0

    def process(self, data):
        self.events += 1
        return {"drift": self.events}


if __name__ == "__main__":
    for script in Charge, Histogram, LateCount, Global, Helped, Ragged, Total, Picture:
        factories.ANA_DICT[script.name] = script
    factories.ANA_DICT.update(closure=Closure, unseen=Unseen)
    POST_DICT["drift"] = Drift
    launcher.main()
