"""How each kind of failure is spelled.

A phrase is whole words on one line, in any case; " ... " stands for any text between them.
Of two rules that match one line, the one listed first wins.
"""

from dataclasses import dataclass
from enum import IntEnum


class Rank(IntEnum):
    """How much a line explains. The lowest rank wins, and within it the earliest line."""

    CAUSE = 0
    SYMPTOM = 1  # something died, and the reason may be elsewhere in the log
    HINT = 2  # tells one exception from another, and is often survived
    TRACEBACK = 3


@dataclass(frozen=True, eq=False)
class Rule:
    """The spellings of one failure."""

    kind: str
    blame: str
    phrases: tuple[str, ...]
    rank: Rank = Rank.CAUSE
    lasting: bool = False  # the harm stays although the tool goes on, perhaps to exit 0
    line: str = ""  # a regular expression that the line must match too
    near: str = ""  # text that must stand within a few pages of the line


def _phrases(text: str) -> tuple[str, ...]:
    """One phrase a line, or several with " | " between them."""
    return tuple(part.strip() for row in text.strip().splitlines() for part in row.split(" | "))


_CUDA_INIT = _phrases("CUDA ... initialization error | cudaErrorInitializationError")

_WORKERS = (
    Rule("worker_crash", "workers", lasting=True, phrases=_phrases("""
        unable to write to file </torch_ | unable to mmap ... </torch_
        unable to open shared memory | unable to allocate shared memory
        unable to resize file ... torch_ | No space left on device ... /dev/shm
        Unexpected bus error encountered in worker | DataLoader worker ... signal: Bus error
        fork() called from a process already using GNU OpenMP
    """)),
    Rule("worker_crash", "workers", _phrases("""
        received 0 items of ancdata | Too many open files | can't start new thread
        libgomp: Thread creation failed | daemonic processes are not allowed to have children
    """)),
    Rule("host_oom", "workers", ("DataLoader worker ... signal: Killed",), lasting=True),
    Rule("worker_crash", "event", lasting=True, phrases=_phrases("""
        Unexpected segmentation fault encountered in worker
        Unexpected floating-point exception encountered in worker
        DataLoader worker ... signal: Segmentation fault | DataLoader worker ... signal: Aborted
        DataLoader worker ... signal: Floating point | DataLoader worker ... signal: Illegal
    """)),
    Rule("worker_cuda_init", "workers", ("Cannot re-initialize CUDA in forked subprocess",)),
    Rule("worker_cuda_init", "workers", _CUDA_INIT, near="dataloader worker"),
    Rule("worker_cuda_init", "workers", _CUDA_INIT, near="_worker_loop"),
    Rule("hang", "workers", ("DataLoader timed out after",)),
)  # fmt: skip

_GPU = (
    Rule("node_fault", "node", _CUDA_INIT + _phrases("""
        uncorrectable ECC | cudaErrorECCUncorrectable | CUDA_ERROR_ECC_UNCORRECTABLE
        uncorrectable NVLink error | busy or unavailable | cudaErrorDevicesUnavailable
        Unexpected error from cudaGetDeviceCount | CUDA ... system not yet initialized
        forward compatibility was attempted | unsupported display driver / cuda driver
        Driver/library version mismatch | Failed to initialize NVML | NVIDIA-SMI has failed
        has fallen off the bus | GPU is lost | Unable to determine the device handle for GPU
        No CUDA GPUs are available | no CUDA-capable device is detected | Found no NVIDIA driver
        CUDA driver initialization failed | CUDA unknown error | CUDA error: unknown error
        NVRM: Xid | nvidia-container-cli: ... error | Invalid access of peer GPU memory
        CUDA_ERROR_NO_DEVICE | CUDA_ERROR_SYSTEM_ | cudaErrorNoDevice | cudaErrorSystemNotReady
        GPU requires reset | CUDA error: ... hardware error
    """)),
    Rule("gpu_oom", "batch_size", _phrases("""
        CUDA ... out of memory | HIP out of memory | torch ... OutOfMemoryError:
        cudaErrorMemoryAllocation | CUDA_ERROR_OUT_OF_MEMORY | cupy ... OutOfMemoryError:
        CUBLAS_STATUS_ALLOC_FAILED | CUDNN_STATUS_ALLOC_FAILED | CUSPARSE_STATUS_ALLOC_FAILED
        CUFFT_ALLOC_FAILED | CUDNN_STATUS ... ALLOCATION_FAILED | get_temporary_buffer failed
        Unable to find a valid cuDNN algorithm | OOM when allocating tensor
        CUSPARSE_STATUS_INSUFFICIENT_RESOURCES | RESOURCE_EXHAUSTED: Out of memory
    """)),
    Rule("setup_error", "setup", _phrases("""
        no kernel image is available | cudaErrorNoKernelImageForDevice | invalid device function
        CUDA driver version is insufficient | NVIDIA driver on your system is too old
        Torch not compiled with CUDA enabled | invalid device ordinal | unsupported toolchain
    """)),
    Rule("gpu_kernel_fault", "event", _phrases("""
        illegal memory access | cudaErrorIllegalAddress | CUDA_ERROR_ILLEGAL_ADDRESS
        invalid configuration argument | cudaErrorInvalidConfiguration | misaligned address
        device-side assert triggered | cudaErrorAssert | block: ... thread: ... Assertion
        unspecified launch failure | cudaErrorLaunchFailure | CUDA_ERROR_LAUNCH_FAILED
        an illegal instruction was encountered | too many resources requested for launch
        the launch timed out and was terminated
    """)),
    Rule("gpu_oom", "batch_size", rank=Rank.HINT, phrases=_phrases("""
        CUBLAS_STATUS_NOT_INITIALIZED | CUDNN_STATUS_NOT_INITIALIZED | unable to find an engine
    """)),
    Rule("gpu_kernel_fault", "event", rank=Rank.HINT, phrases=_phrases("""
        CUDA error: | cuDNN error: | cuda runtime error | CUBLAS_STATUS_ | CUSPARSE_STATUS_
        thrust::system::system_error | THCudaCheck FAIL | CUDA kernel failed
    """)),
)  # fmt: skip

