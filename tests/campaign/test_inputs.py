"""Each real file is one input, and what cannot be one is refused or reported."""

import pytest

from kit import toy as toys
from spineboard import config
from spineboard.campaign import inputs
from spineboard.core.errors import SetupError

WAYS = ["in", "in/**/*.h5", "in/*/*.h5", "in/**"]


@pytest.fixture
def names(tmp_path):
    (tmp_path / "in/night").mkdir(parents=True)
    (tmp_path / "in/night/a.h5").touch()

    def names(given):
        settings = config.parse(
            {"inputs": given, "spine": {"config": "c"}}, tmp_path / "config.yaml"
        )
        return [file.name for file in inputs.find(settings, tmp_path / "state", False)]

    return names


@pytest.mark.parametrize("given", WAYS)
def test_links_neither_double_a_file_nor_shift_its_name(names, tmp_path, given):
    (tmp_path / "elsewhere.h5").touch()
    (tmp_path / "in/night/b.h5").symlink_to("../../elsewhere.h5")
    assert names(given) == ["night/a", "night/b"]
    (tmp_path / "in/latest").symlink_to("night")
    (tmp_path / "in/night/0.h5").symlink_to("a.h5")
    (tmp_path / "in/night/z.h5").hardlink_to(tmp_path / "in/night/a.h5")
    for circle, target in {"up": "..", "again": "..", "latest": "../latest"}.items():
        (tmp_path / "in/night" / circle).symlink_to(target)
    assert names(given) == ["night/a", "night/b"]


@pytest.mark.parametrize("given", WAYS)
@pytest.mark.parametrize("name", ["night/z", "latest/a"])
def test_a_file_keeps_the_name_that_it_ran_under(names, tmp_path, given, name):
    (tmp_path / "in/latest").symlink_to("night")
    (tmp_path / "in/night/z.h5").hardlink_to(tmp_path / "in/night/a.h5")
    (tmp_path / "state/infer" / name).mkdir(parents=True)
    assert names(given) == [name]


def test_a_list_a_glob_and_a_folder_give_a_file_once(names, tmp_path):
    (tmp_path / "other").symlink_to("in")
    (tmp_path / "list").write_text("other/night/a.h5\n")
    assert names(["list", "other/night/*.h5", "in"]) == ["night/a"]


@pytest.mark.parametrize("given", WAYS)
def test_a_dangling_link_is_a_missing_input(names, tmp_path, given):
    (tmp_path / "in/run6.1").symlink_to("unmounted")
    (tmp_path / "in/night/b.h5").symlink_to("unmounted")
    assert names(given) == ["night/a", "night/b", "run6.1"]


def test_a_glob_that_starts_at_a_dangling_link_is_refused(names, tmp_path):
    (tmp_path / "away").symlink_to("unmounted")
    with pytest.raises(SetupError, match="away is a link to nothing"):
        names(["in", "away/flow/*.h5"])


@pytest.mark.parametrize("given", ["in", "in/**/*.h5", "list", ["in/night/a.h5", "in/night/[bc]*"]])
def test_the_limit_holds_however_the_inputs_are_named(names, tmp_path, monkeypatch, given):
    for name in "bc":
        (tmp_path / f"in/night/{name}.h5").touch()
    (tmp_path / "list").write_text("# three\n\na.h5\nb.h5\nc.h5\n")
    monkeypatch.setattr(inputs, "MOST_INPUTS", 3)
    assert len(names(given)) == 3
    monkeypatch.setattr(inputs, "MOST_INPUTS", 2)
    with pytest.raises(SetupError, match="over the limit of 2 inputs"):
        names(given)


@pytest.mark.parametrize(
    ("text", "limit"), [("\n" * 11, "10 lines"), ("x" * 9000, "8,192 characters")], ids=["n", "x"]
)
def test_a_list_is_refused_for_its_lines(names, tmp_path, monkeypatch, text, limit):
    monkeypatch.setattr(inputs, "LIST_LINES", 10)
    (tmp_path / "list").write_text(text)
    with pytest.raises(SetupError, match=f"over the limit of {limit}"):
        names("list")


def test_a_url_is_refused_wherever_a_path_is_typed(names, tmp_path):
    url, said = "root://door.invalid//store/a.h5?authz=s3cret", r"root://\.\.\. is a URL"
    (tmp_path / "list").write_text(f"a.h5\n{url}\n")
    with pytest.raises(SetupError, match=f"list, line 2: {said}"):
        names("list")
    with pytest.raises(SetupError, match=said):
        names(url)
    with pytest.raises(SetupError, match=f"output_dir: {said}"):
        config.parse({"inputs": "a", "spine": {"config": "c"}, "output_dir": url}, tmp_path / "c")
    code, _, error = toys.command(tmp_path, "convert", "-c", "c", "-s", url, "-o", "a.root")
    assert code == 2 and "is a URL" in error and "s3cret" not in error


def test_a_variable_does_not_become_the_name_of_the_output_folder(tmp_path):
    values = {"inputs": "a", "spine": {"config": "c"}, "output_dir": "$SCRATCH/out"}
    with pytest.raises(SetupError, match=r"output_dir starts with \$SCRATCH"):
        config.parse(values, tmp_path / "config.yaml")
    (tmp_path / "$SCRATCH").mkdir()
    assert config.parse(values, tmp_path / "config.yaml").output_dir.name == "out"


def test_a_key_whose_items_are_all_commented_out_is_empty(tmp_path):
    text = "inputs: a\nexclude:\n# - b\nspine:\n  config: c\n  env:\n  no_effect:\n"
    (tmp_path / "config.yaml").write_text(text)
    settings = config.load(tmp_path / "config.yaml")
    assert (settings.exclude, settings.spine.env, settings.spine.no_effect) == ([], {}, [])
