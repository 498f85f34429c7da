"""The variables that a result depends on: a change shows, and a renewed secret does not."""

import pytest

from kit import campaign as kit
from kit.commands import result, write


def test_a_variable_counts_unless_it_has_no_effect_and_no_value_is_stored(chain):
    def configure(gain, idle, **keys):
        env = {"GAIN": gain, "BEARER_TOKEN": idle, "MKL_NUM_THREADS": "1", "SITE": idle}
        prelude = [f"export DB_PASSWORD='{idle} x'", "export OFFSET=5"]
        write(chain.path / "setup.sh", f"export OMP_NUM_THREADS={len(idle)}\nAPI_KEY={idle}\n")
        container = {"runtime": "none", "prelude": prelude}
        chain.change("s", env=env, container=container, setup="setup.sh", **keys)

    configure("gain-one", "first-value", command="echo ${#GAIN} >{output}", no_effect=["SI*"])
    chain.run()
    for path in (path for path in (chain.path / "results").rglob("*") if path.is_file()):
        assert not any(
            value in path.read_bytes() for value in (b"gain-one", b"first-value", b"OFFSET")
        )
    configure("gain-one", "renewed")
    assert chain.account().code == 0
    configure("gain-three", "renewed")
    assert chain.account().stale == {"a": "stages.s.env.GAIN has changed"}
    assert (chain.run(on_change="redo").code, result(chain)) == (0, "10")


@pytest.mark.parametrize("stage", ["flow2supera", "spine"])
def test_a_built_in_stage_minds_its_variables_too(toy, stage):
    kit.edit(toy.path, **{stage: {"env": {"GAIN": "2"}}})
    assert set(toy.account().stale.values()) == {f"{stage}.env.GAIN has changed"}
    kit.add_inputs(toy.path, {"late": "T"})
    status = toy.run(on_change="keep").status
    assert (status["of_which"]["kept"], status["mixed_provenance"]) == (2, True)


def test_a_password_in_a_sourced_file_may_be_renewed(chain):
    write(chain.path / "setup.sh", "set -a; source .env\n")
    write(chain.path / ".env", "GAIN=1\nDB_PASSWORD=first-value\n")
    chain.change("s", command="echo $GAIN >{output}", setup="setup.sh")
    kit.run_here(chain.path, agree=False)
    write(chain.path / ".env", "GAIN=1\nDB_PASSWORD=renewed\n")
    assert chain.account().code == 0
    write(chain.path / ".env", "GAIN=2\nDB_PASSWORD=renewed\n")
    assert list(chain.account().stale) == ["a"]
