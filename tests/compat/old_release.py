"""Run an earlier release under neutral names, and pack what it leaves. generate.py uses this."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import tarfile
import time
import venv
from pathlib import Path

import psutil
import yaml

NODE = "nid001000"
LEFT_OUT = {".snakemake", "numba-cache.zip", "__pycache__"}
CONVERTER, HADD, SPINE = (
    f"python -m spineboard_demo.{name}" for name in ("converter", "hadd", "launcher")
)


@contextlib.contextmanager
def edited(path):
    values = yaml.safe_load(path.read_text())
    yield values
    path.write_text(yaml.safe_dump(values, sort_keys=False))


class OldRelease:
    """One release, installed in `home`, where its commands run.

    State and logs record paths and the host, so it sees everything under neutral names, and
    nothing of the caller's environment.
    """

    def __init__(self, version, source):
        self.version, self.source = version, source
        self.home = home = Path(f"/tmp/spineboard-{version}")
        self.env = {
            "HOME": str(home),
            "USER": "user",
            "LANG": "C.UTF-8",
            "PATH": f"{home}/venv/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": f"{home}/python/lib",
            "SLURMD_NODENAME": NODE,
            **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
        }

    @property
    def _site_packages(self):
        [folder] = self.home.glob("venv/lib/*/site-packages")
        return folder

    def install(self):
        """Make a Python that has the release and this Python's packages, on the host NODE."""
        home = self.home
        home.mkdir()
        shutil.copytree(self.source, home / "source")
        (home / "python").symlink_to(sys.base_prefix)
        (home / "packages").symlink_to(sysconfig.get_path("purelib"))
        venv.create(home / "venv", symlinks=True)
        settings = f"home = {home}/python/bin\ninclude-system-site-packages = false\n"
        (home / "venv/pyvenv.cfg").write_text(settings)
        # Leases and SPINE's log name the host, whatever SLURMD_NODENAME says.
        host = f"import platform, socket; platform.node = socket.gethostname = lambda: {NODE!r}"
        paths = f"{home}/source/workflow\n{home}/packages\n"
        (self._site_packages / "released.pth").write_text(f"{paths}{host}\n")
        check = f"import spineboard; assert spineboard.__version__ == {self.version!r}"
        self.run(home, f'python -c "{check}"')

    def add_module(self, name, text):
        """Let the release's Python import this text."""
        (self._site_packages / f"{name}.py").write_text(text)

    def _start(self, folder, command, env, **options):
        print(f"{folder.name}$ {command}", flush=True)
        return subprocess.Popen(shlex.split(command), cwd=folder, env=self.env | env, **options)

    def run(self, folder, command, status=0, **env):
        assert self._start(folder, command, env).wait() == status, command

    def printed(self, folder, command):
        """Return a command's standard output, whatever its exit status."""
        return self._start(folder, command, {}, stdout=subprocess.PIPE, text=True).communicate()[0]

    def kill_at(self, sign, folder, command, **env):
        """SIGKILL the command and all that it started, once the file `sign` exists."""
        process = self._start(folder, command, env)
        while not sign.exists():
            assert process.poll() is None, f"{command} ended before {sign} appeared"
            time.sleep(0.1)
        root = psutil.Process(process.pid)
        family = [root, *root.children(recursive=True)]
        # Stopped first, so that none sees another die and records it.
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(member)
        process.wait()

    def init(self, name):
        """The demo's folder with no inputs, portable commands, packs, and batches of four."""
        folder = self.home / name
        self.run(self.home, f"python -m spineboard init {name} --demo --files 1")
        shutil.rmtree(folder / "flow")
        with edited(folder / "config.yaml") as config:
            packs = {"files_per_job": 10, "parallel": 1}
            config["flow2supera"] |= {"command": CONVERTER, "hadd": HADD, **packs}
            config["spine"] |= {"command": SPINE, **packs}
            config["recovery"] = {"checkpoint_seconds": 0}
        with edited(folder / "spine.yaml") as config:
            config["io"]["loader"]["batch_size"] = 4
        return folder

    def add_inputs(self, folder, patterns):
        for name, pattern in patterns.items():
            # Each file gets other hits, so that a mix-up of two files shows.
            seed = len(list(folder.glob("flow/**/*.hdf5")))
            write = f"write_flow(Path('flow/{name}.FLOW.hdf5'), {pattern!r}, seed={seed})"
            imports = "from spineboard_demo.flow_file import Path, write_flow"
            self.run(folder, f'python -c "{imports}; {write}"')

    def pack(self, names, target):
        """Write these folders of `home` to an archive, unless a file names this machine."""
        places = (self.source, sys.prefix, sys.base_prefix, Path.home(), Path(__file__).parent)
        paths = [re.escape(os.fsencode(Path(place).resolve())) + b"/" for place in places]
        host = rb"(?<![^\s\"'=@])%b(?![^\s\"',:.])" % re.escape(socket.gethostname().encode())
        private = re.compile(b"|".join([*paths, host]))

        def admit(member):
            if Path(member.name).name in LEFT_OUT:
                return None
            path = self.home / member.name
            content = path.read_bytes() if member.isfile() else member.linkname.encode()
            found = private.search(content)
            assert not found, f"{member.name} holds {found[0]}"
            return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

        with tarfile.open(self.home / target.name, "w:xz", preset=9) as archive:
            for name in names:
                archive.add(self.home / name, name, filter=admit)
        shutil.copyfile(self.home / target.name, target)
