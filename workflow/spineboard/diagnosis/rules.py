"""How each failure is spelled in a log: the built-in rules, by subject, and then their order.

A phrase is whole words on one line, in any case; " ... " stands for any text between them.
Of two rules that match one line, the one that comes first in `RULES` wins.
"""

import re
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
    """The spellings of one failure. A rule made from a site's pattern has no phrases."""

    kind: str
    blame: str
    phrases: tuple[str, ...]
    rank: Rank = Rank.CAUSE
    lasting: bool = False  # the harm stays although the tool goes on, perhaps to exit 0
    line: str = ""  # a regular expression that the line must match too
    near: str = ""  # text that must stand within a few pages of the line


def _listed(text: str) -> tuple[str, ...]:
    """One phrase a line, or several with " | " between them."""
    return tuple(part.strip() for row in text.strip().splitlines() for part in row.split(" | "))


_CUDA_INIT = _listed("CUDA ... initialization error | cudaErrorInitializationError")

_WORKERS = (
    Rule("worker_crash", "workers", lasting=True, phrases=_listed("""
        unable to write to file </torch_ | unable to mmap ... </torch_
        unable to open shared memory | unable to allocate shared memory
        unable to resize file ... torch_ | No space left on device ... /dev/shm
        Unexpected bus error encountered in worker | DataLoader worker ... signal: Bus error
        fork() called from a process already using GNU OpenMP
    """)),
    Rule("worker_crash", "workers", _listed("""
        received 0 items of ancdata | Too many open files | can't start new thread
        libgomp: Thread creation failed | daemonic processes are not allowed to have children
        torch_shm_manager ... could not | error executing torch_shm_manager
    """)),
    Rule("host_oom", "workers", ("DataLoader worker ... signal: Killed",), lasting=True),
    Rule("worker_crash", "event", lasting=True, phrases=_listed("""
        Unexpected segmentation fault encountered in worker
        Unexpected floating-point exception encountered in worker
        DataLoader worker ... signal: Segmentation fault | DataLoader worker ... signal: Aborted
        DataLoader worker ... signal: Floating point | DataLoader worker ... signal: Illegal
        [spineboard] a loader worker crashed
    """)),
    Rule("worker_cuda_init", "workers", ("Cannot re-initialize CUDA in forked subprocess",)),
    Rule("worker_cuda_init", "workers", _CUDA_INIT, near="dataloader worker"),
    Rule("worker_cuda_init", "workers", _CUDA_INIT, near="_worker_loop"),
    Rule("hang", "workers", ("DataLoader timed out after",)),
)  # fmt: skip

