"""The data from which the page's script draws its lists and panels."""

from collections import defaultdict

from spineboard.campaign.file_set import FileSet
from spineboard.report.evidence import Item, ReportRows
from spineboard.report.overview import Overview
from spineboard.status.advice import advise
from spineboard.status.causes import stale_causes

_NODE_COUNTS = ("attempts", "failed", "blamed", "killed", "lost")


def of(subject: FileSet, overview: Overview, evidence: ReportRows) -> Item:
    """Return the data, ready for JSON."""
    return {
        "folder": str(subject.folder),
        "next": evidence.offers.of_advice(overview.verdict().advice),
        "retries": evidence.offers.retries,
        "failures": evidence.failures,
        "files": evidence.files,
        "events": evidence.events,
        "folded": evidence.folded_back,
        "crashes": evidence.crashes,
        "causes": _causes(overview, evidence),
        "nodes": _nodes(overview, evidence),
    }


def _causes(overview: Overview, evidence: ReportRows) -> list[Item]:
    stale = stale_causes(overview.status["stale"])
    advise(stale, evidence.offers.commands, overview.status["controller"])
    # Outside a campaign, one name may stand for several outputs.
    unfinished = defaultdict(list)
    for at, file in enumerate(evidence.files):
        if file["state"] in ("failed", "waiting"):
            unfinished[file["name"]].append(at)
    return [
        {
            **{key: cause[key] for key in ("id", "state", "stage", "cause", "headline")},
            "files": [at for name in dict.fromkeys(cause["files"]) for at in unfinished[name]],
            "offers": evidence.offers.of_advice(cause["next"]),
        }
        for cause in (*stale, *overview.status["causes"])
        # A job may have taken its files up since they were listed.
        if any(unfinished[name] for name in cause["files"])
    ]


def _nodes(overview: Overview, evidence: ReportRows) -> list[Item]:
    retired = defaultdict(list)
    for each in overview.status["retired"]:
        retired[each["node"]].append(each["gpu"])
    nodes: list[Item] = [
        {"name": name, "retired": retired[name]}
        | {key: evidence.nodes[name][key] for key in _NODE_COUNTS}
        for name in sorted(evidence.nodes.keys() | retired.keys())
    ]
    return sorted(nodes, key=lambda n: (not n["retired"], -n["blamed"], -n["failed"], -n["killed"]))
