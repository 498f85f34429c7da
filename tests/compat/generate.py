"""Make VERSION.tar.xz: the state that a release leaves, reached by its own commands and kills.

    mkdir old && git archive 8d2c555 | tar -x -C old      # 1.0.0 is 5beb6f5
    PYTHONPATH=tests python -m compat.generate 1.1.0 old

Run it with the Python of the tests. released.py says what each archive holds. An archive is
evidence of what users have on disk, so make it again only to add a state.
"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compat import states_1_0_0, states_1_1_0
from compat.old_release import OldRelease

# For each release, the folders of its archive and what makes each.
MAKERS = {"1.0.0": states_1_0_0.MAKERS, "1.1.0": states_1_1_0.MAKERS}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("version", choices=MAKERS)
    parser.add_argument("source", type=Path, help="the source tree of that release")
    args = parser.parse_args()
    release, makers = OldRelease(args.version, args.source), MAKERS[args.version]
    if release.home.exists():
        parser.error(f"{release.home} is left from another run. Delete it.")
    release.install()
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(make, release) for make in makers.values()]:
            future.result()
    archive = Path(__file__).with_name(f"{args.version}.tar.xz")
    release.pack(makers, archive)
    # While it stands, the paths that the state records lead somewhere, and tests pass falsely.
    shutil.rmtree(release.home)
    print(f"Wrote {archive}, {archive.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
