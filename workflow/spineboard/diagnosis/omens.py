"""Lines that are harmless alone, and the cause when a certain kind of failure follows them."""

import re
from typing import NamedTuple

from spineboard.diagnosis.last_words import BARE_STATUS
from spineboard.diagnosis.logfile import WINDOW, LogFile
from spineboard.diagnosis.origin import NODE, SETUP, KindAndBlame


class _Omen(NamedTuple):
    verdict: KindAndBlame
    said: str  # a regular expression for the line
    then: str  # one for the failure that follows, as "kind: message"
    within: int | None = None  # lines between the two; None for any number


_NO_GPU = r"(?i)visible devices|world.size|number of GPUs|\bcuda\b.* (?:is False|available)|no GPU"
_BARE_STATUS = rf"^\w+: {BARE_STATUS}"
_WORDLESS = rf"^native_crash|{_BARE_STATUS}"
_CONTAINER = "image|container|mount|storage|overlay|OCI|namespace|runtime|cgroup|podman|layer"

_OMENS = (
    _Omen(SETUP, r"CUDA initialization: .*(?:too old|insufficient)", _NO_GPU),
    _Omen(NODE, r"CUDA initialization: .*|Can't initialize NVML", _NO_GPU),
    _Omen(SETUP, r"with CUDA capability sm_\d+ is not compatible", r"^gpu_kernel_fault"),
    _Omen(SETUP, r"no dictionary for class (?:larcv|supera)::", r"AttributeError|TypeError"),
    # A library says that it cannot go on, and the process dies with no more said.
    _Omen(
        SETUP,
        r"(?i)^(?!.*(?:warning|\bW\b|LD_PRELOAD)).*(?:cannot open shared object|undefined symbol"
        r"|(?:could not|cannot|unable to|failed to) (?:dl)?(?:load|open).*\.so\b|cannot load symbol"
        r"|pthread_create|fork: .*Resource temporarily|fatal error: .*(?:module|AST) file)",
        _WORDLESS,
        within=3,
    ),
    _Omen(
        SETUP,
        r"ERROR in cling::CIFactory|unresolved while linking|Failed to materialize symbols",
        rf"{_WORDLESS}|overloaded methods|failed to resolve function",
        within=6,
    ),
    # Whatever starts the tool has the last word: Apptainer, podman, Shifter, Lmod or Slurm.
    _Omen(
        SETUP,
        rf"^(?:FATAL:  |ERROR +: |ERRO\[\d|Error: .*(?:{_CONTAINER})|Lmod has detected)"
        r'|level=(?:error|fatal) msg="|^(?:shifter|crun|runc|conmon|fuse-overlayfs|squashfuse)\b'
        r"|^(?:srun|slurmstepd)\S*: (?:error|fatal): (?!.*\btasks? \d)",
        _BARE_STATUS,
        within=6,
    ),
)


def find_omen(log: LogFile, alive: int, stop: int, failure: str) -> tuple[KindAndBlame, str] | None:
    """The verdict and the line, since the last progress, that explains a failure at `stop`."""
    omens = [omen for omen in _OMENS if re.search(omen.then, failure)]
    if not omens:
        return None
    texts = [line.text.strip() for line in log.lines(max(alive, stop - WINDOW), stop)]
    for omen in omens:
        for text in texts[-omen.within :] if omen.within else texts:
            if re.search(omen.said, text):
                # Python puts a warning's file and class in front of it.
                return omen.verdict, text.rpartition("Warning: ")[2]
    return None
