"""SPINE under Apache Beam's `with_exception_handling(use_subprocess=True)`.

Its best settings that we found: whole batches first, then the events of failed batches one by
one. SPINE is imported before Beam forks, and the model stays loaded from file to file.
"""

import functools
import os
import sys
from pathlib import Path

import apache_beam as beam
import h5py
import yaml
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from spine.driver import Driver
from torch.utils.data import DataLoader

BATCH = yaml.safe_load(Path("spine.yaml").read_text())["io"]["loader"]["batch_size"]
driver = None


def config_for(source: str) -> dict:
    config = yaml.safe_load(Path("spine.yaml").read_text())
    config["io"]["loader"]["dataset"]["file_keys"] = [source]
    part = f"{Path(source).stem}.{os.getpid()}-{os.urandom(3).hex()}.out.h5"
    config["io"]["writer"].update(file_name=part, keep_open=False)
    return config


@functools.lru_cache(maxsize=1)
def driver_for(source: str) -> Driver:
    global driver
    if driver is None:
        driver = Driver(config_for(source))
    else:
        driver.iterations, driver.epochs = -1, None
        driver.initialize_io(config_for(source)["io"])
    return driver


def infer(element: tuple[str, list[int]]) -> None:
    source, entries = element
    spine = driver_for(source)
    like = spine.io.loader
    batches = DataLoader(like.dataset, batch_sampler=[entries], collate_fn=like.collate_fn)
    spine.io.loader_iter = iter(batches)
    spine.process(iteration=0)


def batches_of(source: str) -> list[tuple[str, list[int]]]:
    with h5py.File(source) as file:
        entries = list(range(len(file["events"])))
    return [(source, entries[at : at + BATCH]) for at in range(0, len(entries), BATCH)]


def singles_of(failure: tuple) -> list[tuple[str, list[int]]]:
    (source, entries), _ = failure
    return [(source, [entry]) for entry in entries]


def main(sources: list[str]) -> None:
    with beam.Pipeline(FnApiRunner()) as pipeline:
        work = [batch for source in sources for batch in batches_of(source)]
        batches = pipeline | beam.Create(work, reshuffle=False)
        _, failed = batches | "batch" >> beam.Map(infer).with_exception_handling(
            use_subprocess=True
        )
        singles = failed | beam.FlatMap(singles_of)
        _ = singles | "single" >> beam.Map(infer).with_exception_handling(use_subprocess=True)


if __name__ == "__main__":
    # Under its module's name the functions are pickled by reference, and keep their cache.
    from beam import main as imported_main

    imported_main(sys.argv[1:])
