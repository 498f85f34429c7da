"""A site's own patterns, from config.yaml to a job."""

from kit import campaign as kit
from kit import toy as toys


def test_a_campaign_with_patterns_sets_a_damaged_input_aside(tmp_path, monkeypatch):
    toys.install(monkeypatch)
    toy = toys.ToyCampaign.make(tmp_path / "campaign", {"good": "TT", "bad": "TT"})
    kit.edit(
        toy.path, patterns=[{"pattern": "DVS: .* down", "kind": "node_fault", "blame": "node"}]
    )
    toy.source("bad").write_text("no flow file")
    toy.run()
    assert toy.output("good").exists()
    assert "is of the wrong type" in toy.command("status", status=3)
