"""Compare an output's CSV files with those of a clean run of bare SPINE."""

import csv
import glob
import re

import pytest


def ana_files(output):
    """Return the text of each `ana` file beside an output, by SPINE's name for it."""
    found = output.parent.glob(f"{glob.escape(output.name)}.*.csv")
    return {path.name.removeprefix(f"{output.name}."): path.read_bytes() for path in found}


def clean_ana_files(folder, without=()):
    """Return the `ana` files of a bare run's log folder, less the rows of these indexes."""
    files = {}
    for path in folder.glob("*.csv"):
        if not path.name.endswith("spine_log.csv"):
            # A value may hold a line break, but a row starts with six numbers.
            header, *rows = re.split(rb"(?m)^(?=(?:-?\d+,){6})", path.read_bytes())
            kept = [row for row in rows if int(row.partition(b",")[0]) not in without]
            files[path.name] = b"".join([header, *kept])
    assert files, f"bare SPINE wrote no `ana` file in {folder}"
    return files


def logged_entries(path):
    """Check that the log reads like one run's, and return its batches' first entries."""
    with path.open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [int(row["iter"]) for row in rows] == list(range(len(rows)))
    assert float(rows[-1]["epoch"]) == 1
    seconds = sum(float(row["iteration_time"]) for row in rows)
    assert float(rows[-1]["iteration_time_sum"]) == pytest.approx(seconds)
    return [int(row["first_entry"]) for row in rows]
