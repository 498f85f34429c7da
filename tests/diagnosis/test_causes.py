"""Which line is the cause. These logs are written for the tests, in the tools' spellings."""

import csv
from pathlib import Path

import pytest

from spineboard.core.vocabulary import BLAMES, KINDS, SitePattern
from spineboard.diagnosis import crash_banner, diagnose
from spineboard.diagnosis.rules import RULES

SAMPLES = Path(__file__).parents[3] / "shared"
BREAK = " *** Break *** segmentation violation\n 0x00007f01 in hits::Sum(int) + 0x8 from /l/h.so\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 5 ON n1 CANCELLED AT 2025-01-01 DUE TO TIME LIMIT ***\n"
DEAD = "RuntimeError: DataLoader worker (pid(s) 9) exited unexpectedly"


def raised(exception, source="work()", file="/app/net.py", function="forward"):
    return (
        "Traceback (most recent call last):\n"
        f'  File "{file}", line 3, in {function}\n    {source}\n{exception}\n'
    )


def step(number, epoch=0.5):
    return f"Iter. {number} (epoch {epoch:.3f}) @ 2025-01-01 00:00:00\n"


def header(entries, batch_size, more=""):
    return (
        f"Release version: 0.5.1\n    batch_size: {batch_size}\n{more}"
        f"Total number of entries in the file(s): {entries}\n"
        f"Total number of entries selected: {entries}\n"
    )


EXCEPTIONS = {
    "gpu_oom batch_size": [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "MemoryError: std::bad_alloc:\ncudaErrorMemoryAllocation",
        "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution",
    ],
    "host_oom workers": [
        "MemoryError",
        "MemoryError: std::bad_alloc",
        "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 90. GiB for an array",
        "OSError: [Errno 12] Cannot allocate memory",
    ],
    "gpu_kernel_fault event": [
        "RuntimeError: CUDA error: invalid configuration argument",
        "RuntimeError: CUDA error: invalid argument",
    ],
    "node_fault node": [
        "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable\n"
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
        "RuntimeError: CUDA error: initialization error",
    ],
    "storage_fault storage": [
        "OSError: [Errno 28] No space left on device",
        "OSError: [Errno 122] Disk quota exceeded: 'out.h5'",
        "OSError: [Errno 5] Input/output error",
        "OSError: [Errno 116] Stale file handle",
        "OSError: [Errno 30] Read-only file system: 'out.h5'",
        "OSError: Unable to open file (unable to lock file, errno = 524)",
        "OSError: Can't read data (file read failed: time = Tue\n, errno = 5)",
    ],
    "corrupt_input input_file": [
        "OSError: Unable to open file (file signature not found)",
        "OSError: Can't synchronously read data (filter returned failure during read)",
    ],
    "setup_error setup": [
        "ModuleNotFoundError: No module named 'larcv'",
        "ImportError: libgomp.so.1: cannot allocate memory in static TLS block",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "RuntimeError: Error(s) in loading state_dict for Chain:\n\tsize mismatch for a.weight",
    ],
    "worker_crash workers": ["RuntimeError: received 0 items of ancdata", DEAD],
    "hang workers": ["RuntimeError: DataLoader timed out after 60 seconds"],
    "python_exception event": [
        "ZeroDivisionError: division by zero",
        "RuntimeError: failed to get a cluster",
        "RuntimeError: Check failed: n > 0",
        "AssertionError",
    ],
}
DRESSES = {
    "plain": lambda line: line,
    "rank": lambda line: f"[rank1]: {line}",
    "srun, CRLF": lambda line: f" 0: {line}\r",
    "colour": lambda line: f"\x1b[1;31m{line}\x1b[0m",
}


@pytest.mark.parametrize("dress", DRESSES)
def test_exceptions_are_told_apart_however_the_lines_are_dressed(read, dress):
    for verdict, exceptions in EXCEPTIONS.items():
        for exception in exceptions:
            lines = (step(3) + raised(exception)).splitlines()
            found = read("\n".join(map(DRESSES[dress], lines)), 1)
            assert f"{found.kind} {found.blame}" == verdict, exception
            assert "\x1b" not in found.headline


