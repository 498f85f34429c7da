"""Print how many of a part's first LIMIT events read back whole.

A torn file can crash libhdf5, so this runs as a process of its own.
"""

import argparse
from pathlib import Path

from spineboard.formats.spine_hdf5 import readable_events

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("path", metavar="PATH", type=Path)
    parser.add_argument("limit", metavar="LIMIT", type=int)
    args = parser.parse_args()
    print(readable_events(args.path, args.limit))
