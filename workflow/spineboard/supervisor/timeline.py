"""What the journal tells people: attempts, evidence and publications."""

from typing import cast

from spineboard.core.errors import TryAgain
from spineboard.core.records import (
    AttemptSummary,
    Provenance,
    Publication,
    QuarantinedEvent,
    Record,
    Stopped,
    Summary,
)
from spineboard.core.task import Task
from spineboard.policy import History
from spineboard.stage.attempt import log_name
from spineboard.stage.base import Stage
from spineboard.store import summary


class Timeline:
    """Apply the journal's records in order."""

    def __init__(self) -> None:
        self.run: Record = {}
        # The last run in which a batch passed, so its command is known to work.
        self._working_run: Record = {}
        self.attempts: list[AttemptSummary] = []
        self.publications: list[Publication] = []
        self.folded_back: list[QuarantinedEvent] = []
        self.source: Record = {}
        # Records whose sequel is missing, because a wrapper was killed in between.
        self.open_order: Record | None = None
        self.open_publication: Record | None = None
        self._batch: Record | None = None
        # The boot in which each part was last written to.
        self.part_boots: dict[str, str] = {}
        # Parts that may hold half a batch after their last good event.
        self.torn_parts: set[str] = set()
        self._start_over()

    def _start_over(self) -> None:
        # An attempt that finds the settings changed goes on with the new start.
        self._first_attempt = sum(attempt["ended"] is not None for attempt in self.attempts)
        self.ready: Record = {}
        self.published: Record | None = None
        self.convictions: dict[int, QuarantinedEvent] = {}
        self._made_with: dict[str, Provenance] = {}
        self.renumbered = False

    @property
    def current_attempts(self) -> list[AttemptSummary]:
        """The attempts since the file was last started over."""
        return self.attempts[self._first_attempt :]

    @property
    def provenance(self) -> list[Provenance]:
        """What made the written events, oldest first."""
        found = list(self._made_with.values())
        return [each for at, each in enumerate(found) if each not in found[:at]]

    def entry(self, position: int) -> int:
        """Return the input's entry at a position of the user's selection."""
        selection = self.ready.get("selection")
        return int(selection[position]) if selection else position

    def apply(self, record: Record) -> None:
        """Take one record into account."""
        match record["t"]:
            case "run":
                self.run = record
            case "source":
                self._on_source(record)
            case "attempt":
                self._on_attempt(record)
            case "ready":
                self.ready = record
            case "order":
                self.open_order = record
            case "steps":
                self.open_order = None
                for step in record["steps"]:
                    self.apply(step)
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
                self.convictions[record["position"]] = record["event"]
            case "publishing":
                self.open_publication = record
            case "published":
                self._on_published(record)

    def _on_source(self, record: Record) -> None:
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
                moved[position]: cast(QuarantinedEvent, event | {"entry": moved[position]})
                for position, event in self.convictions.items()
            }

    def _on_attempt(self, record: Record) -> None:
        self._batch = None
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

    def _on_done(self, record: Record) -> None:
        assert self._batch is not None
        written, self._batch = record.get("events", len(self._batch["keep"])), None
        self._working_run = self.run
        if written:
            self.attempts[-1]["written"] += written
            self.part_boots[record["part"]] = self.run["boot"]
            self._made_with[record["part"]] = self.ready["provenance"]

    def _on_end(self, record: Record) -> None:
        attempt, batch = self.attempts[-1], self._batch
        attempt["ended"], attempt["failure"] = record["time"], record["failure"]
        if batch and record["failure"]:
            at = record.get("at")
            attempt["in_flight"] = {
                "role": batch["role"],
                "entries": [self.entry(p) for p in (batch["keep"] if at is None else [at])],
                "escort": [self.entry(p) for p in batch["escort"]],
                "workers": batch["workers"],
                "first_in_process": batch["first"],
            }

    def _on_published(self, record: Record) -> None:
        self.published, self.open_publication = record, None
        self.renumbered = False
        self.publications.append(
            cast(Publication, {key: record[key] for key in Publication.__annotations__})
        )
        for position in self.convictions.keys() - record["quarantined"]:
            self.folded_back.append(self.convictions.pop(position))

    def summarise(
        self, task: Task, stage: Stage, history: History, stopped: Stopped | None
    ) -> Summary:
        """Return the file's summary. A standing output is described as it was published."""
        ledger, published = history.ledger, self.published
        lost = sorted(p for p in self.convictions if published or p in ledger.quarantined)
        result = Summary(
            format=summary.FORMAT,
            stage=stage.name,
            name=task.name,
            source=str(task.source),
            output=str(task.output),
            status="running",
            adopted=False,
            entries=ledger.total,
            selection=self.ready.get("selection"),
            written=published["events"] if published else len(ledger.written),
            dropped=sorted(map(self.entry, ledger.dropped)),
            quarantined=[self.convictions[position] for position in lost],
            folded_back=self.folded_back,
            sizes=history.sizes if lost else None,
            attempts=self.attempts,
            provenance=self.provenance,
            publications=self.publications,
            stopped=stopped,
            source_fingerprint=self.source.get("fingerprint"),
            request=published["request"] if published else self.run.get("request"),
            tool=self._working_run.get("tool", stage.settings.model_dump(mode="json")),
            base=self._working_run.get("base", str(stage.base)),
        )
        if published:
            result["status"] = "complete"
        elif stopped:
            passing = stopped["exit_status"] == TryAgain.exit_status
            result["status"] = "interrupted" if passing else "failed"
        return result
