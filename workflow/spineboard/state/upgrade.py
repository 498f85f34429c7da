"""Open the records of releases 1.0.0 and 1.1.0.

All releases say format 1, so a record shows its age by the fields that it lacks. `summary` gives it
today's shape as it loads. What cannot be filled in then, because it takes today's settings or
another record, is worked out by the functions after that.
"""

import copy
import functools
import hashlib
import json
import math
import re
from collections.abc import Hashable
from pathlib import Path
from typing import cast

from spineboard.config import Tool
from spineboard.config.stages import COMMAND
from spineboard.config.tools import without_secrets
from spineboard.core import durable
from spineboard.core.errors import with_key
from spineboard.core.fingerprint import (
    Match,
    Reader,
    Stamp,
    fingerprint,
    is_whole,
    sample,
    stamp,
    token,
)
from spineboard.core.journal_records import SourceRecord
from spineboard.core.records import (
    UNKNOWN_PROVENANCE,
    Failure,
    MadeWith,
    MissingEvent,
    ProductRecord,
    Provenance,
    Publication,
    QuarantinedEvent,
    Record,
    Stopped,
    Summary,
    TrackedFile,
    Wording,
)
from spineboard.core.task import SOURCE, StagePaths, within
from spineboard.core.textfile import read_bytes
from spineboard.diagnosis import named_signal
from spineboard.diagnosis.fault import is_heap_damage
from spineboard.diagnosis.native_stack import native_site, site_name
from spineboard.diagnosis.python_stack import crash_site
from spineboard.diagnosis.stored_failures import native_frames_of, python_frames_of
from spineboard.formats import catalogue, events
from spineboard.stage.base import Stage
from spineboard.state import tracked_files, variables

