"""The config that `init` writes teaches every key, and the manual says the same."""

import re

import pytest
import yaml

from spineboard import config
from spineboard.campaign.layout import CampaignLayout
from spineboard.commands import init
from spineboard.config import presets
from test_docs import keys


@pytest.mark.parametrize("values", [init.BLANK, *map(presets.config_for, presets.NAMES)])
def test_comments_change_no_value(tmp_path, values):
    init.make(tmp_path, values)
    path = tmp_path / "config.yaml"
    assert config.load(path) == config.parse(dict(values), path)


def test_every_key_is_there_and_works_once_its_comment_mark_is_removed(tmp_path):
    text = init.commented(init.BLANK)
    of_an_input = {"path", "optional", "indices", "count", "cycle", "offset"}
    assert set(keys(config.Config)) - set(re.findall(r"(\w+):", text)) <= of_an_input
    # These two need a command that takes a range.
    values = yaml.safe_load(re.sub(r"(?m)^( *)# (?!entries|join)", r"\1", text))
    assert values.keys() == config.Config.model_fields.keys()
    CampaignLayout(config.parse(values, tmp_path / "config.yaml"))
