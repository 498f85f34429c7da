"""Run every command that README.md shows, in its order, on a finished demo campaign.

    python .ci/readme_commands.py README.md DEMO_FOLDER

The commands are those installed beside this Python. `--profile nersc` needs the local Slurm.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

# What sets spineboard up, or goes to the campaign. .ci/run has done the like.
DONE_BY_CI = re.compile(r"scripts/(demo|test)|pip install \.|\. \.venv/bin/activate|cd my-campaign")
# A block of shell, or a span that holds a command or a call.
SHOWN = re.compile(
    r"^```(?:sh|bash|shell|console)\n(?P<block>.*?)^```|^```.*?^```|`(?P<span>[^`]+)`", re.M | re.S
)
IS_COMMAND = re.compile(r"spineboard \S|snakemake\b|spineboard\.\w+\(")
SECONDS = 300


def commands(text: str) -> list[str]:
    """Return the commands in a page of Markdown, and in the comments of its blocks."""
    shown = []
    for match in SHOWN.finditer(text):
        for line in (match["block"] or "").replace("\\\n", " ").splitlines():
            command, _, comment = line.partition(" # ")
            shown += [" ".join(command.split()), *commands(comment)]
        if IS_COMMAND.match(span := " ".join((match["span"] or "").split())):
            shown.append(span)
    return list(dict.fromkeys(filter(None, shown)))


def prepare(demo: Path, scratch: Path) -> dict[str, str]:
    """Make what the README takes for granted, and return the value of each placeholder."""
    launcher = yaml.safe_load((demo / "config.yaml").read_text())["spine"]["command"]
    # SPINE's own command cannot read the demo's stand-ins for LArCV files.
    (scratch / "spine").write_text(f'#!/bin/sh\nexec {launcher} "$@"\n')
    (scratch / "spine").chmod(0o755)
    os.environ["PATH"] = f"{scratch}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    profile = demo / "nersc/profile.yaml"
    profile.write_text(re.sub(r"(status-checks): 30", r"\1: 1", profile.read_text()))
    listing = ["spineboard", "quarantine", "list", "--format", "json"]
    rows = json.loads(subprocess.check_output(listing, cwd=demo))
    event = next(row for row in rows if row["stage"] == "infer")
    return {
        "ID": event["id"],
        "NAME": event["file"],
        "DIR": str(scratch / "bundle"),
        "my-campaign": str(scratch / "my-campaign"),
        "../my-campaign": str(demo),
        "full_chain.yaml": "spine.yaml",
        "in.root": "results/night/healthy.LARCV.root",
        "out.hdf5": str(scratch / "out.hdf5"),
    }


def run(command: str, folder: Path, values: dict[str, str]) -> None:
    """Run one command, and exit if it fails."""
    words = [values.get(word, word) for word in shlex.split(command)]
    if command.startswith("spineboard."):
        words = [sys.executable, "-c", f"import spineboard; {command}"]
    elif words[0] == "snakemake" and "--profile" in words:
        if "SLURM_CONF" not in os.environ:
            sys.exit("Source the local Slurm's env file first.")
        # So that there is a job to submit.
        (folder / "results/night/healthy.STAND_IN_CAF.csv").unlink(missing_ok=True)
    elif "retry" in words:
        # From here on, the demo's bugs are fixed.
        os.environ["SPINEBOARD_DEMO_FIXED"] = "all"
    began = time.monotonic()
    done = subprocess.run(
        words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS
    )
    print(f"{time.monotonic() - began:5.1f} s  {command}", flush=True)
    if done.returncode:
        sys.stdout.buffer.write(done.stdout + done.stderr)
        sys.exit(f"`{shlex.join(words)}` exited with {done.returncode}.")


def main(readme: str, folder: str) -> None:
    here = demo = Path(folder).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        values = prepare(demo, Path(scratch))
        for command in commands(Path(readme).read_text()):
            if DONE_BY_CI.fullmatch(command):
                continue
            if command.startswith("cd "):
                here = here / command.removeprefix("cd ")
            else:
                run(command, here, values)


if __name__ == "__main__":
    main(*sys.argv[1:])
