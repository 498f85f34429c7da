import csv
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import kit
from kit.finished import Folder
from spineboard import config
from spineboard.campaign.layout import CampaignLayout
from spineboard.core.errors import SetupError
from spineboard.process import runtime
from spineboard.process.run import run_tool
from spineboard.process.runtime import ToolCommand
from spineboard.supervisor.supervisor import Supervisor

RUNTIMES = ("shifter", "podman-hpc", "apptainer")
ODD = "it's {a} [földer] $HOME"


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Put the stand-in on the PATH under each runtime's name. Returns what it was last given."""
    folder = tmp_path / "bin"
    folder.mkdir()
    script = shlex.join([sys.executable, str(Path(kit.__file__).with_name("stand_in_runtime.py"))])
    for name in RUNTIMES:
        (folder / name).write_text(f'#!/bin/sh\nexec {script} "$0" "$@"\n')
        (folder / name).chmod(0o755)
    path = [str(folder), str(Path(sys.prefix, "bin")), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(path))
    return lambda name: json.loads((folder / f"{name}.json").read_text())


def tool(name, model=config.Spine, container=(), **settings):
    container = {"runtime": name, "image": "docker://image:1", **dict(container)}
    return config.validate(model, {"config": "c.yaml", "container": container, **settings}, "test")


def run(settings, script, base, stdin="", **how):
    argv = runtime.wrap(
        settings, ToolCommand(["bash", "-c", script], takes_orders=True, **how), base
    )
    stdin = argv.first_input.decode() + stdin
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("name", [*RUNTIMES, "none"])
def test_folder_set_up_variables_and_input_reach_the_command(name, stand_ins, tmp_path):
    base = tmp_path / ODD
    (base / "work").mkdir(parents=True)
    (base / "set up.sh").write_text('read -r stolen; export A="$FIRST, in $PWD" B=outranked')
    prelude = {"prelude": "FIRST=prelude"}
    settings = tool(name, container=prelude, workdir="work", setup="set up.sh", env={"B": ODD})
    script = 'read -r line; printf "%s\\n" "$line" "$A" "$B" "$C" "$HDF5_USE_FILE_LOCKING"'
    said = run(settings, script, base, "an order\n", defaults={"C": "default"})
    assert said == ["an order", f"prelude, in {base}/work", ODD, "default", "FALSE"]


@pytest.mark.parametrize("name", [*RUNTIMES, "conda", "none"])
def test_no_command_line_holds_a_value(name, stand_ins, tmp_path):
    conda = tmp_path / "stand-in-conda"
    conda.write_text("#!/bin/sh\necho 'export ACTIVE=1'\n")
    conda.chmod(0o755)
    container = {"prelude": "export A=first-s3cret", "program": str(conda) * (name == "conda")}
    settings = tool(name, container=container, env={"B": "second\ns3cret", "LONG": "x" * 100_000})
    words = ["bash", "-c", 'echo "$A $B ${#LONG}" >seen']
    assert "s3cret" not in " ".join(
        runtime.wrap(settings, ToolCommand(words, takes_orders=True), tmp_path)
    )
    assert run_tool(settings, ToolCommand(words), tmp_path, 60).status == 0
    assert (tmp_path / "seen").read_text() == "first-s3cret second\ns3cret 100000\n"


def test_a_record_of_the_settings_is_not_run_without_its_values(tmp_path):
    recorded = config.Spine(**tool("none", env={"GAIN": 2}).recorded())
    with pytest.raises(SetupError, match="only its config keeps"):
        runtime.wrap(recorded, ToolCommand(["true"], takes_orders=True), tmp_path)


