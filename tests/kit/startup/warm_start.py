"""Starts the tests' programs by forking a server that has imported their libraries.

Importing takes SPINE three seconds and Snakemake one, and the tests start each hundreds of times.
`start` runs while Python starts up, before the program's first line:

1. Starts are of one kind if they agree in all that a fork takes from its server: the program, its
   boot hooks, namespaces, ignored signals, and the variables that are read as libraries load.
2. The first of a kind starts a server, with its own command line and boot hooks. That imports
   `LIBRARIES`, and waits at this same point.
3. The launched process hands its arguments, variables, limits, folder and open files to a fork of
   the server. The fork returns from `start`, so Python runs the program as it always does.
4. The launched process stays as a proxy. It passes signals on, and ends as the fork ends. If the
   proxy is killed, the server kills the fork.

SPINE, the shim and the stand-ins are imported anew. Crashes, hangs, signals and exit statuses are
real. The servers end with the test run, even if that is killed.

What differs is the family. As under podman, the fork is no descendant of its launcher, and has a
session of its own, so the supervisor must find it by its mark. SIGSTOP stops only the proxy. And
the forks of one server share a hash seed. A test about any of that, or about start-up itself, is
marked `cold_start`. `pytest --cold` starts everything cold.
"""

import os
import re
import sys

# It names the folder of the servers' sockets, whose name ends in the process id of the test run.
# Without it, every start is cold.
FOLDER_VARIABLE = "SPINEBOARD_TEST_WARM"
# Only a proxy has this: the process id of the fork that it stands for.
FORK_VARIABLE = "SPINEBOARD_TEST_FORK"
# Only a server has this. Its value makes room for the variables of any launch.
PADDING_VARIABLE, PADDING_BYTES = "SPINEBOARD_TEST_PADDING", 100_000
# A server with torch holds half a gigabyte, so one of a rare kind does not stay.
IDLE_SECONDS = 150
_STOP = b"stop"

_OF_FILES = ("h5py", "uproot", "yaml")
_OF_SCIPY = ("integrate", "interpolate", "optimize", "sparse.csgraph", "spatial", "special")
_OF_SPINE = (
    *_OF_FILES,
    "numba",
    "pandas",
    "psutil",
    "torch",
    "torch_geometric",
    *(f"scipy.{name}" for name in _OF_SCIPY),
)
_OF_SNAKEMAKE = ("snakemake.cli", "spineboard.smk.rule_inputs", "built_schemas", "jsonschema")
# By the name of the script, or by what follows `-m` or `-c`.
LIBRARIES = {
    "spine": _OF_SPINE,
    "launcher.py": _OF_SPINE,
    "spineboard_demo.launcher": _OF_SPINE,
    "ana_scripts.py": _OF_SPINE,
    "converter.py": _OF_FILES,
    "hadd.py": _OF_FILES,
    "snakemake": _OF_SNAKEMAKE,
    "graph.py": _OF_SNAKEMAKE,
    # Not h5py, which reads a variable that the command sets first.
    "spineboard": ("spineboard.cli.single_file", "built_schemas", "awkward", "uproot"),
    "import spineboard.core.isolated as m; m.serve_call()": (
        "spineboard.formats.spine_hdf5",
        "awkward",
        "uproot",
    ),
}
# Python or a library reads these as it loads. Numba can be told to read its others again.
READ_AT_IMPORT = re.compile(
    r"PYTHON(?!PATH)|LD_|LANG|LC_|TZ|HDF5_|TORCH_|OMP_|MKL_|OPENBLAS_|NUMBA_DISABLE_JIT"
)
_INHERITED = ("Umask", "Uid", "Gid", "TracerPid", "SigBlk", "SigIgn", "Cpus_allowed")


def start():
    """Return in the process that is to run the tool."""
    # Up to the script or the module, and so without the tool's own arguments.
    command = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    libraries = LIBRARIES.get(os.path.basename(command[-1]))
    # The server would run the script that a relative path names in its own first folder.
    if libraries is None or not (os.path.isabs(command[-1]) or {"-m", "-c"} & {*command}):
        return
    if PADDING_VARIABLE in os.environ:
        _serve(libraries)
        return
    if _must_be_cold(os.path.basename(command[-1]), libraries):
        return
    variables = _shared_variables()
    address = os.path.join(os.environ[FOLDER_VARIABLE], _kind(command, variables))
    _start_server(address, command, variables)
    _be_proxy(address)


