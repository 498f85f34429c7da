"""Take over products that spineboard did not make, if they are shown to be right. It only reads."""

import os
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from spineboard.campaign.file_status import FileStatus, look
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.core import durable, formatting
from spineboard.core.errors import FileError, InputError
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import Publication, Summary, TrackedFile
from spineboard.core.task import StagePaths, companion_name
from spineboard.core.vocabulary import Unit
from spineboard.formats import catalogue, events, flow, identities
from spineboard.stage import added
from spineboard.stage.base import BadPart
from spineboard.state import lease, product, staleness, summary, tracked_files
from spineboard.state.on_disk import Product
from spineboard.state.stage_status import StageStatus
from spineboard.state.staleness import CurrentSettings


def _summary(campaign: CampaignLayout, place: StagePaths) -> Summary:
    base = str(campaign.folder)
    return summary.of_place(place) | {
        "adopted": True,
        "tool": campaign.tool(place.stage).recorded(),
        "base": base,
        "state": summary.within(place.state, base),
        "inputs": {},
        "made_with": [],
    }


def _rows_of(source: Path, output: Path, doubts: list[str]) -> tuple[int, list[int]]:
    """Return how many entries a file has, and those that an output made from it lacks.

    Raise if the output is not made from it. Add to `doubts` whatever cannot be told.
    """
    total, count = events.count(source), events.count(output)
    is_flow = events.kind(source) == "flow"
    may_lack_any = is_flow and flow.is_simulation(source)
    dropped = flow.untriggered(source) if is_flow and not may_lack_any and count < total else []
    if count > total or (count != total - len(dropped) and not may_lack_any):
        raise FileError(
            f"{output} is {'short' if count < total else 'too long'}: it holds "
            f"{formatting.count(count, 'event')}, and its input "
            f"should give {total - len(dropped):,}."
        )
    given, held = identities.triggers(source), identities.triggers(output)
    if may_lack_any and count < total:
        present = set(events.trigger_ids(output) or ())
        dropped = [row for row, id in enumerate(flow.trigger_ids(source)) if id not in present]
        if len(dropped) != total - count:
            raise FileError(f"The triggers of {output} are not those of {source}.")
        doubts.append(
            f"It lacks {len(dropped):,} of the {total:,} rows of a simulation, and nothing shows "
            "that flow2supera dropped them on purpose."
        )
    if given is None or held is None:
        doubts.append(
            f"It or {source} holds no triggers with times, by which to match their events."
        )
        return total, dropped
    lacking = set(dropped)
    expected = (trigger for row, trigger in enumerate(given) if row not in lacking)
    for at, pair in enumerate(zip(expected, held, strict=True)):
        if not identities.are_same(*pair):
            raise FileError(f"Event {at} of {output} has another trigger than it has in {source}.")
    return total, dropped


