"""The site's faults against the event's. These small logs follow shapes in public bug reports.

Each case is a log, an exit status, and its kind and blame, model-labelled.
"""

import os
import subprocess
import sys

import pytest

LIB = "/env/lib/python3.11/site-packages/"
BANNER = "Release version: 0.9.2\n"
OPENING = BANNER + "Will load 1 file(s):\n - a.root\n"
LOADING = OPENING + "Total number of entries selected: 40\nRestoring weights for module a...\n"
READY = LOADING + "Done.\n"
MIDWAY = READY + "Iter. 0 (epoch 0.100) @ 2025-01-01 00:00:00\n"
FINISHED = READY + "Iter. 9 (epoch 1.000) @ 2025-01-01 00:00:00\n"
READING = "[InputReader] is sim? True is mpvmpr? False\nReading input file...\n"
CONVERTING = READING + "[run_supera] startup 1.0 seconds\n--- [run_supera] Processing Entry 3 ---\n"
MODEL = "spine/driver.py process", "spine/model/full_chain.py forward"
POST = "spine/driver.py process", "spine/post/manager.py __call__"
BUILD = ("spine/driver.py __init__",)
ROW = "flow2supera/utils.py run_supera", "flow2supera/reader.py GetEntry"
NEXT = "spine/driver.py process", "torch/utils/data/dataloader.py __next__"
SEGV = "run.sh: line 3: 77 Segmentation fault      (core dumped) tool\n"
ABORT = "Aborted (core dumped)\n"
BREAK = " *** Break *** segmentation violation\n"
NO_DRIVER = f"{LIB}torch/cuda/__init__.py:1: UserWarning: CUDA initialization: "
NO_GPUS = "AssertionError: The number of GPUs requested (4) exceeds the number of visible devices"
SETUP, NODE, STORAGE = "setup_error setup", "node_fault node", "storage_fault storage"
INPUT, WORKERS = "corrupt_input input_file", "worker_crash workers"
RAISED, CRASHED, NOTHING = "python_exception event", "native_crash event", "none none"


def frame(place, comma):
    file, _, function = place.rpartition(" ")
    return f'  File "{file if file[0] == "<" else LIB + file}", line 7{comma} in {function}\n'


def raised(exception, *places, source="work()"):
    """A traceback through places, outermost first, each a file and a function."""
    frames = "".join(f"{frame(place, ',')}    {source}\n" for place in places)
    return f"Traceback (most recent call last):\n{frames}{exception}\n"


def dumped(signal, *places):
    frames = "".join(frame(place, "") for place in reversed(places))
    return f"Fatal Python error: {signal}\n\nCurrent thread 0x1 (most recent call first):\n{frames}"


def thrown(kind, what):
    return f"terminate called after throwing an instance of '{kind}'\n  what():  {what}\n{ABORT}"


def in_model(exception, *places):
    return MIDWAY + raised(exception, *MODEL, *places)


def in_row(exception, *places):
    return CONVERTING + raised(exception, *ROW, *places)


