"""Make 1.0.0.tar.xz: the state that release 1.0.0 leaves, reached by its own commands and kills.

    mkdir old && git archive 5beb6f5 | tar -x -C old
    python tests/compat/generate.py old

Run it with the Python of the tests. released.py says what the archive holds. The archive is
evidence of what users have on disk, so make it again only to add a state.
"""

import argparse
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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import psutil
import yaml

# State and logs record paths and the host, so 1.0.0 sees everything under neutral names.
HOME, NODE = Path("/tmp/spineboard-1.0.0"), "nid001000"
ARCHIVE = Path(__file__).with_name("1.0.0.tar.xz")
LEFT_OUT = {".snakemake", "numba-cache.zip", "__pycache__"}
CONVERTER, HADD, SPINE = (
    f"python -m spineboard_demo.{name}" for name in ("converter", "hadd", "launcher")
)
ENV = {
    "HOME": str(HOME),
    "USER": "user",
    "LANG": "C.UTF-8",
    "PATH": f"{HOME}/venv/bin:/usr/bin:/bin",
    "LD_LIBRARY_PATH": f"{HOME}/python/lib",
    "SLURMD_NODENAME": NODE,
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
}
STALLING_NETWORK = f"""\
import pathlib, time
from spineboard_demo import network

class Network(network.Network):
    def forward(self, state):
        if any(info.event >= 8 for info in state.get("run_info")):
            pathlib.Path("{HOME}/stalled").touch()
            time.sleep(3600)
        return super().forward(state)
"""
CHANGED_CONVERTER = '''\
"""The stand-in converter, with charges 100 times as large."""

from spineboard_demo import converter

voxelize = converter.voxelize
converter.voxelize = lambda hits: voxelize(hits) * [1, 1, 1, 100]
raise SystemExit(converter.main())
'''


def install(source):
    """Make a Python that has 1.0.0 and this Python's packages, and that calls its host NODE."""
    HOME.mkdir()
    shutil.copytree(source, HOME / "source")
    (HOME / "python").symlink_to(sys.base_prefix)
    (HOME / "packages").symlink_to(sysconfig.get_path("purelib"))
    venv.create(HOME / "venv", symlinks=True)
    settings = f"home = {HOME}/python/bin\ninclude-system-site-packages = false\n"
    (HOME / "venv/pyvenv.cfg").write_text(settings)
    [site] = HOME.glob("venv/lib/*/site-packages")
    # Leases and SPINE's log name the host, whatever SLURMD_NODENAME says.
    host = f"import platform, socket; platform.node = socket.gethostname = lambda: {NODE!r}"
    (site / "released.pth").write_text(f"{HOME}/source/workflow\n{HOME}/packages\n{host}\n")
    (site / "stalling.py").write_text(STALLING_NETWORK)
    run(HOME, "python -c \"import spineboard; assert spineboard.__version__ == '1.0.0'\"")


def start(folder, command, **env):
    print(f"{folder.name}$ {command}", flush=True)
    return subprocess.Popen(shlex.split(command), cwd=folder, env=ENV | env)


def run(folder, command, **env):
    assert start(folder, command, **env).wait() == 0, command


def kill_at(sign, folder, command, **env):
    """SIGKILL the command and all that it started, once the file `sign` exists."""
    process = start(folder, command, **env)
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


@contextlib.contextmanager
def edited(path):
    values = yaml.safe_load(path.read_text())
    yield values
    path.write_text(yaml.safe_dump(values, sort_keys=False))


def init(name):
    """The demo's folder with no inputs, portable commands, packs, and batches of four."""
    folder = HOME / name
    run(HOME, f"python -m spineboard init {name} --demo --files 1")
    shutil.rmtree(folder / "flow")
    with edited(folder / "config.yaml") as config:
        packs = {"files_per_job": 10, "parallel": 1}
        config["flow2supera"] |= {"command": CONVERTER, "hadd": HADD, **packs}
        config["spine"] |= {"command": SPINE, **packs}
        config["recovery"] = {"checkpoint_seconds": 0}
    with edited(folder / "spine.yaml") as config:
        config["io"]["loader"]["batch_size"] = 4
    return folder


