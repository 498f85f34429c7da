"""Take over products that spineboard did not make, if they are shown to be right.

A product is only read, never changed. What adoption writes is its summary: complete, or failed with
the reason for the refusal.
"""

import dataclasses
import os
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from spineboard.campaign.file_status import FileStatus, assess
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.core import durable, formatting
from spineboard.core.errors import FileError, InputError, with_key
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import Publication, Summary, TrackedFile
from spineboard.core.task import StagePaths, companion_name, within
from spineboard.core.vocabulary import Unit
from spineboard.formats import catalogue, events, flow
from spineboard.stage import added
from spineboard.stage.base import BadPart
from spineboard.state import lease, product, staleness, tracked_files
from spineboard.state.on_disk import Product
from spineboard.state.stage_status import StageStatus
from spineboard.state.staleness import CurrentSettings
from spineboard.state.summary import blank_for, write_summary, written_entries


def _adopted_summary(campaign: CampaignLayout, paths: StagePaths) -> Summary:
    base = str(campaign.folder)
    summary = blank_for(paths)
    if paths.reused:
        summary["reused"] = paths.reused.campaign
    return summary | {
        "adopted": True,
        "tool": campaign.tool(paths.stage).recorded(),
        "base": base,
        "state": within(paths.state, base),
        "inputs": {},
        "made_with": [],
    }


