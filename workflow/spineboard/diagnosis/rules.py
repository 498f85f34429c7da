"""All the rules in order, and how the faults of workers, GPUs, memory and code are spelled."""

from spineboard.diagnosis.rule import Rank, Rule, listed
from spineboard.diagnosis.site_rules import OTHER_ERRNO, SCHEDULER, SETUP, STORAGE
from spineboard.diagnosis.step_rules import STEPS

_CUDA_INIT = listed("CUDA ... initialization error | cudaErrorInitializationError")

_WORKERS = (
    Rule("worker_crash", "workers", lasting=True, phrases=listed("""
        unable to write to file </torch_ | unable to mmap ... </torch_
        unable to open shared memory | unable to allocate shared memory
        unable to resize file ... torch_ | No space left on device ... /dev/shm
        Unexpected bus error encountered in worker | DataLoader worker ... signal: Bus error
        fork() called from a process already using GNU OpenMP
    """)),
    Rule("worker_crash", "workers", listed("""
        received 0 items of ancdata | Too many open files | can't start new thread
        libgomp: Thread creation failed | daemonic processes are not allowed to have children
        torch_shm_manager ... could not | error executing torch_shm_manager
    """)),
    Rule("host_oom", "workers", ("DataLoader worker ... signal: Killed",), lasting=True),
    Rule("worker_crash", "event", lasting=True, phrases=listed("""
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
    Rule("node_fault", "node", _CUDA_INIT + listed("""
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
    Rule("gpu_oom", "batch_size", listed("""
        CUDA ... out of memory | HIP out of memory | torch ... OutOfMemoryError:
        cudaErrorMemoryAllocation | CUDA_ERROR_OUT_OF_MEMORY | cupy ... OutOfMemoryError:
        CUBLAS_STATUS_ALLOC_FAILED | CUDNN_STATUS_ALLOC_FAILED | CUSPARSE_STATUS_ALLOC_FAILED
        CUFFT_ALLOC_FAILED | CUDNN_STATUS ... ALLOCATION_FAILED | get_temporary_buffer failed
        Unable to find a valid cuDNN algorithm | OOM when allocating tensor
        CUSPARSE_STATUS_INSUFFICIENT_RESOURCES | RESOURCE_EXHAUSTED: Out of memory
        NVML_SUCCESS == r INTERNAL ASSERT | CudaAPIError: [2]
    """)),
    Rule("setup_error", "setup", listed("""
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
    Rule("gpu_kernel_fault", "event", listed("""
        illegal memory access | cudaErrorIllegalAddress | CUDA_ERROR_ILLEGAL_ADDRESS
        invalid configuration argument | cudaErrorInvalidConfiguration | misaligned address
        device-side assert triggered | cudaErrorAssert | block: ... thread: ... Assertion
        unspecified launch failure | cudaErrorLaunchFailure | CUDA_ERROR_LAUNCH_FAILED
        an illegal instruction was encountered | too many resources requested for launch
        the launch timed out and was terminated | CudaAPIError: [700] | CudaAPIError: [710]
        CudaAPIError: [714] | CudaAPIError: [715] | CudaAPIError: [716] | CudaAPIError: [719]
    """)),
    Rule("gpu_oom", "batch_size", rank=Rank.HINT, phrases=listed("""
        CUBLAS_STATUS_NOT_INITIALIZED | CUDNN_STATUS_NOT_INITIALIZED | unable to find an engine
        calling `cublasCreate | calling `cusolverDnCreate | calling `cusparseCreate
    """)),
    Rule("gpu_kernel_fault", "event", rank=Rank.HINT, phrases=listed("""
        CUDA error: | cuDNN error: | cuda runtime error | CUBLAS_STATUS_ | CUSPARSE_STATUS_
        thrust::system::system_error | THCudaCheck FAIL | CUDA kernel failed | CudaAPIError:
        CUDARuntimeError: | CUDADriverError:
    """)),
)  # fmt: skip

_MEMORY = (
    Rule("host_oom", "workers", listed("""
        oom_kill event | oom-kill event | oom_kill events | OOM Killed | OOMKilled
        task ... Out Of Memory | Exceeded job memory limit | Exceeded step memory limit
        exceeded memory limit | Out of memory: Killed process | cgroup out of memory
        DefaultCPUAllocator: ... memory | Cannot allocate memory | _ArrayMemoryError:
        LLVM ERROR: out of memory | OpenBLAS ... Memory allocation still failed
        OpenBLAS: malloc failed | libgomp: Out of memory | Unable to allocate ... for an array
        process ... terminated with signal SIGKILL
    """), line="(?i)^(?!.*static TLS)"),
    # The next line may name CUDA, which makes it the GPU's memory.
    Rule("host_oom", "workers", rank=Rank.SYMPTOM, phrases=listed("""
        std::bad_alloc | std.bad_alloc | St9bad_alloc | MemoryError
    """)),
)  # fmt: skip

# Ending a stalled process from outside prints these too.
ENDED = (
    Rule("scheduler_stop", "scheduler", rank=Rank.SYMPTOM, phrases=listed("""
        *** ... CANCELLED AT | DataLoader worker ... signal: Terminated | srun: forcing job
    """)),
    Rule("scheduler_stop", "scheduler", ("Terminated",), Rank.HINT, line=r"(^|\d:? +)Terminated"),
    Rule("scheduler_stop", "scheduler", ("KeyboardInterrupt",), Rank.HINT, line=r"^\w+$"),
    Rule("host_oom", "workers", ("Killed",), Rank.SYMPTOM, line=r"(^|\d:? +)Killed($|  )"),
)  # fmt: skip

DEAD_WORKER = Rule("worker_crash", "workers", rank=Rank.SYMPTOM, phrases=listed("""
    DataLoader worker ... exited unexpectedly | DataLoader worker ... is killed by signal
    Pin memory thread exited unexpectedly | BrokenProcessPool:
"""))  # fmt: skip

GLIBC_ABORTS = listed("""
    double free or corruption | corrupted size vs. prev_size | corrupted double-linked list
    free(): | malloc(): | realloc(): | munmap_chunk(): | malloc_consolidate(): | Fatal glibc error
    *** stack smashing detected | *** buffer overflow detected | *** glibc detected
""")

NATIVE = Rule("native_crash", "event", GLIBC_ABORTS + listed("""
    *** Break *** | Fatal Python error: | terminate called | pure virtual method called
    Check failed: | Assertion ` ... failed. | Caught signal ... Segmentation fault
    *** Received signal | *** Process received signal | ERROR: AddressSanitizer | LLVM ERROR:
    Fatal in <
"""), line="^(?!.*(Error: .*(Check failed|Assertion)|Break .{3} (write|keyboard)))")  # fmt: skip

# What a shell or srun says of a child that a signal killed.
NATIVE_EXIT = Rule("native_crash", "event", rank=Rank.TRACEBACK, phrases=listed("""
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
    *STORAGE,
    *SCHEDULER,
    *SETUP,
    *STEPS,
    OTHER_ERRNO,
    *_WATCHDOGS,
    *ENDED,
    DEAD_WORKER,
    NATIVE,
    NATIVE_EXIT,
    TRACEBACK,
)
