"""Tiny real tools for command stages, over the toy campaign.

An event of `hits/NAME.txt` is a line. The line `bad` crashes `reco.sh` until the file `mended`
exists. Each tool notes its start in `calls`.
"""

import yaml

from kit import campaign as kit
from kit.toy import ToyCampaign

SCRIPTS = {
    "reco.sh": """
echo "reco $(basename -- "$1") $3 $4" >>"$HERE/calls"
entry=$3
while read -r line; do
    echo "PROCESSING EVENT: $((entry++))"
    [ "$line" != bad ] || [ -e "$HERE/mended" ] || kill -SEGV $$
    echo "${line^^}" >>"$2"
done < <(tail -n "+$(($3 + 1))" -- "$1" | head -n "$4")
""",
    "caf.sh": """
echo "caf $(basename -- "${@: -1}")" >>"$HERE/calls"
[ ! -e "$HERE/before" ] || source "$HERE/before"
for input in "${@:1:$#-1}"; do [ -z "$input" ] || cksum <"$input"; done >"${@: -1}"
""",
}
CAF = {
    "inputs": {"reco": "infer", "flow": "source"},
    "command": "./caf.sh {reco} {flow} {output}",
    "output": "{name}.CAF.txt",
}
PANDORA = {
    "inputs": {"hits": "hits/{name}.txt"},
    "command": "./reco.sh {hits} {output} {first} {count}",
    "entries": "wc -l <{hits}",
    "join": "cat {parts} >{output}",
    "output": "{name}.PANDORA.txt",
}
BOTH = {
    "caf": CAF | {
        "inputs": {"reco": "infer", "tracks": "pandora"},
        "command": "./caf.sh {reco} {tracks} {output}",
    },
    "pandora": PANDORA,
}  # fmt: skip


def write(path, text):
    """Write a file that can also be run."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def write_scripts(folder):
    for name, text in SCRIPTS.items():
        (folder / name).write_text(f'#!/usr/bin/env bash\nHERE=$(dirname -- "$0"){text}')
        (folder / name).chmod(0o755)


def write_hits(folder, name, lines):
    path = folder / f"hits/{name}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


class Chain(ToyCampaign):
    """Call `toy.install` first."""

    @classmethod
    def of(cls, path, patterns, stages, **config):
        chain = cls.make(path, patterns)
        write_scripts(path)
        for name, pattern in patterns.items():
            write_hits(path, name, [f"e{at}" for at in range(len(pattern))])
        kit.edit(path, stages=stages, **config)
        return chain

    def change(self, stage, **keys):
        stages = yaml.safe_load((self.path / "config.yaml").read_text())["stages"]
        kit.edit(self.path, stages={stage: stages[stage] | keys})

    def before_caf(self, text):
        (self.path / "before").write_text(text)

    def calls(self):
        """Return the tools' starts since the last time."""
        path = self.path / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines

    def result(self, name):
        return self.path / "results" / name


def one_text_stage(path):
    """Return a chain of one file, with a stage `s` whose command is for the test to set."""
    stage = {"inputs": {"hits": "hits/{name}.txt"}, "output": "{name}.s.txt", "command": "true"}
    return Chain.of(path, {"a": "T"}, {"s": stage})


def result(chain):
    """Return what that stage wrote."""
    return chain.result("a.s.txt").read_text().strip()
