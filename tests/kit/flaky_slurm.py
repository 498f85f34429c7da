"""Make the local Slurm's clients fail as they do on a bad day. Otherwise the real ones answer.

flaky = FlakyClients(tmp_path / "clients")
flaky.next("sbatch", TIMED_OUT, served(TIMED_OUT))  # its next two calls
snakemake(folder, env=flaky.env(os.environ))
"""

import os
import shlex
import shutil

_CLIENT = """\
#!/bin/sh
echo "$*" >>{folder}/calls
real() {{ {real} "$@"; }}
for step in {folder}/step-*; do
    if mv "$step" {folder}/taken-$$ 2>/dev/null; then . {folder}/taken-$$; exit; fi
done
exec {real} "$@"
"""


def failure(text):
    return f"echo {shlex.quote(text)} >&2; exit 1"


def served(step):
    """Slurm does what was asked, but the client never hears so."""
    return f'real "$@" >/dev/null; {step}'


# The texts are Slurm's own.
TIMED_OUT = failure("error: Socket timed out on send/recv operation")
NO_CONTROLLER = failure("error: Unable to contact slurm controller (connect failure)")
NO_DATABASE = failure("sacct: error: Problem talking to the database: Connection refused")
SILENT = "true"


class FlakyClients:
    def __init__(self, folder):
        self._folder, self._steps = folder, 0
        for name in ("sbatch", "sacct", "squeue", "srun"):
            own = folder / f"{name}.d"
            own.mkdir(parents=True)
            (own / "calls").touch()
            paths = {"folder": str(own), "real": shutil.which(name)}
            script = _CLIENT.format(**{key: shlex.quote(path) for key, path in paths.items()})
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)

    def env(self, env):
        return dict(env) | {"PATH": f"{self._folder}{os.pathsep}{env['PATH']}"}

    def next(self, client, *steps):
        """Give each of the client's next calls a line of shell to run in its place."""
        for step in steps:
            self._steps += 1
            (self._folder / f"{client}.d/step-{self._steps:04}").write_text(f"{step}\n")

    def steps_left(self):
        return len(list(self._folder.glob("*.d/step-*")))

    def calls(self, client):
        return (self._folder / f"{client}.d/calls").read_text().splitlines()