OOM = "RuntimeError: CUDA out of memory."
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
THROWN = "terminate called after throwing an instance of 'c10::Error'\n  what():  "
OPENING = '  File "/e/spine/io/read/larcv.py", line 9, in __init__\nAssertionError'
STORIES = {
    "survived error": (raised(OOM) + step(4) + BREAK, 129, "native_crash event"),
    "survived traceback": (raised("KeyError: 1") + "entry 4 stored\n", 0, "none none"),
    "quoted source": (raised("KeyError: 1", f"log({OOM!r})"), 1, "python_exception event"),
    "config value": ("  note: CUDA out of memory\n" + BREAK, 129, "native_crash event"),
    "warning": ("a.py:1: UserWarning: Disk quota exceeded\n" + BREAK, 129, "native_crash event"),
    "optional module": ("No module named 'x'\n" + raised("KeyError"), 1, "python_exception event"),
    "optional module, signal": ("No module named 'x'\n", -11, "native_crash event"),
    "thread": (
        "Exception in thread T:\n" + raised("ImportError: x") + BREAK,
        129,
        "native_crash event",
    ),
    "next step": (BREAK + "file a.root probably not closed\n", 1, "native_crash event"),
    "next step, exception": (raised("KeyError") + "made a Zombie\n", 1, "python_exception event"),
    "bad basket": ("R__unzip: error -3\n" + step(4) + BREAK, 129, "corrupt_input input_file"),
    "crash going down": (raised("FileNotFoundError: w.ckpt") + BREAK, 129, "setup_error setup"),
    "full disk in a chain": (
        raised("KeyError") + CHAIN + raised("OSError: [Errno 28] No space left on device"),
        1,
        "storage_fault storage",
    ),
    "uncaught C++": (THROWN + "CUDA error: out of memory\n", 134, "gpu_oom batch_size"),
    "uncaught in worker": (
        THROWN + "CUDA error: initialization error\n" + raised(DEAD),
        1,
        "worker_cuda_init workers",
    ),
    "limit, then deaths": (TIME_LIMIT + raised(DEAD) + BREAK, 1, "scheduler_stop scheduler"),
    "limit, then a last batch": (TIME_LIMIT + step(4), 137, "scheduler_stop scheduler"),
    "crash, then limit": (BREAK + TIME_LIMIT, 143, "native_crash event"),
    "reason comes second": (
        "*** STEP 5.0 ON n1 CANCELLED AT 1 ***\n*** JOB 5 CANCELLED AT 1 DUE TO NODE FAILURE ***\n",
        143,
        "node_fault node",
    ),
    "buffered output": (raised("IndexError: x") + step(4), 1, "python_exception event"),
    "shell": ("job.sh: line 4:  812 Killed        python3 run.py\n", None, "host_oom workers"),
    "shell, segfault": ("Segmentation fault (core dumped)\n", None, "native_crash event"),
    "container": ("Error: crun: error stat'ing file `/cfs`\n", 1, "setup_error setup"),
    "start-up": (raised("KeyError", "", "/e/spine/driver.py", "__init__"), 1, "setup_error setup"),
    "opening the input": (
        raised(OPENING, "", "/e/spine/driver.py", "__init__"),
        1,
        "corrupt_input input_file",
    ),
    "at exit": (header(8, 4) + step(1, 1) + BREAK, 129, "native_crash none"),
    "stops midway": (step(3), None, "hang event"),
    "ends": (step(3, 1), None, "none none"),
}


@pytest.mark.parametrize("timeline", STORIES)
def test_the_first_cause_wins(read, timeline):
    text, status, verdict = STORIES[timeline]
    found = read(text, status)
    assert f"{found.kind} {found.blame}" == verdict


@pytest.mark.parametrize(
    ("status", "kind", "signal"),
    [
        (129, "native_crash", "SIGSEGV"),
        (133, "native_crash", "SIGABRT"),
        (-11, "native_crash", "SIGSEGV"),
        (-1, "scheduler_stop", "SIGHUP"),
        (137, "host_oom", "SIGKILL"),
        (153, "storage_fault", "SIGXFSZ"),
        (127, "setup_error", None),
    ],
)
def test_a_status_alone(read, status, kind, signal):
    found = read("", status)
    assert (found.kind, found.signal) == (kind, signal)


def test_no_failing_status_is_called_healthy(read):
    assert "none" not in {read("hello\n", status).kind for status in range(-70, 260) if status}


def test_a_stall_is_a_hang_unless_something_came_first(read):
    killed = raised("RuntimeError: DataLoader worker (pid 9) is killed by signal: Terminated.")
    assert read(step(1) + "Killed\n", -9, stalled=True).kind == "hang"
    assert read(step(1) + killed, 1, stalled=True).kind == "hang"
    assert read(step(1) + BREAK, -9, stalled=True).kind == "native_crash"


