"""One bug has one signature, and two have two. The logs are written for the tests."""

from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from spineboard.diagnosis import diagnose, same_failure
from spineboard.quarantine import listing
from spineboard.state import upgrade
from spineboard.state.upgrade import former_signature

REAL = Path(__file__).parents[3] / "shared" / "real-logs"
LIB = "/env/lib/python3.11/site-packages/"
STEP = "Opened the input\nProcessing entry 4\n"
CALL = "torch/nn/modules/module.py _call_impl"
CONVOLUTION = CALL, "MinkowskiEngine/MinkowskiConvolution.py forward"
LAYERS = "spine/layers.py forward", CALL, "spine/blocks.py forward", *CONVOLUTION
BARE = "bin/spine <module>", "spine/main.py run", "spine/driver.py run", "spine/driver.py process"
SHIM = "spine/bin/cli.py main", "spine/shim/keeper.py serve", "spine/driver.py process"
FETCH = "torch/utils/data/_utils/fetch.py fetch"
MAIN = *SHIM, "spine/io/manager.py load", "torch/utils/data/dataloader.py __next__", FETCH
WORKER = *SHIM, "torch/utils/data/_utils/worker.py _worker_loop", FETCH
PARSER = "spine/io/dataset.py __getitem__", "spine/io/parse.py hits"


def frame(place, comma):
    file, function = place.split()
    return f'  File "{LIB}{file}", line 7{comma} in {function}\n'


def raised(exception, *places, source="work()"):
    frames = "".join(f"{frame(place, ',')}    {source}\n" for place in places)
    return f"Traceback (most recent call last):\n{frames}{exception}\n"


def dumped(*places, signal="Segmentation fault"):
    frames = "".join(frame(place, "") for place in reversed(places))
    return f"Fatal Python error: {signal}\n\nStack (most recent call first):\n{frames}"


def failed(exception, **how):
    return raised(exception, *PARSER, **how)


def passed_on(exception, *places):
    """A library catches one exception and raises another."""
    first = raised("KeyError: 3", "h5py/group.py get")
    second = raised(exception, *places, "h5py/group.py get")
    return (
        f"{first}\nThe above exception was the direct cause of the following exception:\n\n{second}"
    )


def art(category, text, event=6):
    return (
        f"%MSG\nBegin processing the {event}th record.\nTrigReport Events total = 6 failed = 1\n"
        f"---- EventProcessorFailure BEGIN\n  ---- {category} BEGIN\n    {text} event: {event}\n"
        f"  ---- {category} END\n---- EventProcessorFailure END\n%MSG\n"
        "Art has completed and will exit with status 1.\n"
    )


def geant4(code, text):
    return (
        f"-------- EEEE ------- G4Exception-START -------- EEEE -------\n*** G4Exception : {code}\n"
        f"      issued by : G4Navigator\n{text}\n*** Fatal Exception *** core dump ***\n"
        "-------- EEEE -------- G4Exception-END --------- EEEE -------\n *** Break *** abort\n"
    )


FILL = "void img::fill(img::Image& to, const vector<float>& values = {}) =>\n"
ONE_OVERLOAD = f"TypeError: {FILL}    TypeError: could not convert argument 2"
OVERLOADS = (
    "TypeError: none of the 2 overloaded methods succeeded. Full details:\n"
    "  img::Image img::fill(int n) =>\n    TypeError: takes at most 1 arguments (2 given)\n"
    f"  {FILL}    TypeError: could not convert argument 2"
)
THROWN = "out_of_range: map::at"
FREE = "free(): invalid pointer\n"
WORKER_DIED = "\n[spineboard] a loader worker crashed\n"
ABORTED = "run.sh: line 3: 51 Aborted                 (core dumped) tool\n"
WATCHDOG = "Timeout (0:00:09)!\nThread 0x1 (most recent call first):\n"


def watched(*innermost):
    loop = frame("spine/fit.py converge", "")
    return "".join(WATCHDOG + frame(place, "") + loop for place in innermost)


def broke(*functions):
    frames = (f"#{n} 0x1 in {name} () from /l/a.so\n" for n, name in enumerate(functions, 2))
    return f" *** Break *** segmentation violation\n#1 <signal handler called>\n{''.join(frames)}"


