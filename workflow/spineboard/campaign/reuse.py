"""The old campaign that the `reuse` block names, and which of its products this one takes.

Nothing here or anywhere else writes to it. For each file, at each reused stage:

1. If this campaign has its own product, or has begun one, that counts.
2. Otherwise the old campaign's product takes its place among the file's paths, and is judged as
   any other: by its record, against this campaign's inputs and settings.
3. If there is none, the product is missing, and a run makes it.

A job always works on the campaign's own paths. To add events to a reused product, it begins with
a copy, as `supervisor.own_copy` describes.
"""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.campaign.inputs import InputFile, absolute
from spineboard.config import FILE_NAME
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import Reader, same, stamp
from spineboard.core.records import MadeWith
from spineboard.core.task import SOURCE, Reused, ReusedProduct, StagePaths, default_state_root
from spineboard.state import reused, staleness
from spineboard.state.on_disk import Gatherer, OnDisk, Product, relocated
from spineboard.state.stage_status import StageStatus, Why, judge
from spineboard.state.staleness import CurrentSettings
from spineboard.state.summary import has_gained_events

if TYPE_CHECKING:
    from spineboard.campaign.layout import CampaignLayout


class Unrelated(SetupError):
    """The campaign to reuse has nothing of any of the inputs."""


class OldCampaign:
    """The campaign that `new` reuses. `later` has the folders of those that reuse `new` in turn.

    Its `layout` is None if it is only a folder of published products, with no config.
    """

    def __init__(self, new: "CampaignLayout", later: Sequence[str] = ()) -> None:
        block = new.config.reuse
        assert block
        self._new, self._base = new, str(new.folder)
        self._where = f"{new.folder / FILE_NAME}: reuse"
        self.folder = Path(absolute(block.campaign, new.folder))
        self.stages = self._with_upstream(block.stages)
        self._refuse_folder(later := [*later, os.path.realpath(new.folder)])
        self.layout: CampaignLayout | None = None
        self._older: OldCampaign | None = None
        if (self.folder / FILE_NAME).exists():
            self.layout = type(new).load(self.folder / FILE_NAME)
            self._older = OldCampaign(self.layout, later) if self.layout.config.reuse else None
        self._refuse_missing_stages()
        self._refuse_sharing(new)
        self._today = functools.cache(self._settings_today)
        self._usual = {
            stage: functools.cache(functools.partial(self._settings_there, stage))
            for stage in (self.layout or new).stages
        }

    # What is refused.

    def _with_upstream(self, named: Iterable[str]) -> tuple[str, ...]:
        """A product can be right only beside those that it was made from."""
        new, wanted = self._new, {name.strip() for name in named}
        for name in sorted(wanted.difference(new.stages)):
            meant = [stage for stage, kind in new.kinds.items() if kind.block == name]
            hint = f"Did you mean '{meant[0]}'?" if meant else f"Give {', '.join(new.stages)}."
            raise SetupError(f"{self._where}.stages: this campaign has no stage '{name}'. {hint}")
        for stage in reversed(new.stages):
            if stage in wanted:
                wanted.update(new.reads[stage])
        return tuple(stage for stage in new.stages if stage in wanted)

    def _refusal(self, problem: str, step: str = "Fix the path") -> SetupError:
        return SetupError(
            f"{self._where}.campaign: {self.folder} {problem}. {step}, or remove `reuse` to make "
            "here whatever is missing."
        )

    def _refuse_folder(self, later: Sequence[str]) -> None:
        if not os.path.isdir(self.folder):
            raise self._refusal("is not a folder", "If it has moved, give its new path")
        if not os.access(self.folder, os.X_OK):
            raise self._refusal("cannot be read", "Ask for read access")
        if os.path.realpath(self.folder) in later:
            raise self._refusal("is this campaign, or one that reuses it")

    def _refuse_missing_stages(self) -> None:
        for stage in self.stages:
            if self.layout and stage not in self.layout.stages:
                raise SetupError(
                    f"{self._where}.stages: {self.folder} has no stage '{stage}'. Its stages are "
                    f"{', '.join(self.layout.stages)}."
                )

    def _refuse_sharing(self, new: "CampaignLayout") -> None:
        theirs = self.layout.written_paths() if self.layout else {}
        shared = [key for path, key in new.written_paths().items() if path in theirs]
        if not self.layout and os.path.realpath(new.output_dir) == os.path.realpath(self.folder):
            shared = ["output_dir"]
        if shared:
            raise SetupError(
                f"{new.folder / FILE_NAME}: `{shared[0]}` gives the same paths as in "
                f"{self.folder}, which is reused and never changed. Change it, or `output_dir`."
            )
        if self._older:
            self._older._refuse_sharing(new)

    def refuse_if_unrelated(self, files: Sequence[InputFile]) -> None:
        """A wrong folder, or other names for the inputs, would have everything made again."""
        if not (self.stages and files):
            return
        for file in files:
            for own in self._new.stage_paths(file):
                for there in self._places(file, own):
                    assert there.reused
                    if stamp(there.output) or os.path.isdir(there.reused.state):
                        return
        first = self._new.stage_paths(files[0])[self._new.stages.index(self.stages[0])]
        example = next((there.output for there in self._places(files[0], first)), files[0].name)
        problem = f"has nothing of any input, such as {example}"
        raise Unrelated(str(self._refusal(problem, "Check the path and `input_root`")))

    # Where its products are.

    def _places(self, file: InputFile, own: StagePaths) -> Iterator[StagePaths]:
        """Yield a file's paths with the old campaign's outputs, and then with those it reuses."""
        layout, stage = self.layout, own.stage
        if not layout:
            output = self._delivered(own.output, file)
            further = {key: self._delivered(path, file) for key, path in own.io.outputs}
            state = f"{default_state_root(self.folder)}/{stage}/{file.name}"
        elif stage in layout.stages:
            try:
                output, further = layout.output(file, stage), layout.further_outputs(file, stage)
            except SetupError:
                # The name does not suit the old campaign's templates, so it was no input there.
                return
            state = layout.state(file, stage)
        else:
            return
        io = own.io
        if io.outputs:
            io = io._replace(outputs=tuple((k, further.get(k, path)) for k, path in io.outputs))
        source = Reused(str(self.folder), state, self._usual.get(stage, _unknown))
        yield own._replace(output=output, io=io, reused=source)
        if self._older and stage in self._older.stages:
            yield from self._older._places(file, own)

    def _delivered(self, path: str, file: InputFile) -> str:
        """Return where a folder of products has the one that this campaign would put at `path`."""
        name = path.removeprefix(f"{self._new.output_dir}/")
        if name == path:
            name = os.path.join(os.path.dirname(file.name), os.path.basename(path))
        return f"{self.folder}/{name}"

    def _find(self, file: InputFile, own: StagePaths) -> StagePaths | None:
        return next((p for p in self._places(file, own) if all(map(stamp, p.outputs))), None)

    def taken(self, file: InputFile, own: StagePaths) -> StagePaths | None:
        """Return the paths of the product to reuse, if there is one. This opens no product."""
        is_wanted = own.stage in self.stages and not reused.is_begun(own)
        return self._find(file, own) if is_wanted else None

    # The settings to compare.

    def _settings_there(self, stage: str) -> MadeWith | None:
        return staleness.usual_settings(self.layout.stage(stage)) if self.layout else None

    def _settings_today(self, stage: str) -> CurrentSettings:
        return CurrentSettings(self._new.stage(stage), self._new.config.on_change, of_campaign=True)

    def settings_today(self, stage: str) -> CurrentSettings:
        """Return the new campaign's settings. A reused product is never judged without them."""
        return self._today(stage)

    # One file's facts.

    def gather(
        self, file: InputFile, chain: Sequence[StagePaths], gatherer: Gatherer, skip: str = ""
    ) -> list[OnDisk]:
        """Return the facts of each stage of `chain`, which has the campaign's own paths."""
        gathered: list[OnDisk] = []
        moved: dict[str, str] = {}
        for own in chain:
            own = own.reading(moved) if moved else own
            if own.stage not in self.stages or own.stage == skip:
                gathered.append(gatherer.gather(own))
                continue
            facts = self._gather_stage(file, own, gatherer)
            if facts.paths.reused:
                moved.update(zip(own.outputs, facts.paths.outputs, strict=True))
            gathered.append(facts)
        main = [facts for facts in gathered if facts.paths.holds_record]
        if not skip and main[1:] and _has_been_replaced(main[0], main[1]):
            return self.gather(file, chain, gatherer, skip=main[0].paths.stage)
        return gathered

    def _gather_stage(self, file: InputFile, own: StagePaths, gatherer: Gatherer) -> OnDisk:
        if there := self.taken(file, own):
            return reused.gather(gatherer, there, self._base)
        facts = gatherer.gather(own)
        if facts.summary and facts.summary["quarantined"]:
            facts.with_more_events = self._with_more_events(file, facts, gatherer)
        main = self._new.main_stages
        is_unknown = not facts.summary and facts.product is Product.ABSENT
        if is_unknown and own.stage in main[:-1] and main[-1] in self.stages:
            # The old campaign still has the summary of an intermediate that it has cleaned away.
            for there in self._places(file, own):
                cleaned = reused.gather_afresh(gatherer, there, self._base)
                if cleaned.summary:
                    cleaned.paths = own
                    return cleaned
        return facts

    def _with_more_events(self, file: InputFile, own: OnDisk, gatherer: Gatherer) -> OnDisk | None:
        """Return the old campaign's product, if it has events that this one's own should gain."""
        assert own.summary
        is_standing = own.product is Product.OURS and own.summary["status"] == "complete"
        if not is_standing or not (there := self._find(file, own.paths)):
            return None
        old = reused.gather_afresh(gatherer, there, self._base)
        if not old.summary or old.product is not Product.OURS:
            return None
        today = self.settings_today(own.paths.stage)
        change = today.change(old.summary)
        # What the user has kept is good enough only for a product that is no better.
        if (
            change
            and change.token
            and (change.why is not Why.KEPT or not today.change(own.summary))
        ):
            return None
        return old if reused.can_gain(own.summary, own.paths, old.summary) else None

    def for_task(
        self, file: InputFile, chain: Sequence[StagePaths], stage: str
    ) -> tuple[list[StagePaths], ReusedProduct | None]:
        """Return the paths for work at a stage, and the product that it can take events from."""
        gathered = self.gather(file, chain, Gatherer(self._base, Reader(quick=True)))
        index = self._new.stages.index(stage)
        facts, own, paths = gathered[index], chain[index], [one.paths for one in gathered]
        io = facts.paths.io._replace(outputs=own.io.outputs)
        paths[index] = own._replace(source=facts.paths.source, io=io)
        old = facts if facts.paths.reused else facts.with_more_events
        if not (old and old.summary) or old.product is not Product.OURS or old.summary["adopted"]:
            return paths, None
        return paths, ReusedProduct(old.paths, relocated(old))

    def steps_made_again(self, file: InputFile) -> dict[str, StageStatus]:
        """Return where a file stands in the old campaign, at each stage that is not reused.

        The paths are the old campaign's, and no settings are compared. No large file is read.
        """
        gatherer, steps = Gatherer(self._base, Reader(quick=True)), {}
        moved: dict[str, str] = {}
        for own in self._new.stage_paths(file):
            there = self._find(file, own) or next(self._places(file, own), None)
            if there is None:
                continue
            assert there.reused
            moved.update(zip(own.outputs, there.outputs, strict=True))
            if own.stage not in self.stages:
                paths = there.reading(moved)._replace(state=there.reused.state)
                steps[own.stage] = judge(gatherer.gather(paths), None, {})
        return steps


def _unknown() -> None:
    return None


def _has_been_replaced(before: OnDisk, after: OnDisk) -> bool:
    """Say whether a reused intermediate has given way to another since the main output was made.

    That output is no less right for it, so the intermediate counts as cleaned away.
    """
    made = after.summary
    if not (before.paths.reused and made and after.product is Product.OURS):
        return False
    if made["status"] != "complete" or not (used := made["source_fingerprint"]):
        return False
    if before.product is not Product.OURS or not before.summary:
        return before.product is Product.ALTERED or SOURCE in after.inputs
    is_same = same(before.summary["publications"][-1]["fingerprint"], used)
    return not (is_same or has_gained_events(before.summary, used))
