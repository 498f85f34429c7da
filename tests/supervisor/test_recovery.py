"""Real SPINE, really crashing: what each fault may cost in events and in launches."""

from collections import Counter

import pytest

from kit.spine import Rule, clean_run
from kit.wrapper import Job
from spineboard.formats import spine_hdf5

pytestmark = pytest.mark.slow

TRACKS = "T" * 100
SPARSE_END = "T" * 96 + "LELE"
SPARSE_AROUND = "T" * 32 + "LELLETLLELLELLEL" + "T" * 52
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB"
CUDA_INIT = "CUDA error: initialization error"
ILLEGAL = "CUDA error: an illegal memory access was encountered"
DEAD_WORKER = "ERROR: Unexpected segmentation fault encountered in worker."


# The policy's simulation has these too.
EXTENDED = {"few can escort", "in the loader", "one batch", "first and last", "one event in all"}
EXTENDED |= {"size, with no message", "at start-up, once", "age of the process"}
EXTENDED |= {"one event among sparse ones", "host memory"}


def case(name, pattern, rules, lost, launches, flags=(), **config):
    marks = pytest.mark.extended if name in EXTENDED else ()
    return pytest.param(pattern, rules, lost, launches, flags, config, id=name, marks=marks)


CASES = [
    case("sparse last batch", SPARSE_END, [], [], 2),
    case("one event", TRACKS, [Rule("segfault", any_of=[37])], [37], 5),
    case("one event among sparse ones", SPARSE_AROUND, [Rule("segfault", any_of=[37])], [37], 6),
    case("once", TRACKS, [Rule("segfault", any_of=[50], times=1)], [], 2),
    case("in the loader", TRACKS, [Rule("segfault", "loader", any_of=[70])], [70], 7),
    case(
        "in a worker, and the main process hangs",
        TRACKS,
        [
            Rule("print-then-hang", "worker", any_of=[70], text=DEAD_WORKER),
            Rule("segfault", "loader", any_of=[70]),
        ],
        [70],
        7,
    ),
    case("CUDA in workers", TRACKS, [Rule("raise", "worker", text=CUDA_INIT)], [], 3),
    case("a late GPU fault", TRACKS, [Rule("raise-later", any_of=[99], text=ILLEGAL)], [99], 6),
    case("first and last", TRACKS, [Rule("segfault", any_of=[0, 99])], [0, 99], 10),
    case("a pair", TRACKS, [Rule("abort", all_of=[20, 21])], [], 2),
    case("memory", TRACKS, [Rule("raise", larger_than=1, text=OUT_OF_MEMORY)], [], 5),
    case("host memory", TRACKS, [Rule("kill", larger_than=8)], [], 5),
    case("size, with no message", TRACKS, [Rule("segfault", larger_than=4)], [], 6),
    case("age of the process", TRACKS, [Rule("segfault", nth_batch=6)], [], 8),
    case("a stall", TRACKS, [Rule("hang", any_of=[40], times=1)], [], 2, ["--stall", "10"]),
    case("exit 0 midway", TRACKS, [Rule("exit", any_of=[40], times=1)], [], 2),
    case("after the write", TRACKS, [Rule("segfault", "written", any_of=[40], times=1)], [], 2),
    case("at start-up, once", TRACKS, [Rule("segfault", "start-up", times=1)], [], 2),
    case("at exit", TRACKS, [Rule("segfault", "exit")], [], 1),
    case(
        "an exception and a sparse batch, in format 2",
        SPARSE_END,
        [Rule("raise", any_of=[3])],
        [3],
        6,
        **{"io.writer.format_version": 2},
    ),
    case("one batch", TRACKS, [Rule("segfault", any_of=[64])], [64], 7, batch_size=1024),
    case("few can escort", "LLELLTLLLLTLL", [Rule("segfault", any_of=[5])], [5], 9),
    case("one event in all", "T", [Rule("segfault", times=1)], [], 3),
]


@pytest.mark.parametrize(("pattern", "rules", "lost", "launches", "flags", "config"), CASES)
def test_fault(tmp_path, clean, pattern, rules, lost, launches, flags, config):
    job = Job(tmp_path, pattern, rules, **config)
    said = job.run(*flags)
    if "io.writer.format_version" in config:
        job.assert_equals(clean_run(job.config, job.source, tmp_path / "clean.h5"), lost)
    else:
        job.assert_equals(clean(pattern), lost)
    assert job.faults.launches <= launches, said
    failed = [attempt for attempt in job.summary["attempts"] if attempt["failure"]]
    assert said.count(" Next: ") == len(failed)
    assert [event["entry"] for event in spine_hdf5.read_record(job.output)["missing"]] == lost


def test_healthy_file_takes_one_launch_and_then_none(tmp_path, clean):
    job = Job(tmp_path, TRACKS)
    job.run()
    job.assert_equals(clean(TRACKS))
    assert [len(batch.events) for batch in job.faults.batches] == [16] * 6 + [4]
    before = job.output.stat()
    assert "already finished" in job.run()
    assert job.faults.launches == 1
    assert job.output.stat().st_mtime_ns == before.st_mtime_ns
    [folder] = (job.state / "infer").iterdir()
    assert len(list(folder.iterdir())) <= 4


def test_finished_batches_are_not_repeated_and_full_speed_returns(tmp_path):
    job = Job(tmp_path, TRACKS, [Rule("segfault", any_of=[37])])
    job.run()
    full = [tuple(b.events) for b in job.faults.batches if b.finished and len(b.events) > 2]
    assert sorted(Counter(full).values())[-2:] == [1, 4]
    # The witness runs four times. The batch of 15 is the crashed one, less entry 37.
    assert [len(batch) for batch in full] == [16, 16, *[16] * 4, 15, 16, 16, 16, 4]
    [event] = job.summary["quarantined"]
    assert (event["signal"], event["event"], event["attempts"]) == ("SIGSEGV", 37, [1, 2, 3, 4])
    attempts = job.summary["attempts"][:4]
    assert {attempt["failure"]["signature"] for attempt in attempts} == {event["signature"]}
    assert not any(attempt["failure"]["headline"].startswith("At exit") for attempt in attempts)


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        pytest.param(Rule("segfault"), 3, id="everything crashes"),
        pytest.param(Rule("segfault", from_batch=3), 75, id="the node goes bad"),
        pytest.param(
            Rule("raise", any_of=[40], text="CUDA error: uncorrectable ECC error encountered"),
            75,
            id="the node is named",
            marks=pytest.mark.extended,
        ),
    ],
)
def test_general_failure_blames_no_event(tmp_path, clean, rule, status):
    job = Job(tmp_path, TRACKS, [rule])
    job.run(status=status)
    assert job.faults.launches <= 8
    assert job.lost == []
    assert not job.output.exists()
    job.faults.set()
    job.run("--retry-failed")
    job.assert_equals(clean(TRACKS))


def test_file_over_its_loss_limit_is_held_until_the_tool_is_fixed(tmp_path, clean):
    job = Job(tmp_path, TRACKS, [Rule("segfault", any_of=[50])])
    assert "max_lost_events" in job.run("--max-lost-events=0", "--max-lost-fraction=0", status=3)
    assert job.summary["status"] == "failed"
    assert not job.output.exists()
    seen = len(job.faults.batches)
    job.faults.set()
    job.run("--max-lost-events=0", "--max-lost-fraction=0", "--retry-failed")
    job.assert_equals(clean(TRACKS))
    again = {event for batch in job.faults.batches[seen:] for event in batch.events if event < 50}
    assert len(again) == 1, "only the escort is computed again"
