"""What the stages tell `check`, and that it is what a run then finds."""

import shlex
import sys

import pytest

from kit.campaign import snakemake
from kit.finished import Folder
from kit.spine import make_input, write_config
from spineboard.commands.check import CACHE_VARIABLE, cache_problem
from spineboard.core.errors import SetupError
from spineboard.process.run import run_tool
from spineboard.stage import probe as layers
from spineboard.supervisor.supervisor import Supervisor

# As Apptainer refuses where user namespaces are off.
REFUSAL = r"""#!/bin/bash
printf '\033[91mERROR  : Could not write info to setgroups: Permission denied\n\033[0m' >&2
printf '\033[91mERROR  : Error while waiting event for user namespace mappings\n\033[0m' >&2
exit 1
"""
# The stand-in converter behind flow2supera's older command line, in which the input is optional.
OLD_COMMAND_LINE = """
import optparse, pathlib, sys
from spineboard_demo import converter
parser = optparse.OptionParser()
for flags in ("-o --output", "-c --config", "-n --num_events", "-s --skip"):
    parser.add_option(*flags.split())
given, inputs = parser.parse_args()
if not inputs:
    print("No input files given! Exiting")
    sys.exit(3)
converter.convert(inputs[0], pathlib.Path(given.output), given.config, 0, int(given.num_events))
"""


@pytest.fixture
def folder(tmp_path, capsys):
    return Folder(tmp_path, capsys).write({"a": "TT"})


def run_stage(folder, name):
    campaign = folder.campaign
    with Supervisor(campaign.stage(name), campaign.options()) as supervisor:
        return supervisor.run(folder.task("a", name))


def only_infer(folder):
    make_input(folder.path / "a.h5", "TT")
    write_config(folder.path / "spine.yaml", workers=0)
    folder.configure(inputs=["a.h5"], flow2supera=None)


@pytest.mark.slow
@pytest.mark.parametrize("old", [False, True], ids=["new", "old"])
def test_both_command_lines_of_flow2supera_pass(folder, old):
    if old:
        (folder.path / "old.py").write_text(OLD_COMMAND_LINE)
        folder.configure(flow2supera={"command": shlex.join([sys.executable, "old.py"])})
    stage = folder.campaign.stage("convert")
    assert stage.probe().problems == []
    assert stage.probe(sample=folder.task("a", "convert").source).problems == []


def test_flow2supera_gives_its_own_reason_for_refusing_a_config(folder):
    (folder.path / "own.yaml").write_text("Flow2Supera: [sim]")
    folder.configure(flow2supera={"config": "own.yaml"})
    source = folder.task("a", "convert").source
    [problem] = folder.campaign.stage("convert").probe(sample=source).problems
    assert "TypeError: the Flow2Supera block must be a mapping" in problem


def test_the_converter_has_the_provenance_that_a_run_records_whatever_its_comments(folder):
    (folder.path / "own.yaml").write_text("Flow2Supera: {RequireExtTrig: true}")
    folder.configure(flow2supera={"config": "own.yaml"})
    [recorded] = run_stage(folder, "convert")["provenance"]
    (folder.path / "own.yaml").write_text("# why\nFlow2Supera:\n  RequireExtTrig: true")
    stage = folder.campaign.stage("convert")
    assert stage.provenance() == stage.probe().provenance == recorded
    (folder.path / "own.yaml").write_text("Flow2Supera: {RequireExtTrig: false}")
    assert stage.provenance() != recorded


@pytest.mark.slow
def test_real_spine_has_the_provenance_that_a_run_records(folder):
    only_infer(folder)
    # The placeholder makes SPINE read a copy, away from the file that it includes.
    write_config(folder.path / "base.yaml", workers=0, **{"io.writer.format_version": 2})
    (folder.path / "spine.yaml").write_text("include: base.yaml\nbase:\n  log_dir: %TMPDIR%/x\n")
    probe = folder.campaign.stage("infer").probe()
    assert [probe.provenance] == run_stage(folder, "infer")["provenance"]
    layout, labels = probe.notes
    assert "cannot read the output's format 2" in layout and "enum labels" in labels


@pytest.mark.parametrize("name", ["convert", "infer"])
def test_a_runtime_that_refuses_gives_its_reason_and_blames_the_set_up(folder, name):
    if name == "infer":
        only_infer(folder)
    (folder.path / "x.sif").touch()
    (folder.path / "refuse").write_text(REFUSAL)
    (folder.path / "refuse").chmod(0o755)
    container = {"runtime": "apptainer", "image": "x.sif", "program": str(folder.path / "refuse")}
    folder.configure(**{folder.campaign.stage(name).block: {"container": container}})
    [problem] = folder.campaign.stage(name).probe().problems
    with pytest.raises(SetupError) as raised:
        run_stage(folder, name)
    for said in (problem, str(raised.value)):
        assert "user namespace mappings" in said or "setgroups: Permission denied" in said
        assert "\x1b" not in said and "[0m" not in said


@pytest.mark.parametrize("name", ["convert", "infer"])
@pytest.mark.parametrize("where", ["prelude", "command"])
def test_the_configured_start_up_limit_holds_in_every_layer(folder, monkeypatch, name, where):
    hang = {"container": {"runtime": "none", "prelude": "sleep 3000"}}
    if where == "command":
        hang = {"command": "bash -c 'sleep 3000'"}
        monkeypatch.setattr("spineboard.stage.base.missing_commands", lambda *_: [])
    monkeypatch.setattr(layers, "_missing_before_setup", lambda *_: [])
    folder.configure(flow2supera=hang, spine=hang, recovery={"startup_seconds": 0.2})
    [problem] = folder.campaign.stage(name).probe().problems
    assert "no progress for 0.2 s" in problem and "recovery.startup_seconds" in problem


@pytest.mark.slow
def test_a_home_that_cannot_be_written_is_named_with_a_remedy_that_works(tmp_path, monkeypatch):
    (tmp_path / "Snakefile").write_text("rule all:\n    shell: 'true'\n")
    monkeypatch.delenv(CACHE_VARIABLE, raising=False)
    monkeypatch.setenv("HOME", "/proc/nobody")
    assert f"export {CACHE_VARIABLE}=" in cache_problem()
    assert "/proc/nobody" in snakemake(tmp_path, "--dry-run", status=1)
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    assert cache_problem() is None
    snakemake(tmp_path, "--dry-run")


# ROOT's signal handler can deadlock, when the heap is corrupt at exit.
HANGS_AT_EXIT = """
import sys, time
from spineboard_demo import converter
try:
    {work}
finally:
    print("malloc_consolidate(): invalid chunk size\\n *** Break *** abort", flush=True)
    time.sleep(3600)
"""


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.parametrize("work", ["converter.main()", "pass"])
def test_a_tool_that_hangs_after_its_crash_banner_is_not_waited_for(folder, monkeypatch, work):
    monkeypatch.setitem(run_tool.__kwdefaults__, "banner_seconds", 0.3)
    (folder.path / "hangs.py").write_text(HANGS_AT_EXIT.format(work=work))
    folder.configure(flow2supera={"command": shlex.join([sys.executable, "hangs.py"])})
    source = folder.task("a", "convert").source
    problems = folder.campaign.stage("convert").probe(sample=source).problems
    assert len(problems) == (work == "pass")
    assert all("malloc_consolidate" in problem for problem in problems), problems
