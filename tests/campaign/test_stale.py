"""What makes a finished file stale, and what `on_change` then does."""

import shutil

import pytest

from kit import campaign as kit
from kit.toy import ToyCampaign, ToyConverter, ToyNetwork
from spineboard.campaign import backlog
from spineboard.core.errors import FileError, SetupError
from spineboard_demo import larcv_file
from spineboard_demo.flow_file import write_flow

LOSSY, BOTH = "night/lossy", {"healthy", "night/lossy"}
LOST = [(LOSSY, "convert", 3), (LOSSY, "infer", 5)]
CHANGES = {
    "gain": "gain.yaml has been edited",
    "spine": "spine.yaml has been edited",
    "include": "the included config include.yaml has been edited",
    "weights": "the weights weights.yaml have changed",
}


def products(toy):
    return {path: path.read_bytes() for path in toy.path.glob("results/**/*.[hr][do][fo]*")}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
def test_changed_settings_stop_a_run_and_redo_remakes_all_that_follows(toy, name):
    toy.set(name, 100)
    account, before = toy.account(), products(toy)
    assert (account.code, account.stale) == (3, dict.fromkeys(BOTH, CHANGES[name]))
    assert f"healthy [{'convert' if name == 'gain' else 'infer'}]: " in toy.command(
        "status", status=3
    )
    kit.add_inputs(toy.path, {"late": "TT"})
    with pytest.raises(SetupError, match=f"{CHANGES[name]}(?s:.*)Nothing was started"):
        toy.run()
    assert products(toy) == before

    account = toy.run(on_change="redo")
    assert (account.code, account.vetoed) == (0, LOST)
    assert [toy.factors(file) for file in (*BOTH, "late")] == [{100}] * 3
    assert (products(toy)[toy.larcv("healthy")] == before[toy.larcv("healthy")]) == (name != "gain")
    after = products(toy)
    toy.run(on_change="redo")
    assert products(toy) == after


def test_a_redo_that_stops_between_the_stages_leaves_the_files_stale(toy):
    toy.set("gain", 100)
    account = toy.run(on_change="redo", stages=["convert"])
    assert account.stale.keys() == BOTH and account.vetoed == LOST
    assert toy.run(on_change="redo").code == 0
    assert toy.factors("healthy") == {100}


@pytest.mark.parametrize(("tool", "done"), [(ToyConverter, [1, 1]), (ToyNetwork, [2, 1])])
def test_a_file_whose_redo_failed_is_not_done_at_that_stage(toy, monkeypatch, tool, done):
    def fail_for_healthy(stage, task, *rest, run=tool.run):
        if task.name == "healthy":
            raise FileError("it broke.")
        return run(stage, task, *rest)

    monkeypatch.setattr(tool, "run", fail_for_healthy)
    toy.set("gain", 100)
    account = toy.run(on_change="redo")
    assert account.status["files"]["failed"] == 1
    assert [stage["done"] for stage in account.status["stages"].values()] == done
    if tool is ToyConverter:
        assert account.stale == {"healthy": "convert failed to make its input again"}


def test_a_changed_input_refuses_only_a_request_that_needs_its_file(toy):
    write_flow(toy.source("healthy"), "TT", seed=9)
    other = f"results/{LOSSY}.MLRECO_SPINE.hdf5"
    rule = f"rule mine:\n    input: {other!r}\n    default_target: True\n"
    (toy.path / "Snakefile").write_text(f"import spineboard\ninclude: spineboard.SNAKEFILE\n{rule}")
    for request in [other], ["all", "--config", f"only={LOSSY}"], []:
        kit.snakemake(toy.path, "-n", *request)
    for request in "all", "results/healthy.MLRECO_SPINE.hdf5":
        assert "Nothing was started" in kit.snakemake(toy.path, "-n", request, status=2)


