"""The same command does not buy the same failure twice, and says what would end the hold."""

import json
import time

import pytest

from kit import campaign as kit
from kit.agreement import command
from quarantine.scenes import QUICK_SPINE
from spineboard.campaign import backlog
from spineboard.state.journal import Journal
from spineboard.supervisor.holds import LONGEST_PAUSE

STRICT = {"max_lost_events": 0}
NO_PAUSE = {"first_pause_seconds": 0}
FULL_DISK = "raise OSError(28, 'No space left on device')"


def records(folder):
    """Whatever takes a file up writes to its journal, before it starts a tool."""
    return {path: path.read_bytes() for path in folder.glob("results/tmp/**/journal.jsonl")}


def planned(folder, **choices):
    left = backlog.find(kit.load(folder), **choices)
    return {stage: [file.name for file in files] for stage, files in left.work.items() if files}


def releases(toy, name):
    return [r for r in Journal(toy.state / "infer" / name).records if r["t"] == "release"]


@pytest.fixture
def lossy(toy):
    """A campaign whose file `a` is held for its losses."""
    made = toy({"a": "TPTTPT", "b": "TT"})
    (made.path / "setup.sh").write_text("source helper.sh\n")
    (made.path / "helper.sh").touch()
    kit.edit(made.path, recovery=STRICT, spine={"setup": "setup.sh"})
    [cause] = made.run().status["causes"]
    assert (cause["cause"], cause["held_until"], cause["next_try"]) == (
        "loss limit",
        "change",
        None,
    )
    return made


def test_a_held_file_waits_for_a_change_of_anything_that_it_depends_on(lossy):
    path, before = lossy.path, records(lossy.path)
    lossy.run()
    assert records(path) == before
    assert planned(path, retry_failed=True) == {"infer": ["a"]}
    raised = {"raised_limits": [{"files": "a", "max_lost_events": 2}]}
    config = (path / "config.yaml").read_text()
    for changes, lifts in [
        ({"spine": {"env": {"FIXED": "1"}}}, True),
        ({"spine": {"stall_seconds": 5}}, True),
        ({"recovery": {"failures_to_quarantine": 3}}, True),
        ({"recovery": raised}, True),
        ({"recovery": {"raised_limits": [{"files": "b", "max_lost_events": 2}]}}, False),
        ({"recovery": {"max_lost_fraction": 0}}, False),
        ({"recovery": NO_PAUSE, "notify": {"command": "true"}}, False),
    ]:
        kit.edit(path, **changes)
        assert bool(planned(path)) == lifts, changes
        (path / "config.yaml").write_text(config)
    for name in "spine.yaml", "include.yaml", "weights.yaml", "setup.sh", "helper.sh":
        text = (path / name).read_text()
        (path / name).write_text(f"{text}edited: 1\n")
        assert planned(path)["infer"] == ["a"], name
        (path / name).write_text(text)
        assert not planned(path), name
    lossy.larcv("a").touch()
    assert planned(path) == {"infer": ["a"]}


def test_a_raised_limit_keeps_the_convictions(lossy):
    kit.edit(lossy.path, recovery={"raised_limits": [{"files": "a", "max_lost_fraction": 0.5}]})
    assert lossy.run().status["events"]["quarantined"] == 2
    assert lossy.output("a").exists() and not releases(lossy, "a")


@pytest.mark.parametrize("asked", [True, False])
def test_asking_or_other_settings_try_the_convictions_again(lossy, asked):
    lossy.fix("P")
    if not asked:
        kit.edit(lossy.path, spine={"env": {"FIXED": "1"}})
    account = lossy.run(retry_failed=asked, on_change=None if asked else "keep")
    assert account.code == 0 and not account.quarantined


def test_a_retry_of_held_files_says_how_to_run_them(lossy):
    said = lossy.command("quarantine", "retry", "--all", status=3)
    assert said.count("`snakemake --config only=a retry_failed=true`") == 1


def test_a_brake_lasts_until_it_is_raised_or_a_file_passes(toy):
    made = toy({"a": "TP", "b": "TP", "c": "TT"})
    kit.edit(made.path, recovery=STRICT, brake_after=2)
    status = made.run().status
    assert [(b["stage"], b["held_until"]) for b in status["brakes"]] == [("infer", "change")]
    assert status["next"] == "snakemake --config retry_failed=true"
    kit.add_inputs(made.path, {"new": "TT"})
    assert planned(made.path) == {"convert": ["new"]}
    kit.edit(made.path, brake_after=3)
    assert planned(made.path)["infer"] == ["c", "new"]
    kit.edit(made.path, brake_after=2)
    status = made.run(retry_failed=True).status
    assert status["files"]["complete"] == 2 and not status["brakes"] and not planned(made.path)


