"""A stand-in for a CAF maker: it lists a flow file's triggers, and whether SPINE has each.

caf_maker.py SPINE_OUTPUT FLOW_FILE OUTPUT
"""

import csv
import sys
from pathlib import Path

from spineboard.formats import events


def main(reco: Path, flow: Path, output: Path) -> None:
    print("This is spineboard's stand-in for a CAF maker. It writes a CSV file, and no CAF.")
    reconstructed = set(events.trigger_ids(reco) or ())
    with output.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["trigger_id", "reconstructed"])
        for trigger_id in events.trigger_ids(flow) or ():
            table.writerow([trigger_id, int(trigger_id in reconstructed)])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
