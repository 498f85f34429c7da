"""What a file's journal adds up to: the policy's history, and the summary that users see."""

from collections.abc import Iterable
from itertools import chain, zip_longest
from pathlib import Path
from typing import cast

from spineboard.core.errors import TryAgain
from spineboard.core.fingerprint import Stamp
from spineboard.core.journal_records import (
    AttemptRecord,
    BatchStep,
    DoneStep,
    EndRecord,
    JournalRecord,
    OrderRecord,
    PublicationRecord,
    ReadyRecord,
    RestoredRecord,
    RunRecord,
    SourceRecord,
    UsedRecord,
)
from spineboard.core.records import (
    AttemptSummary,
    InFlight,
    Loading,
    MadeWith,
    Provenance,
    Publication,
    QuarantinedEvent,
    Stopped,
    Summary,
)
from spineboard.core.task import StagePaths
from spineboard.core.vocabulary import Unit
from spineboard.policy.facts import OUTPUT
from spineboard.policy.history import History
from spineboard.process.attempt import PARTS, log_name, read_steps
from spineboard.state import upgrade
from spineboard.state.journal import Journal
from spineboard.state.summary import blank_for, blank_summary, distinct, stored_paths

# The fields of a summary that describe the published output, and not the work on its next version.
_OF_THE_OUTPUT = (
    "entries",
    "dropped",
    "quarantined",
    "source_fingerprint",
    "inputs",
    "provenance",
    "made_with",
    "loaded_by",
)
NO_SOURCE = SourceRecord(t="source", fingerprint=None, rows=None, moved=None)


