"""Write a bundle's `run.sh`. It needs bash and the tool, and holds no value of `env`.

`runtime.wrap` cannot write it: the script must still run where the set-up and the paths are gone.
"""

import contextlib
import os
import shlex
from pathlib import Path

from spineboard.campaign.suggest import OWN
from spineboard.config.tools import WITHHELD
from spineboard.core import durable
from spineboard.process import runtime
from spineboard.stage.base import Stage
from spineboard.stage.reproducer import LOG, SCRATCH, Recipe

NAME = "run.sh"
STATUS = f"{SCRATCH}/status"
WEIGHTS = "weights.sha256"
# What `git bisect run` takes for "cannot be tested", and what `timeout` exits with.
CANNOT_RUN, TIMED_OUT, KILLED = 125, 124, 137

_TEMPLATE = """\
#!/usr/bin/env bash
# Runs {tool} on the input in this folder. Exit status: 1 while it fails, 0 once it passes, and
# {cannot_run} if it cannot be started, so `git bisect run` can use this script.
#
#   {variable}='COMMAND' ./run.sh    tries another version; give its paths in full
#   TIME_LIMIT=SECONDS ./run.sh    says when to call it a hang (default: {seconds})
#   REPEATS=N ./run.sh    says how often it must pass, for a flaky crash (default: {repeats})
here=$(CDPATH= cd -- "$(dirname -- "${{BASH_SOURCE[0]}}")" && pwd) || exit {cannot_run}
cannot_run() {{ echo "run.sh: cannot run: $*" >&2; exit {cannot_run}; }}

# The command and the set-up of the run that failed, if this machine has them.
as_recorded() {{
{recorded}
}}
if [ -n "${{{variable}:-}}" ]; then
    eval "tool=(${variable})"
elif ! as_recorded </dev/null; then
    echo "run.sh: the command of the run that failed is not here, so trying {usual}" >&2
    tool=({usual})
fi
set +o errexit +o nounset
cd -- "$here" || exit {cannot_run}
command -v -- "${{tool[0]}}" >/dev/null || cannot_run "no ${{tool[0]}}. Set {variable}."
{checks}
{environment}
ulimit -c 0

repeats=${{REPEATS:-{repeats}}}
[[ $repeats =~ ^[1-9][0-9]*$ ]] || cannot_run "REPEATS must be a whole number, from 1."
for ((; repeats > 0; repeats--)); do
    rm -rf {scratch} && mkdir {scratch} || cannot_run "this folder is not writable."
    # An abort makes a tool that hangs print its stack.
    timeout --foreground -s ABRT -k 40 "${{TIME_LIMIT:-{seconds}}}" "${{tool[@]}}" \\
        {arguments} 2>&1 </dev/null | tee {log}
    status=${{PIPESTATUS[0]}}
    echo "$status" >{status}
    if ! {{ {passed}; }}; then
        echo "run.sh: failed; {tool} ended with status $status. Its output is in {log}."
        exit 1
    fi
done
echo "run.sh: passed"
"""


def anchored(command: str, folder: Path) -> list[str]:
    """Split a command, and make the files that it names independent of the working folder."""
    words = shlex.split(command)
    # A first word without a slash is looked up on the PATH.
    return [
        os.path.abspath(folder / word)
        if (at or "/" in word) and os.path.isfile(folder / word)
        else word
        for at, word in enumerate(words)
    ]


def _recorded(stage: Stage, recipe: Recipe) -> list[str]:
    tool, quote = stage.settings, shlex.quote
    folder = runtime.working_folder(tool, stage.base)
    words = recipe.command or anchored(dict(tool)["command"], folder)
    needed = [word for word in words if os.path.isabs(word) and os.path.exists(word)]
    if tool.setup:
        needed.append(str(stage.base / tool.setup))
    lines = [f"[ -e {quote(path)} ] || return 1" for path in needed]
    if tool.setup:
        lines += [f"cd -- {quote(str(folder))} || return 1"]
        lines += [f"source {quote(str(stage.base / tool.setup))}"]
    if tool.container.runtime == "none":
        lines += [runtime.ADD_OWN_PATH]
    if tool.env:
        values = quote(str(_values_file(stage)))
        lines += ["{ set +x; } 2>/dev/null", f"[ ! -r {values} ] || source {values}"]
    return [*lines, f"tool=({shlex.join(words)})"]


def _values_file(stage: Stage) -> Path:
    """Return where a script finds the values of `env`, which stay with the campaign."""
    return stage.base / OWN / f"env-{stage.name}.sh"


def _variables(stage: Stage) -> list[str]:
    unset = "is not set, and was in the run that failed. Export it, if the crash needs it."
    return [
        f'[ -n "${{{name}+set}}" ] || echo "run.sh: {name} {unset}" >&2'
        for name in stage.settings.env
    ]


def _files(recipe: Recipe, has_weights: bool) -> list[str]:
    lines = []
    for name, path in recipe.borrowed.items():
        here, there = shlex.quote(name), shlex.quote(str(path))
        missing = shlex.quote(
            f"{name} is too large for a bundle, or secret. Put a copy of {path} there."
        )
        lines += [f"[ -e {here} ] || {{ [ -r {there} ] && ln -sf -- {there} {here}; }} ||"]
        lines += [f"    cannot_run {missing}"]
    if has_weights:
        differ = "run.sh: these are not the weights of the run that failed"
        lines += [f'sha256sum --status -c {WEIGHTS} || echo "{differ}" >&2']
    return lines


def write(
    bundle: Path, stage: Stage, recipe: Recipe, has_weights: bool, seconds: int, repeats: int
) -> None:
    """Write the script. `seconds` is how long the tool may take, in each of its repeats."""
    variables = runtime.exports(runtime.ALWAYS | {"PYTHONFAULTHANDLER": "1"})
    text = _TEMPLATE.format(
        environment="\n".join([*variables, runtime.UNSET_RANK]),
        tool=recipe.tool,
        variable=recipe.variable,
        usual=recipe.usual_command,
        recorded="\n".join(f"    {line}" for line in _recorded(stage, recipe)),
        checks="\n".join([*_variables(stage), *_files(recipe, has_weights)]),
        arguments=shlex.join(recipe.arguments),
        passed=recipe.passed,
        seconds=seconds,
        repeats=repeats,
        cannot_run=CANNOT_RUN,
        scratch=SCRATCH,
        log=LOG,
        status=STATUS,
    )
    durable.write_text(bundle / NAME, text)
    (bundle / NAME).chmod(0o755)
    # With these it works as it is for whoever made the bundle. Others export the variables.
    if stage.settings.env and WITHHELD not in stage.settings.env.values():
        values = "\n".join([*runtime.exports(stage.settings.env), ""])
        with contextlib.suppress(OSError):
            durable.write_text(_values_file(stage), values, private=True)