def add_inputs(folder, patterns):
    for name, pattern in patterns.items():
        # Each file gets other hits, so that a mix-up of two files shows.
        seed = len(list(folder.glob("flow/**/*.hdf5")))
        write = f"write_flow(Path('flow/{name}.FLOW.hdf5'), {pattern!r}, seed={seed})"
        run(folder, f'python -c "from spineboard_demo.flow_file import Path, write_flow; {write}"')


def make_campaign():
    folder = init("campaign")
    add_inputs(
        folder,
        {"cleaned": "TTT", "night/lossy": "TDTXTPT", "folded": "TXTQT", "mid_fold": "TTXT"},
    )
    run(folder, "python -m snakemake")
    run(folder, "python -m spineboard clean --intermediates")
    retry = "python -m spineboard quarantine retry --all --file"
    run(folder, f"{retry} folded", SPINEBOARD_DEMO_FIXED="all")

    add_inputs(folder, {"healthy": "TTTTT", "adopted": "TTT"})
    larcv, output = "results/adopted.LARCV.root", "results/adopted.MLRECO_SPINE.hdf5"
    run(folder, f"{CONVERTER} -o {larcv} -c fsd_data flow/adopted.FLOW.hdf5")
    run(folder, f"{SPINE} --config spine.yaml --source {larcv} --output {output}")
    run(folder, "python -m snakemake")

    add_inputs(folder, {"half_done": "T" * 10, "only_converted": "TTT"})
    stalling = {"SPINEBOARD_DEMO_NETWORK": "stalling:Network"}
    kill_at(HOME / "stalled", folder, "python -m snakemake", **stalling)
    relaunched = folder / "results/tmp/spineboard/infer/mid_fold/attempt-2.log"
    kill_at(relaunched, folder, f"{retry} mid_fold", SPINEBOARD_DEMO_FIXED="all")


def make_standalone():
    made, folder = init("for-standalone"), HOME / "standalone"
    folder.mkdir()
    shutil.copy(made / "spine.yaml", folder)
    add_inputs(made, {"alone": "TTPT"})
    run(folder, f"{CONVERTER} -o alone.LARCV.root -c fsd_data {made}/flow/alone.FLOW.hdf5")
    files = "--source alone.LARCV.root --output alone.MLRECO_SPINE.hdf5 --state state"
    run(folder, f"python -m spineboard infer --spine '{SPINE}' --config spine.yaml {files}")


def make_stale():
    def charges():
        with h5py.File(folder / "results/stale.MLRECO_SPINE.hdf5") as file:
            return file["depositions"][:].tolist()

    folder = init("stale")
    add_inputs(folder, {"stale": "TTDT"})
    run(folder, "python -m snakemake")
    before = charges()
    (folder / "changed_converter.py").write_text(CHANGED_CONVERTER)
    with edited(folder / "config.yaml") as config:
        config["flow2supera"]["command"] = "python changed_converter.py"
    run(folder, "python -m snakemake --config on_change=redo")
    assert charges() == before, "1.0.0 was expected to keep the old events"


MAKERS = {"campaign": make_campaign, "standalone": make_standalone, "stale": make_stale}


def pack(source):
    """Write the archive, unless a file names this machine."""
    places = (source, sys.prefix, sys.base_prefix, Path.home(), Path(__file__).parent)
    paths = [re.escape(os.fsencode(Path(place).resolve())) + b"/" for place in places]
    host = rb"(?<![^\s\"'=@])%b(?![^\s\"',:.])" % re.escape(socket.gethostname().encode())
    private = re.compile(b"|".join([*paths, host]))

    def admit(member):
        if Path(member.name).name in LEFT_OUT:
            return None
        content = (HOME / member.name).read_bytes() if member.isfile() else member.linkname.encode()
        found = private.search(content)
        assert not found, f"{member.name} holds {found[0]}"
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(HOME / ARCHIVE.name, "w:xz", preset=9) as archive:
        for name in MAKERS:
            archive.add(HOME / name, name, filter=admit)
    shutil.copyfile(HOME / ARCHIVE.name, ARCHIVE)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="the source tree of release 1.0.0")
    source = parser.parse_args().source
    if HOME.exists():
        parser.error(f"{HOME} is left from another run. Delete it.")
    install(source)
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(make) for make in MAKERS.values()]:
            future.result()
    pack(source)
    # While it stands, the paths that the state records lead somewhere, and tests pass falsely.
    shutil.rmtree(HOME)
    print(f"Wrote {ARCHIVE}, {ARCHIVE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
