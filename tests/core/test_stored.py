import json
from dataclasses import dataclass

import pytest

from spineboard.core.errors import SetupError
from spineboard.core.stored import Cache


@dataclass
class Note:
    name: str
    counts: tuple[int, int]


NOTE = Note("not UTF-8: \udcff", (1, 2))


def test_a_cache_holds_only_under_its_settings(tmp_path):
    path = tmp_path / "new" / "note.json"
    assert Cache(path, Note, request="a").load() is None
    Cache(path, Note, request="a").save(NOTE)
    saved = {"request": "a", "name": NOTE.name, "counts": [1, 2], "format": 1}
    assert json.loads(path.read_text()) == saved
    assert Cache(path, Note, request="a").load() == NOTE
    assert Cache(path, Note, request="b").load() is None


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 1, "request": "a"}'])
def test_a_damaged_cache_is_as_good_as_none(tmp_path, text):
    (tmp_path / "note.json").write_text(text)
    assert Cache(tmp_path / "note.json", Note, request="a").load() is None


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file" / "note.json", Note)
    cache.save(NOTE)
    assert cache.load() is None


def test_a_cache_of_a_newer_release_is_refused(tmp_path):
    (tmp_path / "note.json").write_text('{"format": 2}')
    with pytest.raises(SetupError, match="newer spineboard"):
        Cache(tmp_path / "note.json", Note).load()
