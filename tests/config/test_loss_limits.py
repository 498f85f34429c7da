"""The loss limits: their defaults, what a user's own mean, and raising them for chosen files."""

import pytest

from kit import campaign as kit
from spineboard.core.errors import SetupError


def as_a_job_gets_it(folder):
    return kit.begin(folder).campaign


@pytest.mark.parametrize(
    ("block", "limits"),
    [
        (None, (5, 0.2)),
        ({"startup_seconds": 5}, (5, 0.2)),
        ({"max_lost_events": 0}, (0, 0.02)),
        ({"max_lost_fraction": 0}, (3, 0)),
        ({"max_lost_events": 5}, (5, 0.02)),
        ({"max_lost_events": 1, "max_lost_fraction": 0.5}, (1, 0.5)),
    ],
)
def test_a_limit_that_is_set_does_not_get_the_wide_default_beside_it(tmp_path, block, limits):
    recovery = as_a_job_gets_it(kit.make(tmp_path, {}, recovery=block)).options().recovery
    assert (recovery.max_lost_events, recovery.max_lost_fraction) == limits


def test_limits_are_raised_for_the_named_files_alone(tmp_path):
    raised = [
        {"files": ["night", "typo"], "max_lost_events": 9},
        {"files": "*/b", "max_lost_fraction": 0.5},
    ]
    inputs = dict.fromkeys(["a", "night/b", "night/c"], "T")
    campaign = as_a_job_gets_it(kit.make(tmp_path, inputs, recovery={"raised_limits": raised}))
    limits = {file.name: campaign.task(file, "infer").raised_limit for file in campaign.files()}
    assert limits == {"a": (0, 0), "night/b": (9, 0.5), "night/c": (9, 0)}
    assert campaign.unmatched_patterns() == ["`raised_limits` has 'typo', which matches no input"]


def test_a_raised_limit_needs_a_number(tmp_path):
    kit.edit(kit.make(tmp_path, {}), recovery={"raised_limits": [{"files": "a"}]})
    with pytest.raises(SetupError, match=r"raised_limits\.0: give `max_lost_events` or"):
        kit.load(tmp_path)
