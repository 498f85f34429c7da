"""Take the blame from the event when the structure of a failure shows that it lies elsewhere.

Each `_by_` function asks one question, and returns the fault with its new blame, or None.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from spineboard.diagnosis.fault import Fault
from spineboard.diagnosis.first_cause import Hit
from spineboard.diagnosis.logfile import LINE_LIMIT, WINDOW, LogFile
from spineboard.diagnosis.progress import never_spoke, start_up_blame
from spineboard.diagnosis.rules import NATIVE_EXIT, Rank
from spineboard.diagnosis.stated_reason import complaint

_KindAndBlame = tuple[str, str]

_SETUP = ("setup_error", "setup")
_NODE = ("node_fault", "node")
_STORAGE = ("storage_fault", "storage")
_INPUT = ("corrupt_input", "input_file")
_WORKERS = ("worker_crash", "workers")

# Each pattern is searched in a frame's `location`. This code never calls back into an event's.
_DRIVERS = re.compile(
    r"/torch/cuda/__init__\.py (?:_lazy_init|init|set_device|device_count)$|pynvml"
    r"|/cudadrv/driver\.py (?:initialize|ensure_initialized)$"
)
_LOADERS = re.compile(
    r"^<frozen (?:importlib|zipimport)|/importlib/|/ctypes/__init__\.py (?:__init__|LoadLibrary)$"
    r"| load_library$|/cppyy_backend/|/llvmlite/binding/|/numba/np/ufunc/parallel\.py"
    r"|/numba/(?:core/)?caching\.py|/triton/(?:runtime/(?:cache|build|driver)\.py|backends/)"
    r"|/torch/(?:_inductor/\w*cache|utils/cpp_extension|serialization|hub)\.py"
    r"|/cupy/cuda/compiler\.py|/matplotlib/font_manager\.py|/filelock/|/tempfile\.py"
    r"|/yaml/|spine/config/| (?:load_state_dict|load_weights|init_process_group)$"
)
# These do call back, so only the innermost frame counts.
_WORKER_PLUMBING = re.compile(r"/multiprocessing/(?!pool|spawn)|/torch/storage\.py _(?:new_)?share")
_NATIVE_DRIVERS = re.compile(r"cuInit|nvmlInit")
_NATIVE_LOADERS = re.compile(
    r"_*(?:dlopen|dl_open|dl_init)|PyImport_ImportModule|TCling::TCling$|TROOT::InitInterpreter"
)

_AT_WORK = re.compile(r" (?:forward|process|GetEntry|ReadEvent|__next__|_worker_loop)$")
_BUILDING = re.compile(
    r"spine/driver\.py __init__$|spine/main\.py process_world$"
    r"|flow2supera/(?:config\.py |reader\.py (?:__init__|ReadFile)$|utils\.py get_)"
)
_OPENING = re.compile(r"spine/io/(?:core/)?read/|flow2supera/reader\.py ReadFile$")

_COMPLAINT = re.compile(r"(?i)^(?!.*warn).*(?:\b(?:fatal|error|failed|cannot|unable)\b|_init\b)")
_LACKS = re.compile(
    r"(?i)(?:file|directory|variable|library|\.(?:dat|xml|gdml|fcl|mac|yaml)\b)"
    r".*\b(?:not (?:be )?(?:found|set|defined|opened)|does ?n[o']t exist)"
)


class _Precursor(NamedTuple):
    """A line that is harmless alone, and is the cause when a certain kind of failure follows."""

    means: _KindAndBlame
    line: str  # a regular expression
    explains: Callable[[Fault], bool]
    within: int | None = None  # lines between the two; None for any number


def _about(expression: str) -> Callable[[Fault], bool]:
    return lambda fault: bool(re.search(expression, fault.message))


def _gives_no_reason(fault: Fault) -> bool:
    return fault.kind == "native_crash" or fault.is_bare_status


_NO_GPU = r"(?i)visible devices|world.size|number of GPUs|\bcuda\b.* (?:is False|available)|no GPU"
_UNRESOLVED = "overloaded methods|failed to resolve function"
_CONTAINER = "image|container|mount|storage|overlay|OCI|namespace|runtime|cgroup|podman|layer"

_PRECURSORS = (
    _Precursor(_SETUP, r"CUDA initialization: .*(?:too old|insufficient)", _about(_NO_GPU)),
    _Precursor(_NODE, r"CUDA initialization: .*|Can't initialize NVML", _about(_NO_GPU)),
    _Precursor(
        _SETUP,
        r"with CUDA capability sm_\d+ is not compatible",
        lambda fault: fault.kind == "gpu_kernel_fault",
    ),
    _Precursor(
        _SETUP, r"no dictionary for class (?:larcv|supera)::", _about("AttributeError|TypeError")
    ),
    # A library says that it cannot go on, and the process dies with no more said.
    _Precursor(
        _SETUP,
        r"(?i)^(?!.*(?:warning|\bW\b|LD_PRELOAD)).*(?:cannot open shared object|undefined symbol"
        r"|(?:could not|cannot|unable to|failed to) (?:dl)?(?:load|open).*\.so\b|cannot load symbol"
        r"|pthread_create|fork: .*Resource temporarily|fatal error: .*(?:module|AST) file)",
        _gives_no_reason,
        within=3,
    ),
    _Precursor(
        _SETUP,
        r"ERROR in cling::CIFactory|unresolved while linking|Failed to materialize symbols",
        lambda fault: _gives_no_reason(fault) or _about(_UNRESOLVED)(fault),
        within=6,
    ),
    # Whatever starts the tool has the last word: Apptainer, podman, Shifter, Lmod or Slurm.
    _Precursor(
        _SETUP,
        rf"^(?:FATAL:  |ERROR +: |ERRO\[\d|Error: .*(?:{_CONTAINER})|Lmod has detected)"
        r'|level=(?:error|fatal) msg="|^(?:shifter|crun|runc|conmon|fuse-overlayfs|squashfuse)\b'
        r"|^(?:srun|slurmstepd)\S*: (?:error|fatal): (?!.*\btasks? \d)",
        lambda fault: fault.is_bare_status,
        within=6,
    ),
)


def _blamed(fault: Fault, kind_and_blame: _KindAndBlame) -> Fault:
    kind, blame = kind_and_blame
    return replace(fault, kind=kind, blame=blame)


def _by_precursor(log: LogFile, fault: Fault, start: int, stop: int) -> Fault | None:
    """Is it only the consequence of an earlier line?"""
    precursors = [precursor for precursor in _PRECURSORS if precursor.explains(fault)]
    if not precursors or fault.blame not in ("event", "setup"):
        return None
    texts = [line.text.strip() for line in log.lines(max(start, stop - WINDOW), stop)]
    for precursor in precursors:
        in_reach = texts[-precursor.within :] if precursor.within else texts
        for text in in_reach:
            if re.search(precursor.line, text):
                # Python puts a warning's file and class in front of it.
                return _blamed(fault.reworded(text.rpartition("Warning: ")[2]), precursor.means)
    return None


def _machinery_blame(fault: Fault) -> _KindAndBlame | None:
    """The kind and blame of a stack that ends in code which no event's content reaches."""
    # Further out lies whatever started the work, which may itself be an import.
    locations = [frame.location for frame in fault.python]
    inner = list(takewhile(lambda location: not _AT_WORK.search(location), locations))
    calls = [frame.function for frame in fault.native]
    if any(map(_DRIVERS.search, inner)) or any(map(_NATIVE_DRIVERS.match, calls)):
        return _NODE
    if inner and _WORKER_PLUMBING.search(inner[0]):
        return _WORKERS
    importing = fault.importing and (inner == locations or " <module>" in "".join(inner))
    if importing or any(map(_LOADERS.search, inner)) or any(map(_NATIVE_LOADERS.match, calls)):
        return _SETUP
    return None


