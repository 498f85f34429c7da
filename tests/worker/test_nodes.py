"""Whose fault a failed start is: the set-up's, the node's or the file's."""

import pytest

from kit import campaign as kit
from kit.hooked import Hooked
from spineboard.runs.brake import Brake
from spineboard.runs.folder import BAD_NODES
from spineboard.state.summary import read_summary
from spineboard_demo.campaign import command

pytestmark = pytest.mark.slow

ON_BAD_NODES = 'if Path(os.environ["SLURMD_NODENAME"] + ".bad").exists():\n    {}'
NO_LIBRARY = 'raise ImportError("libcudnn.so.8: cannot open shared object file")'
DEAD_DRIVER = (
    'print("torch/cuda/__init__.py:141: UserWarning: CUDA initialization: CUDA driver '
    "initialization failed, you might not have a CUDA gpu.\"); raise AssertionError('The number of "
    "GPUs requested (1) exceeds the number of visible devices (0).')"
)


@pytest.fixture
def on(tmp_path, monkeypatch):
    """Move to a node, which may be a bad one."""

    def move(node, bad=False):
        monkeypatch.setenv("SLURMD_NODENAME", node)
        if bad:
            (tmp_path / f"{node}.bad").touch()

    return move


def make(folder, fault, names="abc"):
    return Hooked(folder, dict.fromkeys(names, "T"), ON_BAD_NODES.format(fault), brake_after=1)


def verdict(made):
    assert all(each["failure"]["blame"] != "event" for each in made["attempts"] if each["failure"])
    return made["stopped"]["blame"], made["stopped"]["exit_status"]


@pytest.mark.parametrize("fault", [NO_LIBRARY, "os.abort()", "sys.exit(2)"])
def test_a_set_up_that_worked_elsewhere_is_the_nodes_fault_until_a_few_fail(tmp_path, on, fault):
    campaign = make(tmp_path, fault)
    on("good")
    assert campaign.submit("a").finished == {"a"}
    for node in ("first", "second"):
        on(node, bad=True)
        job = campaign.submit("b")
        assert job.again and not job.held
        assert verdict(campaign.summary("b")) == ("node", 75)
    assert not Brake(campaign.run, "infer").reason
    on("third", bad=True)
    assert campaign.submit("b").held == {"b"}
    assert verdict(campaign.summary("b")) == ("setup", 2)
    assert campaign.run.notes(BAD_NODES) == {"first", "second"}


@pytest.mark.parametrize(("fault", "worked"), [("os.abort()", False), (NO_LIBRARY, True)])
def test_a_failed_start_is_the_set_ups_if_no_other_node_knows_better(tmp_path, on, fault, worked):
    campaign = make(tmp_path, fault)
    on("only")
    if worked:
        campaign.submit("a")
    on("only", bad=True)
    assert campaign.submit("b").held == {"b"}
    assert verdict(campaign.summary("b")) == ("setup", 2)
    assert not campaign.run.notes(BAD_NODES)


@pytest.mark.parametrize("same_job", [False, True])
def test_a_node_that_worked_and_then_goes_bad_does_not_stop_the_stage(
    tmp_path, on, monkeypatch, same_job
):
    campaign = Hooked(tmp_path, dict.fromkeys("abcde", "T"), ON_BAD_NODES.format(NO_LIBRARY))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    for node, name in (("good", "a"), ("failing", "b")):
        on(node)
        campaign.submit(name)
    on("failing", bad=True)
    monkeypatch.setenv("SLURM_JOB_ID", "1" if same_job else "2")
    job = campaign.submit("cde")
    # Right after a good start, one failure may be the file's own.
    assert job.again and job.held == ({"c"} if same_job else set())
    assert campaign.run.notes(BAD_NODES) == {"failing"}


def test_a_file_that_the_set_up_does_not_suit_condemns_no_working_node(tmp_path, on):
    code = 'if name == "c": raise ImportError("No module named only_for_c")'
    campaign = Hooked(tmp_path, dict.fromkeys("abcd", "T"), each_event=code)
    on("first")
    campaign.submit("a")
    on("second")
    job = campaign.submit("bcd")
    assert (job.finished, job.held) == ({"b", "d"}, {"c"})
    assert not campaign.run.notes(BAD_NODES)


@pytest.mark.parametrize("crashes", [1, 9])
def test_a_segfault_as_a_library_loads_must_repeat_before_it_stops_a_file(tmp_path, crashes):
    code = 'sys.path.insert(0, "."); import faulthandler; faulthandler.enable(); import shaky'
    campaign = Hooked(tmp_path, {"a": "T"}, code)
    (tmp_path / "shaky.py").write_text(
        "import ctypes, glob, os\n"
        f"if len(glob.glob('crash-*')) < {crashes}:\n"
        "    open(f'crash-{os.getpid()}', 'w')\n"
        "    ctypes.string_at(0)\n"
    )
    assert campaign.submit().held == (set() if crashes == 1 else {"a"})
    first, _ = campaign.summary("a")["attempts"]
    assert first["failure"]["blame"] == "setup"


def test_other_settings_say_nothing_for_this_set_up(tmp_path, on):
    campaign = make(tmp_path, NO_LIBRARY)
    on("good")
    campaign.submit("a")
    kit.edit(tmp_path, spine={"env": {"LD_LIBRARY_PATH": "/wrong"}})
    campaign.run = kit.begin(tmp_path)
    on("other", bad=True)
    campaign.submit("b")
    assert verdict(campaign.summary("b")) == ("setup", 2)


def test_a_dead_driver_is_the_nodes_fault_even_in_the_first_job(tmp_path, on):
    campaign = make(tmp_path, DEAD_DRIVER, "a")
    for node in ("first", "second"):
        on(node, bad=True)
        job = campaign.submit()
        assert job.again and not job.held
        assert verdict(campaign.summary("a")) == ("node", 75)
    assert campaign.run.notes(BAD_NODES) == {"first", "second"}
    on("good")
    assert campaign.submit().finished == {"a"}


def convert(folder):
    campaign = kit.load(folder)
    kit.job(kit.begin(folder), "convert").work(1)
    return read_summary(campaign.state(campaign.files()[-1], "convert"))


def test_a_runtime_that_refuses_to_start_is_the_set_ups_fault_at_both_stages(tmp_path):
    program = tmp_path / "podman-hpc"
    program.write_text('#!/bin/sh\nprintf "\\033[31mno room at the inn\\033[0m\\n"; exit 125\n')
    program.chmod(0o755)
    block = {"container": {"runtime": "podman-hpc", "image": "image", "program": str(program)}}
    (tmp_path / "infer").mkdir()
    campaign = Hooked(tmp_path / "infer", {"a": "T"}, spine=block)
    campaign.submit()
    converted = convert(kit.make(tmp_path / "convert", {"a": "TT"}, flow2supera=block))
    for made in (converted, campaign.summary("a")):
        assert verdict(made) == ("setup", 2)
        assert "no room at the inn" in made["stopped"]["message"]
        assert "\x1b" not in made["stopped"]["message"]
        assert "Fix the set-up" in made["stopped"]["message"]


def test_a_converter_that_crashes_as_it_reads_one_file_blames_that_file(tmp_path):
    script = f'case "$*" in */b.FLOW*) kill -SEGV $$;; esac\nexec {command("converter")} "$@"\n'
    (tmp_path / "scan.sh").write_text(script)
    kit.make(tmp_path, dict.fromkeys("ab", "TT"), flow2supera={"command": "bash scan.sh"})
    assert verdict(convert(tmp_path)) == ("file", 3)
