"""A slot's share of the CPUs and of the memory."""

import os
import resource
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from kit import campaign as kit
from kit.hooked import Hooked
from kit.state import summaries
from spineboard import config
from spineboard.node.memory_lock import MemoryLock
from spineboard.process import attempt, runtime
from spineboard.process.follow import Process
from spineboard.process.runtime import ToolCommand
from spineboard.worker import slots
from spineboard_demo.campaign import command

# A stand-in for podman, which passes no variables.
RUNTIME = '#!/bin/bash\nwhile [ "$1" != bash ]; do shift; done\nexec env -i PATH=/usr/bin:/bin "$@"'
POOLS = "echo $OMP_NUM_THREADS $MKL_NUM_THREADS $OPENBLAS_NUM_THREADS $NUMBA_NUM_THREADS"
# Each process holds a lock while it lives. Event 3 of `a` needs all the memory, if not more.
GREEDY = """
import fcntl
def others():
    found = 0
    for path in Path().glob("alive-*"):
        with path.open() as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found += 1
    return found - 1
if events == 1:
    globals()["lock"] = open(f"alive-{{os.getpid()}}", "w")
    fcntl.flock(globals()["lock"], fcntl.LOCK_EX)
if name == "b":
    time.sleep(0 if Path("fitted").exists() else 0.1)
elif sys._getframe(1).f_locals["data"]["index"] == [3]:
    wait_for(lambda: others() or Path("failed").exists())
    if others() or {guilty}:
        Path("failed").touch()
        if not others():
            Path("fitted").touch()
        {death}
    Path("fitted").touch()
"""
HOST = "os.kill(os.getpid(), signal.SIGKILL)"
GPU = 'raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")'


@pytest.mark.parametrize("name", ["none", "podman-hpc"])
@pytest.mark.parametrize(
    ("count", "env", "defaults", "expected"),
    [
        (4, {}, {}, "32 32 32 32"),
        (1, {}, {}, "128 128 64 64"),
        (4, {"NUMBA_NUM_THREADS": 3}, {"OMP_NUM_THREADS": "1"}, "1 32 32 3"),
    ],
)
def test_every_pool_gets_the_slots_share(
    tmp_path, monkeypatch, name, count, env, defaults, expected
):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    program = tmp_path / "runtime"
    program.write_text(RUNTIME)
    program.chmod(0o755)
    container = {"runtime": name, "image": "image", "program": str(program)}
    tool = config.validate(config.Spine, {"config": "c", "container": container, "env": env}, "")

    def ask(_):
        argv = runtime.wrap(
            tool, ToolCommand(["bash", "-c", POOLS], defaults=defaults, takes_orders=True), tmp_path
        )
        return subprocess.check_output(argv, input=argv.first_input).decode().strip()

    assert slots.fill([None] * count, 128, ask, MemoryLock(count)) == [expected] * count


def test_the_slots_divide_the_affinity_among_them():
    assert slots.divide(range(128), 4) == [range(at, at + 32) for at in range(0, 128, 32)]
    assert [len(share) for share in slots.divide(range(8), 3)] == [2, 3, 3]
    cpus = os.sched_getaffinity(0)
    count = min(2, len(cpus))
    counts = slots.fill(
        [None] * count,
        2,
        lambda _: int(subprocess.check_output(["env", "-i", "nproc"])),
        MemoryLock(2),
    )
    assert sum(counts) == len(cpus) and os.sched_getaffinity(0) == cpus


@pytest.mark.slow
def test_256_slots_work_at_once_under_the_usual_limit_on_descriptors(tmp_path):
    together, limits = threading.Barrier(256), resource.getrlimit(resource.RLIMIT_NOFILE)

    def work(_):
        # As many as a slot's lease, journal, log and input take.
        files = [os.open(os.devnull, os.O_RDONLY) for _ in range(4)]
        with closing(Process(["cat"])) as process:
            together.wait(120)
            process.send(b"hello")
            said = process.read(120)
        for file in files:
            os.close(file)
        return said, max(files)

    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        said, descriptors = zip(*slots.fill([None] * 256, 256, work, MemoryLock(256)), strict=True)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert set(said) == {b"hello\n"} and max(descriptors) > 1024


@pytest.mark.slow
def test_a_row_that_prints_100_megabytes_is_written(tmp_path):
    flood = f"yes {'x' * 99} | head -c 100000000"
    script = f"""{command("converter")} "$@" > said
sed '/Entry 1 /q' said; {flood}; sed '1,/Entry 1 /d' said"""
    (tmp_path / "loud.sh").write_text(script)
    kit.make(tmp_path, {"a": "TT"}, flow2supera={"command": "bash loud.sh", "stall_seconds": 20})
    kit.run_here(tmp_path, stages=["convert"], agree=False)
    [(state, made)] = summaries(tmp_path / "results/tmp/spineboard")
    assert (made["written"], len(made["attempts"])) == (2, 1)
    assert (state / "attempt-1.log").stat().st_size > 100_000_000
    (state / "attempt-1.log").unlink()


@pytest.mark.slow
def test_real_libraries_size_their_pools_by_the_share(tmp_path):
    code = "import numba, torch; print(numba.get_num_threads(), torch.get_num_threads())"
    tool = config.validate(config.Spine, {"config": "c"}, "")

    def ask(seat):
        argv = runtime.wrap(
            tool, ToolCommand([sys.executable, "-c", code], takes_orders=True), tmp_path
        )
        return None if seat.number else subprocess.check_output(argv).split()

    # With more slots than CPUs the affinity is shared, so only the variables can do it.
    count = len(os.sched_getaffinity(0)) + 1
    assert slots.fill([None] * count, count, ask, MemoryLock(count))[0] == [b"1", b"1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpus", "death", "guilty"),
    [
        pytest.param("", HOST, False, id="host"),
        pytest.param("0", GPU, False, id="GPU"),
        pytest.param("0", GPU, True, id="too large even alone"),
    ],
)
def test_no_event_is_blamed_before_it_has_had_the_memory_to_itself(
    tmp_path, monkeypatch, caplog, gpus, death, guilty
):
    caplog.set_level("INFO", "spineboard")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    code = GREEDY.format(death=death, guilty=guilty)
    campaign = Hooked(tmp_path, {"a": "T" * 5, "b": "T" * 200}, "", code, {"parallel": 2})
    assert campaign.submit().finished == {"a", "b"}
    large, neighbour = campaign.summary("a"), campaign.summary("b")
    assert [event["entry"] for event in large["quarantined"]] == ([3] if guilty else [])
    assert large["attempts"][0]["failure"]["kind"] in ("host_oom", "gpu_oom")
    # The neighbour made way, and repeated nothing.
    assert len(neighbour["attempts"]) > 1
    assert sum(each["written"] for each in neighbour["attempts"]) == 200
    assert not any(each["failure"] for each in neighbour["attempts"])
    assert ("runs 1 file at once" in caplog.text) == (death == HOST)


@pytest.mark.slow
def test_a_batch_time_learnt_in_one_job_serves_the_next(tmp_path, monkeypatch):
    code = 'time.sleep({"a": 0.4, "b": 1.5}[name] if events == 5 else 0)'
    campaign = Hooked(tmp_path, dict.fromkeys("ab", "T" * 5), each_event=code)
    campaign.submit("a")
    monkeypatch.setattr(attempt, "DEFAULT_STALL_SECONDS", 0.5)
    campaign.submit("b")
    assert [each["failure"] for each in campaign.summary("b")["attempts"]] == [None]