_GPU = (
    Rule("node_fault", "node", _CUDA_INIT + _listed("""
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
        cudaErrorNvlinkUncorrectable | cudaErrorUnknown | CUDA_ERROR_UNKNOWN | cudaErrorContained
        cudaErrorSystemDriverMismatch | cudaErrorCompatNotSupportedOnDevice
        CUDA_ERROR_DEVICE_UNAVAILABLE | CUDA_ERROR_NVLINK | CUDA_ERROR_MPS | failed call to cuInit
        MPS client failed to connect | MPS server is not ready | between the MPS server and the MPS
        NVML_SUCCESS == DriverAPI | NVMLError_ | CUDA ... OS call failed
        ncclSystemError | ncclRemoteError | NCCL ... unhandled system error
        cuda runtime error ... unknown error | CUDA driver error: unknown error
        CUDA error: operation not supported | device < num_gpus INTERNAL ASSERT
        CudaAPIError: [214] | CudaAPIError: [999] | CudaSupportError: Error at driver init
    """)),
    Rule("node_fault", "node", ("NCCL ... unhandled cuda error",), Rank.SYMPTOM),
    Rule("gpu_oom", "batch_size", _listed("""
        CUDA ... out of memory | HIP out of memory | torch ... OutOfMemoryError:
        cudaErrorMemoryAllocation | CUDA_ERROR_OUT_OF_MEMORY | cupy ... OutOfMemoryError:
        CUBLAS_STATUS_ALLOC_FAILED | CUDNN_STATUS_ALLOC_FAILED | CUSPARSE_STATUS_ALLOC_FAILED
        CUFFT_ALLOC_FAILED | CUDNN_STATUS ... ALLOCATION_FAILED | get_temporary_buffer failed
        Unable to find a valid cuDNN algorithm | OOM when allocating tensor
        CUSPARSE_STATUS_INSUFFICIENT_RESOURCES | RESOURCE_EXHAUSTED: Out of memory
        NVML_SUCCESS == r INTERNAL ASSERT | CudaAPIError: [2]
    """)),
    Rule("setup_error", "setup", _listed("""
        no kernel image is available | cudaErrorNoKernelImageForDevice | invalid device function
        CUDA driver version is insufficient | NVIDIA driver on your system is too old
        Torch not compiled with CUDA enabled | invalid device ordinal | unsupported toolchain
        cudaErrorInsufficientDriver | cudaErrorUnsupportedPtxVersion | cudaErrorInvalidDevice
        PTX JIT compiler library not found | PTX JIT compilation failed
        CUDA driver is a stub library | requires a newer CUDA driver | named symbol not found
        CUBLAS_STATUS_ARCH_MISMATCH | CUSPARSE_STATUS_ARCH_MISMATCH | CUDNN_STATUS_ARCH_MISMATCH
        CUDNN_STATUS_SUBLIBRARY_ | CUDNN_STATUS_VERSION_MISMATCH | cuDNN version incompatibility
        device kernel image is invalid | nvrtc: error | ncclInvalidUsage | Duplicate GPU detected
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUDA_ERROR_NO_BINARY_FOR_GPU | NvvmSupportError:
    """)),
    Rule("gpu_kernel_fault", "event", _listed("""
        illegal memory access | cudaErrorIllegalAddress | CUDA_ERROR_ILLEGAL_ADDRESS
        invalid configuration argument | cudaErrorInvalidConfiguration | misaligned address
        device-side assert triggered | cudaErrorAssert | block: ... thread: ... Assertion
        unspecified launch failure | cudaErrorLaunchFailure | CUDA_ERROR_LAUNCH_FAILED
        an illegal instruction was encountered | too many resources requested for launch
        the launch timed out and was terminated | CudaAPIError: [700] | CudaAPIError: [710]
        CudaAPIError: [714] | CudaAPIError: [715] | CudaAPIError: [716] | CudaAPIError: [719]
    """)),
    Rule("gpu_oom", "batch_size", rank=Rank.HINT, phrases=_listed("""
        CUBLAS_STATUS_NOT_INITIALIZED | CUDNN_STATUS_NOT_INITIALIZED | unable to find an engine
        calling `cublasCreate | calling `cusolverDnCreate | calling `cusparseCreate
    """)),
    Rule("gpu_kernel_fault", "event", rank=Rank.HINT, phrases=_listed("""
        CUDA error: | cuDNN error: | cuda runtime error | CUBLAS_STATUS_ | CUSPARSE_STATUS_
        thrust::system::system_error | THCudaCheck FAIL | CUDA kernel failed | CudaAPIError:
        CUDARuntimeError: | CUDADriverError:
    """)),
)  # fmt: skip

_MEMORY = (
    Rule("host_oom", "workers", _listed("""
        oom_kill event | oom-kill event | oom_kill events | OOM Killed | OOMKilled
        task ... Out Of Memory | Exceeded job memory limit | Exceeded step memory limit
        exceeded memory limit | Out of memory: Killed process | cgroup out of memory
        DefaultCPUAllocator: ... memory | Cannot allocate memory | _ArrayMemoryError:
        LLVM ERROR: out of memory | OpenBLAS ... Memory allocation still failed
        OpenBLAS: malloc failed | libgomp: Out of memory | Unable to allocate ... for an array
        process ... terminated with signal SIGKILL
    """), line="(?i)^(?!.*static TLS)"),
    # The next line may name CUDA, which makes it the GPU's memory.
    Rule("host_oom", "workers", rank=Rank.SYMPTOM, phrases=_listed("""
        std::bad_alloc | std.bad_alloc | St9bad_alloc | MemoryError
    """)),
)  # fmt: skip