def test_no_event_is_blamed_when_the_caller_knows_that_none_had_started(read):
    for text, status in (raised("KeyError: 1"), 1), (BREAK, 129), ("", -11):
        assert read(text, status, started=True).blame == "event"
        found = read(text, status, started=False)
        assert (found.kind, found.blame) == ("setup_error", "setup")
    found = read("", -9, stalled=True, started=False)
    assert (found.kind, found.blame) == ("hang", "setup")
    assert read(TIME_LIMIT, 143, started=False).blame == "scheduler"


def test_headline_of_a_full_gpu_ends_with_what_was_free(read):
    cause = f"{OOM} GPU 0 has a total capacity of 139.80 GiB of which 165.19 MiB is free."
    rest = " Process 1808 has 840.00 MiB memory in use." * 6
    assert read(raised(cause + rest), 1).headline == cause


def test_a_site_pattern_outranks_the_rules_or_silences_a_line(read):
    text = "dvs: server 12 lost\n" + raised(OOM)
    lost = [SitePattern(r"^dvs: server \d+ lost", "storage_fault", "node")]
    found = read(text, 1, lost)
    assert (found.kind, found.blame, found.headline) == ("storage_fault", "node", text[:19])
    assert read("dvs: server 7 lost\n", 1, lost).signature == found.signature
    assert read(text, 1, [SitePattern("out of memory", "none", "none")]).kind == "python_exception"


@pytest.mark.parametrize(
    ("text", "iteration", "entries"),
    [
        (header(10, 4), None, [0, 1, 2, 3]),
        (header(10, 4) + step(1, 2 / 3), 1, [8, 9]),
        (header(10, 2, "  log_step: 2\n") + step(1, 0.4), 1, [4, 5, 6, 7]),
        (header(10, 4) + step(1, 0.2), 1, None),
        (header(10, 4, "  shuffle: true\n") + step(1, 2 / 3), 1, None),
        (header(8, 4) + step(1, 1) + header(3, 2), None, [0, 1]),
    ],
    ids=["first batch", "last batch", "log_step", "other batches", "shuffled", "second run"],
)
def test_entries_in_flight(read, text, iteration, entries):
    found = read(text + BREAK, 129)
    assert (found.last_good_iteration, found.entries_in_flight) == (iteration, entries)


def test_the_rules_use_the_whole_vocabulary_and_no_more():
    assert {rule.kind for rule in RULES} == set(KINDS) - {"none", "tool_error"}
    assert {rule.blame for rule in RULES} == set(BLAMES) - {"none"}


@pytest.mark.parametrize(
    ("text", "doomed"),
    [
        (BREAK, True),
        (DEAD, True),
        (THROWN, True),
        ("0: Fatal Python error: Aborted", True),
        ("\x1b[31mfree(): invalid pointer", True),
        (" 40%|##  | 4/10 [00:01<00:02]ERROR: Unexpected bus error encountered in worker.", True),
        ("  note: Fatal Python error: Aborted", False),
        ("  pattern: '*** Break *** abort'", False),
        ("    raise RuntimeError(f'DataLoader worker (pid(s) {pids}) exited unexpectedly')", False),
        (" *** Break *** write on a pipe with no one to read it", False),
        ("AssertionError: can only test a child process", False),
    ],
)
def test_crash_banner(text, doomed):
    assert crash_banner(f"{step(1)}{text}\n".encode()) is doomed


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the collected logs are not here")
@pytest.mark.parametrize("folder", ["crash-logs", "site-logs", "step-logs"])
def test_collected_logs(folder):
    with (SAMPLES / folder / "cases.tsv").open() as table:
        cases = list(csv.DictReader(table, delimiter="\t"))
    assert cases
    for case in cases:
        status = int(case["exit_status"]) if case["exit_status"] else None
        found = diagnose(SAMPLES / folder / case["file"], status)
        assert (found.kind, found.blame) == (case["kind"], case["blame"]), case["file"]
        key = case["key"].replace("segmentation violation", "Segmentation fault")
        # Of Pandora's three lines about its input, the key is the last and the cause is the first.
        if case["kind"] != "none" and key != "can't open file":
            assert case["key"] in found.headline or key in found.headline, case["file"]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the collected logs are not here")
def test_the_motivating_crash():
    found = diagnose(SAMPLES / "crash-logs" / "motivating-crash.log", 129)
    assert found.headline.endswith("::stride")
    assert (found.last_good_iteration, found.entries_in_flight) == (123, [*range(1984, 1989)])