class _Adoption:
    """One foreign product, and what can be shown of it. What is wrong raises `FileError`."""

    def __init__(
        self,
        campaign: CampaignLayout,
        found: FileStatus,
        standing: StageStatus,
        today: CurrentSettings,
    ) -> None:
        self._today = today
        self._campaign, self._found, self._standing = campaign, found, standing
        self._place, self._output = standing.place, Path(standing.place.output)
        self._stage = campaign.stage(self._place.stage)
        # Why it may be wrong, though nothing shows that it is.
        self.doubts: list[str] = []

    def accounts(self) -> list[Summary]:
        """Return its summary, after that of a stage before which has left nothing else."""
        self._refuse_lost_account()
        makers = self._found.reads(self._standing)
        accounts = self._by_triggers(makers) if self._stage.writes else [self._by_check(makers)]
        self._doubt_settings(accounts[-1])
        return accounts

    def _doubt_settings(self, made: Summary) -> None:
        """It may have been adopted under earlier settings, before a purge took that record."""
        if not self._today.differs_from_baseline(made):
            return
        if self._output.stat().st_mtime <= staleness.noted_at(self._stage):
            self.doubts.append(
                "It is older than the campaign's first run, and the settings of "
                f"`{self._stage.block}` have changed since."
            )

    def _refuse_lost_account(self) -> None:
        for old in catalogue.ours(self._output).values():
            lost = old["metadata"].get("spineboard.events_quarantined")
            if lost and old.get("size") == self._output.stat().st_size:
                raise FileError(
                    f"Its catalogue file says that it lacks {formatting.count(lost, 'event')}, "
                    f"and the record that said which is gone. Put back {self._record}, if you can."
                )
        checksums = [
            old.get("checksums", {}).get("adler32") for old in catalogue.ours(self._output).values()
        ]
        if checksums and durable.adler32(self._output) not in checksums:
            self.doubts.append(
                "Its catalogue file shows that it is not the one that spineboard made."
            )

    @property
    def _record(self) -> str:
        return "its state" if self._place.holds_record else f".{self._output.name}.spineboard"

    def _account(self, place: StagePaths, entries: int, dropped: list[int]) -> Summary:
        """Describe a stage's work as done under today's settings, so that a later change shows."""
        base, today = str(self._campaign.folder), self._campaign.settings_as_adopted(place.stage)
        inputs = tracked_files.see(place.links.files(), base)
        inputs = {i.key: inputs[i.key] for i in place.links.inputs if inputs[i.key] or i.optional}
        return _summary(self._campaign, place) | {
            "status": "complete",
            "entries": entries,
            "written": entries - len(dropped),
            "dropped": dropped,
            "inputs": inputs,
            "source_fingerprint": fingerprint(place.source)
            if os.path.isfile(place.source)
            else None,
            "made_with": [today],
        }

    def _published(self, made: Summary) -> Summary:
        output, further = self._output, self._place.links.outputs
        publication = Publication(
            time=round(time.time(), 3),
            events=made["written"],
            size=output.stat().st_size,
            adler32=None,
            fingerprint=fingerprint(output),
            extends=None,
            outputs={
                key: TrackedFile(path=companion_name(output, path), fingerprint=fingerprint(path))
                for key, path in further
            },
        )
        inherited = product.inherited(self._place.links)
        return made | {"publications": [publication], "inherited": inherited}

    def _by_triggers(self, makers: list[StageStatus]) -> list[Summary]:
        place, output, stage = self._place, self._output, self._stage
        if (kind := events.kind(output)) != stage.writes:
            raise FileError(f"{output} is a {kind} file, not a {stage.writes} file.")
        count = events.count(output)
        earlier: list[Summary] = []
        dropped: list[int]
        if problem := events.damage(output):
            raise FileError(f"It is not whole: {problem}.")
        if os.path.isfile(place.source) and all(each.stands for each in makers):
            rows = _rows_of(Path(place.source), output, self.doubts)
            return [self._published(self._account(place, *rows))]
        # Go back to the campaign's input, past an intermediate that is gone or is not adopted.
        first = self._found.line[0]
        source, known = Path(first.place.source), first.summary
        known = known if known and known["status"] == "complete" else None
        if not source.is_file():
            self.doubts.append("Its input is gone, so there is nothing to compare it with.")
            entries, dropped = count, []
        elif known:
            entries, dropped = self._as_converted(known, source)
        else:
            entries, dropped = _rows_of(source, output, self.doubts)
        if makers and not known and first.facts.product is Product.ABSENT:
            # This is the only account of the dropped rows.
            earlier = [self._account(first.place, entries, dropped)]
        made = self._account(place, count, []) | {"inputs": {}, "source_fingerprint": None}
        return [*earlier, self._published(made)]

    def _as_converted(self, made: Summary, source: Path) -> tuple[int, list[int]]:
        """Compare the output with the rows that an intermediate held, before it was deleted."""
        given, held = identities.triggers(source), identities.triggers(self._output)
        rows = summary.written_entries(made)
        if (count := events.count(self._output)) != len(rows):
            raise FileError(
                f"{self._output} holds {count:,} events, and should hold {len(rows):,}."
            )
        if given is None or held is None or len(given) != made["entries"]:
            self.doubts.append(f"Its events cannot be matched with those of {source}.")
        elif not all(map(identities.are_same, (given[row] for row in rows), held)):
            raise FileError(f"The triggers of {self._output} are not those of {source}.")
        return made["entries"] or 0, made["dropped"]

    def _ages(self, makers: list[StageStatus]) -> Iterator[tuple[str, float]]:
        """Yield each of the input files, and when it was made."""
        ours = {m.place.stage: m for m in makers if m.summary and not m.summary["adopted"]}
        for maker in ours.values():
            assert maker.summary is not None
            yield maker.place.output, maker.summary["publications"][-1]["time"]
        for each in (each for each in self._place.links.inputs if each.stage not in ours):
            for path in each.look()[0]:
                yield path, os.path.getmtime(path)

    def _by_check(self, makers: list[StageStatus]) -> Summary:
        stage, output = self._stage, self._output
        task = self._campaign.task(self._found.file, stage.name)
        coming = {each.place.stage for each in self._found.needed()}
        for maker in (each for each in makers if each.place.stage in coming):
            raise FileError(f"It should come from {maker.place.output}, which is not finished.")
        # With an input gone there is nothing to count, and nothing to give its check.
        missing = self._standing.missing_input
        count = 0 if missing else stage.entries(task)
        try:
            if problem := added.fault(added.outputs(task)) if missing else None:
                raise BadPart(problem)
            stage.inspect(task, count)
        except BadPart as error:
            raise FileError(f"Of {output}, {error}.") from None
        if missing:
            self.doubts.append(f"{missing} is gone, so there is nothing to compare it with.")
        elif not (self._has_triggers_of_input() or stage.has_check):
            self.doubts.append(f"`{stage.block}` has no `check` that could show it to be whole.")
        oldest = min(added.outputs(task).values(), key=os.path.getmtime)
        newer = (path for path, made_at in self._ages(makers) if made_at > oldest.stat().st_mtime)
        if path := next(newer, None):
            self.doubts.append(f"{oldest} is older than {path}, which it should come from.")
        entries = 1 if stage.unit is Unit.FILE else count
        return self._published(self._account(self._place, entries, []))

    def _has_triggers_of_input(self) -> bool:
        """A stage may select events, so other triggers are no fault. But they prove nothing."""
        if self._place.links.outputs:
            return False
        doubts: list[str] = []
        try:
            return not (_rows_of(Path(self._place.source), self._output, doubts)[1] or doubts)
        except FileError:
            return False


