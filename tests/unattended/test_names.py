"""`exclude`, and finding one file by any of its names."""

import json

import pytest

from kit import campaign as kit

FILES = {"run7/bad_1": "TT", "run7/good": "TT", "run8/good": "TTPT", "odd[1]": "T"}


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("run7/bad_*", {"run7/bad_1"}),
        (" flow/run7/good.FLOW.hdf5 ", {"run7/good"}),
        ("good.FLOW.hdf5", {"run7/good", "run8/good"}),
        ("results/run8/good.MLRECO_SPINE.hdf5", {"run8/good"}),
        ("run7/", {"run7/bad_1", "run7/good"}),
        ("flow/run7", {"run7/bad_1", "run7/good"}),
        ("odd[1]", {"odd[1]"}),
        ("run", set()),
    ],
)
def test_excluded_files_are_counted_apart_and_never_run(toy, pattern, left_out):
    campaign = toy(dict.fromkeys(FILES, "T"))
    kit.edit(campaign.path, exclude=[pattern])
    account = campaign.run()
    assert {name for name in FILES if not campaign.larcv(name).exists()} == left_out
    found = account.status
    assert (account.code, found["excluded"], found["total"]) == (
        0,
        len(left_out),
        4 - len(left_out),
    )
    assert bool(found["warnings"]) == (not left_out)


def test_excluding_a_failed_file_lets_the_campaign_finish_and_hides_no_loss(toy):
    campaign = toy(FILES)
    campaign.source("run7/bad_1").write_text("damaged")
    assert campaign.run().code == 3
    kit.edit(campaign.path, exclude=["run7/bad_1", "run8/good"])
    account = campaign.account()
    assert (account.code, account.status["excluded"]) == (0, 1)
    assert [row["file"] for row in account.veto] == ["run8/good"]


def test_one_file_s_story_is_found_by_any_of_its_names(toy):
    campaign = toy(FILES)
    campaign.run()
    ways = ["run8/good", "flow/run8/good.FLOW.hdf5", campaign.output("run8/good")]
    [story] = {campaign.command("status", way, "--format", "json") for way in ways}
    convert, infer = json.loads(story)["stages"]
    assert (convert["written"], infer["written"], infer["quarantined"][0]["entry"]) == (4, 3, 2)
    assert {attempt["outcome"] for attempt in infer["attempts"]} == {"ended", "failed"}
    assert "odd[1]: complete" in campaign.command("status", "odd[1].LARCV.root")
    assert "could be run7/good, run8/good" in campaign.command("status", "good", status=2)
    assert "Did you mean 'run7/bad_1'?" in campaign.command("log", "run7/bad_2", status=2)
    assert "Choose convert or infer" in campaign.command("log", "bad_1", "--stage", "x", status=2)
    only_infer = campaign.command("log", "run8/good", "--stage", "infer")
    assert "Segmentation fault" in only_infer and "convert" not in only_infer
    campaign.command("clean")
    assert "this log is gone" in campaign.command("log", "bad_1")


def test_a_name_that_looks_like_a_number_is_excluded_as_typed(toy):
    campaign = toy({"0001234": "T", "2024_07": "T", "1.10": "T", "1234": "T"})
    with (campaign.path / "config.yaml").open("a") as config:
        config.write("exclude: [0001234, 2024_07, 1.10]\n")
    assert [file.name for file in kit.load(campaign.path).files()] == ["1234"]
