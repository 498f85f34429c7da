"""No value of `env` or `prelude` is handed on, or left where others can read it."""

import json
import os
import shutil
import subprocess
import threading

import pytest

from kit import campaign as kit
from kit import toy as toys
from kit.commands import PANDORA, Chain, write_hits
from spineboard import config
from spineboard.campaign import suggest
from spineboard.core import durable
from spineboard.core.errors import SetupError
from spineboard.process.attempt import Attempt
from spineboard.process.scrubber import Scrubber
from spineboard.runs.folder import Run
from spineboard.smk.notify import Notifier

ENV = {
    "BEARER_TOKEN": "tokenword",
    "DB_URL": "postgres://me:pa55w0rd@db/calib",
    "LOGIN": 'it\'s "s3cret"',
    "PIN": "4711",
    "NAMED": "x9y8",
    "KEY_PAIR": "first-line-0123\nsecond-line-4567",
    "DEBUG": "1",
    "BACKEND": "minkowski",
    "RELEASE": "spine-0.15.5",
    "BASEDIR": "/opt/spine",
    "OMP_NUM_THREADS": "1024",
}
PRELUDE = ["export FROM_FILE=$(cat key) TYPED='typed s3cret'", "login --password w0rd-in-prelude"]
TOOL = config.Spine(
    config="c", env=ENV, no_effect=["NAMED"], container={"runtime": "none", "prelude": PRELUDE}
)


@pytest.mark.parametrize(
    ("printed", "kept"),
    [
        ("401 for /api/tokenword/x", "401 for /api/#/x"),
        ("no answer from postgres://me:pa55w0rd@db/calib", "no answer from #"),
        ("wrong password pa55w0rd, or x9y8", "wrong password #, or #"),
        ("+ echo 'it'\\''s \"s3cret\"'", "+ echo '#'"),
        (json.dumps([ENV["LOGIN"]]), '["#"]'),
        ("second-line-4567", "#"),
        ("+ login --password w0rd-in-prelude 'typed s3cret'", "+ login --password # '#'"),
        ("FROM_FILE=two words\nPIN=4711\nHOME=/home", "FROM_FILE=#\nPIN=#\nHOME=/home"),
        ('declare -x BASEDIR="/opt/spine"', "declare -x BASEDIR=#"),
        ("environ({'FROM_FILE': 'abc', 'A': 'b'})", "environ({'FROM_FILE': #, 'A': 'b'})"),
        ("+ export SITE_PASSWORD='a b' X=1", "+ export SITE_PASSWORD=# X=1"),
        ("refused inherited-value", "refused #"),
    ],
)
def test_a_value_is_withheld_however_it_is_printed(printed, kept, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "inherited-value")
    assert Scrubber.of(TOOL).scrub_text(printed) == kept.replace("#", "(withheld)")


@pytest.mark.parametrize(
    "line",
    [
        '  File "/opt/spine/spine-0.15.5/model.py", line 4711, in forward',
        "#1 0x1024 in minkowski::Convolution ()",
        "DEBUG=1 OMP_NUM_THREADS=1024",
        "KeyError: 'BEARER_TOKEN'",
        "bash: BEARER_TOKEN: unbound variable",
    ],
)
def test_what_a_diagnosis_needs_stays(line):
    assert Scrubber.of(TOOL).scrub_text(line) == line


def test_a_secret_that_the_set_up_holds_or_reads_is_withheld(tmp_path):
    (tmp_path / "key").write_text("from-a-file\n")
    (tmp_path / "wlcg").write_text("named-by-a-variable\n")
    (tmp_path / "setup.sh").write_text("export RUCIO_PASSWORD=in-the-script RELEASE=spine-1.4.3\n")
    container = {"runtime": "none", "prelude": ['export API_KEY="$(cat key)"']}
    env = {"BEARER_TOKEN_FILE": f"{tmp_path}/wlcg", "AUTH": "Bearer 0nly-a-part"}
    tool = config.Spine(config="c", setup="setup.sh", container=container, env=env)
    printed = "from-a-file named-by-a-variable in-the-script 0nly-a-part Bearer fetched.l4te.r"
    scrubbed = Scrubber.of(tool, tmp_path).scrub_text(f"{printed} spine-1.4.3")
    assert scrubbed == "# # # # Bearer # spine-1.4.3".replace("#", "(withheld)")


def test_a_value_that_comes_in_pieces_reaches_neither_log(tmp_path):
    clock = {"stall_seconds": None, "checkpoint_seconds": 1, "startup_seconds": 1}
    copy, stop = tmp_path / "copy", threading.Event()
    attempt = Attempt(1, tmp_path, **clock, stop=stop, on_step=print, tool=TOOL, log_copy=copy)
    dots = "." * 40_000
    for piece in dots, *f"\na\rat {ENV['DB_URL']}\nand tokenword":
        attempt.write_log(piece.encode())
    expected = f"{dots}\na\rat (withheld)\nand (withheld)".encode()
    assert attempt.log.read_bytes() == expected
    attempt.close_log()
    assert copy.read_bytes() == expected