def turned_down(
    campaign: CampaignLayout, place: StagePaths, why: str, unchecked: bool = False
) -> Summary:
    """Return the summary of a foreign product that is wrong, or is not shown to be right."""
    step = f"Move or delete {place.output}, and the same command makes it again."
    if unchecked:
        step += " If you know that it is right, run `spineboard accept NAME`."
    stopped = InputError(
        f"{place.name}: the existing output was not adopted, and is left as it is. {why} {step}"
    ).stopped | {"unchecked": unchecked}
    made = _summary(campaign, place) | {"status": "failed", "stopped": stopped}
    return made | {"stamps": tracked_files.stamps_of(place)}


def _decide(
    campaign: CampaignLayout,
    found: FileStatus,
    standing: StageStatus,
    today: CurrentSettings,
    accept: bool,
) -> list[Summary]:
    adoption = _Adoption(campaign, found, standing, today)
    try:
        accounts = list(map(tracked_files.stamped, adoption.accounts()))
    except FileError as error:
        return [turned_down(campaign, standing.place, str(error))]
    if not adoption.doubts:
        return accounts
    if accept:
        return [made | {"accepted": round(time.time(), 3)} for made in accounts]
    return [turned_down(campaign, standing.place, " ".join(adoption.doubts), unchecked=True)]


def adopt(
    campaign: CampaignLayout,
    file: InputFile,
    accept: Collection[str] = (),
    today: Mapping[str, CurrentSettings] | None = None,
) -> list[Summary]:
    """Give each foreign product of the file a summary: complete, or failed with the reason.

    At the stages in `accept`, the user's word stands for what cannot be shown. Pass `today` to
    read the settings once for many files.
    """
    today, results = today or campaign.settings_today(), []
    for at, place in enumerate(campaign.places(file)):
        if not os.path.isfile(place.output):
            continue
        # Whoever holds the lease is making the product or adopting it.
        with lease.holding([place.state]) as held:
            if not held:
                # The later stages' accounts rest on this one's.
                break
            standing = (found := look(campaign, file, {})).chain[at]
            if standing.facts.product is not Product.FOREIGN or standing.facts.owner:
                continue
            stage = place.stage
            for result in _decide(campaign, found, standing, today[stage], stage in accept):
                held[0].check()
                summary.write(Path(campaign.state(file, result["stage"])), result)
            results.append(result)
    return results