@pytest.mark.parametrize("name", [*RUNTIMES, "none"])
def test_the_chosen_gpu_reaches_the_command(name, stand_ins, tmp_path, monkeypatch):
    script = 'echo "${CUDA_VISIBLE_DEVICES-unset}"'
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert run(tool(name), script, tmp_path) == ["unset"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert run(tool(name), script, tmp_path) == ["2,3"]
    assert run(tool(name, env={"CUDA_VISIBLE_DEVICES": 3}), script, tmp_path) == ["3"]


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="needs a virtual environment")
@pytest.mark.parametrize("name", RUNTIMES)
def test_the_hosts_python_stays_outside(name, stand_ins, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/host/packages")
    script = 'printf "%s\\n" "$PATH" "$PYTHONPATH" "$PYTHONNOUSERSITE"'
    path, *others = run(tool(name), script, tmp_path, hook=Path("/shim"))
    assert f"{sys.prefix}/bin" not in path.split(":")
    assert others == [f"{runtime.BOOT}:/shim", "1"]


@pytest.mark.parametrize(
    ("name", "gpu", "expected"),
    [
        ("shifter", "--module=gpu", "--image=docker://image:1 GPU --volume=/a:/b:ro --own --"),
        (
            "podman-hpc",
            "--gpu",
            "run --rm --interactive --log-driver=none GPU --volume=/a:/b:ro --volume=@:@ --own "
            "docker://image:1",
        ),
        ("apptainer", "--nv", "exec GPU --bind=/a:/b:ro --bind=@:@ --own docker://image:1"),
    ],
)
def test_command_lines(name, gpu, expected, stand_ins, tmp_path):
    own = {"mounts": ["/a:/b:ro"], "options": ["--own"]}
    for model, flag in (config.Spine, gpu), (config.Flow2supera, ""):
        run(tool(name, model, own), "true", tmp_path)
        words = expected.replace("GPU", flag).split()
        given = [word for word in stand_ins(name) if str(runtime.BOOT) not in word]
        assert given == [word.replace("@", str(tmp_path)) for word in words]


def test_shifters_modules_are_given_once_since_the_last_list_wins(stand_ins, tmp_path):
    run(tool("shifter", container={"options": "--module=cvmfs,gpu"}), "true", tmp_path)
    assert stand_ins("shifter") == ["--image=docker://image:1", "--module=cvmfs,gpu", "--"]


@pytest.mark.parametrize("name", ["podman-hpc", "apptainer"])
def test_every_folder_that_is_needed_is_mounted_once(name, stand_ins, tmp_path):
    needed = ["base", "work", "scripts", "configs", "behind a link", 'a:b,"c"', "shim"]
    for folder in [*needed, "base/state"]:
        (tmp_path / folder).mkdir()
    (tmp_path / "base/inputs").symlink_to(tmp_path / "behind a link")
    (tmp_path / "scripts/setup.sh").touch()
    (tmp_path / "configs/c.yaml").touch()
    settings = tool(
        name, workdir="../work", setup="../scripts/setup.sh", config="../configs/c.yaml"
    )
    mounts = [tmp_path / n for n in ("base/state", "base/inputs", needed[5], "absent", "/usr")]
    run(settings, "true", tmp_path / "base", mounts=mounts, hook=tmp_path / "shim")
    found = []
    for flag, _, value in (word.partition("=") for word in stand_ins(name)):
        if flag == "--mount":
            fields = dict(field.split("=") for field in next(csv.reader([value])))
            found.append([fields["source"], fields["destination"]])
        elif flag in ("--volume", "--bind"):
            found.append(value.split(":"))
    assert sorted(found) == sorted([str(tmp_path / each)] * 2 for each in [*needed, runtime.BOOT])
    assert runtime.hides_files(settings)


@pytest.mark.parametrize(
    ("container", "message"),
    [
        ({"runtime": "docker"}, "podman-hpc"),
        ({"image": ""}, "conda needs an `image`"),
        ({"mounts": "/a"}, "conda takes no `mounts`"),
        ({"mount": "/a"}, "Did you mean 'mounts'"),
    ],
)
def test_a_wrong_block_is_explained(container, message):
    with pytest.raises(SetupError, match=message):
        tool("conda", container=container)


@pytest.mark.slow
def test_both_stages_recover_with_no_variable_passed_in(stand_ins, tmp_path, capsys):
    folder = Folder(tmp_path / "campaign", capsys).write({"a": "TXTTTLL"})
    container = {"container": {"runtime": "podman-hpc", "image": "image:1"}}
    folder.configure(flow2supera=container, spine=container)
    folder.supervise()
    assert "7 events = 6 written + 0 dropped + 1 quarantined" in folder.command("verify")
    assert "--gpu" in stand_ins("podman-hpc")


@pytest.mark.needs_sparse
def test_a_real_conda_environment_gives_its_python_and_the_commands_signal(tmp_path):
    prefix = os.environ["SPINEBOARD_TEST_SPARSE"]
    settings = tool("conda", container={"image": prefix})
    script = 'read -r line; echo "$line"; type -P spine; python -c "import sys; print(sys.prefix)"'
    assert run(settings, script, tmp_path, "order\n") == ["order", f"{prefix}/bin/spine", prefix]
    crash = runtime.wrap(
        settings,
        ToolCommand(["python", "-c", "import os; os.abort()"], takes_orders=True),
        tmp_path,
    )
    assert subprocess.run(crash, stdin=subprocess.DEVNULL).returncode == -6
    absent = runtime.wrap(
        tool("conda", container={"image": "no-such-name"}),
        ToolCommand(["true"], takes_orders=True),
        tmp_path,
    )
    assert subprocess.run(absent, capture_output=True).returncode == 127


@pytest.mark.parametrize("gpu", [False, True])
def test_a_command_stage_sees_its_inputs_and_gets_a_gpu_only_if_it_asks(stand_ins, tmp_path, gpu):
    (hits := tmp_path / "elsewhere/a.txt").parent.mkdir()
    hits.write_text("hits")
    (base := tmp_path / "campaign").mkdir()
    (base / "a.root").touch()
    block = {
        "inputs": {"hits": "../elsewhere/{name}.txt"},
        "command": "cp {hits} {output}",
        "output": "{name}.copy",
        "container": {"runtime": "podman-hpc", "image": "image:1"},
        "gpu": gpu,
    }
    values = {"inputs": "a.root", "spine": {"config": "c"}, "stages": {"copy": block}}
    campaign = CampaignLayout(config.parse(values, base / "config.yaml"))
    with Supervisor(campaign.stage("copy")) as supervisor:
        supervisor.run(task := campaign.task(campaign.files()[0], "copy"))
    assert task.output.read_text() == "hits"
    words = stand_ins("podman-hpc")
    assert {f"--volume={folder}:{folder}" for folder in (base, hits.parent)} < set(words)
    assert ("--gpu" in words) == gpu
