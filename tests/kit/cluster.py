"""Run a campaign's folder with `--profile nersc` on the local Slurm."""

import re
import subprocess

from kit import campaign as kit
from kit.agreement import agreed
from kit.wrapper import wait_for

NERSC = ("--profile", "nersc", "--spineboard-init-seconds-before-status-checks", "1")


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()


class OnSlurm:
    """A campaign, and the controllers that were started on it."""

    def __init__(self, folder, log, env=None):
        self.folder, self.log, self.env, self.controllers = folder, log, env, []

    def set(self, **variables):
        path = self.folder / "nersc" / "profile.yaml"
        text = path.read_text()
        for name, value in variables.items():
            text, found = re.subn(rf"(?m)^  {name}: .*$", f"  {name}: {value}", text)
            assert found == 1
        path.write_text(text)

    def ask_for_cpus(self, count):
        """Until files are measured, a GPU job's pack has two for each CPU."""
        path = self.folder / "nersc" / "profile.yaml"
        path.write_text(path.read_text().replace("else 128'", f"else {count}'"))

    def start(self, *flags):
        with self.log.open("a") as log:
            options = {"env": self.env, "stdout": log, "stderr": log}
            self.controllers.append(kit.start_snakemake(self.folder, *NERSC, *flags, **options))
        return self.controllers[-1]

    def jobs(self, rule=r"\w+"):
        return re.findall(rf"SLURM jobid (\d+) \(log: .*/rule_{rule}/", self.log.read_text())

    def wait_for(self, condition, what):
        """Wait while the latest controller lives."""
        wait_for(lambda: condition() or self.controllers[-1].poll() is not None, what, 500)
        assert condition(), self.log.read_text()

    def finishes(self, quarantined=0):
        assert self.controllers[-1].wait() == 0, self.log.read_text()
        account = agreed(self.folder)
        assert (account.code, len(account.quarantined)) == (0, quarantined)
        return account

    def says(self, job, ending):
        return re.search(rf"Slurm job {job} \(\S+\) {ending}\.", self.log.read_text())

    def stop(self):
        for controller in self.controllers:
            controller.kill()
            controller.wait()
        if jobs := self.jobs():
            subprocess.run(["scancel", "--quiet", *jobs], check=False)
