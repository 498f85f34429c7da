"""Ask NVIDIA's driver whether a GPU works, since a tool's log need not say that it does not.

SPINE, for one, silences torch's warning and then asserts that it sees too few devices.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from spineboard.process.follow import Process

# A sound driver answers in a second or two. A stuck one never does.
ANSWER_SECONDS = 60.0
_DEVICES = "CUDA_VISIBLE_DEVICES"
_REAL_NAME = re.compile(r"\d+|(?:GPU|MIG)-\S+")
# It opens no context, so it takes no memory from the processes that share the GPU.
_ASK_CUDA = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
print("asking", flush=True)
error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
print("answer", error or (0 if count.value else 100))
"""
# Out of the host's memory, a stub library, and a library of another version than the driver.
# The tool may have a library of its own, so these say nothing about the GPU.
_CUDA_UNDECIDED = (2, 34, 803, 804)
_CUDA_ERRORS = {3: "not initialized", 100: "no device", 802: "system not ready", 999: "unknown"}
# With these nvidia-smi says that it could not ask: its usage, its permissions or its library.
_SMI_UNDECIDED = (2, 3, 4, 12, 13, 126, 127)


def visible_gpus(variables: Mapping[str, str] = os.environ) -> list[str]:
    """Return the devices that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if (listed := variables.get(_DEVICES)) is not None:
        devices = [device.strip() for device in listed.split(",")]
        return [device for device in devices if device not in ("", "-1", "NoDevFiles")]
    return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def _ask(argv: Sequence[str], gpu: str) -> tuple[int | None, str]:
    """Return a child's exit status, or None if it hangs, and what it printed."""
    # `subprocess.run` would wait for ever for a child that is stuck inside the driver.
    with closing(Process(argv, {_DEVICES: gpu})) as child:
        printed = child.collect(ANSWER_SECONDS)
        return child.status, printed.decode(errors="replace")


def _fault_by_smi(gpu: str) -> str | None:
    if not (program := shutil.which("nvidia-smi")):
        return None
    # Another GPU of the node may be the dead one. A MIG instance cannot be asked for by name.
    only = [] if gpu.startswith("MIG-") else ["-i", gpu]
    status, printed = _ask([program, *only], gpu)
    if status is None:
        return "nvidia-smi hangs"
    if status <= 0 or status in _SMI_UNDECIDED:
        return None
    first_line = printed.strip().partition("\n")[0][:160]
    return f"nvidia-smi exits with {status}: {first_line}"


def fault(gpu: str) -> str | None:
    """Say what is wrong with a GPU's driver. None means that it is sound, or cannot be asked."""
    if not _REAL_NAME.fullmatch(gpu):
        return None
    status, printed = _ask([sys.executable, "-I", "-S", "-c", _ASK_CUDA], gpu)
    if status is None and "asking" in printed:
        return "cuInit hangs"
    answer = re.search(r"^answer (\d+)$", printed, re.MULTILINE)
    if not answer or (error := int(answer[1])) in _CUDA_UNDECIDED:
        return _fault_by_smi(gpu)
    if not error:
        return None
    meaning = f" ({_CUDA_ERRORS[error]})" if error in _CUDA_ERRORS else ""
    return f"CUDA error {error}{meaning}"