# Each bug, with words of its headline, and the logs that it may leave. All end with status 1.
BUGS = {
    "an empty tensor in the embedder": ("embedder.py", [
        dumped(*outer, "spine/embedder.py forward", *LAYERS[:1], *CONVOLUTION)
        for outer in (
            BARE, SHIM, (*SHIM, "spine/shim/gpu_usage.py timed"),
            (*SHIM, "spineboard/process/boot/sitecustomize.py hook"),
            (*SHIM, "spineboard/launch/boot/sitecustomize.py hook"),
            ("tool.py load", "spine/shim/fork_server.py serve"),
            ("tool.py load", "spine/shim/keeper.py serve"))]),
    "shared layers, from one network": ("blocks.py", [
        dumped(*SHIM, "spine/a.py forward", *LAYERS)]),
    "shared layers, from another": ("blocks.py", [dumped(*SHIM, "spine/b.py forward", *LAYERS)]),
    "a parser's segfault": ("hits (parse.py", [
        dumped(*MAIN, *PARSER),
        dumped(*MAIN, "spine/shim/worker.py __getitem__", *PARSER),
        dumped(*WORKER, *PARSER) + WORKER_DIED + STEP]),
    "a parser's damaged heap": ("free()", [
        FREE + dumped(*MAIN, *PARSER, signal="Aborted"),
        FREE + dumped(*WORKER, *PARSER, signal="Aborted") + WORKER_DIED]),
    "a parser's exception": ("KeyError", [
        raised("KeyError: 4", *MAIN, *PARSER),
        raised("KeyError: Caught KeyError in DataLoader worker process 1.", *MAIN[:-1])
        + "Original " + raised("KeyError: 'x'", *WORKER[-2:], *PARSER)]),
    "values in a message": ("ValueError", [
        failed(f"ValueError: {values} in {where}") for values, where in (
            ("1 hit of 2.5", "/a/b.h5"), ("7 hits of nan", "in.root"), ("0 hits of -inf", "0x1f"),
            ("2 hits of [[1. 2.]\n [3. 4.]]", "'a b'"),
            ("2 hits of tensor([], size=(0, 3), device='cuda:0')", "run_7"))]),
    "one assertion": ("Assert", [failed("AssertionError", source="assert len(hits)")]),
    "another in that function": ("Assert", [failed("AssertionError", source="assert ordered")]),
    "one attribute": ("'energy'", [failed("AttributeError: 'Hit' has no attribute 'energy'")]),
    "another attribute": ("'time'", [failed("AttributeError: 'Hit' has no attribute 'time'")]),
    "one module": ("larcv", [failed("ModuleNotFoundError: No module named 'larcv'")]),
    "another module": ("ROOT", [failed("ModuleNotFoundError: No module named 'ROOT'")]),
    "a library's chain, from one place": ("a.py", [passed_on("LookupError", "spine/a.py read")]),
    "a library's chain, from another": ("b.py", [passed_on("LookupError", "spine/b.py read")]),
    "PyROOT, after the reason": ("cannot lie outside", [
        f"voxel {n} cannot lie outside\n" * n + failed(text)
        for n, text in ((1, OVERLOADS), (2, ONE_OVERLOAD))]),
    "PyROOT, after another reason": ("Invalid size", ["Invalid size\n" + failed(OVERLOADS)]),
    "PyROOT, with no reason": ("TypeError: could not convert argument 2 (from img::fill)", [
        failed(OVERLOADS), "stored 3 hits\n" + failed(ONE_OVERLOAD)]),
    "a C++ exception through PyROOT": ("out_of_range: map::at (from img::fill)", [
        failed(f"cppyy.gbl.std.out_of_range: {FILL}    {THROWN}"),
        failed(OVERLOADS.replace("TypeError: could not convert argument 2", THROWN))]),
    "one abort": ("no vertex", [f"ERROR: no vertex in slice {n}\n{ABORTED}" for n in (1, 22)]),
    "another abort": ("negative length", [f"a track has a negative length\n{ABORTED}"]),
    "one exit": ("cannot match", [
        f"Fitter cannot match {n} flashes\n{more}"
        for n, more in ((2, ""), (5, "Wrote 3\nExiting.\n"))]),
    "another exit": ("the slice is empty", ["the slice is empty\n"]),
    "a silent exit": ("Exit status 1", ["", "Processing entry 5\n"]),
    "one exception of art": ("zero products", [
        art("ProductNotFound", "zero products", n) for n in (6, 19)]),
    "another exception of art": ("map::at", [art("StdException", "map::at")]),
    "one exception of Geant4": ("is stuck", [geant4("GeomNav0003", "A track is stuck.")]),
    "another exception of Geant4": ("not conserved", [
        geant4("had012", "Energy is not conserved.")]),
    "one device assertion": ("index < size", [
        "a.cu:1: block: [1], thread: [2] Assertion `index < size` failed.\n"]),
    "another device assertion": ("t >= 0", [
        "a.cu:1: block: [1], thread: [2] Assertion `t >= 0` failed.\n"]),
    "ROOT, from one function": ("TTree::Fill, from caf::Write", [
        broke("TTree::Fill", *more, "caf::Write", "main") for more in ([], ["TTree::Flush"])]),
    "ROOT, from another": ("from caf::Close", [broke("TTree::Fill", "caf::Close", "main")]),
    "a loop": ("in converge", [
        watched("spine/fit.py step", "spine/fit.py check"), watched("numpy/a.py sum")]),
}  # fmt: skip


