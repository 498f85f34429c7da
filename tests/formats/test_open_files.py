"""Readers that share their open files give the answers that they would give alone."""

import psutil
import pytest

from spineboard.formats import events
from spineboard.formats.open_files import Unreadable, files_kept_open
from spineboard_demo.flow_file import write_flow


def times_open(path):
    return [file.path for file in psutil.Process().open_files()].count(str(path))


def test_a_file_is_open_once_until_the_block_ends(tmp_path):
    write_flow(path := tmp_path / "a.hdf5", "TTT")
    with files_kept_open():
        assert events.count(path) == len(events.trigger_ids(path)) == 3
        assert times_open(path) == 1
    assert times_open(path) == 0


def test_a_file_that_is_replaced_or_removed_is_seen_to_be(tmp_path):
    write_flow(path := tmp_path / "a.hdf5", "TTT")
    write_flow(other := tmp_path / "b.hdf5", "T")
    with files_kept_open():
        assert events.count(path) == 3
        other.replace(path)
        assert events.count(path) == 1
        path.unlink()
        with pytest.raises(Unreadable, match="is missing"):
            events.count(path)
