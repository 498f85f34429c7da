"""Headlines and signatures."""

import subprocess
import sys

import pytest

from spineboard.diagnosis.native_stack import function_name

PROGRAM = """
import ctypes, os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def cluster(entry): ctypes.string_at(0)
def vertex(entry): ctypes.string_at(0)
def give_up(entry): os.abort()
def index(entry): [][entry]
def look_up(entry): raise KeyError(f"no hit {entry} in {__file__} at {hex(id(entry))}")
globals()[sys.argv[1]](int(sys.argv[2]))
"""
SITES = ["cluster", "vertex", "give_up", "index", "look_up"]


def test_real_crashes_sign_by_their_site_alone(read, tmp_path):
    signatures = {site: set() for site in SITES}
    for entry, folder in (3, "here"), (4100, "there"):
        program = tmp_path / folder / "tool.py"
        program.parent.mkdir()
        program.write_text("\n" * entry + PROGRAM)
        for site in SITES:
            command = [sys.executable, "-S", "-X", "faulthandler", program, site, str(entry)]
            ran = subprocess.run(command, capture_output=True, check=False)
            found = read(ran.stderr, ran.returncode)
            assert f" in {site} (tool.py:" in found.headline
            signatures[site].add(found.signature)
    assert all(len(signed) == 1 for signed in signatures.values())
    assert len(set.union(*signatures.values())) == len(SITES)


def dump(*files, native=""):
    frames = "".join(f'  File "{file}", line 7 in run\n' for file in files)
    return (
        "Fatal Python error: Segmentation fault\n\n"
        'Thread 0x01 (most recent call first):\n  File "/l/threading.py", line 3 in wait\n\n'
        f"Current thread 0x02 (most recent call first):\n{frames}{native}"
    )


def test_the_wrapper_is_no_part_of_a_headline_or_signature(read):
    wrapped = read(dump("/w/spine/shim/run.py", "/a/net.py", "<frozen runpy>"), -11)
    plain = read(dump("/b/net.py"), 139)
    assert (wrapped.headline, wrapped.signature) == (plain.headline, plain.signature)


def test_native_frames_after_a_dump_give_the_headline(read):
    native = (
        "Native frames:\n/lib/libc.so.6(+0x3c050)[0x7f01]\n/lib/libc.so.6(gsignal+0x12)[0x7f02]\n"
        "/env/bin/python3.11(+0x2a)[0x5501]\n/lib/libc.so.6(+0x3c050)[0x7f01]\n"
        "/e/_C.so(_ZNK9minkowski3MapIiSaIiEE6strideERKSt6vectorIjSaIjEE+0x1a)[0x7f03]\n"
    )
    found = read(dump("/a/net.py", native=native), -11)
    assert found.headline == "Segmentation fault in minkowski::Map::stride"
    assert found.python_stack == ["/a/net.py:7 in run"]


@pytest.mark.parametrize(
    "news",
    [
        "ERROR: Unexpected segmentation fault encountered in worker.",
        "RuntimeError: DataLoader worker (pid(s) 4) exited unexpectedly",
    ],
)
def test_a_dump_then_a_dead_worker_is_the_workers_crash(read, news):
    found = read(f"{dump('/a/parse.py')}{news}\n", 1)
    assert (found.kind, found.blame, found.signal) == ("worker_crash", "event", "SIGSEGV")
    assert "parse.py" in found.headline
    assert found.signature != read(f"{dump('/a/collate.py')}{news}\n", 1).signature


def test_an_exception_in_a_worker_is_read_from_its_own_traceback(read):
    own = 'Traceback (most recent call last):\n  File "/a/parse.py", line 2, in hits\nKeyError: 4\n'
    passed_on = (
        'Traceback (most recent call last):\n  File "/e/torch/_utils.py", line 9, in reraise\n'
        f"KeyError: Caught KeyError in DataLoader worker process 0.\nOriginal {own}"
    )
    assert read(passed_on, 1) == read(own, 1)


def test_root_signs_alike_with_gdb_and_without(read):
    banner = " *** Break *** segmentation violation\n"
    with_gdb = read(
        f"{banner}#0  0x01 in idle () from /l/omp.so\n\n#0  0x02 in wait4 () from /l/libc.so.6\n"
        "#1  <signal handler called>\n#2  0x03 in __memcpy_avx () at memcpy.S:3\n"
        "#3  0x04 in void a::Map<int, b::c>::fill(int) (this=this\nentry=0x0) at m.cc:3\n",
        129,
    )
    without = read(f"{banner} 0x09 in _ZN1a3MapIiN1b1cEE4fillEi + 0x1 from /x/m.so\n", 129)
    assert with_gdb.headline == "Segmentation fault in a::Map<int, b::c>::fill"
    assert with_gdb.signature == without.signature


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z4mainv", "main"),
        ("_ZN5larcv9IOManagerD2Ev", "larcv::IOManager::~IOManager"),
        ("_ZNSt6vectorIiSaIiEEixEm", "std::vector::operator[]"),
        ("_ZN1a3BoxILi3EN1b1cEE4nameB5cxx11Ev", "a::Box::name"),
        ("_ZN12_GLOBAL__N_14stepEv", "step"),
        ("_ZZN1a3runIiEEN2at6TensorERKS2_S4_RKSt6vec", "a::run"),
        ("at::Tensor a::run<int, b<c> >(at::Tensor const&) const ()", "a::run<int, b<c> >"),
        ("a::Less::operator() (this=0x1) at a.h:3", "a::Less::operator()"),
    ],
)
def test_function_names(symbol, name):
    assert function_name(symbol) == name
