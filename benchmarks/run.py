"""Every benchmark, in one run. It prints the tables of docs/performance.md.

    python benchmarks/run.py [NAME ...]

It needs the `benchmark` extra, `test` for the report, and the local Slurm for `slots`. Run it on
an idle machine.
"""

import importlib
import sys

from tabulate import tabulate

NAMES = ["sharing", "slots", "scale", "recovery", "common_bug", "planning", "status", "verify"]
NAMES += ["merge", "report", "diagnosis", "verdicts", "forecast", "own_rule", "compare"]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"no benchmark is called {unknown.pop()}. Choose from {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        rows = importlib.import_module(name).run()
        print(f"\n{name}\n\n{tabulate(rows, headers='keys', tablefmt='github')}", flush=True)