def test_one_bug_has_one_signature_and_its_cause_for_a_headline(read):
    signed = {}
    for bug, (words, logs) in BUGS.items():
        found = [read(STEP + log, 1) for log in logs]
        assert all(words in each.headline for each in found), (bug, found)
        assert len({each.signature for each in found}) == 1, (bug, found)
        assert signed.setdefault(found[0].signature, bug) == bug


@pytest.mark.parametrize(
    ("log", "status", "verdict"),
    [
        (art("ProductNotFound", "none"), 1, "tool_error event"),
        (art("FileReadError", "a bad basket"), 21, "corrupt_input input_file"),
        (art("Configuration", "no such module"), 9, "setup_error setup"),
        (geant4("em0003", "Data file <a.dat> is not opened"), 134, "setup_error setup"),
        (STEP + geant4("GeomNav0003", "Daughter volume not found"), 134, "native_crash event"),
        ("\n  PROCESSING EVENT: 3\nFailure in algorithm Alg7\n", 1, "tool_error event"),
        ("Error in <TTree::Fill>: Failed filling branch:a\n" + STEP, 0, "storage_fault storage"),
        (raised("driver.CudaAPIError: [700] Call to a", "b.py c"), 1, "gpu_kernel_fault event"),
    ],
)
def test_the_tools_of_added_stages(read, log, status, verdict):
    found = read(log, status)
    assert f"{found.kind} {found.blame}" == verdict


# What 1.1.0 itself gave as the signature of each of these logs.
FORMER = {
    "shared layers, from one network": "sad3005971",
    "shared layers, from another": "sad3005971",
    "a parser's exception": "s3a8ac01dd",
    "one abort": "sd06eb4caa",
}


@pytest.fixture
def today(read):
    return {bug: asdict(read(STEP + logs[0], 1)) for bug, (_, logs) in BUGS.items()}


def as_released(failure, **changes):
    """Return a failure as 1.1.0 stored it, and as it then loads."""
    old = {key: value for key, value in (failure | changes).items() if key != "wording"}
    return old | {"wording": upgrade.wording(old)}


def test_a_failure_is_recognised_whatever_its_headline_says(today):
    for bug, failure in today.items():
        stored = failure | {"signature": "s0", "headline": "Reworded."}
        assert same_failure(stored, failure), bug
        assert former_signature(stored) == former_signature(failure)


def test_a_stored_failure_is_recognised_and_not_taken_for_its_neighbour(today):
    for bug, signature in FORMER.items():
        assert former_signature(today[bug]) == signature
        stored = today[bug] | {"signature": signature}
        same = [other for other, found in today.items() if same_failure(stored, found)]
        assert same == [bug]
        if not stored["wording"]["reason"]:
            old = as_released(stored)
            assert [other for other, found in today.items() if same_failure(old, found)] == [bug]


def test_a_stored_headline_may_lack_the_reason(today):
    found = today["PyROOT, after the reason"]
    headline = f"{' '.join(ONE_OVERLOAD.split())} in hits (parse.py:7)"
    assert same_failure(as_released(found, signature="s0", headline=headline), found)
    found = today["one abort"]
    assert same_failure(as_released(found, signature="s0", headline="Aborted"), found)


def test_a_stored_signature_chooses_and_heads_later_events_of_its_bug(today):
    one, other = "shared layers, from one network", "shared layers, from another"
    old = today[one] | {"signature": FORMER[one]}
    failures = today[one], old, today[other], today["one exit"]
    origin = {"stage": "infer", "file": "a", "source": "a.root", "output": "a.h5"}
    rows = [SimpleNamespace(**failure, **origin) for failure in failures]
    groups = listing.by_signature(rows)
    assert groups[FORMER[one]] == rows[:2] and len(groups) == 3
    for start, chosen in (FORMER[one][:6], rows[:3]), (today[other]["signature"], rows[2:3]):
        assert list(filter(listing.Filter(None, signature=start).takes, rows)) == chosen


@pytest.mark.skipif(not REAL.is_dir(), reason="the collected logs are not here")
def test_the_real_tools_crashes():
    found = {path.stem: diagnose(path) for path in REAL.glob("*.log")}
    alone, in_range = found["flow2supera-nan-hit-alone"], found["flow2supera-nan-hit-in-range"]
    assert alone.signature == in_range.signature and "Voxel3DMeta with size" in alone.headline
    assert "graph_spice_embedder.py" in found["spine0155-real-sparse-batch"].headline
