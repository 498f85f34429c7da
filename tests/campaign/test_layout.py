"""Finding inputs, naming them, and placing their products."""

import pytest

from spineboard import config
from spineboard.campaign.layout import CampaignLayout
from spineboard.core.errors import SetupError


@pytest.fixture
def campaign(tmp_path):
    def make(*paths, spine=(), **values):
        for path in paths:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).touch()
        tools = {"flow2supera": {"config": "2x2"}, "spine": {"config": "c.yaml", **dict(spine)}}
        return CampaignLayout(config.parse(tools | values, tmp_path / "config.yaml"))

    return make


def names(campaign):
    return [file.name for file in campaign.files()]


@pytest.mark.parametrize("inputs", ["in [1]", "in [1]/**/*.hdf5", ["in [1]", "in [1]/x/*.hdf5"]])
def test_names_keep_sub_folders_and_hold_when_inputs_arrive(campaign, inputs):
    assert names(campaign("in [1]/x/a.1.FLOW.hdf5", "in [1]/x/a.json", inputs=inputs)) == ["x/a.1"]
    assert names(campaign("in [1]/b.hdf5", inputs=inputs)) == ["b", "x/a.1"]


def test_a_task_chains_the_stages(campaign, tmp_path):
    layout = campaign("in/x/a.FLOW.hdf5", inputs="in")
    convert, infer = (layout.task(layout.files()[0], stage) for stage in layout.stages)
    assert convert.output == infer.source == tmp_path / "results/x/a.LARCV.root"
    assert infer.output == tmp_path / "results/x/a.MLRECO_SPINE.hdf5"
    assert infer.upstream == convert.state and "tmp" in convert.state.relative_to(tmp_path).parts


def test_without_flow2supera_the_inputs_go_straight_to_spine(campaign, tmp_path):
    layout = campaign("in/a.LARCV.root", inputs="in", flow2supera=None)
    task = layout.task(layout.files()[0], "infer")
    assert (task.name, task.source, task.upstream) == ("a", tmp_path / "in/a.LARCV.root", None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_reads_alike_however_it_was_saved(campaign, tmp_path, encoding):
    lines = ["# runs", "", "  x/é #1.FLOW.hdf5  ", "/gone/b.hdf5 # purged", "x/é #1.FLOW.hdf5"]
    (tmp_path / "files.txt").write_bytes("\r\n".join(lines).encode(encoding))
    assert names(campaign(inputs="files.txt")) == ["b", "x/é #1"]


def test_products_state_and_leftovers_are_not_inputs(campaign):
    others = ["a.reco.h5", "tmp/spineboard/infer/a/p.h5", "tmp/b.hdf5"]
    template = {"output": "{name}.reco.h5"}
    assert names(campaign("a.hdf5", *others, inputs=".", output_dir=".", spine=template)) == ["a"]


def test_inputs_that_would_share_an_output_are_refused(campaign):
    paths = ("one/a.FLOW.hdf5", "two/a.FLOW.hdf5")
    with pytest.raises(SetupError, match=r"one/a.FLOW.hdf5 and .*two/a.FLOW.hdf5.*input_root"):
        campaign(*paths, inputs=["one", "two"]).files()
    assert names(campaign(inputs=["one", "two"], input_root=".")) == ["one/a", "two/a"]


def test_templates_give_production_s_layout(campaign, tmp_path):
    paths = {"output": "{rel}/{sub}/reco.{index}.hdf5", "log": "/logs/{{x}}/{stem}.log"}
    layout = campaign("in/N4.flow.0006401.FLOW.hdf5", inputs="in", output_dir="{o}", spine=paths)
    task = layout.task(layout.files()[0], "infer")
    assert task.output == tmp_path / "{o}/0006000/reco.0006401.hdf5"
    assert str(task.log) == "/logs/{x}/N4.flow.0006401.log" and task.log_dir == task.log.parent


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{steam}.h5", "unknown field"),
        ("{stem:>9}.h5", "unknown field"),
        ("{stem.h5", "Write a brace as"),
        ("{rel}/out.h5", "same for many files"),
        ("{index}.h5", "exactly one all-digit field"),
        ("../in/{name}.hdf5", "its own output"),
        ("{name}.LARCV.root", "both stages"),
    ],
)
def test_a_bad_template_is_explained(campaign, template, said):
    with pytest.raises(SetupError, match=said):
        campaign("in/a.hdf5", inputs="in", spine={"output": template}).files()


@pytest.mark.parametrize("key", ["log", "timing"])
@pytest.mark.parametrize(
    "template", ["{name}.LARCV.root", "../{name}.FLOW.hdf5", "{stem}.flat", "../hits/{name}", None]
)
def test_a_log_may_be_shared_but_is_never_a_product_or_an_input(tmp_path, key, template):
    (tmp_path / "a.FLOW.hdf5").touch()
    caf = {"inputs": {"hits": "hits/{name}"}, "command": "true", "output": "{name}.caf"}
    tool = {"config": "c", key: template or "{name}.log"}
    values = {"inputs": "*.hdf5", "flow2supera": tool, "spine": tool}
    values["stages"] = {"caf": caf | {"outputs": {"flat": "{name}.flat"}}}
    campaign = CampaignLayout(config.parse(values, tmp_path / "config.yaml"))
    if template is None:
        assert len(campaign.files()) == 1
        return
    with pytest.raises(SetupError, match=f"flow2supera.{key} gives .* an input or a product"):
        campaign.files()
