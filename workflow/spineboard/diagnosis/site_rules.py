"""How the faults of storage, inputs, libraries, containers and Slurm are spelled."""

from spineboard.diagnosis.rule import Rank, Rule, listed

STORAGE = (
    Rule("storage_fault", "node", listed("""
        transport endpoint shutdown | Transport endpoint is not connected
    """)),
    Rule("storage_fault", "storage", lasting=True, phrases=listed("""
        error writing all requested bytes | Error in <TFile::WriteBuffer> | Error in <TFile::Flush>
        Error in <TFile::WriteKeys> | error message = 'Disk quota | error message = 'No space
        error reading from file ... Input/output error | error reading from file ... Stale
        SysError in <TFile::ReadBuffer> | SysError in <TFile::Seek>
        Error in <TNetXNGFile::ReadBuffer> | Error in <TNetXNGFile::ReadBuffers>
        Failed filling branch | Error in <TBranch::WriteBasketImpl> | SysError in <TFile::Flush>
        SysError in <TFile::WriteBuffer> | Error in <TTree::FlushBaskets>
    """)),
    Rule("storage_fault", "storage", listed("""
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
    Rule("storage_fault", "storage", rank=Rank.HINT, phrases=listed("""
        Read-only file system | OSError: ... write data | OSError: ... Device or resource busy
        Errno 110 | Host is down | No such device | No route to host | Network is unreachable
        Software caused connection abort | Errno 512 | Object is remote
    """)),
    Rule("corrupt_input", "input_file", lasting=True, phrases=listed("""
        R__unzip | R__unzipLZMA | Error in unzip
        Error in <TBasket:: | Error in <TBranch::GetBasket>
        probably not closed | made a Zombie | is truncated at ... bytes | not a ROOT file
        error reading all requested bytes | Error in <TFile::Init> | Error in <TKey::ReadObj>
        Error in <TBufferFile::CheckByteCount> | Error in <TChain::LoadTree>
    """)),
    Rule("corrupt_input", "input_file", rank=Rank.SYMPTOM, phrases=listed("""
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

SCHEDULER = (
    Rule("scheduler_stop", "scheduler", listed("""
        DUE TO TIME LIMIT | DUE TO PREEMPTION | DUE TO JOB REQUEUE | PBS: job killed: walltime
    """), line="[A-Z]{3}"),
    Rule("scheduler_stop", "scheduler", listed("""
        Socket timed out on send/recv | Unable to contact slurm controller
        Zero Bytes were transmitted or received | Job/step already completing or completed
        Unable to confirm allocation | CPU time limit exceeded
    """)),
)  # fmt: skip

SETUP = (
    Rule("node_fault", "node", listed("""
        DUE TO NODE FAILURE | Node failure on | failed to mount ... in 10s | Hardware Error]
        Task launch for ... failed on node | failed to find loop device | Prolog failure
        Job credential expired | Error configuring interconnect | STEPD TERMINATED ON
    """)),
    Rule("setup_error", "setup", listed("""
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
    Rule("setup_error", "setup", rank=Rank.HINT, phrases=listed("""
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
OTHER_ERRNO = Rule("storage_fault", "storage", ("OSError: [Errno",), Rank.HINT)
