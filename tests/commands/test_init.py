"""`spineboard init`, and the folders that `demo` refuses."""

import pytest

from kit import campaign as kit
from spineboard import cli


@pytest.mark.parametrize("flags", [[], ["--preset", "nd_data"], ["--preset", "nd_simulation"]])
def test_init_makes_a_valid_campaign_and_keeps_the_user_s_files(tmp_path, flags):
    (tmp_path / "Snakefile").write_text("# mine")
    assert cli.main(["init", str(tmp_path), *flags]) == 0
    assert kit.load(tmp_path).stages == ("convert", "infer")
    assert (tmp_path / "Snakefile").read_text() == "# mine"
    assert "--dependency=singleton" in (tmp_path / "nersc/scrontab").read_text()


def test_the_demo_folder_names_its_stand_ins(tmp_path, capsys):
    assert cli.main(["init", str(tmp_path), "--demo", "--files", "5"]) == 0
    assert len(kit.load(tmp_path).files()) == 5
    assert "stand-ins" in capsys.readouterr().out
    assert "stand-ins" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize("words", [["init"], ["init", "--demo"], ["demo"]])
def test_another_campaign_is_left_alone(tmp_path, capsys, words):
    text = "inputs: flow\nspine: {config: mine.yaml}\n"
    (tmp_path / "config.yaml").write_text(text)
    assert cli.main([*words, str(tmp_path)]) == 2
    assert "Name another folder" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


@pytest.mark.parametrize("flags", [["--files", "3"], ["--demo", "--files", "0"]])
def test_a_bad_number_of_files_makes_nothing(tmp_path, flags):
    assert cli.main(["init", str(tmp_path / "new"), *flags]) == 2
    assert not (tmp_path / "new").exists()
