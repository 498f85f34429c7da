"""Real SPINE's command line, with a stand-in LArCV reader in place of the one that needs ROOT."""

import multiprocessing

import spine.io.dataset
from spine.bin.cli import cli

from spineboard_demo.larcv_dataset import LArCVDataset


def main() -> None:
    print("This is real SPINE with spineboard's stand-in for its LArCV reader.", flush=True)
    # SPINE takes only datasets that claim to come from its own package.
    LArCVDataset.__module__ = spine.io.dataset.__name__
    spine.io.dataset.LArCVDataset = LArCVDataset
    # A loader worker that is not forked would find the original there.
    multiprocessing.set_start_method("fork", force=True)
    cli()


if __name__ == "__main__":
    main()