def test_a_cleaned_intermediate_still_makes_its_output_stale(toy):
    toy.command("clean", "--intermediates")
    toy.set("gain", 100)
    assert toy.account().stale.keys() == BOTH
    assert "2 files stale" in toy.command("clean")
    assert toy.run(on_change="redo").code == 0
    assert toy.factors("healthy") == {100}


@pytest.mark.slow
def test_keep_is_chosen_once_for_one_change(toy):
    toy.set("weights", 100)
    kit.add_inputs(toy.path, {"late": "TT"})
    account = toy.run(on_change="keep")
    assert (account.code, account.status["of_which"]["kept"]) == (0, 2)
    assert "2 kept from other settings" in toy.command("status")
    kit.add_inputs(toy.path, {"later": "TT"})
    assert toy.run().code == 0
    assert (toy.factors("healthy"), toy.factors("later")) == ({1}, {100})

    toy.set("weights", 7)
    assert len(toy.account().stale) == 4
    toy.set("weights", 100)
    assert toy.run(on_change="redo").status["of_which"]["kept"] == 0
    assert toy.factors("healthy") == {100}


def test_a_new_version_is_seen_before_any_job_and_redo_remakes_its_files(toy):
    toy.set("version", 2)
    assert toy.run().code == 0
    kit.add_inputs(toy.path, {"late": "TT"})
    with pytest.raises(SetupError, match="spine 1 became 2"):
        toy.run()
    assert not toy.larcv("late").exists()
    [origin] = toy.run(on_change="redo").status["provenance"]["infer"]
    assert (origin["provenance"]["versions"], origin["files"]) == ({"spine": "2"}, 3)


def test_a_comment_a_touch_and_an_identical_copy_change_nothing(toy):
    before = products(toy)
    for name in "gain", "spine", "include":
        (toy.path / f"{name}.yaml").write_text("# checked\r\n\r\n{value:   1}  # as before\r\n")
    for path in toy.source("healthy"), toy.larcv("healthy"), toy.path / "weights.yaml":
        shutil.copyfile(path, toy.path / "copy")
        (toy.path / "copy").replace(path)
    toy.output(LOSSY).touch()
    kit.add_inputs(toy.path, {"late": "TT"})
    assert toy.run().code == toy.run(on_change="redo").code == 0
    assert before.items() <= products(toy).items()
    assert backlog.find(kit.load(toy.path)).to_describe == []


@pytest.mark.parametrize("pattern", ["TTDT" * 3, "TTDT"], ids=["grown", "other hits"])
def test_a_changed_input_holds_only_its_own_file(toy, pattern):
    write_flow(toy.source("healthy"), pattern, seed=9)
    assert toy.account().stale == {"healthy": f"its input {toy.source('healthy')} has changed"}
    with pytest.raises(SetupError, match="healthy"):
        toy.run()
    kit.add_inputs(toy.path, {"late": "TT"})
    assert toy.run().unfinished == toy.run(on_change="keep").unfinished == {"healthy"}
    assert toy.run(on_change="redo").code == 0
    assert (len(toy.held("healthy")), toy.factors("healthy")) == (pattern.count("T"), {1})


def test_the_quarantine_list_says_which_of_its_files_are_stale(toy):
    write_flow(toy.source("healthy"), "TT", seed=9)
    assert "stale" not in toy.command("quarantine", "list").replace(str(toy.path), "")
    write_flow(toy.source(LOSSY), "TT", seed=9)
    assert f"1 stale file ({LOSSY})" in toy.command("quarantine", "list", "--format", "json")


def test_a_replaced_intermediate_makes_the_output_stale_and_is_not_overwritten(toy):
    image, entries = larcv_file.read(toy.larcv("healthy"))
    for entry in entries:
        entry.voxels[:, 3] *= 100
    larcv_file.write(toy.larcv("healthy"), image, entries)
    replaced = toy.larcv("healthy").read_bytes()
    assert list(toy.account().stale) == ["healthy"]
    # Its triggers match, but its sidecar shows that the converter did not write it.
    assert toy.run(on_change="redo").unfinished == {"healthy"}
    assert "`spineboard accept NAME`" in toy.said and toy.factors("healthy") == {1}
    toy.command("accept", "healthy")
    assert toy.run(on_change="redo").code == 0
    assert (toy.factors("healthy"), toy.larcv("healthy").read_bytes()) == ({100}, replaced)