_STORAGE = (
    Rule("storage_fault", "node", _listed("""
        transport endpoint shutdown | Transport endpoint is not connected
    """)),
    Rule("storage_fault", "storage", lasting=True, phrases=_listed("""
        error writing all requested bytes | Error in <TFile::WriteBuffer> | Error in <TFile::Flush>
        Error in <TFile::WriteKeys> | error message = 'Disk quota | error message = 'No space
        error reading from file ... Input/output error | error reading from file ... Stale
        SysError in <TFile::ReadBuffer> | SysError in <TFile::Seek>
        Error in <TNetXNGFile::ReadBuffer> | Error in <TNetXNGFile::ReadBuffers>
        Failed filling branch | Error in <TBranch::WriteBasketImpl> | SysError in <TFile::Flush>
        SysError in <TFile::WriteBuffer> | Error in <TTree::FlushBaskets>
    """)),
    Rule("storage_fault", "storage", _listed("""
        No space left on device | Disk quota exceeded | Input/output error | Remote I/O error
        Stale file handle | Stale NFS file handle | File too large | Structure needs cleaning
        Communication error on send | unable to lock file | unable to lock the file
        No locks available | Unknown error 524 | Errno 524 | File size limit exceeded
        Error in <TNetXNGFile:: | Error in <TDavixFile:: | Server responded with an error
        [FATAL] Auth failed | [ERROR] Operation expired | [FATAL] Connection error
        [FATAL] Socket timeout | [FATAL] Redirect limit | [FATAL] Invalid address
        SQUASHFS error | LustreError: | Too many levels of symbolic links
    """)),
    # HDF5 gives the errno on the next line.
    Rule("storage_fault", "storage", ("file write failed", "file read failed"), Rank.SYMPTOM),
    Rule("storage_fault", "storage", rank=Rank.HINT, phrases=_listed("""
        Read-only file system | OSError: ... write data | OSError: ... Device or resource busy
        Errno 110 | Host is down | No such device | No route to host | Network is unreachable
        Software caused connection abort | Errno 512 | Object is remote
    """)),
    Rule("corrupt_input", "input_file", lasting=True, phrases=_listed("""
        R__unzip | R__unzipLZMA | Error in unzip
        Error in <TBasket:: | Error in <TBranch::GetBasket>
        probably not closed | made a Zombie | is truncated at ... bytes | not a ROOT file
        error reading all requested bytes | Error in <TFile::Init> | Error in <TKey::ReadObj>
        Error in <TBufferFile::CheckByteCount> | Error in <TChain::LoadTree>
    """)),
    Rule("corrupt_input", "input_file", rank=Rank.SYMPTOM, phrases=_listed("""
        truncated file: | file signature not found | bad object header | bad symbol table node
        wrong B-tree signature | bad ... heap ... signature | incorrect metadata checksum
        filter returned failure during read | inflate() failed | addr overflow | bad superblock
        uproot ... DeserializationError | while decompressing data | LZMAError:
        expected Chunk of length | OSError: ... read data
        file is already open for write | bad version number for | len not positive after
        Unable to ... link info | Unable to ... group info | Link iteration failed
        Error in <TBufferFile::ReadClassBuffer> | Error in <TBufferFile::ReadObject>
    """), line="^(?!.*(plugin|open directory|not registered))"),
)  # fmt: skip

_SCHEDULER = (
    Rule("scheduler_stop", "scheduler", _listed("""
        DUE TO TIME LIMIT | DUE TO PREEMPTION | DUE TO JOB REQUEUE | PBS: job killed: walltime
    """), line="[A-Z]{3}"),
    Rule("scheduler_stop", "scheduler", _listed("""
        Socket timed out on send/recv | Unable to contact slurm controller
        Zero Bytes were transmitted or received | Job/step already completing or completed
        Unable to confirm allocation | CPU time limit exceeded
    """)),
)  # fmt: skip

