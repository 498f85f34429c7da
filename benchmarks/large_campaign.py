"""A made-up campaign of any size.

One file is really run, with the demo's stand-ins. The others have its summaries, and are empty
files, or else `copies` of it for a command that opens them.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from spineboard.campaign.layout import CampaignLayout
from spineboard.commands import init
from spineboard.core.fingerprint import stamp
from spineboard.core.task import within
from spineboard.state import summary
from spineboard.state.summary import read_summary
from spineboard_demo import campaign as demo
from spineboard_demo.flow_file import write_flow


def touch(path: str, text: str = "") -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    Path(path).write_text(text)


def source(folder: Path, index: int) -> Path:
    return folder / f"flow/{index // 1000:04}000/MiniProd.flow.{index:07}.FLOW.hdf5"


def finish_one(folder: Path, pattern: str = "TTDT") -> None:
    init.make(folder, demo.write(folder, files=0))
    write_flow(source(folder, 0), pattern)
    command = [sys.executable, "-m", "snakemake", "--cores", "1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def add_inputs(folder: Path, numbers: range) -> None:
    for index in numbers:
        touch(str(source(folder, index)))


def finish_every(folder: Path, step: int, copies: bool = False) -> None:
    campaign = CampaignLayout.load(folder / "config.yaml")
    first, *others = campaign.files()[::step]
    models = [read_summary(paths.state) for paths in campaign.stage_paths(first)]
    for file in others:
        if copies:
            shutil.copyfile(first.path, file.path)
        for paths, model in zip(campaign.stage_paths(file), models, strict=True):
            touch(paths.output)
            touch(f"{paths.output}.json")
            if copies:
                shutil.copyfile(model["output"], paths.output)
            made = model | {"name": paths.name, "source": paths.source, "output": paths.output}
            made["state"] = within(paths.state, str(folder))
            made["stamps"] = {"source": stamp(paths.source), "output": stamp(paths.output)}
            touch(f"{paths.state}/{summary.NAME}", json.dumps(made))