def _rows_of(source: Path, output: Path, doubts: list[str]) -> tuple[int, list[int]]:
    """Return how many entries a file has, and those that an output made from it lacks.

    Raise if the output is not made from it. Add to `doubts` whatever cannot be checked.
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
    given, held = events.triggers(source), events.triggers(output)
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
    for index, pair in enumerate(zip(expected, held, strict=True)):
        if not events.same_trigger(*pair):
            raise FileError(
                f"Event {index} of {output} has another trigger than it has in {source}."
            )
    return total, dropped


class _Adoption:
    """The examination of one foreign product.

    What shows it to be wrong raises `FileError`. What cannot be shown either way is added to
    `doubts`, which only the user's `accept` can set aside.
    """

    def __init__(
        self,
        campaign: CampaignLayout,
        status: FileStatus,
        step: StageStatus,
        today: CurrentSettings,
    ) -> None:
        self._campaign, self._status, self._step, self._today = campaign, status, step, today
        self._paths, self._output = step.paths, Path(step.paths.output)
        self._stage = campaign.stage(step.stage)
        self.doubts: list[str] = []

    def summaries(self) -> list[Summary]:
        """Return its summary, after that of a stage before which has left nothing else."""
        self._check_sidecars()
        upstream = self._status.reads(self._step)
        # Only a product of a known format is sure to hold triggers.
        summaries = (
            self._by_triggers(upstream) if self._stage.writes else [self._by_check(upstream)]
        )
        self._doubt_settings(summaries[-1])
        return summaries

    def _doubt_settings(self, summary: Summary) -> None:
        """It may have been adopted under earlier settings, before a purge took that record."""
        if self._paths.reused:
            if not self._paths.reused.settings():
                self.doubts.append("Neither a record nor a config says what it was made with.")
            return
        if not self._today.differs_from_baseline(summary):
            return
        if self._output.stat().st_mtime <= staleness.baseline_time(self._stage):
            self.doubts.append(
                "It is older than the campaign's first run, and the settings of "
                f"`{self._stage.block}` have changed since."
            )

    def _check_sidecars(self) -> None:
        """A sidecar of ours shows that spineboard once made a product here."""
        output, sidecars = self._output, catalogue.ours(self._output).values()
        for old in sidecars:
            lost = old["metadata"].get("spineboard.events_quarantined")
            if lost and old.get("size") == output.stat().st_size:
                record = (
                    "its state" if self._paths.holds_record else product.path_beside(output).name
                )
                raise FileError(
                    f"Its catalogue file says that it lacks {formatting.count(lost, 'event')}, "
                    f"and the record that said which is gone. Put back {record}, if you can."
                )
        checksums = [old.get("checksums", {}).get("adler32") for old in sidecars]
        if checksums and durable.adler32(output) not in checksums:
            self.doubts.append(
                "Its catalogue file shows that it is not the one that spineboard made."
            )

    def _finished(self, paths: StagePaths, entries: int, dropped: list[int]) -> Summary:
        """Describe a stage's work as done under today's settings, so that a later change shows."""
        base, today = str(self._campaign.folder), self._campaign.settings_as_adopted(paths.stage)
        # A reused product is taken to have the settings of the campaign that holds it.
        today = (paths.reused and paths.reused.settings()) or today
        inputs = tracked_files.fingerprinted(paths.io.files(), base)
        for read in paths.io.inputs:
            if not (inputs[read.key] or read.optional):
                del inputs[read.key]
        has_source = os.path.isfile(paths.source)
        return _adopted_summary(self._campaign, paths) | {
            "status": "complete",
            "entries": entries,
            "written": entries - len(dropped),
            "dropped": dropped,
            "inputs": inputs,
            "source_fingerprint": fingerprint(paths.source) if has_source else None,
            "made_with": [today],
        }

    def _published(self, summary: Summary) -> Summary:
        output, further = self._output, self._paths.io.outputs
        publication = Publication(
            time=round(time.time(), 3),
            events=summary["written"],
            size=output.stat().st_size,
            adler32=None,
            fingerprint=fingerprint(output),
            extends=None,
            outputs={
                key: TrackedFile(path=companion_name(output, path), fingerprint=fingerprint(path))
                for key, path in further
            },
        )
        inherited = product.inherited(self._paths.io)
        return summary | {"publications": [publication], "inherited": inherited}

    def _by_triggers(self, upstream: list[StageStatus]) -> list[Summary]:
        paths, output, stage = self._paths, self._output, self._stage
        if (kind := events.kind(output)) != stage.writes:
            raise FileError(f"{output} is a {kind} file, not a {stage.writes} file.")
        count = events.count(output)
        earlier: list[Summary] = []
        dropped: list[int]
        if problem := events.damage(output):
            raise FileError(f"It is not whole: {problem}.")
        if os.path.isfile(paths.source) and all(step.has_product for step in upstream):
            rows = _rows_of(Path(paths.source), output, self.doubts)
            return [self._published(self._finished(paths, *rows))]
        # Go back to the campaign's input, past an intermediate that is gone or is not adopted.
        first = self._status.main_steps[0]
        source, known = Path(first.paths.source), first.summary
        known = known if known and known["status"] == "complete" else None
        if not source.is_file():
            self.doubts.append("Its input is gone, so there is nothing to compare it with.")
            entries, dropped = count, []
        elif known:
            entries, dropped = self._as_converted(known, source)
        else:
            entries, dropped = _rows_of(source, output, self.doubts)
        if upstream and not known and first.facts.product is Product.ABSENT:
            # This is the only record of the dropped rows.
            earlier = [self._finished(first.paths, entries, dropped)]
        summary = self._finished(paths, count, []) | {"inputs": {}, "source_fingerprint": None}
        return [*earlier, self._published(summary)]

    def _as_converted(self, summary: Summary, source: Path) -> tuple[int, list[int]]:
        """Compare the output with the rows that an intermediate held, before it was deleted."""
        given, held = events.triggers(source), events.triggers(self._output)
        rows = written_entries(summary)
        if (count := events.count(self._output)) != len(rows):
            raise FileError(
                f"{self._output} holds {count:,} events, and should hold {len(rows):,}."
            )
        if given is None or held is None or len(given) != summary["entries"]:
            self.doubts.append(f"Its events cannot be matched with those of {source}.")
        elif not all(map(events.same_trigger, (given[row] for row in rows), held)):
            raise FileError(f"The triggers of {self._output} are not those of {source}.")
        return summary["entries"] or 0, summary["dropped"]

    def _input_times(self, upstream: list[StageStatus]) -> Iterator[tuple[str, float]]:
        """Yield each of the input files, and when it was made."""
        published = set()
        for step in upstream:
            if step.summary and not step.summary["adopted"]:
                published.add(step.stage)
                yield step.paths.output, step.summary["publications"][-1]["time"]
        for read in self._paths.io.inputs:
            if read.stage not in published:
                yield from ((path, os.path.getmtime(path)) for path in read.find()[0])

    def _by_check(self, upstream: list[StageStatus]) -> Summary:
        stage, output = self._stage, self._output
        task = self._campaign.task(self._status.file, stage.name)
        needed = self._status.needed()
        for step in upstream:
            if step in needed:
                raise FileError(f"It should come from {step.paths.output}, which is not finished.")
        # With an input gone there is nothing to count, and nothing to give its check.
        missing = self._step.missing_input
        # It is examined where it lies, which for a reused one is not where a job would put it.
        task = dataclasses.replace(task, output=output, io=self._paths.io)
        count = 0 if missing else stage.entries(task)
        try:
            if missing and (problem := added.fault(added.outputs(task))):
                raise BadPart(problem)
            stage.inspect(task, count)
        except BadPart as error:
            raise FileError(f"Of {output}, {error}.") from None
        if missing:
            self.doubts.append(f"{missing} is gone, so there is nothing to compare it with.")
        elif not (self._has_triggers_of_input() or stage.has_check):
            self.doubts.append(f"`{stage.block}` has no `check` that could show it to be whole.")
        oldest = min(added.outputs(task).values(), key=os.path.getmtime)
        newer = (
            path
            for path, made_at in self._input_times(upstream)
            if made_at > oldest.stat().st_mtime
        )
        if path := next(newer, None):
            self.doubts.append(f"{oldest} is older than {path}, which it should come from.")
        entries = 1 if stage.unit is Unit.FILE else count
        return self._published(self._finished(self._paths, entries, []))

    def _has_triggers_of_input(self) -> bool:
        """A stage may select events, so other triggers are no fault. But they prove nothing."""
        if self._paths.io.outputs:
            return False
        doubts: list[str] = []
        try:
            _, lacking = _rows_of(Path(self._paths.source), self._output, doubts)
        except FileError:
            return False
        return not (lacking or doubts)


def refusal(
    campaign: CampaignLayout, paths: StagePaths, why: str, unchecked: bool = False
) -> Summary:
    """Return the summary of a foreign product that is wrong, or is not shown to be right."""
    step = f"Move or delete {paths.output}, and the same command makes it again."
    if paths.reused:
        step = f"To make one here in place of {paths.output}, run with `--config on_change=redo`."
    message = (
        f"{paths.name}: the existing output was not adopted, and is left as it is. {why} {step}"
    )
    if unchecked:
        message += " If you know that it is right, run `spineboard accept NAME`."
    stopped = InputError(message, code="not_adopted").stopped
    stopped |= {"cause": why, "remedy": "", "unchecked": unchecked}
    return _adopted_summary(campaign, paths) | {
        "status": "failed",
        "stopped": with_key(stopped, paths),
        "stamps": tracked_files.stamps_of(paths),
    }


def _decide(
    campaign: CampaignLayout,
    status: FileStatus,
    step: StageStatus,
    today: CurrentSettings,
    accept: bool,
) -> list[Summary]:
    adoption = _Adoption(campaign, status, step, today)
    try:
        summaries = [tracked_files.stamped(summary) for summary in adoption.summaries()]
    except FileError as error:
        return [refusal(campaign, step.paths, str(error))]
    if not adoption.doubts:
        return summaries
    if accept:
        return [summary | {"accepted": round(time.time(), 3)} for summary in summaries]
    return [refusal(campaign, step.paths, " ".join(adoption.doubts), unchecked=True)]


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
    today, results, old = today or campaign.settings_today(), [], campaign.reuse
    for index, paths in enumerate(campaign.stage_paths(file)):
        if not (os.path.isfile(paths.output) or (old and old.taken(file, paths))):
            continue
        # Whoever holds the lease is making the product or adopting it.
        with lease.holding([paths.state]) as leases:
            if not leases:
                # The later stages' summaries rest on this one's.
                break
            status = assess(campaign, file, {})
            step = status.chain[index]
            if not step.is_foreign or step.facts.owner:
                continue
            summaries = _decide(campaign, status, step, today[step.stage], step.stage in accept)
            for summary in summaries:
                leases[0].check()
                write_summary(Path(campaign.state(file, summary["stage"])), summary)
            results.append(summaries[-1])
    return results