# fmt: off
KNOWN = {
    "dead driver, then the GPU count": (
        BANNER + NO_DRIVER + "CUDA driver initialization failed, you might not have a CUDA gpu.\n"
        + raised(NO_GPUS, "spine/main.py process_world"), 1, NODE),
    "old driver, then the GPU count": (
        NO_DRIVER + "The NVIDIA driver on your system is too old (found version 11040).\n"
        + raised(NO_GPUS, "spine/main.py process_world"), 1, SETUP),
    "the GPU count alone": (raised(NO_GPUS, "spine/main.py process_world"), 1, SETUP),
    "dead driver, but a run on the CPU": (
        NO_DRIVER + "CUDA unknown error\n" + READY + raised("IndexError: 0", *MODEL), 1, RAISED),
    "Numba's cache is empty": (
        in_model("EOFError: Ran out of input", "numba/core/caching.py _load_index"), 1, SETUP),
    "Numba's cache is read-only": (
        in_model("OSError: [Errno 30] Read-only file system", "numba/core/caching.py save"),
        1, SETUP),
    "Numba's cache is over quota": (
        in_model("OSError: [Errno 122] Disk quota exceeded", "numba/core/caching.py save"),
        1, STORAGE),
    "Numba's cache crashes": (
        MIDWAY + dumped("Segmentation fault", *POST, "numba/core/caching.py load_overload",
                        "llvmlite/binding/ffi.py __call__"), 139, SETUP),
    "Numba cannot type an event's list": (
        in_model("numba.core.errors.TypingError: empty list", "numba/core/dispatcher.py compile"),
        1, RAISED),
    "Triton's cache": (
        in_model("json.decoder.JSONDecodeError: Extra data", "triton/runtime/cache.py get_group",
                 "json/decoder.py decode"), 1, SETUP),
    "a late import": (
        MIDWAY + raised("RuntimeError: no", *POST, "sklearn/__init__.py <module>",
                        source="import sklearn"), 1, SETUP),
    "a script that works as it is imported": (
        MIDWAY + raised("KeyError: 1", "job.py <module>", *MODEL, source="import job"), 1, RAISED),
    "a crash in an import": (
        dumped("Segmentation fault", "<frozen importlib._bootstrap> _find_and_load"), 139, SETUP),
    "a library cannot be read": (
        dumped("Bus error", "<frozen importlib._bootstrap> _find_and_load"), 135, STORAGE),
    "a crash in dlopen": (
        BREAK + " 0x7f01 in a::b() + 0x8 from /l/a.so\n 0x7f02 in dlopen + 0x8 from /l/libc.so\n",
        129, SETUP),
    "a damaged heap is found in an import": (
        MIDWAY + "malloc(): corrupted top size\n"
        + dumped("Aborted", *POST, "<frozen importlib._bootstrap> _find_and_load"), 134, CRASHED),
    "another processor": ("Illegal instruction (core dumped)\n", 132, SETUP),
    "an illegal instruction midway": (MIDWAY + "Illegal instruction\n", 132, CRASHED),
    "a crash while loading weights": (LOADING + SEGV, 139, SETUP),
    "a crash in the first batch": (READY + SEGV, 139, CRASHED),
    "a warm process exits in a batch": ("[spineboard] starting entries 4 5\n", 1, RAISED),
    "a crash while opening the input": (OPENING + BREAK, 129, INPUT),
    "a kernel fault while building": (
        raised("RuntimeError: CUDA error: unspecified launch failure", *BUILD), 1, NODE),
    "the flow file lacks a table": (
        READING + raised("KeyError: 'mc_truth'", "flow2supera/reader.py ReadFile"), 1, INPUT),
    "the converter's config": (
        raised("KeyError: 'BBox'", "flow2supera/utils.py get_flow2supera"), 1, SETUP),
    "a bad row": (in_row("IndexError: index 9 is out of bounds"), 1, RAISED),
    "a library is missing, then an abort": (
        MIDWAY + "Unable to load any of {libcudnn_ops.so.9, libcudnn_ops.so}\n"
        "Invalid handle. Cannot load symbol cudnnCreate\n" + ABORT, 134, SETUP),
    "a library was missed long before": (
        "libfoo.so: cannot open shared object file\n" + READY + SEGV, 139, CRASHED),
    "OpenMP has no threads": (
        MIDWAY + "OMP: Error #34: System unable to allocate necessary resources\n" + ABORT,
        134, SETUP),
    "C++ has no threads": (
        MIDWAY + thrown("std::system_error", "Resource temporarily unavailable"), 134, SETUP),
    "cling has no compiler": (
        "ERROR in cling::CIFactory::createCI(): cannot extract standard library include paths!\n"
        "Invoking:\n  g++\nResults was:\nWith exit code 0\n" + BREAK, 129, SETUP),
    "NumPy is too new": (
        in_model("AttributeError: module 'numpy' has no attribute 'float'"), 1, SETUP),
    "an event lacks a part": (
        in_model("AttributeError: 'NoneType' object has no attribute 'shape'"), 1, RAISED),
    "HDF5 lacks a filter": (
        in_row("OSError: Can't read data (can't open directory: /hdf5/lib/plugin)"), 1, SETUP),
    "a rare errno": (in_row("OSError: [Errno 74] Bad message: 'a.h5'"), 1, STORAGE),
    "a worker's socket is gone": (
        MIDWAY + raised("FileNotFoundError: [Errno 2] No such file or directory", *NEXT,
                        "multiprocessing/connection.py SocketClient"), 1, WORKERS),
    "a queue's feeder dies": (
        READY + raised("OSError: AF_UNIX path too long", "multiprocessing/queues.py _feed"),
        None, "hang workers"),
    "a worker's own exception": (
        MIDWAY + raised("ValueError: empty", "multiprocessing/process.py run",
                        "torch/utils/data/_utils/worker.py _worker_loop", "spine/io/a.py parse"),
        1, RAISED),
    "XRootD, then a bad basket": (
        MIDWAY + "Error in <TNetXNGFile::ReadBuffer>: [ERROR] Operation expired\n"
        "Error in <TBranch::GetBasket>: File: a.root\n" + BREAK, 129, STORAGE),
    "Apptainer, in colour": (
        "\x1b[31mERROR  : Failed to create user namespace: not allowed\n\x1b[0m", 1, SETUP),
    "podman": ("Error: no container with ID 1a found in database\nsend_complete\n", 1, SETUP),
    "Slurm is away": (
        "srun: error: Unable to create step for job 5: Socket timed out on send/recv operation\n",
        1, "scheduler_stop scheduler"),
    "srun only reports": (MIDWAY + "srun: error: n1: task 0: Exited with exit code 1\n", 1, RAISED),
    "NVML": (
        in_model("RuntimeError: NVML_SUCCESS == DriverAPI::get()->nvmlInit_v2_() INTERNAL ASSERT"),
        1, NODE),
    "a container's clean-up": (
        FINISHED + "ERRO[0090] unmounting: Transport endpoint is not connected\n", 0, NOTHING),
}
# Written from other reports, after the rules: docs/diagnosis.md gives the scores at first sight.
LATER = {
    "old torch, unknown error": (
        in_model("RuntimeError: cuda runtime error (999) : unknown error at a.cpp:47"), 1, NODE),
    "old torch, busy": (
        READY + "THCudaCheck FAIL file=a.cpp line=40 error=46 : all CUDA-capable devices are busy "
        "or unavailable\n" + raised("RuntimeError: cuda runtime error (46)", *MODEL), 1, NODE),
    "the driver's own error": (in_model("RuntimeError: CUDA driver error: unknown error"), 1, NODE),
    "NCCL cannot use CUDA": (
        BANNER + raised("torch.distributed.DistBackendError: NCCL error in: a.cpp:1, unhandled cuda"
                        " error\nncclUnhandledCudaError: Call to CUDA function failed.",
                        "torch/distributed/distributed_c10d.py barrier"), 1, NODE),
    "a launch fails midway": (
        in_model("RuntimeError: CUDA error: unspecified launch failure"),
        1, "gpu_kernel_fault event"),
    "cuBLAS cannot start": (
        in_model("RuntimeError: CUDA error: CUBLAS_STATUS_INTERNAL_ERROR when calling "
                 "`cublasCreate(handle)`"), 1, "gpu_oom batch_size"),
    "cuSOLVER cannot start": (
        in_model("RuntimeError: cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR, when calling "
                 "`cusolverDnCreate(handle)`"), 1, "gpu_oom batch_size"),
    "TBB aborts": (MIDWAY + thrown("tbb::missing_wait", "wait() was not called"), 134, SETUP),
    "no threading layer": (
        in_model("ValueError: No threading layer could be loaded.\nHINT:\nIntel TBB is required",
                 "numba/np/ufunc/parallel.py raise_with_hint"), 1, SETUP),
    "Numba's queue is shared": (
        MIDWAY + "Numba workqueue threading layer is terminating: Concurrent access has been "
        "detected.\n" + dumped("Aborted", *POST), 134, SETUP),
    "a cache race at import": (
        dumped("Segmentation fault", "<frozen importlib._bootstrap> _load_unlocked",
               "spine/math/base.py <module>", "numba/core/caching.py load_overload"), 139, SETUP),
    "a crash in compiled code": (MIDWAY + dumped("Segmentation fault", *POST), 139, CRASHED),
    "HDF5, a bad link": (
        in_row("RuntimeError: Unable to get link info (message type not found)",
               "h5py/h5l.pyx h5py.h5l.LinkProxy.exists"), 1, INPUT),
    "HDF5, a bad layout": (
        in_row("KeyError: 'Unable to open object (bad version number for layout message)'",
               "h5py/h5o.pyx h5py.h5o.open"), 1, INPUT),
    "HDF5, cut short": (
        READING + raised("KeyError: 'Unable to open object (len not positive after adjustment for"
                         " EOA)'", "h5py/h5o.pyx h5py.h5o.open"), 1, INPUT),
    "HDF5, an overflow": (
        in_row("RuntimeError: Unable to get group info (addr overflow, addr = 25)"), 1, INPUT),
    "HDF5, a row points nowhere": (
        in_row("IndexError: Index (12) out of range for (0-9)", "h5py/_selector.pyx apply_args"),
        1, RAISED),
    "ROOT, bad ZSTD": (
        READY + "Error in unzip ZSTD. Type = Corrupted block detected\n" + FINISHED, 0, INPUT),
    "ROOT, no streamer": (
        MIDWAY + "Error in <TBufferFile::ReadClassBuffer>: Could not find the StreamerInfo for "
        "version 4 of the class A, object skipped\n" + BREAK, 129, INPUT),
    "MPI cannot start": (
        "[unknown] Fatal error in PMPI_Init_thread: Other MPI error, error stack:\n"
        "MPID_Init(647).......:  PMI2 init failed: 1\n" + ABORT, 134, SETUP),
    "MPI lacks a library": (
        "MPIDI_CRAY_init: GPU_SUPPORT_ENABLED is requested, but GTL library is not linked\n"
        + ABORT, 134, SETUP),
    "PMI grumbles": ("_pmi2_kvs_get:key [-NONEXIST-KEY] was not found.\n" + FINISHED, 0, NOTHING),
    "torch_scatter's CUDA": (
        raised("RuntimeError: Detected that PyTorch and torch_scatter were compiled with different"
               " CUDA versions.", "bin/run.py <module>", "torch_scatter/__init__.py <module>",
               source="from torch_scatter import scatter"), 1, SETUP),
    "knn of an empty graph": (
        in_model("RuntimeError: ptr_x.numel() == ptr_y.numel()INTERNAL ASSERT FAILED at knn.cu:1",
                 "torch_cluster/knn.py knn"), 1, RAISED),
    "a wrong call, which only some events may reach": (
        READY + raised("TypeError: knn_graph() takes from 2 to 6 positional arguments but 7 were "
                       "given", *MODEL, "torch_geometric/nn/pool.py knn_graph"), 1, RAISED),
    "podman's folder": (
        "Error: error creating tmpdir: mkdir /run/user/7: permission denied\n", 125, SETUP),
    "podman's pause process": (
        "Error: cannot read pause process pid file /run/user/7/libpod/pause.pid\n", 1, SETUP),
    "runc's exec": (
        'standard_init_linux.go:211: exec user process caused "permission denied"\n', 1, SETUP),
    "podman's XDG folder": (
        'ERRO[0000] XDG_RUNTIME_DIR directory "/run/user/7" is not owned by the current user\n',
        1, SETUP),
    "podman warns, and an event crashes": (
        "WARN[0000] XDG_RUNTIME_DIR is pointing to a path which is not writable\n" + READY + BREAK,
        129, CRASHED),
}
LAST = {
    "an unwritable home": (
        raised("OSError: [Errno 30] Read-only file system: '/home/a/.cache'", "bin/run <module>",
               "a/__init__.py <module>", "pathlib.py mkdir", source="import a"), 1, SETUP),
    "Singularity has no home": (
        "ERROR  : Base home directory does not exist within the container: /data\n"
        "ABORT  : Retval = 255\n", 255, SETUP),
    "a script's own refusal": ("Error - config file '/a/b.txt' not found\n", 1, SETUP),
    "a user's packages leak in": (
        raised("ImportError: libmkl_rt.so: cannot open shared object file", "numpy/a.py <module>"),
        1, SETUP),
    "DBSCAN of nothing": (
        READY + "Found array with 0 sample(s)\n"
        + raised("ValueError: Found array with 0 sample(s)", *MODEL, "sklearn/a.py check_array"),
        1, RAISED),
    "a reduction of nothing": (
        READY + raised("RuntimeError: cannot perform reduction function max", *MODEL), 1, RAISED),
    "a reshape of nothing": (
        in_model("RuntimeError: cannot reshape tensor of 0 elements into shape [0]"), 1, RAISED),
    "RANSAC fails": (
        MIDWAY + raised("ValueError: RANSAC could not find a valid consensus", *POST), 1, RAISED),
    "srun's task is killed": (
        MIDWAY + "srun: error: c2: task 0: Killed\nsrun: Force Terminated StepId=120.0\n",
        137, "host_oom workers"),
    "a requeue": (
        MIDWAY + "slurmstepd: error: *** JOB 6 ON n1 CANCELLED AT 1 DUE TO JOB REQUEUE ***\n"
        "slurmstepd: error: Failed to send MESSAGE_TASK_EXIT: Connection refused\n",
        1, "scheduler_stop scheduler"),
    "a step that cannot be killed": (
        MIDWAY + "slurmstepd: error: *** STEP 6.0 STEPD TERMINATED ON n1 AT 1 DUE TO JOB NOT "
        "ENDING WITH SIGNALS ***\n", None, NODE),
    "a node fails": (MIDWAY + "salloc: error: Node failure on worker-1\n", None, NODE),
    "ROOT's interpreter crashes as it starts": (
        BREAK + "#6  0x7f01 in llvm::sys::add(void*) () from /l/libCling.so\n"
        "#7  0x7f02 in TROOT::InitInterpreter() () from /l/libCore.so\n", 129, SETUP),
    "a library's initializer crashes": (
        BREAK + "#6  0x7f01 in TROOT::GetListOfGlobals (load=true) at TROOT.cxx:17\n"
        "#7  _dl_init (main_map=0x1, argc=2) at dl-init.c:119\n", 129, SETUP),
    "cling lacks a symbol": (
        CONVERTING + "IncrementalExecutor::executeFunction: symbol '_ZN1aE' unresolved while "
        "linking symbol '__cf_7'!\nYou are probably missing the definition of a\n"
        "Maybe you need to load the corresponding shared library?\n" + BREAK, 129, SETUP),
    "cling cannot link": (
        CONVERTING + "cling JIT session error: Failed to materialize symbols: { (main, { a }) }\n"
        + raised("TypeError: none of the 2 overloaded methods succeeded", *ROW), 1, SETUP),
    "cling misses a library, and goes on": (
        "cling::DynamicLibraryManager::loadLibrary(): libGLU.so.1: cannot open shared object file"
        "\n" + FINISHED, 0, NOTHING),
    "a broken pipe to a worker": (
        MIDWAY + raised("BrokenPipeError: [Errno 32] Broken pipe", *NEXT,
                        "multiprocessing/connection.py _send"), 1, WORKERS),
    "too many files": (
        MIDWAY + raised("OSError: [Errno 24] Too many open files", "pickle.py save",
                        "multiprocessing/reduction.py reduce_handle"), 1, WORKERS),
    "MIG miscounts": (
        BANNER + raised("RuntimeError: device >= 0 && device < num_gpus INTERNAL ASSERT FAILED",
                        "torch/cuda/__init__.py _lazy_init",
                        "torch/cuda/__init__.py get_device_properties"), 1, NODE),
    "the GPU supports nothing": (
        READY + raised("RuntimeError: CUDA error: operation not supported", *MODEL), 1, NODE),
    "the GPU supports nothing, at start-up": (
        BANNER + raised("RuntimeError: CUDA error: operation not supported", *BUILD), 1, NODE),
}
# fmt: on
CASES = KNOWN | LATER | LAST