_SETUP = (
    Rule("node_fault", "node", _listed("""
        DUE TO NODE FAILURE | Node failure on | failed to mount ... in 10s | Hardware Error]
        Task launch for ... failed on node | failed to find loop device | Prolog failure
        Job credential expired | Error configuring interconnect | STEPD TERMINATED ON
    """)),
    Rule("setup_error", "setup", _listed("""
        error while loading shared libraries | symbol lookup error | ImportError: ... symbol
        size mismatch for | in loading state_dict for | PytorchStreamReader | invalid load key
        Weights only load failed | cannot cache function | not found in $PATH
        Error: crun: | Error: runc: | OCI permission denied | cannot mount layer | layer not known
        Error: statfs | Error: initializing source | Error: short-name
        container creation failed | could not open image | image not known | manifest unknown
        OCI runtime ... error | OCI runtime create failed | execve(): ... No such file
        Batch job submission failed | Unable to allocate resources
        Fatal Python error: init_ | Fatal Python error: Failed to import
        Fatal Python error: Py_Initialize | OMP: Error #15 | OMP: Error #
        MKL FATAL ERROR | Intel oneMKL FATAL ERROR | MKL_THREADING_LAYER=INTEL is incompatible
        blas_thread_init: pthread_create | Program is Terminated. Because you tried to allocate
        Numba workqueue threading layer is terminating | Terminating: Nested parallel kernel
        LLVM ERROR: Symbol not found | LLVM ERROR: pthread_create | LLVM ERROR: Cannot select
        Inconsistency detected by ld.so | CPU ISA level is lower than required
        Fatal glibc error: CPU does not support | FATAL: kernel too old
        HDF5 library version mismatched error | HDF5 header files used to compile this application
        Fatal Python error: config_ | Fatal Python error: initfsencoding
        Fatal error in PMPI_Init | Fatal error in MPI_Init | An error occurred in MPI_Init
        throwing an instance of 'tbb::
    """)),
    Rule("setup_error", "setup", ("FAILED to",), line="^FAILED to"),  # Shifter
    Rule("setup_error", "setup", rank=Rank.HINT, phrases=_listed("""
        ImportError: | ModuleNotFoundError: | No module named | SyntaxError: | IndentationError:
        undefined symbol: | cannot open shared object file | version ... not found (required by
        yaml.scanner. | yaml.parser. | yaml.constructor. | yaml.composer. | yaml.reader.
        spine.config.errors | Weight file not found | Error in <TFile::TFile> ... does not exist
        FileNotFoundError: | PermissionError: | IsADirectoryError: | NotADirectoryError:
        command not found | can't open file | bad interpreter | Exec format error
        error: unrecognized arguments | error: the following arguments | error: argument
        numpy.dtype size changed | Attempting to deserialize object on a CUDA device
        FATAL: ... image | line ... : No such file or directory | line ... : Permission denied
        FileExistsError: | Operation not permitted | Function not implemented | File name too long
        Resource temporarily unavailable | Address already in use | Text file busy
        No usable temporary directory | getpwuid(): uid not found | urllib.error.
        requests.exceptions. | ssl.SSLError | socket.gaierror | locale::facet::_S_create_c_locale
        module 'numpy ... has no attribute | module 'torch ... has no attribute
        module 'scipy ... has no attribute | module 'numba ... has no attribute
        Numpy is not available | _ARRAY_API not found
        compiled with CPU_ONLY | not compiled with CUDA | not compiled with GPU
        Could not run ... with arguments from the ... backend | Couldn't load custom C++ ops
        OpNamespace ... has no attribute | No threading layer could be loaded
        Cannot set NUMBA_NUM_THREADS | number of threads must be between | static TLS
        hdf5/plugin | hdf5/lib/plugin | can't open directory | filter ... is not registered
        Unable to ... create file | Unable to create file | cudaErrorInvalidPtx
    """)),
)  # fmt: skip

# The kernel's refusal of a call is never an event's doing, whatever its number.
_OTHER_ERRNO = Rule("storage_fault", "storage", ("OSError: [Errno",), Rank.HINT)

# The tools of added stages: art, Geant4, GENIE, Pandora, MPI and others.
FRAMEWORKS = (
    Rule("setup_error", "setup", _listed("""
        ---- Configuration BEGIN | ---- PluginNotFound BEGIN | ---- PluginLibraryLoadError BEGIN
        ---- DictionaryNotFound BEGIN | ---- ServiceNotFound BEGIN | ---- Parse error BEGIN
        ---- Can't find key BEGIN | ---- search_path BEGIN | ---- MissingDictionary BEGIN
        Failed to parse the configuration file | Can't find file ... .fcl
        ENSDFSTATE.dat is not found | G4Exception : PART70000 | G4Exception : PART70001
        environment variable G4 ... not defined | G4LEDATA environment variable not set
        G4Exception : em0006 | G4Exception : had014 | G4GDML: ERROR | G4Exception : InvalidRead
        ***** COMMAND NOT FOUND | Can not open a macro file
        ReadSettings ... Invalid xml | ReadSettings ... throw STATUS_CODE_
        Failure in reading pandora settings | No registered algorithm of type
        GTL library is not linked | There are not enough slots available
        PMI2_Init failed | PMI_Init returned | OPAL ERROR: | Unable to locate a modulefile
        ERROR: Found no match for product | ERROR: Version conflict | matches no installed packages
        Error in <TGeoManager::Import>
    """), Rank.SYMPTOM),
    Rule("corrupt_input", "input_file", _listed("""
        ---- FileOpenError BEGIN | ---- FileReadError BEGIN | ---- DataCorruption BEGIN
        ---- MismatchedInputFiles BEGIN | Requested number of events ... is non-positive
        hadd exiting due to error in
    """), Rank.SYMPTOM),
    Rule("host_oom", "workers", ("---- BadAlloc BEGIN",), Rank.SYMPTOM),
)  # fmt: skip

