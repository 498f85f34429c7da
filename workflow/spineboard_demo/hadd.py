"""A stand-in for ROOT's hadd, for the stand-in converter's files: hadd [-f] TARGET SOURCE..."""

import argparse
import sys
from pathlib import Path

from spineboard_demo import larcv_file


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-f", dest="force", action="store_true", help="replace the target")
    parser.add_argument("target", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    args = parser.parse_args()
    print("This is spineboard's stand-in for ROOT's hadd.")
    if args.target.exists() and not args.force:
        print(f"hadd: {args.target} already exists. Pass -f to replace it.", file=sys.stderr)
        return 1
    # Like hadd, it leaves an empty target behind when a source does not open.
    image, entries = larcv_file.DATA_IMAGE, []
    larcv_file.write(args.target, image, [])
    for number, source in enumerate(args.sources, 1):
        print(f"hadd Source file {number}: {source}")
        try:
            if source.resolve() == args.target.resolve():
                raise ValueError("it is the target, which has just been emptied")
            name, more = larcv_file.read(source)
        except (OSError, ValueError) as error:
            print(f"hadd exiting due to error in {source}: {error}", file=sys.stderr)
            return 1
        if more:
            image = name
            entries += more
    larcv_file.write(args.target, image, entries)
    return 0


if __name__ == "__main__":
    sys.exit(main())
