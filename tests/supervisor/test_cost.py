"""What bad events cost with real SPINE: launches of the model, and batches that reach it."""

import pytest
import yaml

from kit import campaign as kit
from kit.faults import Faults, Rule
from kit.spine import make_input, write_config
from kit.state import summaries
from kit.wrapper import Job

pytestmark = pytest.mark.slow

BAD = [37, 141, 250, 333, 470]
EXTENDED = pytest.mark.extended


@pytest.mark.parametrize(
    ("action", "launches"), [pytest.param("segfault", 17, marks=EXTENDED), ("raise", 3)]
)
def test_five_bad_events_of_500(tmp_path, action, launches):
    job = Job(tmp_path, "T" * 500, [Rule(action, any_of=BAD)])
    job.run()
    assert (job.lost, job.summary["written"]) == (BAD, 495)
    assert job.faults.launches <= launches
    assert len(job.faults.batches) <= 190


def pack(folder, lengths, **config):
    """Make one pack of files `0`, `1` and so on. The events of file N count from 10,000 N."""
    (folder / "in").mkdir()
    for number, length in enumerate(lengths):
        make_input(folder / f"in/{number}.h5", "T" * length, 10_000 * number)
    write_config(folder / "spine.yaml", **config)
    tool = {"config": "spine.yaml", "files_per_job": len(lengths), "parallel": 1}
    (folder / "config.yaml").write_text(yaml.safe_dump({"inputs": ["in/*.h5"], "spine": tool}))


def losses(folder):
    made = summaries(folder / "results/tmp/spineboard")
    return {summary["name"]: summary["quarantined"] for _, summary in made}


def repeated(batches):
    """Count the batches that hold no event but ones that had passed before."""
    passed, count = set(), 0
    for batch in batches:
        count += passed.issuperset(batch.events)
        passed.update(batch.events if batch.finished else ())
    return count


@EXTENDED
@pytest.mark.parametrize(("action", "launches"), [("segfault", 2), ("raise", 0)])
def test_the_pack_is_the_control_and_a_known_bug_is_not_researched_again(
    tmp_path, action, launches
):
    pack(tmp_path, [8, 1600, 40], batch_size=2)
    faults = Faults(tmp_path / "faults", rules=[Rule(action, any_of=[5, 20_011, 20_030])])
    said = kit.run_here(tmp_path, faults.env)
    assert any(line.startswith("0 [infer]: its last verdicts wait") for line in said)

    lost = losses(tmp_path)
    assert [[event["entry"] for event in lost[name]] for name in "012"] == [[5], [], [11, 30]]
    for event in lost["0"] + lost["2"]:
        [opinion] = event["opinions"]
        assert opinion["chance"] <= 1e-6
        assert opinion.get("known_bug", False) == (event in lost["2"])
    batches = faults.batches
    last_file = next(at for at, batch in enumerate(batches) if batch.events[0] == 20_000)
    assert repeated(batches[:last_file]) < 16
    assert len({batch.pid for batch in batches[last_file:]}) == 1 + 2 * launches
    # Two for each event, and one to prove the file's escort.
    assert repeated(batches) - repeated(batches[:last_file]) <= 5


@EXTENDED
def test_one_bad_event_in_twenty_publishes_every_file(tmp_path):
    pattern = "".join("P" if entry % 20 == 7 else "T" for entry in range(80))
    folder = kit.make(tmp_path, dict.fromkeys("abcdefg", pattern), spine={"files_per_job": 7})
    kit.snakemake(folder, "--cores", 1)
    made = [each for _, each in summaries(folder / "results/tmp/spineboard/infer")]
    assert [(each["status"], each["written"]) for each in made] == [("complete", 76)] * 7