def holding(folder):
    return [p for p in folder.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


@pytest.mark.slow
def test_a_bundle_holds_no_value_and_yet_reproduces_a_crash_that_needs_one(tmp_path, monkeypatch):
    toys.install(monkeypatch)
    (tmp_path / "setup.sh").write_text(
        "export DB_PASSWORD=third-s3cret; : ${API_KEY:=fourth-s3cret}; export API_KEY\n"
    )
    stage = PANDORA | {
        "env": {"LOGIN": "the s3cret"},
        "setup": "../setup.sh",
        "container": {"runtime": "none", "prelude": ["set -x", "export OTHER=another-s3cret"]},
    }
    stage["command"] = (
        f"env; set -x; : $DB_PASSWORD $API_KEY; if printenv LOGIN; then {PANDORA['command']}; "
        "else echo fine >{output}; fi"
    )
    chain = Chain.of(tmp_path / "campaign", {"a": "TTT"}, {"pandora": stage})
    write_hits(chain.path, "a", ["e0", "bad", "e2"])
    chain.run()
    logs = list(chain.state.rglob("*.log"))
    assert logs and not set(logs) & set(holding(chain.path))
    [row] = json.loads(toys.command(chain.path, "quarantine", "list", "--format=json")[1])
    # As a release that did not scrub would have left it.
    with open(row["log"], "a") as log:
        log.write("LOGIN=the s3cret\n")
    bundle = tmp_path / "bundle"
    assert "crash reproduced" in chain.command("quarantine", "export", row["id"], str(bundle))
    assert not holding(bundle)

    def run(**variables):
        env = {"PATH": os.environ["PATH"], **variables}
        return subprocess.run([bundle / "run.sh"], env=env, capture_output=True, text=True)

    assert run().returncode == 1
    [values] = holding(chain.path / suggest.OWN)
    assert values.stat().st_mode & 0o777 == 0o600
    shutil.rmtree(chain.path / suggest.OWN)
    elsewhere = run()
    assert elsewhere.returncode == 0 and "LOGIN is not set" in elsewhere.stderr
    assert run(LOGIN="the s3cret").returncode == 1


def test_what_a_run_keeps_of_the_config_is_private(tmp_path, caplog):
    toys.ToyCampaign.make(tmp_path, {})
    notify = {"command": "sh -c 'echo cannot reach $0; exit 1' https://hook/s3cret"}
    kit.edit(tmp_path, spine={"env": {"LOGIN": "s3cret"}}, notify=notify)
    (tmp_path / "config.yaml").chmod(0o600)
    campaign = kit.load(tmp_path)
    durable.write_text(tmp_path / "runs/of-an-earlier-release/run.json", "s3cret")
    Run(tmp_path / "runs/new").begin(campaign, "stop")
    Notifier(campaign.config.notify, tmp_path / "config.yaml").save_command()
    suggest.remember(campaign, [], ["spine={env: {LOGIN: s3cret}}", "MY_TOKEN=s3cret", "a=1"])
    assert {path.stat().st_mode & 0o777 for path in holding(tmp_path)} == {0o600}
    assert "s3cret" not in suggest.Commands(campaign).snakemake()
    Notifier.as_before(tmp_path / "config.yaml").send("refused", ["key"], "text", lambda: None)
    assert "cannot reach (withheld)" in caplog.text


@pytest.mark.parametrize(
    "env",
    ["{A=s3cret}", "{A:s3cret}", "[A=s3cret]", "A=s3cret", "{A: *s3cret}", "{A: !s3cret }"],
)
def test_an_error_in_the_config_does_not_repeat_a_value(tmp_path, env):
    (tmp_path / "c.yaml").write_text(f"inputs: a\nspine:\n  config: c\n  env: {env}")
    with pytest.raises(SetupError) as error:
        config.load(tmp_path / "c.yaml")
    assert "s3cret" not in str(error.value).replace(str(tmp_path), "")


def test_a_config_is_no_more_open_than_the_spec_that_it_came_from(tmp_path):
    env = {"ND_PRODUCTION_IN_NAME": "Run.flow2supera", "LOGIN": "s3cret"}
    (tmp_path / "spec").write_text(json.dumps({"base_envs": [{"name": "Run.spine", "env": env}]}))
    (tmp_path / "spec").chmod(0o600)
    assert toys.command(tmp_path, "init", "new", "--from-fireworks", "spec")[0] == 0
    assert [path.stat().st_mode & 0o777 for path in holding(tmp_path / "new")] == [0o600]


@pytest.mark.parametrize("mode", [0o400, 0o666])
def test_a_file_that_is_written_again_keeps_its_permissions(tmp_path, mode):
    durable.write_text(tmp_path / "a", "old")
    (tmp_path / "a").chmod(mode)
    durable.write_text(tmp_path / "a", "new")
    assert ((tmp_path / "a").read_text(), (tmp_path / "a").stat().st_mode & 0o777) == ("new", mode)
