"""Each cause's advice is pasted into a shell, and must move just its own files on."""

import os
import re
import shutil
import signal

import pytest
import yaml

from kit import campaign as kit
from kit.agreement import command
from kit.wrapper import wait_for
from spineboard.campaign import suggest

pytestmark = pytest.mark.slow

FAULTS = {
    "memory": "raise MemoryError('CUDA out of memory. Tried to allocate 2.00 GiB')",
    "node": "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')",
    "storage": "raise OSError(28, 'No space left on device')",
    "time": "tell_supervisor(signal.SIGURG)",
    "asked to stop": "tell_supervisor(signal.SIGUSR1)",
    "killed": "tell_supervisor(signal.SIGKILL)",
}


def commands_in(text):
    return re.findall(r"`((?:snakemake|spineboard)\b[^`]*)`", text)


def with_profile(campaign):
    (campaign.folder / "my site").mkdir()
    (campaign.folder / "my site/profile.yaml").write_text("cores: 2\n")
    return "--profile", "my site"


def run_here_with_profile(campaign):
    """Leave what a run under the profile would, without the cost of starting Snakemake."""
    suggest.remember(kit.load(campaign.folder), list(with_profile(campaign)), [])
    campaign.run_here()


def follow(campaign, cause):
    """Paste each command of the cause's advice, and return the files that it finished."""
    before = campaign.finished()
    *looks, last = commands_in(cause["next"])
    assert last == cause["command"] and "--profile 'my site'" in last
    for look in looks:
        status, said = campaign.paste(look)
        assert status == 0, said
    status, said = campaign.paste(last)
    assert status == 0, said
    return campaign.finished() - before


def test_the_advice_for_each_cause_finishes_just_its_files(make):
    names = [name.replace(" ", "-") for name in (*FAULTS, "input", "missing input")]
    campaign = make(dict.fromkeys(names, 3), recovery={"max_attempts_without_progress": 1})
    folder = campaign.folder
    (folder / "list.txt").write_text("".join(f"in/{name}.h5\n" for name in names))
    kit.edit(folder, inputs=["list.txt"], input_root="in")
    shutil.copytree(folder / "in", folder / "good")
    (folder / "in/input.h5").write_bytes((folder / "in/input.h5").read_bytes()[:3000])
    (folder / "in/missing-input.h5").unlink()
    for name, code in FAULTS.items():
        campaign.fault(name.replace(" ", "-"), code)
    campaign.run(*with_profile(campaign), status=1)

    found = campaign.status()
    causes = {cause["cause"].replace(" ", "-"): cause for cause in found["causes"]}
    assert {name: cause["files"] for name, cause in causes.items()} == {n: [n] for n in names}
    assert found["state"] == "stopped" and "--profile 'my site'" in found["next"]
    campaign.mend(*names)
    for name in ("input", "missing-input"):
        shutil.copy(folder / f"good/{name}.h5", folder / "in")
    for name, cause in causes.items():
        assert "same command" not in cause["headline"] + cause["next"]
        assert follow(campaign, cause) == {name}
    assert campaign.status()["state"] == "finished"


def test_the_loss_limit_gives_its_count_and_its_limit(make):
    campaign = make({"lossy": 6, "sound": 2}, recovery={"max_lost_events": 0})
    config = campaign.folder / "c.yaml"
    config.write_text(config.read_text().replace("crash_on: null", "crash_on: 4"))
    run_here_with_profile(campaign)
    [cause] = campaign.status()["causes"]
    assert "at least 1 of its 6 events always crash, and it may lose 0" in cause["headline"]
    offered = yaml.safe_load(re.findall(r"`({.*})`", cause["next"])[0])
    kit.edit(campaign.folder, recovery={"raised_limits": [offered]})
    assert follow(campaign, cause) == {"lossy"}