def _by_machinery(fault: Fault, hit: Hit | None, exited: bool) -> Fault | None:
    """Is it inside a cache, a loader or a driver, with words that name no clear cause?"""
    vague = fault.blame == "event" or (hit and hit.rule.rank == Rank.HINT and fault.python)
    # A stall is caught, and a damaged heap is found, wherever the program happens to be.
    if not vague or fault.kind in ("hang", "scheduler_stop") or fault.identity == "heap":
        return None
    blame = _machinery_blame(fault)
    if blame is None or (blame == _WORKERS and fault.signal):
        return None
    if blame == _SETUP and fault.signal == "SIGBUS":
        # A library is mapped from its file, and a bus error is how a failed read of it shows.
        return _blamed(fault, _STORAGE)
    if blame == _WORKERS and not exited:
        # An exception in the thread that feeds a queue leaves the reader waiting for ever.
        return _blamed(fault, ("hang", "workers"))
    return _blamed(fault, blame)


def _start_up_blame(log: LogFile, fault: Fault, start: int, stop: int) -> _KindAndBlame | None:
    """The kind and blame of a failure whose stack, or else whose log, shows a start-up."""
    locations = [frame.location for frame in fault.python]
    if any(map(_AT_WORK.search, locations)):
        return None
    if any(map(_BUILDING.search, locations)):
        return _INPUT if any(map(_OPENING.search, locations)) else _SETUP
    blame = None if start else start_up_blame(log, stop)
    return {"setup": _SETUP, "input_file": _INPUT}[blame] if blame else None


