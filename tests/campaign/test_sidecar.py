import json
import re
import zlib
from pathlib import Path

import pytest
import yaml

from spineboard.campaign import sidecar
from spineboard.campaign.file_status import assessments
from spineboard.campaign.layout import CampaignLayout
from spineboard.core.errors import SetupError
from spineboard.state.summary import write_summary
from spineboard.supervisor.supervisor import Supervisor
from spineboard_demo.campaign import command
from spineboard_demo.flow_file import write_flow

INPUT = "sim.0000042.FLOW.hdf5"


def load(folder, **catalogue):
    converter = {"command": command("converter"), "config": "fsd_data"}
    values = {"inputs": [INPUT], "flow2supera": converter, "spine": {"config": "unused.yaml"}}
    (folder / "config.yaml").write_text(yaml.safe_dump(values | {"catalogue": catalogue}))
    return CampaignLayout.load(folder / "config.yaml")


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A campaign whose one file is converted, less two rows that are dropped on purpose."""
    folder = tmp_path_factory.mktemp("sidecar")
    write_flow(folder / INPUT, "DTTDT")
    campaign = load(folder)
    task = campaign.task(campaign.files()[0], "convert")
    with Supervisor(campaign.stage("convert")) as supervisor:
        made = supervisor.run(task)
    return folder, task, made


@pytest.fixture
def write(converted):
    folder, task, made = converted
    for path in [*folder.glob("*.json"), *task.output.parent.glob("*.json")]:
        path.unlink()

    def write(changes=None, **catalogue):
        write_summary(task.state, made | (changes or {}))
        campaign = load(folder, **catalogue)
        [found] = assessments(campaign)
        campaign.write_sidecars(found.chain)
        return {Path(path).name: record for path, record in sidecar.ours(task.output).items()}

    return write


def test_with_no_catalogue_block_only_measurements_are_given(converted, write):
    data = converted[1].output.read_bytes()
    record = write()["sim.0000042.LARCV.root.json"]
    assert record.keys() == {"name", "size", "checksums", "parents", "metadata"}
    assert (record["size"], record["checksums"]) == (
        len(data),
        {"adler32": f"{zlib.adler32(data):08x}"},
    )
    assert record["parents"] == [{"name": INPUT}]
    assert {k: v for k, v in record["metadata"].items() if k.startswith("core.")} == {
        "core.file_format": "root",
        "core.application.name": "flow2supera",
        # Not last - first + 1.
        "core.event_count": 3,
        "core.first_event_number": 1,
        "core.last_event_number": 4,
    }
    assert record["metadata"]["spineboard.events_dropped"] == 2


def test_the_operators_fields_are_added_and_can_be_changed(write):
    catalogue = {
        "namespace": "nd",
        "parent_namespace": "raw",
        "run_pattern": r"\.(\d+)\.FLOW",
        "metadata": {"core.data_tier": "any", "retention.class": "physics"},
        "convert": {"core.data_tier": "larcv"},
        "extension": "replace",
    }
    record = write(**catalogue)["sim.0000042.LARCV.json"]
    assert (record["namespace"], record["parents"]) == ("nd", [{"did": f"raw:{INPUT}"}])
    assert record["metadata"]["core.runs"] == [42]
    assert record["metadata"]["core.runs_subruns"] == [4200000]
    assert record["metadata"]["core.data_tier"] == "larcv"
    assert record["metadata"]["retention.class"] == "physics"
    [record] = write(extension="replace").values()
    assert "retention.class" not in record["metadata"]
    assert record["metadata"]["core.event_count"] == 3


def test_a_mixed_file_names_each_version(converted, write):
    [first] = converted[2]["provenance"]
    made_by = [first | {"versions": {"flow2supera": version}} for version in ("4.1", "5.0")]
    [record] = write({"provenance": made_by}).values()
    assert record["metadata"]["core.application.version"] == "4.1+5.0"


def test_an_adopted_output_keeps_the_sidecar_that_it_came_with(converted, write):
    theirs = Path(sidecar.path_beside(converted[1].output))
    theirs.write_text('{"file_name": "theirs"}')
    assert write({"adopted": True}) == {}
    assert "theirs" in theirs.read_text()


@pytest.mark.parametrize(
    ("catalogue", "runs", "subruns"),
    [
        ({}, [42], [4200007]),
        ({"run_pattern": r"\.(\d+)\.FLOW"}, [42], [4200007]),
        ({"run_pattern": r"(\d)\.FLOW"}, [2], [200000]),
        ({"metadata": {"core.runs": [9]}}, [9], [900000]),
    ],
)
def test_the_inputs_own_record_gives_the_subruns_of_its_own_runs(
    converted, write, catalogue, runs, subruns
):
    theirs = {"name": INPUT, "metadata": {"core.runs": [42], "core.runs_subruns": [4200007]}}
    (converted[0] / f"{INPUT}.json").write_text(json.dumps(theirs))
    [metadata] = (record["metadata"] for record in write(**catalogue).values())
    assert (metadata["core.runs"], metadata["core.runs_subruns"]) == (runs, subruns)


def test_the_manuals_example_lacks_nothing_that_the_catalogue_requires(tmp_path):
    page = (Path(__file__).parents[2] / "docs/experts.md").read_text(encoding="utf-8")
    example = yaml.safe_load(re.search(r"(?s)```yaml\n(catalogue:.*?)```", page)[1])["catalogue"]

    def objections(**more):
        block = example | {"metadata": example["metadata"] | more}
        return sidecar.objections(load(tmp_path, **block).config.catalogue, "infer", Path(INPUT))

    assert objections() == []
    [simulation] = objections(**{"core.file_type": "mc"})
    assert "dune_mc.gen_fcl_filename, dune_mc.geometry_version" in simulation
    [runs] = objections(**{"core.runs": 42})
    assert "a list of numbers" in runs


@pytest.mark.parametrize(
    ("catalogue", "why"),
    [
        ({"metadata": {"core.event_count": 9}}, "is measured"),
        ({"infer": {"tier": "x"}}, "needs a category"),
        ({"run_pattern": r"\d+"}, "one group"),
        ({"run_pattern": "("}, "not a regular expression"),
        ({"namspace": "nd"}, "Did you mean 'namespace'"),
    ],
)
def test_a_bad_catalogue_block_is_refused(tmp_path, catalogue, why):
    with pytest.raises(SetupError, match=why):
        load(tmp_path, **catalogue)