def stop_servers(folder):
    """Return when the servers have ended, and have killed any tool that still ran."""
    import contextlib
    import socket

    for name in os.listdir(folder):
        server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with server, contextlib.suppress(OSError):
            server.connect(os.path.join(folder, name))
            server.send(_STOP)
            server.recv(1)


def _must_be_cold(program, libraries):
    packages = {name.partition(".")[0] for name in libraries} - {"built_schemas"}
    for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        # The server would have another copy.
        if os.path.isdir(folder) and packages & {n.removesuffix(".py") for n in os.listdir(folder)}:
            return True
    # The other commands import only what they need, and tests should see them do so.
    if program == "spineboard" and sys.argv[1:2] not in (["job"], ["infer"], ["convert"]):
        return True
    # Slurm signals a whole process group, and so does a test that gives one to its program.
    # A fork's children are not in it. The tools' launcher looks for those by their mark.
    is_signalled_as_group = "SLURM_JOB_ID" in os.environ or os.getpgrp() == os.getpid()
    return program in ("snakemake", "spineboard") and is_signalled_as_group


def _read(path):
    with open(path) as file:
        return file.read()


def _shared_variables():
    """Return the server's environment. Of PYTHONPATH it needs only the boot hooks."""
    shared = {name: value for name, value in os.environ.items() if READ_AT_IMPORT.match(name)}
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    names = ("sitecustomize.py", "spineboard_hook.py")
    hooks = [folder for folder in folders if any(os.path.isfile(f"{folder}/{n}") for n in names)]
    return shared | {"PYTHONPATH": os.pathsep.join(hooks)}


def _kind(command, variables):
    """Return a name for all that a fork takes from its server."""
    import hashlib

    facts = (
        [sys.executable, *command[1:]],
        sorted(variables.items()),
        [line for line in _read("/proc/self/status").splitlines() if line.startswith(_INHERITED)],
        [os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "pid", "user")],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _set_environment(variables):
    """Replace the variables, both those of Python and those that /proc shows to others."""
    import ctypes

    os.environ.clear()
    os.environ.update(variables)
    fields = _read("/proc/self/stat").rpartition(")")[2].split()
    first, end = int(fields[47]), int(fields[48])
    block = b"".join(os.fsencode(f"{name}={value}\0") for name, value in variables.items())
    assert len(block) <= end - first, "the variables need more than PADDING_BYTES"
    ctypes.memmove(first, block.ljust(end - first, b"\0"), end - first)


# The launched process.


def _start_server(address, command, variables):
    """Start the server, unless it runs. Its socket takes requests while it is still importing."""
    import socket

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        try:
            listener.bind(address)
        except OSError:
            return
        import subprocess

        listener.listen()
        env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        env |= variables | {FOLDER_VARIABLE: address, PADDING_VARIABLE: " " * PADDING_BYTES}
        with open(f"{address}.log", "ab") as log:
            files = {"stdin": listener, "stdout": log, "stderr": log}
            subprocess.run([sys.executable, *command[1:]], env=env, **files)


def _open_descriptors():
    # The listing's own descriptor is closed again by the time that it is looked for.
    numbers = os.listdir("/proc/self/fd")
    return [int(number) for number in numbers if os.path.lexists(f"/proc/self/fd/{number}")]


