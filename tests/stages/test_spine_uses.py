"""What a result of SPINE depends on, and what it does not. The launches use the quick stand-in."""

import re
import shlex
import shutil
import sys

import pytest
import yaml

from kit.hooked import QUICK_SPINE
from kit.spine import make_input
from spineboard.config import Spine
from spineboard.core.task import standalone
from spineboard.stages.spine.stage import SpineStage
from spineboard.state.journal import Journal
from spineboard.supervisor.supervisor import Supervisor


def meaning(text):
    return SpineStage(Spine(config="spine.yaml"), None, None).meaning(text.encode())


@pytest.mark.parametrize(
    "template",
    [
        "io: {loader: {batch_size: VALUE, collate_fn: all}}",
        "io: {writer: {provider: hdf5, config: {file_name: VALUE}}}",
        "include: base.yaml\noverride:\n  io.loader.num_workers: VALUE",
        "base:\n  log_dir: %TMPDIR%/VALUE\npost: !include post.yaml",
        "base: {<<: {log_step: VALUE}, seed: 0}",
        "base: {seed: 0}  # VALUE",
    ],
)
def test_setting_of_no_effect_leaves_the_meaning(template):
    assert meaning(template.replace("VALUE", "1")) == meaning(template.replace("VALUE", "2"))


@pytest.mark.parametrize(
    "template",
    [
        "post: {calibration: {file_name: VALUE}}",
        "post: {calibration: {io: {loader: {batch_size: VALUE}}}}",
        "timeout: VALUE",
        "override: {post.calibration.timeout: VALUE}",
        "io: {loader: {batch_size: &n VALUE}}\npost: {fit: {points: *n}}",
        "io: {loader: &l {batch_size: VALUE}}\npost: {fit: *l}",
        "post: {calibration: {table: !path VALUE.csv}}",
        "model: {weight_path: VALUE.ckpt}",
        "not: [yaml: VALUE",
        "&loop {io: *loop, n: VALUE}",
    ],
)
def test_any_other_setting_changes_the_meaning(template):
    one, two = (meaning(template.replace("VALUE", value)) for value in "12")
    assert one != two and re.fullmatch("[0-9a-f]{16}", one)


def test_block_that_holds_only_settings_of_no_effect_may_be_added():
    plain = "include: base.yaml\n"
    assert meaning(plain) == meaning(plain + "override: {base.log_dir: x}\nbase: {log_step: 5}")
    assert meaning(plain) != meaning(plain + "override: {io.loader: {batch_size: 2}}")


class SetUp:
    """A copy of the stand-in, a launcher with a helper, and a config that names tables."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(QUICK_SPINE, folder / "checkout")
        launcher = folder / "checkout/run.py"
        launcher.write_text(f"import helper\n{launcher.read_text()}")
        for name in ("checkout/helper.py", "near.csv", "config/beside.db", "far.csv", "net.ckpt"):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(f"# {name}\n")
        self.write_config()

    def write_config(self, **calibration):
        names = ["near.csv", "beside.db", str(self.folder / "far.csv")]
        config = {
            "base": {"log_dir": "TMP", "parent_path": str(self.folder / "config")},
            "io": {"reader": {"name": "hdf5"}, "writer": {"name": "hdf5"}},
            "model": {"weight_path": str(self.folder / "net.ckpt")},
            "post": {"calibration": {"file_name": names, "timeout": 1} | calibration},
        }
        text = yaml.safe_dump(config).replace("TMP", "%TMPDIR%")
        (self.folder / "config/spine.yaml").write_text(text)

    def stage(self, *args):
        command = shlex.join([sys.executable, str(self.folder / "checkout/run.py")])
        settings = Spine(command=command, config="config/spine.yaml", args=list(args))
        return SpineStage(settings, self.folder, self.folder / "state")

    def uses(self, *args):
        probe = self.stage(*args).probe()
        assert not probe.problems
        return probe.provenance["uses"]

    def run(self, supervisor, name):
        source = make_input(self.folder / f"{name}.h5", "T")
        task = standalone("infer", source, self.folder / f"{name}.out.h5", self.folder / "state")
        log = task.state / supervisor.run(task)["attempts"][0]["log"]
        launched = "RUNNING" in log.read_text()
        return launched, next(r for r in Journal(task.state).records if r["t"] == "ready")


@pytest.mark.slow
def test_digests_follow_the_config_and_the_source_and_not_their_place(tmp_path):
    first, moved = SetUp(tmp_path / "a").uses(), SetUp(tmp_path / "b")
    assert moved.uses("--log-dir", "elsewhere") == first
    # A post-processor's own log is there only from the second launch on.
    moved.write_config(log="seen.csv", copy=str(moved.folder / "seen.csv"))
    before = moved.uses()
    (moved.folder / "seen.csv").write_text("0\n")
    assert moved.uses() == before
    moved.write_config()
    assert moved.uses("--nskip", "1")["the resolved config"] != first["the resolved config"]
    moved.write_config(timeout=2)
    (moved.folder / "checkout/spine/geometry.yaml").write_text("size: 2")
    edited = moved.uses()
    assert [name for name in first if first[name] != edited[name]] == [
        "the resolved config",
        "SPINE's source",
    ]


@pytest.mark.slow
def test_launch_names_the_users_files_and_does_not_outlive_an_edit_of_one(tmp_path):
    set_up = SetUp(tmp_path)
    with Supervisor(set_up.stage()) as supervisor:
        _, ready = set_up.run(supervisor, "a")
        launched, again = set_up.run(supervisor, "b")
        assert not launched and again["used"] == ready["used"]
        (tmp_path / "near.csv").write_text("recalibrated")
        assert set_up.run(supervisor, "c")[0]
    names = ["checkout/helper.py", "checkout/run.py", "config/beside.db", "far.csv", "near.csv"]
    assert ready["used"]["files"].keys() >= set(names)
    assert ready["provenance"]["uses"] == set_up.uses()