def test_the_pause_grows_while_the_fault_lasts(toy, monkeypatch):
    made, pauses, clock = toy({"a": "TT"}), [], time.time
    (made.path / "broken").touch()
    for _ in range(7):
        [cause] = causes_after_a_run(made)
        assert cause["held_until"] == "time" and not planned(made.path)
        pauses.append(cause["next_try"] - time.time())
        ahead = cause["next_try"] + 1 - clock()
        monkeypatch.setattr(time, "time", lambda ahead=ahead: clock() + ahead)
        assert planned(made.path) == {"infer": ["a"]}
    assert pauses[:3] == pytest.approx([900, 1800, 5400], rel=0.2)
    assert pauses[-1] == pytest.approx(LONGEST_PAUSE, rel=0.01)


def causes_after_a_run(made):
    kit.run_here(made.path, agree=False)
    return json.loads(made.command("status", "--format", "json", status=3))["causes"]


@pytest.mark.slow
def test_a_stage_s_script_ends_its_hold_and_what_it_writes_does_not(toy):
    made = toy({"a": "T", "b": "T"})
    script, calls = made.path / "the tool.sh", made.path / "calls.txt"
    script.write_text('echo >>"$1"; kill -SEGV $$\n')
    stage = {"inputs": {"reco": "infer"}, "output": "{name}.copy"}
    kit.edit(
        made.path, stages={"copy": stage | {"command": f"bash '{script}' '{calls}' {{output}}"}}
    )
    [cause] = made.run().status["causes"]
    assert (cause["count"], cause["held_until"]) == (2, "change") and not planned(made.path)
    script.write_text('echo made >"$2"\n')
    assert made.run().code == 0


@pytest.mark.slow
@pytest.mark.parametrize("files_per_job", [4, pytest.param(None, marks=pytest.mark.extended)])
def test_after_a_pause_one_file_goes_first_and_the_rest_follow(make, files_per_job):
    spine = {"files_per_job": files_per_job, "parallel": 1}
    campaign = make(dict.fromkeys("abcd", 2), spine=spine, brake_after=2)
    for name in "abcd":
        campaign.fault(name, "import no_such_module")
    campaign.run("-c1", status=1)
    found, before = campaign.status(), records(campaign.folder)
    assert found["stopped_because"].startswith("the brake tripped: 2 files in a row failed alike")
    assert found["brakes"][0]["next_try"] == found["causes"][0]["next_try"] > time.time()

    said = campaign.run("-c1", status=1)
    assert records(campaign.folder) == before and "rule infer" not in said
    assert "Held until 20" in said and "`snakemake -c 1 --config retry_failed=true`" in said

    kit.edit(campaign.folder, recovery=NO_PAUSE)
    campaign.run("-c1", status=1)
    after = records(campaign.folder)
    assert len([path for path in after if after[path] != before.get(path)]) == 1
    assert [message["event"] for message in campaign.told()] == ["brake"]

    campaign.mend(*"abcd")
    campaign.run("-c1")
    assert campaign.finished() == set("abcd")


@pytest.mark.slow
def test_a_fault_that_ends_a_job_is_not_met_again_on_the_next_file(make):
    campaign = make(dict.fromkeys("ab", 2))
    for name in "ab":
        campaign.fault(name, FULL_DISK)
    kit.run_here(campaign.folder, agree=False)
    assert [cause["files"] for cause in campaign.status()["causes"]] == [["a"]]
    assert not planned(campaign.folder)
    kit.edit(campaign.folder, recovery=NO_PAUSE)
    [group] = backlog.find(kit.load(campaign.folder)).one_first["infer"]
    assert [file.name for file in group] == ["b", "a"]


@pytest.mark.slow
def test_a_single_file_command_starts_no_tool_for_a_held_file(make):
    campaign = make({"a": 4})
    config = campaign.folder / "c.yaml"
    config.write_text(config.read_text().replace("crash_on: null", "crash_on: 2"))
    words = ["infer", "-c", "c.yaml", "-s", "in/a.h5", "-o", "results/a.h5", "--spine", QUICK_SPINE]

    def infer(*flags):
        code, _, said = command(campaign.folder, *words, *flags)
        return code, said

    code, said = infer("--max-lost-events=0")
    assert code == 3 and "`--retry-failed`" in said
    before = records(campaign.folder)
    code, said = infer("--max-lost-events=0")
    assert code == 3 and "was not run" in said and "`--retry-failed`" in said
    assert records(campaign.folder) == before
    assert "--retry-failed" in campaign.command(
        "status", "--state=results/tmp/spineboard", status=3
    )
    assert infer("--max-lost-events=1")[0] == 0
