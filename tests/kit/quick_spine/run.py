"""A stand-in for SPINE that starts in a fraction of a second, for tests with hundreds of runs.

It is laid out like 0.9.5, reads one entry at a time, and writes each event's `index` in SPINE's
layout. Its config may `include` other files, and has two keys of its own: entry `crash_on`
segfaults, and entry `unwritten` is passed over by the writer.
"""

import argparse

from spine.config import load_config_file
from spine.main import run

parser = argparse.ArgumentParser()
parser.add_argument("-c", "--config", required=True)
parser.add_argument("-s", "--source", nargs="+")
parser.add_argument("-o", "--output")
parser.add_argument("-n", type=int)
parser.add_argument("--nskip", type=int)
parser.add_argument("--log-dir")
flags = parser.parse_args()

cfg = load_config_file(flags.config)
cfg.setdefault("base", {})
for block, key, value in [
    (cfg["io"].get("reader"), "file_keys", flags.source),
    (cfg["io"].get("reader"), "n_entry", flags.n),
    (cfg["io"].get("reader"), "n_skip", flags.nskip),
    (cfg["io"].get("writer"), "file_name", flags.output),
    (cfg["base"], "log_dir", flags.log_dir),
]:
    if block is not None and value is not None:
        block[key] = value
run(cfg)