# Ending a stalled process from outside prints these too.
ENDED = (
    Rule("scheduler_stop", "scheduler", rank=Rank.SYMPTOM, phrases=_listed("""
        *** ... CANCELLED AT | DataLoader worker ... signal: Terminated | srun: forcing job
    """)),
    Rule("scheduler_stop", "scheduler", ("Terminated",), Rank.HINT, line=r"(^|\d:? +)Terminated"),
    Rule("scheduler_stop", "scheduler", ("KeyboardInterrupt",), Rank.HINT, line=r"^\w+$"),
    Rule("host_oom", "workers", ("Killed",), Rank.SYMPTOM, line=r"(^|\d:? +)Killed($|  )"),
)  # fmt: skip

DEAD_WORKER = Rule("worker_crash", "workers", rank=Rank.SYMPTOM, phrases=_listed("""
    DataLoader worker ... exited unexpectedly | DataLoader worker ... is killed by signal
    Pin memory thread exited unexpectedly | BrokenProcessPool:
"""))  # fmt: skip

_GLIBC_ABORTS = _listed("""
    double free or corruption | corrupted size vs. prev_size | corrupted double-linked list
    free(): | malloc(): | realloc(): | munmap_chunk(): | malloc_consolidate(): | Fatal glibc error
    *** stack smashing detected | *** buffer overflow detected | *** glibc detected
""")

NATIVE = Rule("native_crash", "event", _GLIBC_ABORTS + _listed("""
    *** Break *** | Fatal Python error: | terminate called | pure virtual method called
    Check failed: | Assertion ` ... failed. | Caught signal ... Segmentation fault
    *** Received signal | *** Process received signal | ERROR: AddressSanitizer | LLVM ERROR:
    Fatal in <
"""), line="^(?!.*(Error: .*(Check failed|Assertion)|Break .{3} (write|keyboard)))")  # fmt: skip

# What a shell or srun says of a child that a signal killed.
NATIVE_EXIT = Rule("native_crash", "event", rank=Rank.TRACEBACK, phrases=_listed("""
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
    *_SCHEDULER,
    *_SETUP,
    *FRAMEWORKS,
    _OTHER_ERRNO,
    *_WATCHDOGS,
    *ENDED,
    DEAD_WORKER,
    NATIVE,
    NATIVE_EXIT,
    TRACEBACK,
)

# These are looked for while a tool runs, since a process that has crashed may hang and never exit.
# A match ends an attempt, so this is stricter than the rules: a banner quoted as a config's
# value or in source code does not count. Progress bars leave no newline, so none is required.
_BANNERS = (
    r"\*\*\* Break \*\*\* +(?:segmentation|bus error|illegal instr|abort|floating point)",
    r"Fatal Python error: \w",
    r"DataLoader worker \(pid[\d(s), ]+\) (?:is killed by signal|exited unexpectedly)",
    r"ERROR: Unexpected [a-z -]{9,24} encountered in worker",
    r"terminate called (?:after throwing|without an active|recursively)",
    r"Terminating: fork\(\) called from a process already using GNU OpenMP",
    *map(re.escape, _GLIBC_ABORTS),
)
_BANNER_PATTERNS = [re.compile(banner.encode()) for banner in _BANNERS]
_QUOTED = re.compile(rb"""(?:["'`#]\s*|\w|^\s*(?:- |(?!\w*Error)[A-Za-z_]+: +))$""")
_PROGRESS_OR_COLOUR = re.compile(rb"(?:\x1b\[[\d;]*m|\d)$")


def crash_banner(text: bytes) -> bool:
    """Whether this output holds a line that a process prints only as it dies."""
    for pattern in _BANNER_PATTERNS:
        for match in pattern.finditer(text):
            before = text[max(0, match.start() - 80) : match.start()].rpartition(b"\n")[2]
            if not _QUOTED.search(_PROGRESS_OR_COLOUR.sub(b" ", before)):
                return True
    return False
