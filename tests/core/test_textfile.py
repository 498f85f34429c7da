import pytest

from spineboard.core import textfile
from spineboard.core.errors import SetupError
from spineboard.core.textfile import read_text, read_yaml, refuse_oversized_yaml


def doubling(first, template):
    """Nine lines, each of which names the one before nine times."""
    lines = [f"a0: &a0 {first}"]
    for n in range(1, 10):
        lines.append(f"a{n}: &a{n} " + template % ",".join([f"*a{n - 1}"] * 9))
    return "\n".join(lines)


OVERSIZED = {
    "aliases": (doubling("[x]", "[%s]"), "limit of 1,000,000 values"),
    "merge keys": (doubling("{k: v}", "{<<: [%s]}"), "limit of 1,000,000 values"),
    "long text": (doubling("x" * 100_000, "[%s]"), "line 4: .* 16 MB"),
    "brackets": ("[" * 100_000, "limit of 100 levels"),
    "items": ("- " * 100_000, "limit of 100 levels"),
    "chain": (
        "- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(200)),
        "limit of 100 levels",
    ),
    "loop": ("a: &a {b: *a}", r"\*a is inside what it names"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_yaml_that_stands_for_too_much_is_refused(tmp_path, kind):
    text, message = OVERSIZED[kind]
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(SetupError, match=f"c.yaml, .*{message}"):
        read_yaml(tmp_path / "c.yaml")


def test_ordinary_aliases_and_merge_keys_work(tmp_path):
    (tmp_path / "c.yaml").write_text("a: &a {x: 1, y: [2]}\nb: *a\nc: {<<: *a, x: 3}")
    one = {"x": 1, "y": [2]}
    assert read_yaml(tmp_path / "c.yaml") == {"a": one, "b": one, "c": one | {"x": 3}}


def test_a_tools_own_config_is_refused_only_for_its_size(tmp_path):
    own = "log: %TMPDIR%/logs\nmodel: !include model.yaml\n"
    (tmp_path / "c.yaml").write_text(own + "unclosed: [")
    refuse_oversized_yaml(tmp_path / "c.yaml")
    (tmp_path / "c.yaml").write_text(own + OVERSIZED["aliases"][0])
    with pytest.raises(SetupError, match="over the limit"):
        refuse_oversized_yaml(tmp_path / "c.yaml")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_text_reads_alike_however_it_was_saved(tmp_path, mark, encoding, newline):
    (tmp_path / "list").write_bytes(f"{mark}é.h5{newline}b.h5{newline}".encode(encoding))
    assert read_text(tmp_path / "list") == "é.h5\nb.h5\n"


@pytest.mark.parametrize("raw", ["é.h5".encode("cp1252"), b"root\0\0\1\2", b"\xff\xfea"])
def test_other_bytes_are_not_guessed_at(tmp_path, raw):
    (tmp_path / "list").write_bytes(raw)
    with pytest.raises(SetupError, match="Save it as UTF-8"):
        read_text(tmp_path / "list")


def read(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
    return read_yaml(tmp_path / "c.yaml")


def test_a_repeated_key_is_refused_but_does_not_hide_the_size_of_a_tools_config(tmp_path):
    with pytest.raises(SetupError, match="line 2: the key 'k' appears twice"):
        read(tmp_path, "env: {k: 1,\n  k: 2}")
    (tmp_path / "c.yaml").write_text("b: {k: 1, k: 2}\n" + OVERSIZED["aliases"][0])
    with pytest.raises(SetupError, match="over the limit"):
        refuse_oversized_yaml(tmp_path / "c.yaml")


def test_a_number_padded_with_zeros_is_not_octal(tmp_path):
    assert read(tmp_path, "[0050017, -010, 0, 0x10, 1_000]") == [50017, -10, 0, 16, 1000]


def test_variables_keep_the_digits_that_were_typed(tmp_path):
    text = "a: &a {N: &n 007}\nn: *n\nenv: {<<: *a, V: 1.10, T: 12:30, D: 2025-03-04, B: false}"
    typed = {"N": "007", "V": "1.10", "T": "12:30", "D": "2025-03-04", "B": False}
    assert read(tmp_path, text) == {"a": {"N": 7}, "n": 7, "env": typed}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:\n\tb: 1", "Line 2 has a tab"),
        ("a: 1\nb:\xa02\nc: 3", "Line 2 has a no-break space"),
        ("```yaml\na: 1\n```", "Line 1 has a Markdown fence"),
    ],
)
def test_what_pasting_brings_along_is_named(tmp_path, text, cause):
    with pytest.raises(SetupError, match=cause):
        read(tmp_path, text)


def test_a_mapping_may_merge_several_anchors_and_the_last_wins(tmp_path):
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2}\nc: &c\n  <<: *a\n  <<: *b\n  z: 3\nd: {<<: *c, x: 4}"
    found = read(tmp_path, text)
    assert (found["c"], found["d"]) == ({"x": 1, "y": 2, "z": 3}, {"x": 4, "y": 2, "z": 3})


def test_a_list_is_refused_at_the_limit_and_not_at_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(textfile, "_MOST_VALUES", 10)
    assert read(tmp_path, "- 1\n" * 9) == [1] * 9
    with pytest.raises(SetupError, match=r"line 10: .* limit of 10 values"):
        read(tmp_path, "- 1\n" * 1000)


def test_a_tools_config_of_too_many_bytes_is_refused(tmp_path):
    with (tmp_path / "c.yaml").open("wb") as stream:
        stream.truncate(textfile.MOST_BYTES + 1)
    with pytest.raises(SetupError, match="over the limit of 16 MB"):
        refuse_oversized_yaml(tmp_path / "c.yaml")
