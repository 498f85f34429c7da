"""Plan a run as `on_change` allows, and refuse before anything is queued where it does not."""

from collections.abc import Collection, Iterator, Mapping

from spineboard.campaign import backlog, sidecar, waits
from spineboard.campaign.backlog import Backlog
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.config import OnChange
from spineboard.core import formatting
from spineboard.core.errors import SetupError
from spineboard.core.messages import printable
from spineboard.core.records import Provenance
from spineboard.state import ownership, staleness
from spineboard.state.stage_status import Change, Why

_CHOICES = {
    "keep": "leave finished files, and start partly done ones again",
    "mix": "also keep the finished events of partly done files",
    "redo": "make the stale files again as well",
}
_MOST_SHOWN = 10


def stale_files(stale: Mapping[tuple[str, Change], list[str]]) -> list[str]:
    """Say which files are stale, and why."""
    lines = [
        f"{formatting.count(len(names), 'file')} finished {stage}, but {change.text}: "
        f"{formatting.some(names)}."
        for (stage, change), names in stale.items()
    ]
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = ["`spineboard status` names the others."]
    return list(map(printable, lines))


def unlike_launches(
    campaign: CampaignLayout, left: Backlog, probed: Mapping[str, Provenance | None]
) -> Iterator[str]:
    """Say what a job would find changed as its tool started."""
    for name, (file, text) in left.begun_otherwise.items():
        if name in probed:
            yield printable(f"{campaign.kinds[name].block}: since the work on {file}, {text}.")
    for name, now in probed.items():
        if not now or name in left.begun_otherwise:
            continue
        stage, earlier = campaign.stage(name), dict(left.begun_with.get(name, {}))
        if name in left.finished_with:
            ledger = staleness.read_ledger(stage)
            if before := ledger["provenance"] if ledger else left.finished_with[name]:
                earlier = {"the earlier files": before} | earlier
        for what, then in earlier.items():
            if changes := staleness.differences(stage, then, now):
                yield printable(f"{stage.block}: since the work on {what}, {'; '.join(changes)}.")
                break


def choices(campaign: CampaignLayout) -> str:
    """Return the ways on from a change of settings."""
    command = Commands(campaign).snakemake
    lines = [f"  {command(on_change=choice):45}  # {what}" for choice, what in _CHOICES.items()]
    idle = "A variable or a file that cannot change a result belongs under its stage's `no_effect`."
    return "\n".join(["Undo the change, or run one of these:", *lines, idle])


def _refuse(campaign: CampaignLayout, lines: list[str], of_settings: bool = True) -> None:
    if lines:
        ways = choices(campaign) if of_settings else f"Next: {Commands(campaign).for_stale()}"
        raise SetupError("\n".join([*lines, f"Nothing was started. {ways}"]))


def ask_tools(campaign: CampaignLayout, on_change: OnChange) -> dict[str, Provenance | None]:
    """Start the tools whose answers planning needs, and return what each would record.

    Only the tool knows its version, and configs that cannot be seen from outside its image. A
    reused stage may never run here, so its tool is asked until the ledger has the answer.
    """
    names = campaign.stages
    if on_change != "redo":
        names = campaign.reuse.stages if campaign.reuse else ()
    probed = {}
    for stage in map(campaign.stage, names):
        ledger = staleness.read_ledger(stage)
        if on_change != "stop" or not (ledger and ledger["provenance"]):
            probed[stage.name] = stage.provenance()
    return probed


def plan(campaign: CampaignLayout, on_change: OnChange, retry_failed: bool = False) -> Backlog:
    """Return the run's work. It writes nothing."""
    left = backlog.find(campaign, on_change, retry_failed, ask_tools(campaign, on_change))
    if on_change == "stop" and any(change.why is Why.SETTINGS for _, change in left.stale):
        _refuse(campaign, stale_files(left.stale))
    return left


def refuse_if_only_stale(
    campaign: CampaignLayout, left: Backlog, asked: Collection[InputFile]
) -> None:
    """Raise if some of the files that a run is for are stale, and none of them has work.

    A changed input holds up only its own file, so the other files do not count.
    """
    names = {file.name for file in asked}
    of_asked = {key: [name for name in own if name in names] for key, own in left.stale.items()}
    lines = stale_files({key: own for key, own in of_asked.items() if own})
    if not lines or any(file in asked for files in left.work.values() for file in files):
        return
    if left.on_change == "redo":
        raise SetupError("\n".join([*lines, "Nothing can be made again."]))
    if left.on_change == "stop" and not any(file in asked for file in left.to_adopt):
        _refuse(campaign, lines, of_settings=False)


def begin(campaign: CampaignLayout, left: Backlog) -> None:
    """Start each tool that has earlier work to be like, and record what the user has chosen."""
    if left.on_change == "stop":
        in_use = {stage for stage, files in left.work.items() if files}
        if in_use:
            in_use.update(left.reused.keys() - left.probed.keys())
        stages = [s for s in {**left.finished_with, **left.begun_with} if s in in_use]
        probed = {name: campaign.stage(name).provenance() for name in stages}
        _refuse(campaign, list(unlike_launches(campaign, left, probed)))
    ownership.name_campaign(campaign.folder)
    sidecar.note_outdated(campaign.records, campaign.config, left.old_sidecars)
    for name in campaign.stages:
        if name not in left.braked:
            waits.release(campaign, name)
        stage = campaign.stage(name)
        staleness.note_baseline(stage)
        ledger = staleness.read_ledger(stage)
        provenance, redone = (ledger["provenance"], ledger.get("redo")) if ledger else (None, False)
        provenance = left.probed.get(name) or provenance
        if left.on_change == "redo":
            staleness.write_ledger(stage, left.probed.get(name), redo=True)
        elif left.on_change != "stop":
            # The next file will say what today's settings are, unless a redo has asked the tool.
            kept = left.kept.get(name, set()) - {""}
            staleness.write_ledger(stage, provenance if redone else left.probed.get(name), kept)
        elif provenance:
            # No file is stale by its settings, so any redo is over.
            has_files = name in left.finished_with or name in left.kept
            staleness.write_ledger(stage, provenance if has_files else None)
