"""How a run ends when it is for only some stages, or is started by Snakemake's Python API."""

import signal

import pytest
from snakemake.api import SnakemakeApi
from snakemake.settings.types import DAGSettings, ResourceSettings
from snakemake_interface_common.exceptions import WorkflowError

from kit import campaign as kit
from spineboard.runs import record
from spineboard.smk.selection import furthest, stages_asked

EXTENDED = pytest.mark.extended
READS = {"convert": [], "infer": ["convert"], "pandora": [], "caf": ["infer", "pandora"]}


@pytest.mark.parametrize(
    ("settings", "stages"),
    [
        ({"until": {"infer"}}, "convert infer"),
        ({"until": {"caf", "mine"}}, "convert infer pandora caf"),
        ({"until": {"mine"}}, ""),
        ({"omit_from": {"convert"}}, "pandora"),
        ({"until": {"caf"}, "omit_from": {"infer"}}, "convert pandora"),
        ({"allowed_rules": {"infer"}}, "infer"),
    ],
)
def test_the_stages_that_snakemakes_flags_ask_for(settings, stages):
    assert stages_asked(DAGSettings(**settings), READS) == stages.split()


def test_a_stage_that_another_implies_does_not_stop_the_run():
    assert furthest({"convert", "caf", "mine"}, READS) == {"caf", "mine"}


@pytest.fixture
def folder(tmp_path):
    """Two files in one pack, of which `b` cannot be converted."""
    folder = kit.make(tmp_path, dict.fromkeys("ab", "TT"), spine={"files_per_job": 2})
    (folder / "flow/b.FLOW.hdf5").write_text("torn")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--until convert", pytest.param("-O infer", marks=EXTENDED)])
def test_a_run_of_some_stages_fails_while_a_file_has_not_finished_them(folder, flags):
    said = kit.snakemake(folder, *flags.split(), status=1, agree=False)
    assert "1 file did not finish convert" in said and "run.py" not in said


@pytest.mark.slow
def test_a_product_can_be_asked_for_in_a_run_of_some_stages(folder):
    kit.snakemake(folder, "results/a.LARCV.root", "--omit-from", "infer", agree=False)
    assert [path.name for path in folder.glob("results/*.root")] == ["a.LARCV.root"]


@pytest.mark.slow
@EXTENDED
def test_a_run_of_some_stages_passes_once_they_are_finished_or_adopted(folder):
    kit.add_inputs(folder, dict.fromkeys("ab", "TT"))
    kit.snakemake(folder, "--until", "convert", agree=False)
    assert len(list(folder.glob("results/*.root"))) == 2
    kit.disown(folder)
    kit.snakemake(folder, "--until", "convert", agree=False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_run_under_the_python_api_is_over_when_the_call_returns(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "flow/a.FLOW.hdf5").unlink()
    handler = signal.getsignal(signal.SIGINT)
    with SnakemakeApi() as api:
        workflow = api.workflow(ResourceSettings(cores=1), snakefile=folder / "Snakefile")
        with pytest.raises(WorkflowError):
            workflow.dag().execute_workflow()
        (seen,) = record.read(kit.load(folder))
        assert (seen.record["outcome"], seen.alive) == ("ended", False)
        assert signal.getsignal(signal.SIGINT) is handler