def test_a_file_with_no_good_event_finishes_once_the_tool_is_fixed(make):
    campaign = make({"lonely": 1, "other": 4})
    config = campaign.folder / "c.yaml"
    config.write_text(config.read_text().replace("crash_on: null", "crash_on: 0"))
    profile = with_profile(campaign)
    campaign.run(*profile, "--config", "only=lonely", status=1)
    [cause] = campaign.status()["causes"]
    assert cause["cause"] == "no good event"
    config.write_text(config.read_text().replace("crash_on: 0", "crash_on: null"))
    assert follow(campaign, cause) == {"lonely"}


def test_a_crash_of_an_added_stage_is_diagnosed_and_run_again(make):
    command = "[ -e ./mended ] || kill -SEGV $$; cp {reco} {output}"
    stage = {"inputs": {"reco": "infer"}, "command": command, "output": "{name}.copy"}
    campaign = make({"a": 1}, stages={"copy": stage})
    run_here_with_profile(campaign)
    found = campaign.status()
    [cause] = found["causes"]
    assert (cause["cause"], cause["stage"]) == ("crash", "copy")
    assert [(s["done"], s["events"]) for s in found["stages"].values()] == [(1, 1), (0, 0)]
    assert "==> copy, attempt 2" in campaign.command("log", "a.copy")
    (campaign.folder / "mended").touch()
    follow(campaign, cause)
    assert campaign.status()["state"] == "finished"


def test_a_refusal_shows_in_status_with_the_command_that_ends_it(make):
    campaign = make({"a": 2})
    profile = with_profile(campaign)
    campaign.run_here()
    kit.edit(campaign.folder, spine={"args": ["-n", "1"]})
    refusal = campaign.run(*profile, status=2)
    assert "snakemake --profile 'my site' --config on_change=keep" in refusal
    found = campaign.status()
    assert found["headline"].startswith("Stopped: it refused to start, with 1 file stale: spine.")
    assert found["controller"] == "none" and "stale" in found["stopped_because"]
    assert commands_in(found["headline"]) == [found["next"]]
    assert campaign.paste(found["next"])[0] == 0
    assert campaign.status()["events"]["written"] == 1
    # A choice for one run is not suggested again.
    (campaign.folder / "results/a.MLRECO_SPINE.hdf5").unlink()
    assert campaign.status()["next"] == "snakemake --profile 'my site'"


@pytest.mark.extended
def test_bad_weights_are_found_by_the_check_that_is_advised(tmp_path):
    folder = kit.make(tmp_path, {"a": "TT"})
    (folder / "weights.ckpt").write_text("not weights")
    text = (folder / "spine.yaml").read_text()
    (folder / "spine.yaml").write_text(
        text.replace("model:\n", "model:\n  weight_path: weights.ckpt\n")
    )
    kit.snakemake(folder, status=1, agree=False)
    found = command(folder, "status")[1]
    assert "failed at infer: set-up" in found
    check = commands_in(found.partition("next:")[2])[0]
    assert command(folder, "check")[0] == 0
    status, out, err = command(folder, *check.split()[1:])
    assert status == 2 and "weights" in out + err


def test_one_run_without_the_profile_does_not_take_it_out_of_the_advice(make):
    campaign = make({"a": 1, "b": 1})
    suggest.remember(kit.load(campaign.folder), list(with_profile(campaign)), ["only=a"])
    campaign.run("--config", "only=b")
    assert campaign.status()["next"] == "snakemake --profile 'my site'"


def test_a_choice_that_an_interrupted_run_did_not_carry_out_is_advised_again(make):
    campaign = make({"a": 3})
    campaign.fault("a", "tell_supervisor(signal.SIGUSR1)")
    campaign.run(status=1)
    campaign.mend("a")
    config = campaign.folder / "c.yaml"
    config.write_text(config.read_text().replace("crash_on: null", "crash_on: 9"))
    tool = campaign.folder / "tool.py"
    sound = tool.read_text()
    tool.write_text(f"import time; open('started', 'w'); time.sleep(600)\n{sound}")
    controller = campaign.start("--config", "on_change=keep", held=[])
    wait_for((campaign.folder / "started").exists, "the tool")
    os.killpg(controller.pid, signal.SIGINT)
    controller.communicate()
    tool.write_text(sound)
    assert campaign.paste(campaign.status()["next"])[0] == 0
