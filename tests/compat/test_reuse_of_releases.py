"""A new campaign reuses what releases 1.0.0 and 1.1.0 made, with real SPINE."""

import json
import shutil

import pytest

from compat import released
from kit import campaign as kit
from kit.agreement import agreed, command
from kit.reuse import init_from, untouched
from spineboard.core.errors import SetupError
from spineboard.formats import events

LOSSY = "night/lossy"


def pair(tmp_path, release):
    old = released.unpack(tmp_path, release=release)
    new, _ = init_from(old)
    kit.edit(new, inputs=f"{old}/flow/**/[lh][oe][sa]*.hdf5", stages=None, notify=None)
    kit.edit(new, reuse={"stages": ["convert"]})
    return old, new


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.0.0", pytest.param("1.1.0", marks=pytest.mark.extended)])
def test_its_files_are_reused_and_a_lost_row_is_retried(tmp_path, release):
    old, new = pair(tmp_path, release)
    with untouched(old):
        fixed = released.environment(SPINEBOARD_DEMO_FIXED="P")
        assert "convert: 2 reused" in kit.snakemake(new, env=fixed, agree=False)
        [lost] = agreed(new).veto
        assert (lost["file"], lost["stage"], lost["flow_row"]) == (LOSSY, "convert", 3)
        assert not list(new.glob("results/**/*.root"))
        code, *said = command(new, "quarantine", "export", lost["id"], tmp_path / "bug", "--no-run")
        assert code == 0, said
        released.retry(new, "--all")
        assert agreed(new).vetoed == []
    assert events.trigger_ids(released.output(new, LOSSY))[:6] == [0, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("release", ["1.0.0", "1.1.0"])
def test_a_script_that_they_did_not_record_is_compared_with_the_old_campaigns(tmp_path, release):
    old = released.unpack(tmp_path, release=release)
    (old / "setup.sh").write_text("export GAIN=1\n")
    kit.edit(old, flow2supera={"setup": "setup.sh"})
    new, _ = init_from(old)
    assert not json.loads(command(new, "status", "--format", "json")[1])["stale"]
    (new / "setup.sh").write_text("export GAIN=2\n")
    assert "setup.sh has been edited" in command(new, "status")[1]


def test_with_no_config_their_products_are_taken_only_on_the_users_word(tmp_path):
    old, new = pair(tmp_path, "1.1.0")
    shutil.rmtree(old / "results/tmp")
    kit.edit(new, reuse={"campaign": str(old / "results")})
    with pytest.raises(SetupError, match="did not record all that it was made with"):
        kit.run_here(new)
    kit.run_here(new, on_change="keep", stages=["convert"])
    assert agreed(new).status["stages"]["convert"]["reused"] == 2


def test_a_sample_does_not_vouch_for_a_large_input_that_was_touched(tmp_path, monkeypatch):
    _, new = pair(tmp_path, "1.0.0")
    assert not agreed(new).stale
    # The files are now as those of over 16 MB, whose checksum that release took of 64 blocks.
    monkeypatch.setattr("spineboard.state.reused.is_whole", lambda digest, _: len(digest) > 32)
    assert len(agreed(new).stale) == 2