class Timeline:
    """A file's past, replayed from its journal: attempts, settings, convictions and publications.

    `history` is the policy's view of the same records. `summarise` gives `summary.json`.
    """

    def __init__(self, unit: Unit, records: Iterable[JournalRecord] = ()) -> None:
        self.history = History(unit)
        self._last_run: RunRecord | None = None
        self.stopped: Stopped | None = None
        # The last run in which a batch passed, so its command is known to work.
        self._working_run: RunRecord | Summary | None = None
        self.attempts: list[AttemptSummary] = []
        self.publications: list[Publication] = []
        self.folded_back: list[QuarantinedEvent] = []
        self.source = NO_SOURCE
        # Every checksum that each companion of the output may have been published with.
        self.companions: dict[str, set[str]] = {}
        # Every fingerprint that the product itself may have been published with.
        self.products: set[str] = set()
        # Records whose sequel is missing, because a supervisor was killed in between.
        self.open_order: OrderRecord | None = None
        self.open_publication: PublicationRecord | None = None
        self._batch: BatchStep | None = None
        self._parts_of_attempt: set[str] = set()
        # The input and the entry behind each negative position.
        self.borrowed: dict[int, tuple[str, int]] = {}
        # The boot in which each part was last written to.
        self.part_boots: dict[str, str] = {}
        # Parts that may hold half a batch after their last good event.
        self.torn_parts: set[str] = set()
        self._start_over()
        for record in records:
            self.apply(record)

    def _start_over(self) -> None:
        # An attempt that finds the settings changed goes on with the new start.
        self._first_attempt = sum(attempt["ended"] is not None for attempt in self.attempts)
        self.ready: ReadyRecord | None = None
        self.selection: list[int] | None = None
        self.published: PublicationRecord | None = None
        # What a fold-back changes before it publishes, kept as the standing output has it.
        self._as_published: Summary | None = None
        self.convictions: dict[int, QuarantinedEvent] = {}
        # What made the events of each part.
        self._made_with: dict[str, list[tuple[Provenance | None, MadeWith | None]]] = {}
        # The parts behind the standing output. A publication that keeps them all extends it.
        self._published_parts: set[str] = set()
        # The input's stamp, while there is work that no later look at the input has vouched for.
        self.unchecked: Stamp | None = None
        self.renumbered = False
        self.loading: Loading | None = None

    @property
    def run(self) -> RunRecord:
        """The latest run. There is one before any attempt."""
        assert self._last_run is not None
        return self._last_run

    @property
    def tool_provenance(self) -> Provenance | None:
        """What the tool said of itself when it last opened the input."""
        return self.ready["provenance"] if self.ready else None

    @property
    def current_attempts(self) -> list[AttemptSummary]:
        """The attempts since the file was last started over."""
        return self.attempts[self._first_attempt :]

    @property
    def provenance(self) -> list[Provenance]:
        """What made the written events, oldest first."""
        pairs = chain(*self._made_with.values())
        return distinct(provenance for provenance, _ in pairs if provenance)

    @property
    def made_with(self) -> list[MadeWith]:
        """The settings behind the written events, oldest first."""
        unique: list[MadeWith] = []
        for _, settings in chain(*self._made_with.values()):
            if settings and settings not in unique:
                unique.append(settings)
        return unique

    def made_with_of(self, part: str) -> list[tuple[Provenance | None, MadeWith | None]]:
        """Return what made the events of one part."""
        return self._made_with.get(part, [])

    @property
    def extends(self) -> str | None:
        """The fingerprint of the standing output, if all its events are still the same ones."""
        intact = self.published and self._published_parts <= self._made_with.keys()
        return self.publications[-1]["fingerprint"] if intact else None

    def entry(self, position: int) -> int:
        """Return the input's entry at a position of the user's selection."""
        return self.selection[position] if self.selection else position

    def apply(self, record: JournalRecord) -> None:
        """Take one record into account."""
        if record["t"] == "redo":
            written = self.history.ledger.written
            if any(written[position][0] == OUTPUT for position in record["positions"]):
                # The next output replaces published events, so it does not extend this one.
                self._published_parts.add("@replaced")
        self.history.apply(record)
        self._apply(record)

    def _apply(self, record: JournalRecord) -> None:
        match record["t"]:
            case "run":
                self._last_run, self.stopped = record, None
            case "stopped":
                self.stopped, self.unchecked = record["stopped"], None
            case "restored":
                self._on_restored(record)
            case "imported":
                self._made_with[record["part"]] = list(record["made_with"])
                if not record["made_with"]:
                    self._published_parts.add(record["part"])
            case "source":
                self._on_source(record)
            case "attempt":
                self._on_attempt(record)
            case "ready":
                self.ready, self.selection = record, record["selection"]
            case "checksums":
                self.source = self.source | {
                    "fingerprint": record["fingerprint"],
                    "inputs": record["inputs"],
                }
            case "used":
                self._on_used(record)
            case "borrowed":
                for position, entry in zip(record["positions"], record["entries"], strict=True):
                    self.borrowed[position] = (record["source"], entry)
            case "loading":
                self.loading = record["loading"]
            case "order":
                self.open_order = record
            case "steps":
                self.open_order = None
                for step in record["steps"]:
                    self._apply(step)
            case "batch":
                self._batch = record
            case "done":
                self._on_done(record)
            case "part":
                self.part_boots[record["part"]] = record.get("boot") or self.run["boot"]
                if record.get("torn"):
                    self.torn_parts.add(record["part"])
            case "lost" if not record["events"]:
                self._made_with.pop(record["part"], None)
            case "end":
                self._on_end(record)
            case "quarantine":
                self._on_quarantine(record["position"], record["event"])
            case "publishing":
                self.open_publication = record
                self._note_checksums(record)
            case "published":
                self._on_published(record)

    def _note_checksums(self, publication: Publication) -> None:
        self.products.add(publication["fingerprint"])
        for name, checksum in publication.get("companions", {}).items():
            self.companions.setdefault(name, set()).add(checksum)

    def _on_quarantine(self, position: int, event: QuarantinedEvent) -> None:
        self.convictions[position] = event
        if self._as_published:
            self._as_published["quarantined"] = [
                event | {"entry": old["entry"]} if old["id"] == event["id"] else old
                for old in self._as_published["quarantined"]
            ]

    def _on_source(self, record: SourceRecord) -> None:
        self.source, self.open_publication = record, None
        if (moved := record["moved"]) is None:
            self._start_over()
        else:
            self.renumbered = True
            for attempt in self.current_attempts:
                if batch := attempt["in_flight"]:
                    batch["entries"] = [moved[entry] for entry in batch["entries"]]
                    batch["escort"] = [moved[entry] for entry in batch["escort"]]
            self.convictions = {
                moved[position]: event | {"entry": moved[position]}
                for position, event in self.convictions.items()
            }

    def _on_attempt(self, record: AttemptRecord) -> None:
        self._batch, self._parts_of_attempt = None, set()
        self.attempts.append(
            AttemptSummary(
                number=record["number"],
                started=record["time"],
                ended=None,
                node=self.run["node"],
                gpu=self.run["gpu"],
                warm=record["warm"],
                why=record["why"],
                written=0,
                log=log_name(record["number"]),
                failure=None,
                in_flight=None,
            )
        )

    def _on_done(self, record: DoneStep) -> None:
        assert self._batch is not None
        written, self._batch = record.get("events", len(self._batch["keep"])), None
        self._working_run = self.run
        if written:
            part = record["part"]
            assert part is not None
            self.attempts[-1]["written"] += written
            self.part_boots[part] = self.run["boot"]
            self._made_with[part] = [self._settings()]
            self._parts_of_attempt.add(part)
            self.unchecked = self.run.get("stamp")

    def _on_used(self, record: UsedRecord) -> None:
        """An attempt that was killed could not say what it had listed, so the next one does."""
        for part, pairs in self._made_with.items():
            if part == OUTPUT or not pairs:
                continue
            [(provenance, settings)] = pairs
            if settings and not upgrade.lacks_named_files(settings):
                if part in self._parts_of_attempt:
                    settings = settings | {"files": settings["files"] | record["files"]}
                listed = settings.get("listed", record["listed"])
                self._made_with[part] = [(provenance, settings | {"listed": listed})]

    def _settings(self) -> tuple[Provenance, MadeWith]:
        ready, provenance, base = self.ready, self.tool_provenance, self.run["base"]
        assert ready is not None and provenance is not None
        settings = MadeWith(
            request=self.run["request"],
            includes=stored_paths(ready.get("includes", {}), base),
            weights=stored_paths(provenance["weights"], base),
        )
        if upgrade.is_older(self.run["tool"]):
            settings = upgrade.made_with(settings, provenance, self.run["tool"], base)
        return provenance, {**settings, **ready["used"]} if "used" in ready else settings

    def _on_restored(self, record: RestoredRecord) -> None:
        """Start again from the summary that the published output carries."""
        saved = upgrade.summary(record["summary"])
        self.attempts, self.folded_back = list(saved["attempts"]), list(saved["folded_back"])
        self._start_over()
        self._first_attempt, self.open_order, self.open_publication = 0, None, None
        self.publications = list(saved["publications"])
        self._note_checksums(self.publications[-1])
        self.source = NO_SOURCE | {
            "fingerprint": saved["source_fingerprint"],
            "rows": record["rows"],
            "inputs": saved["inputs"],
        }
        self.selection = saved["selection"]
        self._working_run = saved if saved["tool"] else None
        self.convictions = dict(zip(record["quarantined"], saved["quarantined"], strict=True))
        self._made_with[OUTPUT] = list(zip_longest(saved["provenance"], saved["made_with"]))
        self._published_parts, self.loading = {OUTPUT}, saved.get("loading")
        more = {"t": "published", "quarantined": record["quarantined"], "request": saved["request"]}
        self.published = cast(PublicationRecord, {**self.publications[-1], **more})
        if "inherited" in saved:
            self.published["inherited"] = saved["inherited"]
        self._freeze()

    def _on_end(self, record: EndRecord) -> None:
        attempt, batch = self.attempts[-1], self._batch
        attempt["ended"], attempt["failure"] = record["time"], record["failure"]
        if record.get("killed"):
            attempt["killed"] = True
        if batch and record["failure"]:
            at = record.get("at")
            in_flight: InFlight = {
                "role": batch["role"],
                "entries": [self.entry(p) for p in (batch["keep"] if at is None else [at])],
                "escort": [self.entry(p) for p in batch["escort"] if p >= 0],
                "workers": batch["workers"],
                "first_in_process": batch["first"],
            }
            for source, entry in (self.borrowed[p] for p in batch["escort"] if p < 0):
                in_flight.setdefault("borrowed", {}).setdefault(source, []).append(entry)
            attempt["in_flight"] = in_flight

    def _on_published(self, record: PublicationRecord) -> None:
        self.published, self.open_publication = record, None
        self.renumbered, self.stopped, self.unchecked = False, None, None
        self._published_parts = set(self._made_with)
        fields = {key: value for key, value in record.items() if key in Publication.__annotations__}
        self.publications.append(cast(Publication, fields))
        for position in self.convictions.keys() - record["quarantined"]:
            self.folded_back.append(self.convictions.pop(position))
        self._freeze()

    def _freeze(self) -> None:
        self._as_published = None
        paths = self._last_run.get("place") if self._last_run else None
        self._as_published = self.summarise(
            blank_summary("", "", paths["source"] if paths else "", "")
        )

    def summarise(self, blank: Summary) -> Summary:
        """Fill in a summary. A standing output is described as it was published."""
        ledger, published, stopped = self.history.ledger, self.published, self.stopped
        lost = sorted(p for p in self.convictions if published or p in ledger.quarantined)
        last_run = self._last_run
        run = self._working_run or last_run
        asked = published or last_run
        result: Summary = blank | {
            "entries": ledger.total,
            "selection": self.selection,
            "written": published["events"] if published else len(ledger.written),
            "dropped": sorted(map(self.entry, ledger.dropped)),
            "quarantined": [self.convictions[position] for position in lost],
            "folded_back": self.folded_back,
            "sizes": self.history.sizes if lost else None,
            "attempts": self.attempts,
            "provenance": self.provenance,
            "publications": self.publications,
            "stopped": stopped,
            "source_fingerprint": self.source["fingerprint"],
            "request": asked["request"] if asked else None,
            "made_with": self.made_with,
            "tool": upgrade.block((run or blank)["tool"]),
            "base": (run or blank)["base"],
            "state": run.get("state", "") if run else "",
        }
        if campaign := (last_run and last_run.get("campaign")) or (run and run.get("campaign")):
            result["campaign"] = campaign
        if self.history.unit is Unit.BATCH:
            result["loaded_by"] = ledger.loaded_by.value
        if self.loading:
            result["loading"] = self.loading
        if "inputs" in self.source:
            result["inputs"] = self.source["inputs"]
        result = upgrade.summary(result)
        if published and "inherited" in published:
            result["inherited"] = published["inherited"]
        if published:
            frozen = (self._as_published or result).items()
            of_output = {key: value for key, value in frozen if key in _OF_THE_OUTPUT}
            return cast(Summary, {**result, **of_output, "status": "complete"})
        if stopped:
            passing = stopped["exit_status"] == TryAgain.exit_status
            result["status"] = "interrupted" if passing else "failed"
        return result


def caught_up(paths: StagePaths, saved: Summary) -> Summary:
    """Add what a running or killed attempt has done, which a summary learns only at its end."""
    if saved["status"] != "running":
        return saved
    folder = Path(paths.state)
    timeline = Timeline(paths.unit, Journal(folder).records)
    if order := timeline.open_order:
        timeline.apply({"t": "steps", "steps": read_steps(folder / PARTS / order["progress"])[0]})
    if not timeline.attempts:
        return saved
    now = timeline.summarise(blank_for(paths))
    return saved | {
        "attempts": now["attempts"],
        "entries": now["entries"],
        "written": now["written"],
    }