_MEMORY = (
    Rule("host_oom", "workers", _phrases("""
        oom_kill event | oom-kill event | oom_kill events | OOM Killed | OOMKilled
        task ... Out Of Memory | Exceeded job memory limit | Exceeded step memory limit
        exceeded memory limit | Out of memory: Killed process | cgroup out of memory
        DefaultCPUAllocator: ... memory | Cannot allocate memory | _ArrayMemoryError:
    """), line="(?i)^(?!.*static TLS)"),
    # The next line may name CUDA, which makes it the GPU's memory.
    Rule("host_oom", "workers", rank=Rank.SYMPTOM, phrases=_phrases("""
        std::bad_alloc | std.bad_alloc | St9bad_alloc | MemoryError
    """)),
)  # fmt: skip

_STORAGE = (
    Rule("storage_fault", "node", _phrases("""
        transport endpoint shutdown | Transport endpoint is not connected
    """)),
    Rule("storage_fault", "storage", lasting=True, phrases=_phrases("""
        error writing all requested bytes | Error in <TFile::WriteBuffer> | Error in <TFile::Flush>
        Error in <TFile::WriteKeys> | error message = 'Disk quota | error message = 'No space
        error reading from file ... Input/output error | error reading from file ... Stale
    """)),
    Rule("storage_fault", "storage", _phrases("""
        No space left on device | Disk quota exceeded | Input/output error | Remote I/O error
        Stale file handle | Stale NFS file handle | File too large | Structure needs cleaning
        Communication error on send | unable to lock file | unable to lock the file
        No locks available | Unknown error 524 | Errno 524 | File size limit exceeded
    """)),
    # HDF5 gives the errno on the next line.
    Rule("storage_fault", "storage", ("file write failed", "file read failed"), Rank.SYMPTOM),
    Rule("storage_fault", "storage", rank=Rank.HINT, phrases=_phrases("""
        Read-only file system | OSError: ... write data | OSError: ... Device or resource busy
        Errno 110 | Host is down | No such device
    """)),
    Rule("corrupt_input", "input_file", lasting=True, phrases=_phrases("""
        R__unzip | R__unzipLZMA | Error in unzip
        Error in <TBasket:: | Error in <TBranch::GetBasket>
        probably not closed | made a Zombie | is truncated at ... bytes | not a ROOT file
        error reading all requested bytes | Error in <TFile::Init> | Error in <TKey::ReadObj>
        Error in <TBufferFile::CheckByteCount> | Error in <TChain::LoadTree>
    """)),
    Rule("corrupt_input", "input_file", rank=Rank.SYMPTOM, phrases=_phrases("""
        truncated file: | file signature not found | bad object header | bad symbol table node
        wrong B-tree signature | bad ... heap ... signature | incorrect metadata checksum
        filter returned failure during read | inflate() failed | addr overflow | bad superblock
        uproot ... DeserializationError | while decompressing data | LZMAError:
        expected Chunk of length | OSError: ... read data
    """)),
)  # fmt: skip