@pytest.mark.parametrize("which", ["larcv", "output"])
def test_a_damaged_product_is_stale_and_never_foreign(toy, which):
    path = getattr(toy, which)("healthy")
    path.write_bytes(path.read_bytes()[:1000])
    assert "has changed" in toy.account().stale["healthy"]
    assert toy.run(on_change="redo").code == 0


def test_a_recovered_row_leaves_the_file_waiting_until_the_output_has_it(toy):
    toy.fix("X")
    (toy.path / "broken").touch()
    toy.command("quarantine", "retry", "--all", "--stage", "convert", status=2)
    account = toy.account()
    assert (account.code, account.unfinished, account.vetoed) == (75, {LOSSY}, LOST)
    toy.command("clean", "--intermediates")
    (toy.path / "broken").unlink()
    assert toy.run().vetoed == LOST
    assert toy.run(retry_failed=True).vetoed == LOST[1:]
    assert list(toy.held(LOSSY)) == [0, 2, 3, 4, 6]


def test_a_retry_whose_parts_are_gone_does_not_keep_events_of_the_old_conversion(toy):
    shutil.rmtree(toy.state / "convert" / LOSSY / "parts")
    toy.fix("X")
    toy.set("gain", 100)
    toy.command("quarantine", "retry", "--all", "--stage", "convert")
    assert toy.account().stale.keys() == {"healthy"}
    assert (list(toy.held(LOSSY)), toy.factors(LOSSY)) == ([0, 2, 3, 4, 6], {100})


def test_work_on_an_input_that_was_copied_over_itself_is_done_again(toy, monkeypatch):
    kit.add_inputs(toy.path, {"late": "T" * 10})
    toy.run(stages=["convert"])
    good, calls = toy.larcv("late").read_bytes(), []

    def copy_slowly(task):
        calls.append(task)
        if len(calls) == 2:
            image, entries = larcv_file.read(task.source)
            for entry in entries:
                entry.voxels[:] = 0
            larcv_file.write(task.source, image, entries)
        elif len(calls) == 3:
            task.source.write_bytes(good)

    monkeypatch.setattr(ToyNetwork, "meddle", staticmethod(copy_slowly))
    assert toy.run().code == 0
    assert "the input changed while it was being read" in toy.said
    assert toy.factors("late") == {1}


def test_a_redo_for_a_new_version_is_not_forgotten_when_it_is_interrupted(toy):
    toy.set("version", 2)
    kit.run_here(toy.path, on_change="redo", stages=["convert"])
    assert len(toy.account().stale) == 2
    with pytest.raises(SetupError, match="spine 1 became 2"):
        toy.run()
    toy.run(on_change="keep")
    assert toy.run().status["of_which"]["kept"] == 2


@pytest.mark.parametrize("on_change", ["keep", "mix"])
def test_no_choice_but_redo_lets_a_run_pass_with_a_changed_input(toy, on_change):
    kit.add_inputs(toy.path, {"healthy": "TTTTT"})
    assert [file.name for file in backlog.find(kit.load(toy.path), on_change).held] == ["healthy"]
    with pytest.raises(SetupError, match="redo") as refusal:
        toy.run()
    assert on_change not in str(refusal.value).rpartition("Nothing was started")[2]


def test_files_that_failed_alike_stay_one_group_when_the_campaign_moves(toy, tmp_path):
    for name in "x", "y":
        toy.source(name).write_text("no flow file")
    [before] = toy.run().status["causes"]
    [after] = ToyCampaign(toy.path.rename(tmp_path / "moved")).account().status["causes"]
    assert (after["id"], after["files"]) == (before["id"], ["x", "y"])