def _by_start_up(
    log: LogFile, fault: Fault, start: int, stop: int, started: bool | None
) -> Fault | None:
    """Did it come before any event was read?"""
    blame = _start_up_blame(log, fault, start, stop)
    # With no batch done, an illegal instruction is a build for another processor.
    if not blame and (started is False or (fault.signal == "SIGILL" and not start)):
        blame = _SETUP
    if not blame:
        return None
    if fault.kind == "hang":
        return replace(fault, blame="setup")
    return _blamed(fault, _NODE if fault.kind == "gpu_kernel_fault" else blame)


def _by_silence(log: LogFile, fault: Fault, hit: Hit | None, stop: int) -> Fault | None:
    """Did it end with no stack, before the tool had printed anything?"""
    wordless = hit is None or hit.rule is NATIVE_EXIT
    if fault.kind == "hang" or not wordless or not never_spoke(log, stop):
        return None
    if not fault.signal:
        return _blamed(fault, _SETUP)
    # A signal loses the tool's buffered lines, so it takes a complaint to show an early end.
    for line in log.lines(stop - LINE_LIMIT, stop)[-3:]:
        if _COMPLAINT.search(line.text):
            return _blamed(fault.reworded(line.text), _SETUP)
    return None


def _by_missing_file(log: LogFile, fault: Fault, stop: int) -> Fault | None:
    """Did the tool abort for want of a file or a variable?"""
    if fault.identity != "SIGABRT":
        return None
    reason = complaint(log, 0, stop)
    return _blamed(fault.reworded(reason), _SETUP) if _LACKS.search(reason) else None


def reassign_blame(
    log: LogFile, fault: Fault, hit: Hit | None, start: int, *, exited: bool, started: bool | None
) -> Fault:
    """The same failure, blamed by what preceded it, where it happened, or how early it came.

    `start` is the offset of the last progress line, or 0 if there is none.
    """
    stop = hit.offset if hit else log.size
    reassigned = _by_precursor(log, fault, start, stop) or _by_machinery(fault, hit, exited)
    if reassigned or fault.blame != "event" or started:
        return reassigned or fault
    reassigned = _by_start_up(log, fault, start, stop, started)
    if reassigned or start:
        return reassigned or fault
    return _by_silence(log, fault, hit, stop) or _by_missing_file(log, fault, stop) or fault