def _be_proxy(address):
    """Have the server fork the tool, and end as that ends. Return only if there is no server."""
    import contextlib
    import marshal
    import resource
    import signal
    import socket

    descriptors = _open_descriptors()
    limits = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
    launch = {
        "argv": sys.argv,
        "orig_argv": sys.orig_argv,
        "path": sys.path,
        "variables": dict(os.environ),
        "limits": {limit: resource.getrlimit(limit) for limit in limits},
        "folder": os.getcwd(),
        "descriptors": descriptors,
    }
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        server.connect(address)
        socket.send_fds(server, [marshal.dumps(launch)], descriptors)
        tool = int(server.recv(32))
    except (OSError, ValueError):
        server.close()
        return

    def pass_on(number, _):
        with contextlib.suppress(ProcessLookupError):
            os.kill(tool, number)

    catchable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    for number in catchable:
        signal.signal(number, pass_on)
    # Neither the supervisor's mark nor the tool's pipes must be found here.
    _set_environment({FORK_VARIABLE: str(tool)})
    for descriptor in descriptors:
        os.close(descriptor)

    status = int(server.recv(32) or -signal.SIGKILL)
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status in catchable:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


# The server.


def _import(libraries):
    import gc
    import importlib.util

    gc.disable()
    for name in libraries:
        # SPINE's environments differ in what they have.
        if importlib.util.find_spec(name.partition(".")[0]):
            importlib.import_module(name)
    if "numba" in sys.modules:
        # Numba imports most of itself only when it first compiles.
        importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
        # Each worker of SPINE's compiles this same call. A fork's generator starts afresh.
        random = sys.modules["numpy.random"]
        sys.modules["numba"].njit(lambda seed: random.seed(seed))(0)
    gc.freeze()
    gc.enable()


def _serve(libraries):
    """Fork a tool for each request, and return only in such a fork."""
    import contextlib
    import select
    import signal
    import socket
    import time

    # It outlives the launch that started it.
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    try:
        _import(libraries)
    except Exception:
        # Python would go on to run the program. This way its launches start cold.
        sys.excepthook(*sys.exc_info())
        os._exit(1)

    listener, proxies, last_used = socket.socket(fileno=0), {}, time.monotonic()
    address = listener.getsockname()
    # A test run that is killed stops no server.
    test_run = f"/proc/{os.path.dirname(address).rpartition('-')[2]}"
    while os.path.exists(test_run) and time.monotonic() < last_used + IDLE_SECONDS:
        ready = select.select([listener, *proxies.values()], [], [], 0.01 if proxies else 1)[0]
        for tool, proxy in list(proxies.items()):
            last_used = time.monotonic()
            # A proxy says nothing after its request, so this one has been killed.
            if proxy in ready:
                os.kill(tool, signal.SIGKILL)
            has_ended, status = os.waitpid(tool, 0 if proxy in ready else os.WNOHANG)
            if has_ended:
                with proxies.pop(tool), contextlib.suppress(OSError):
                    proxy.send(b"%d" % os.waitstatus_to_exitcode(status))
        if listener in ready:
            proxy = listener.accept()[0]
            request, received, _, _ = socket.recv_fds(proxy, 2 * PADDING_BYTES, 200)
            if request == _STOP:
                break
            if not request:
                proxy.close()
                continue
            tool = os.fork()
            if tool == 0:
                for connection in (listener, proxy, *proxies.values()):
                    connection.close()
                _become_tool(request, received)
                return
            proxies[tool] = proxy
            for descriptor in received:
                os.close(descriptor)
            with contextlib.suppress(OSError):
                proxy.send(b"%d" % tool)
    for tool in proxies:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(tool, signal.SIGKILL)
        os.kill(tool, signal.SIGKILL)
        os.waitpid(tool, 0)
    with contextlib.suppress(OSError):
        os.unlink(address)
    os._exit(0)


def _become_tool(request, received):
    import fcntl
    import importlib
    import marshal
    import resource
    import tempfile

    launch = marshal.loads(request)
    sys.argv[:], sys.orig_argv[:], sys.path[:] = launch["argv"], launch["orig_argv"], launch["path"]
    # The supervisor looks at a new session only once, so the mark must be there before it.
    _set_environment(launch["variables"])
    os.setsid()
    os.chdir(launch["folder"])
    numbers = launch["descriptors"]
    # First out of the way, since a file may have arrived under the number that another needs.
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in received]
    for descriptor in (1, 2, *received):
        os.close(descriptor)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    for limit, values in launch["limits"].items():
        resource.setrlimit(limit, values)

    importlib.invalidate_caches()
    tempfile.tempdir = None
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].seed()
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()
