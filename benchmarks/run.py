"""Every benchmark, in one run. It prints the tables of docs/performance.md and draws its plot.

    python benchmarks/run.py [recovery] [merge] [planning] [status] [verify] [report] [verdicts]

It needs the `benchmark` extra, and `test` for the report. Run it on an idle machine.
"""

import importlib
import sys
from pathlib import Path

from tabulate import tabulate

NAMES = ["recovery", "merge", "planning", "status", "verify", "report", "verdicts"]
PLOT = Path(__file__).resolve().parents[1] / "docs/images/recovery.png"


def plot(rows: list[dict]) -> None:
    from matplotlib.figure import Figure

    cases = list(dict.fromkeys(row["case"] for row in rows))
    figure = Figure(figsize=(11, 5), layout="constrained")
    for case, axes in zip(cases, figure.subplots(2, 2, sharey=True).flat, strict=True):
        group = [row for row in reversed(rows) if row["case"] == case]
        bars = axes.barh(
            [row["contender"] for row in group],
            [row["seconds"] for row in group],
            color=["#c9553d" if row["good lost"] else "#2f6f9f" for row in group],
        )
        losses = [f", {r['good lost']:,} good events lost" if r["good lost"] else "" for r in group]
        labels = [f"{r['seconds']:.0f} s{loss}" for r, loss in zip(group, losses, strict=True)]
        axes.bar_label(bars, labels, padding=4, fontsize=9)
        axes.set(title=case, xlim=(0, 1.7 * max(row["seconds"] for row in group)), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Wall time, with real SPINE and a stand-in network")
    figure.savefig(PLOT, dpi=90)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"no benchmark is called {unknown.pop()}. Choose from {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        rows = importlib.import_module(name).run()
        print(f"\n{name}\n\n{tabulate(rows, headers='keys', tablefmt='github')}", flush=True)
        if name == "recovery":
            plot(rows)
