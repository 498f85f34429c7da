"""What the place of a failure says: inside a cache, a loader or a driver, or during start-up."""

import re
from collections.abc import Sequence
from itertools import takewhile

from spineboard.diagnosis.logfile import LogFile
from spineboard.diagnosis.native_stack import NativeFrame
from spineboard.diagnosis.progress import start_up_blame
from spineboard.diagnosis.python_stack import Frame

KindAndBlame = tuple[str, str]

SETUP = ("setup_error", "setup")
NODE = ("node_fault", "node")
STORAGE = ("storage_fault", "storage")
INPUT = ("corrupt_input", "input_file")
WORKERS = ("worker_crash", "workers")

# Each pattern is searched in "file function". This code never calls back into an event's.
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


def _places(frames: Sequence[Frame]) -> list[str]:
    return [f"{frame.file} {frame.function}" for frame in frames]


def machinery_verdict(
    python: Sequence[Frame], native: Sequence[NativeFrame], importing: bool
) -> KindAndBlame | None:
    """The verdict on a stack that ends in code which no event's content reaches."""
    # Further out lies whatever started the work, which may itself be an import.
    inner = list(takewhile(lambda place: not _AT_WORK.search(place), _places(python)))
    calls = [frame.function for frame in native]
    if any(map(_DRIVERS.search, inner)) or any(map(_NATIVE_DRIVERS.match, calls)):
        return NODE
    if inner and _WORKER_PLUMBING.search(inner[0]):
        return WORKERS
    importing = importing and (len(inner) == len(python) or " <module>" in "".join(inner))
    if importing or any(map(_LOADERS.search, inner)) or any(map(_NATIVE_LOADERS.match, calls)):
        return SETUP
    return None


def start_up_verdict(
    log: LogFile, python: Sequence[Frame], alive: int, stop: int
) -> KindAndBlame | None:
    """The verdict on a failure at offset `stop`, if its stack or the log shows a start-up."""
    places = _places(python)
    if any(map(_AT_WORK.search, places)):
        return None
    if any(map(_BUILDING.search, places)):
        return INPUT if any(map(_OPENING.search, places)) else SETUP
    blame = None if alive else start_up_blame(log, stop)
    return {"setup": SETUP, "input_file": INPUT}[blame] if blame else None