@pytest.mark.parametrize("name", CASES)
def test_kind_and_blame(read, name):
    text, status, verdict = CASES[name]
    for label in "", "0: ":
        found = read("".join(label + line for line in text.splitlines(keepends=True)), status)
        assert f"{found.kind} {found.blame}" == verdict, found.headline


def test_the_headline_is_the_cause_and_not_its_consequence(read):
    found = read(*CASES["dead driver, then the GPU count"][:2])
    assert found.headline.startswith("CUDA initialization: CUDA driver initialization failed")
    found = read(*CASES["Apptainer, in colour"][:2])
    assert found.headline == "ERROR  : Failed to create user namespace: not allowed"


def test_a_caller_who_saw_a_batch_start_outranks_the_log_but_not_a_broken_cache(read):
    assert read(LOADING + SEGV, 139, started=True).blame == "event"
    assert read(*CASES["Numba's cache is empty"][:2], started=True).blame == "setup"


def test_a_stall_is_not_blamed_on_the_code_in_which_it_was_caught(read):
    for place in "multiprocessing/connection.py wait", "numba/core/caching.py save":
        stack = dumped("", *POST, place).partition("\n")[2]
        found = read(MIDWAY + stack, -9, stalled=True)
        assert (found.kind, found.blame) == ("hang", "event")


@pytest.mark.slow
def test_a_real_numba_cache_with_an_empty_index_is_no_events_fault(read, tmp_path):
    script = tmp_path / "tool.py"
    script.write_text(
        "import numba\n"
        "@numba.njit(cache=True)\n"
        "def rare(x): return x\n"
        "print('entry 0\\nentry 1', flush=True)\n"
        "rare(1)\n"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    options = {"env": env, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    subprocess.run([sys.executable, script], check=True, **options)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    ran = subprocess.run([sys.executable, script], check=False, **options)
    found = read(ran.stdout, ran.returncode, started=True)
    assert (found.kind, found.blame) == ("setup_error", "setup")