# The key under which release 1.1.0 kept an added stage's `setup` among the versions.
_SETUP = "the `setup` script"
# The wording of the stops that were stored as whole messages.
_PAUSED = "the campaign is paused"
_OUT_OF_TIME = re.compile("time limit|SIGURG")
_REFUSAL = re.compile(r"is left as it is\. (.*?)(?: If only .*\.)? Move or delete ", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z`])")
# The wording of their headlines, and the parts of a message that their signatures left out.
_PREFIX = re.compile(r"^(?:Loader worker|At exit): ")
_PYTHON_PLACE = re.compile(r" in \S+ \(\S+:[\d?]+\)(?:, (?:calling|from) .*)?$")
_BARE_STATUS = re.compile(r"Exit status (-?\d+)")
_VARYING = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|(?<!\S)\S*/\S*|(?<![\w.-])[\w.-]*\d[\w.-]*|\b(?:[KMGTP]i?B|bytes)\b"
)


def summary(old: Summary) -> Summary:
    """Return a summary of any release in today's shape."""
    new, tool, base = old.copy(), old["tool"], old["base"]
    new.setdefault("stamps", {})
    new.setdefault("changed", {})
    if "inputs" not in old:
        new["inputs"] = {}
        if digest := old["source_fingerprint"]:
            source = TrackedFile(path=within(old["source"], base), fingerprint=digest)
            new["inputs"][SOURCE] = [source]
    if "made_with" not in old:
        new["made_with"] = _settings(old)
    if is_older(tool):
        last = old["provenance"][-1] if old["provenance"] else None
        new["tool"] = block(tool)
        new["made_with"] = [made_with(settings, last, tool, base) for settings in new["made_with"]]
        if "inputs" in tool:
            # An added stage had one stamp for all of its inputs.
            new["stamps"] = {key: value for key, value in new["stamps"].items() if key == "output"}
    return new


def is_miscounted(old: Summary) -> bool:
    """In mid fold-back, release 1.0.0 called a file complete and counted what its output lacked."""
    if "stamps" in old or old["status"] != "complete":
        return False
    return old["written"] + len(old["dropped"]) + len(old["quarantined"]) != old["entries"]


def _settings(old: Summary) -> list[MadeWith]:
    """Release 1.0.0 kept no includes, and neither release kept any settings of what it adopted."""
    if old["adopted"]:
        return [MadeWith(request="", includes={}, weights={})]
    if not (request := old["request"]):
        return []
    records = []
    for provenance in old["provenance"]:
        weights = {within(path, old["base"]): sha for path, sha in provenance["weights"].items()}
        records.append(MadeWith(request=request, includes={}, weights=weights))
    return records


def is_older(tool: Record) -> bool:
    """Say whether a stored block of the config was stored by one of those releases."""
    return bool(tool) and "no_effect" not in tool


def block(tool: Record) -> Record:
    """Return a stored block as today's release would have stored it."""
    return without_secrets(tool) | {"no_effect": []} if is_older(tool) else tool


def made_with(
    settings: MadeWith, provenance: Provenance | None, tool: Record, base: str
) -> MadeWith:
    """Add what such a release kept of the variables and the scripts, in other places."""
    if "env" in tool:
        with_variables = {"config": "", "env": tool["env"], "container": tool["container"]}
        settings = settings | {"variables": _variables(json.dumps(with_variables), base)}
    if provenance and "inputs" in tool:
        # Release 1.1.0 counted these files among an added stage's versions.
        samples = {
            tool["setup"] if name == _SETUP else name: digest
            for name, digest in provenance["versions"].items()
            if name == _SETUP or tool["type"] == COMMAND
        }
        if samples:
            settings = settings | {"samples": samples}
    return settings


@functools.lru_cache(maxsize=64)
def _variables(block: str, base: str) -> dict[str, str]:
    return variables.digests(Tool.model_validate(json.loads(block)), base)


# The record in a product of release 1.0.0 has no summaries, so they are made from its counts.
# It is always of these stages.
STAGES_OF_A_RECORD = "convert", "infer"


def own_summary(record: ProductRecord, blank: Summary) -> Summary:
    """Return the summary of the product itself."""
    if "summary" in record:
        return record["summary"]
    written = record["entries"] - len(record["missing"])
    return _finished(blank, written, record["missing"], [], "") | {
        "provenance": record["provenance"],
        "source_fingerprint": record["source_fingerprint"],
    }


def upstream_summary(record: ProductRecord, blank: Summary) -> Summary | None:
    """Return the summary of the stage that made its input, if spineboard did."""
    if "upstream" in record:
        return record["upstream"]
    missing, dropped = record["missing_upstream"], record["dropped_upstream"]
    return _finished(blank, record["entries"], missing, dropped, record["source_fingerprint"] or "")


def _finished(
    blank: Summary, written: int, missing: list[MissingEvent], dropped: list[int], digest: str
) -> Summary:
    publication = Publication(time=0, events=written, size=0, adler32=None, fingerprint=digest)
    return blank | {
        "status": "complete",
        "entries": written + len(missing) + len(dropped),
        "written": written,
        "dropped": dropped,
        "quarantined": [_in_full(event, blank["source"]) for event in missing],
        "publications": [publication],
    }


def _in_full(event: MissingEvent, source: str) -> QuarantinedEvent:
    """Fill in what the input still shows of an event."""
    identity = events.identify(Path(source), event["entry"])
    if identity["trigger_id"] != event["trigger_id"]:
        identity = dict.fromkeys(identity)
    unknown: Record = {"blame": "event", "signal": None, "python_stack": [], "native_frames": []}
    unknown |= {"attempts": [], "provenance": UNKNOWN_PROVENANCE, "node": "", "log": "", "time": 0}
    recorded = {key: value for key, value in event.items() if key not in ("stage", "reason")}
    return cast(QuarantinedEvent, identity | unknown | recorded)


# What cannot be filled in as a summary loads.


def wording(failure: Failure) -> Wording:
    """Return a failure's wording, which those releases kept only as part of its headline."""
    if "wording" in failure:
        return failure["wording"]
    text = _PREFIX.sub("", failure["headline"])
    if site := native_site(native_frames_of(failure)):
        text = text.partition(f" in {(site.function or site.library)[:40]}")[0]
    text = _PYTHON_PLACE.sub("", text)
    status = _BARE_STATUS.match(text)
    # PyROOT lists other overloads each time, so those are no better than a signal's name.
    if status or named_signal(text) or " => " in text or "overloaded methods" in text:
        return Wording(
            report="", is_cut=False, reason="", status=int(status[1]) if status else None
        )
    # A long message was cut in the middle, and torch's on memory after its first sentences.
    start, cut, _ = text.partition(" ... ")
    is_cut = bool(cut) or failure["kind"] == "gpu_oom"
    return Wording(report=start, is_cut=is_cut, reason="", status=None)


def former_signature(failure: Failure) -> str:
    """Return the signature that they gave to a failure like this, if it is an event's."""
    if failure["blame"] != "event":
        return ""
    kind, words = failure["kind"], wording(failure)
    parts = [site_name(native_frames_of(failure))]
    parts += [frame.name for frame in crash_site(python_frames_of(failure))]
    if kind == "hang":
        return token("s", "hang\n")
    if kind == "worker_crash":
        # torch's own handler left no stack.
        return token("s", f"{kind}\n{failure['signal']}")
    if words["status"] is not None:
        identity = str(words["status"])
    elif kind == "native_crash" and not words["report"]:
        identity = failure["signal"] or ""
    elif kind == "native_crash" and is_heap_damage(words["report"]):
        identity = "heap"
    else:
        identity = " ".join(re.findall("[A-Za-z_]+", _VARYING.sub(" ", words["report"])))
    return token("s", "\n".join([kind, identity, *filter(None, parts)]))


def stop(stopped: Stopped, paths: StagePaths, adopted: bool) -> Stopped:
    """Fill in the parts of a stop that was stored as a whole message, as a plug-in's may be too."""
    if "key" in stopped:
        return stopped
    message = stopped["message"]
    if stopped["blame"] == "scheduler" and "code" not in stopped:
        if _PAUSED in message:
            stopped = stopped | {"code": "paused"}
        elif _OUT_OF_TIME.search(message):
            stopped = stopped | {"code": "time_limit"}
    if "cause" in stopped:
        return with_key(stopped, paths)
    if adopted and (refusal := _REFUSAL.search(message)):
        return with_key(stopped | {"code": "not_adopted", "cause": refusal[1], "remedy": ""}, paths)
    # A message is the cause, and then the next step.
    cause, *rest = _SENTENCE_END.split(message.removeprefix(f"{paths.name}: "))
    if stopped["failure"]:
        cause = cause.partition(" (")[0]
    remedy = "" if "same command" in message else " ".join(rest)
    return with_key(stopped | {"cause": cause, "remedy": remedy}, paths)


def lacks_named_files(settings: MadeWith) -> bool:
    """Say whether a record is too old to list the files that the settings name."""
    return "files" not in settings


def filled_in(settings: MadeWith, baseline: MadeWith | None, request: str) -> MadeWith:
    """Take what a record lacks from the campaign's baseline, or else from today's `request`."""
    if not lacks_named_files(settings):
        return settings
    usual = baseline or MadeWith(request=request, includes={}, weights={})
    return usual | {
        "request": settings["request"] or usual["request"],
        "includes": settings["includes"],
        "weights": settings["weights"],
    }


def edited_samples(settings: MadeWith, base: Path) -> dict[str, str]:
    """Return the changes to the few files that release 1.1.0 sampled, as `Uses.changes` does."""
    changes = {}
    for name, old in settings.get("samples", {}).items():
        if stamp(base / name) and not (now := sample(base / name)).startswith(old):
            changes[f"{name} {old} {now}"] = f"{name} has been edited"
    return changes


def has_only_a_sample(source: SourceRecord) -> bool:
    """Those releases took only a sample of a built-in stage's input, and gave it no name."""
    return "inputs" not in source


def is_adopted_unseen(old: Summary) -> bool:
    """Release 1.0.0 took no fingerprint of what it adopted, so any file there passes for it."""
    return old["status"] == "complete" and not old["publications"]


def match_by_adler32(
    reader: Reader, path: str, now: Stamp, recorded: str, adler32: str | None
) -> Match | None:
    """They kept only a sample of a large product, but also its adler32, which says more."""
    if not adler32 or is_whole(recorded, now[0]):
        return None
    if not reader.may_read(now[0]):
        return Match.UNREAD
    return Match.SAME if durable.adler32(Path(path)) == adler32 else Match.OTHER


def may_be_unlinked(old: Summary, upstream: Summary) -> bool:
    """In release 1.0.0, two single-file commands might know nothing of each other."""
    return upstream["name"] != old["name"]


def file_key(old: Summary) -> Hashable:
    """Name a summary's file among all campaigns'. Release 1.0.0's products name no campaign."""
    return (old["base"], old["name"]) if old["base"] else old["output"]


def lacks_inherited(old: Summary, paths: StagePaths) -> bool:
    """Say whether losses may have come with an input from outside the campaign, unrecorded."""
    # A flow file cannot have any.
    if "inherited" in old or paths.stage == "convert":
        return False
    return not all(read.stage for read in paths.io.inputs)


def unsealed_has_changed(output: str, own: Summary, in_state: Summary | None) -> bool:
    """Check a product of a release that sealed nothing, by the state and by its sidecar."""
    *earlier, last = own["publications"]
    known = in_state["publications"] if in_state else []
    # It claims to be the state's last publication, whose fingerprint it does not have.
    if known and last["time"] in (0, known[-1]["time"]):
        return True
    published = catalogue.checksum(output, last["events"], len(earlier))
    return published is not None and published != durable.adler32(Path(output))


def with_whole_fingerprints(old: Summary) -> Summary:
    """Put fingerprints in place of the samples of large files, where the stamps still hold."""
    whole, stamps, new = {}, old["stamps"], copy.deepcopy(old)
    for key, path, recorded in tracked_files.listed(old):
        is_sample = key in stamps and not is_whole(recorded, stamps[key][0])
        whole[key] = fingerprint(path) if is_sample and stamps[key] == stamp(path) else recorded
    for key, files in new["inputs"].items():
        for index, file in enumerate(files):
            file["fingerprint"] = whole[tracked_files.input_key(key, index)]
    if new["publications"]:
        new["publications"][-1]["fingerprint"] = whole[tracked_files.PRODUCT]
    return new


def base_by_output(old: Summary, state: Path) -> str:
    """Release 1.0.0 did not record where the state lay, so the output must show if it has moved."""
    if not state.is_relative_to(old["base"]):
        output = within(old["output"], old["base"])
        for folder in state.parents:
            if Path(f"{folder}/{output}").is_file():
                return str(folder)
    return old["base"]


def predates_record(old: Summary, output: Path) -> bool:
    """Release 1.0.0, which recorded no `extends`, put no record in a ROOT file."""
    return "extends" not in old["publications"][-1] and events.kind(output) == "larcv"


def is_fold_back(old: Summary, index: int) -> bool:
    """Say whether one of a summary's publications extends the one before it."""
    publication = old["publications"][index]
    if "extends" in publication:
        return publication["extends"] is not None
    # Release 1.0.0 did not record it, but a fold-back writes only some of the events.
    since = old["publications"][index - 1]["time"] if index else 0
    return _written_between(old, since, publication["time"]) < publication["events"]


def kept_old_events(old: Summary, upstream: Summary, versions: int) -> bool:
    """Release 1.0.0 kept a product's events when its input was made again with the same rows.

    `versions` counts the publications of that input since it was last made from the start.
    """
    first = len(upstream["publications"]) - versions
    if not first or not old["attempts"]:
        return False
    earlier, remade = upstream["publications"][first - 1 : first + 1]
    if "extends" in remade or remade["fingerprint"] == earlier["fingerprint"]:
        return False
    return _written_between(old, remade["time"], math.inf) < old["written"]


def _written_between(old: Summary, start: float, end: float) -> int:
    attempts = (attempt for attempt in old["attempts"] if start <= attempt["started"] <= end)
    return sum(attempt["written"] for attempt in attempts)


def verbatim_config_hash(stage: Stage) -> str | None:
    """Release 1.0.0 hashed the text of a config that the tool does not resolve."""
    path = stage.config_path
    return hashlib.sha256(read_bytes(path)).hexdigest() if path and stage.reads_yaml else None


def with_todays_hashes(old: Summary, stage: Stage) -> Summary:
    """Put today's hashes in place of release 1.0.0's, which a comment would change."""
    verbatim = stage.request(verbatim=True)
    records = [
        settings | {"request": stage.request()} if settings["request"] == verbatim else settings
        for settings in old["made_with"]
    ]
    path, text_hash, provenances = stage.config_path, verbatim_config_hash(stage), []
    for provenance in old["provenance"]:
        if path and provenance["config_hash"] == text_hash:
            provenances.append(provenance | {"config_hash": stage.digest_of(path)})
        else:
            provenances.append(provenance)
    return old | {"made_with": records, "provenance": provenances}