_SETUP = (
    Rule("node_fault", "node", _phrases("""
        DUE TO NODE FAILURE | Node failure on | failed to mount ... in 10s | Hardware Error]
        Task launch for ... failed on node | failed to find loop device | Prolog failure
    """)),
    Rule("setup_error", "setup", _phrases("""
        error while loading shared libraries | symbol lookup error | ImportError: ... symbol
        size mismatch for | in loading state_dict for | PytorchStreamReader | invalid load key
        Weights only load failed | cannot cache function | not found in $PATH
        Error: crun: | Error: runc: | OCI permission denied | cannot mount layer | layer not known
        Error: statfs | Error: initializing source | Error: short-name
        container creation failed | could not open image | image not known | manifest unknown
        OCI runtime ... error | OCI runtime create failed | execve(): ... No such file
        Batch job submission failed | Unable to allocate resources
        Fatal Python error: init_ | Fatal Python error: Failed to import
        Fatal Python error: Py_Initialize | OMP: Error #15
    """)),
    Rule("setup_error", "setup", ("FAILED to",), line="^FAILED to"),  # Shifter
    Rule("setup_error", "setup", rank=Rank.HINT, phrases=_phrases("""
        ImportError: | ModuleNotFoundError: | No module named | SyntaxError: | IndentationError:
        undefined symbol: | cannot open shared object file | version ... not found (required by
        yaml.scanner. | yaml.parser. | yaml.constructor. | yaml.composer. | yaml.reader.
        spine.config.errors | Weight file not found | Error in <TFile::TFile> ... does not exist
        FileNotFoundError: | PermissionError: | IsADirectoryError: | NotADirectoryError:
        command not found | can't open file | bad interpreter | Exec format error
        error: unrecognized arguments | error: the following arguments | error: argument
        numpy.dtype size changed | Attempting to deserialize object on a CUDA device
        FATAL: ... image | line ... : No such file or directory | line ... : Permission denied
    """)),
    Rule("scheduler_stop", "scheduler", _phrases("""
        DUE TO TIME LIMIT | DUE TO PREEMPTION | DUE TO JOB REQUEUE | PBS: job killed: walltime
    """), line="[A-Z]{3}"),
)  # fmt: skip

# Ending a stalled process from outside prints these too.
ENDED = (
    Rule("scheduler_stop", "scheduler", rank=Rank.SYMPTOM, phrases=_phrases("""
        *** ... CANCELLED AT | DataLoader worker ... signal: Terminated | srun: forcing job
    """)),
    Rule("scheduler_stop", "scheduler", ("Terminated",), Rank.HINT, line=r"(^|\d:? +)Terminated"),
    Rule("scheduler_stop", "scheduler", ("KeyboardInterrupt",), Rank.HINT, line=r"^\w+$"),
    Rule("host_oom", "workers", ("Killed",), Rank.SYMPTOM, line=r"(^|\d:? +)Killed($|  )"),
)  # fmt: skip

DEAD_WORKER = Rule("worker_crash", "workers", rank=Rank.SYMPTOM, phrases=_phrases("""
    DataLoader worker ... exited unexpectedly | DataLoader worker ... is killed by signal
    Pin memory thread exited unexpectedly | BrokenProcessPool:
"""))  # fmt: skip

GLIBC_ABORTS = _phrases("""
    double free or corruption | corrupted size vs. prev_size | corrupted double-linked list
    free(): | malloc(): | realloc(): | munmap_chunk(): | malloc_consolidate(): | Fatal glibc error
    *** stack smashing detected | *** buffer overflow detected | *** glibc detected
""")

NATIVE = Rule("native_crash", "event", GLIBC_ABORTS + _phrases("""
    *** Break *** | Fatal Python error: | terminate called | pure virtual method called
    Check failed: | Assertion ` ... failed. | Caught signal ... Segmentation fault
    *** Received signal | *** Process received signal | ERROR: AddressSanitizer | LLVM ERROR:
    Fatal in <
"""), line="^(?!.*(Error: .*(Check failed|Assertion)|Break .{3} (write|keyboard)))")  # fmt: skip

# What a shell or srun says of a child that a signal killed.
NATIVE_EXIT = Rule("native_crash", "event", rank=Rank.TRACEBACK, phrases=_phrases("""
    Segmentation fault | Aborted | Bus error | Illegal instruction | Floating point exception
"""), line=r"(^|\d:? +)(Segm|Abor|Bus|Ille|Floa)[a-z ]+($|  |\(core dumped)")  # fmt: skip

TRACEBACK = Rule(
    "python_exception", "event", ("Traceback (most recent call last)",), Rank.TRACEBACK
)

_WATCHDOGS = (
    Rule("hang", "event", ("Timeout (",), line=r"^Timeout \(\d+:[\d:.]+\)!"),
    Rule("hang", "event", ("Watchdog caught collective operation timeout",)),
)

RULES = (
    *_WORKERS,
    *_GPU,
    *_MEMORY,
    *_STORAGE,
    *_SETUP,
    *_WATCHDOGS,
    *ENDED,
    DEAD_WORKER,
    NATIVE,
    NATIVE_EXIT,
    TRACEBACK,
)
