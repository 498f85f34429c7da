"""`quarantine show` leads with what matters, and the filters take what users type."""

import shlex
from dataclasses import replace

import pytest

from kit import campaign as kit
from quarantine.scenes import finished_toy
from spineboard import open_campaign
from spineboard.campaign import suggest
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Step
from spineboard.diagnosis import own_frames
from spineboard.quarantine import views


def offered(text):
    return [shlex.split(line) for line in text.splitlines() if line.startswith("    spineboard ")]


def test_the_cause_comes_first_and_the_shim_only_on_request(quick):
    [row] = quick.data("list")
    text = quick.quarantine("show", row["id"]).stdout
    titles = [line for line in text.splitlines()[1:] if line and not line.startswith(" ")]
    assert titles[:4] == ["Cause:", "Where, innermost first:", "Evidence:", "Next:"]
    lines = text.splitlines()
    assert lines[3].strip() == row["headline"] and lines[7].endswith(" in process")
    assert "/shim/" not in text and "??" not in text and "libpython" not in text

    actions = {words[2]: words for words in offered(text)}
    assert list(actions) == ["reduce", "export", "retry", "show"]
    everything = quick.spineboard(*actions["show"][1:]).stdout
    assert all(frame in everything for frame in row["python_stack"] + row["native_frames"])
    assert "/shim/" in everything
    assert "still fails" in quick.spineboard(*actions["retry"][1:]).stdout


def test_a_stack_keeps_only_the_tools_own_frames():
    native = ["?? in libc.so.6", "raise in libc.so.6", "me::stride<int> in _C.so", "?? in _C.so"]
    native += ["me::forward in _C.so", "pybind11::dispatcher in _C.so"]
    native += ["_PyEval_EvalFrameDefault in libpython3.11.so.1.0", "main in python3"]
    python = [
        "/env/site-packages/Minkowski/conv.py:72 in forward",
        "/env/site-packages/torch/nn/modules/module.py:1 in _call_impl",
        "/my files in use/spine/driver.py:7 in process",
        "/env/spineboard/stages/spine/shim/worker.py:3 in run",
        "/env/bin/spine:6 in <module>",
    ]
    assert own_frames(python, native) == [
        "me::stride in _C.so",
        "me::forward in _C.so",
        "Minkowski/conv.py:72 in forward",
        python[2],
    ]
    assert own_frames(python[3:], native[:2]) == python[3:4]


@pytest.fixture
def toy(tmp_path_factory, monkeypatch):
    return finished_toy(tmp_path_factory, monkeypatch, {"night/a": "TXTPT", "b": "TTPT"})


def listed(toy, *flags):
    lines = toy.command("quarantine", "list", "--format=csv", *flags).splitlines()[1:]
    return sorted(tuple(line.replace('"', "").split(",")[1:3]) for line in lines)


def test_a_file_is_known_by_any_of_its_paths(toy):
    both = [("night/a", "convert"), ("night/a", "infer")]
    for name in "night/a", "./flow/night/a.FLOW.hdf5", "a.LARCV.root", toy.output("night/a"):
        assert listed(toy, f"--file={name}") == both
    assert listed(toy, "--file=flow/night/a.FLOW.hdf5", "--stage=infer") == both[1:]
    for action in ["list"], ["retry", "--all"]:
        said = toy.command("quarantine", *action, "--stage=inferr", status=2)
        assert "The stages are convert, infer" in said


def test_the_offered_retry_keeps_the_profile_and_only_spine_is_reduced(toy):
    suggest.remember(CampaignLayout.load(toy.path / "config.yaml"), ["--profile", "my site"], [])
    for stage, actions in ("convert", ["export"]), ("infer", ["reduce", "export"]):
        csv = toy.command("quarantine", "list", "--format=csv", f"--stage={stage}")
        found = offered(toy.command("quarantine", "show", csv.splitlines()[1].split('"')[1]))
        assert [words[2] for words in found][: len(actions) + 1] == [*actions, "retry"]
        assert found[len(actions)][-2:] == ["--profile", "my site"]


def test_no_command_is_offered_that_could_not_work(toy):
    campaign = open_campaign(toy.path)
    (row,), (entry,) = (campaign.quarantined(file="night", stage=s) for s in ("convert", "infer"))
    said = toy.command("quarantine", "reduce", row.id, "small", status=2)
    assert f"`spineboard quarantine export {row.id} small`" in said and "cannot be reduced" in said

    toy.larcv("night/a").unlink()
    shown = toy.command("quarantine", "show", entry.id)
    assert offered(shown) == []
    refused = toy.command("quarantine", "export", entry.id, "bug", status=3)
    for said in shown, refused:
        assert "is gone" in said and f"delete {toy.output('night/a')} " in said
    assert "and run:\n    snakemake --config only=night/a\n" in shown
    assert "and run `snakemake --config only=night/a`. That makes both anew." in refused
    # With the flow file gone too, the output is all that is left.
    aside = toy.source("night/a").rename(toy.path / "aside")
    shown = toy.command("quarantine", "show", entry.id)
    assert "Put it back" in shown and "delete " not in shown
    aside.rename(toy.source("night/a"))
    toy.output("night/a").unlink()
    toy.run()
    assert len(offered(toy.command("quarantine", "show", entry.id))) >= 3

    kit.add_inputs(toy.path, {"night/a": "TTTTTT"})
    shown = toy.command("quarantine", "show", row.id)
    assert offered(shown) == [] and "has changed" in shown


def test_one_frame_is_not_hidden_behind_a_line_that_counts_it(toy):
    row = open_campaign(toy.path).quarantined()[0]
    for count, last in (9, "tool.py:8 in f"), (10, "and 2 more"):
        stack = [f"tool.py:{line} in f" for line in range(count)]
        assert f"  {last}\n\n" in views.details(replace(row, python_stack=stack, native_frames=[]))


@pytest.mark.parametrize(
    ("step", "label"),
    [
        (Step("add it to `exclude`"), "Add it to `exclude`."),
        (Step(command="snakemake"), "Run:"),
        (Step("make them again with ", "snakemake"), "Make them again with:"),
        (Step("fix what ", "spineboard check", " finds"), "Fix what this command finds:"),
    ],
)
def test_a_step_reads_as_a_sentence_above_its_command(step, label):
    assert views.label(step) == label
