"""Choose the files of a pilot, `--config sample=N`, and keep to that choice."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.suggest import OWN
from spineboard.core import stored
from spineboard.scheduler.plan import PlannedWork

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class _Choice:
    # The names in the order in which they were chosen, for each `only` that a pilot has had.
    names: dict[str, list[str]] = field(default_factory=dict)
    lossy: set[str] = field(default_factory=set)


def _spread(files: Sequence[InputFile]) -> list[InputFile]:
    """Order the files so that any first few lie evenly along the list, and in no fixed stride."""
    order = sorted(range(len(files)), key=lambda index: (index + 1) * _GOLDEN_RATIO % 1)
    return [files[index] for index in order]


def lost_in_old_campaign(campaign: FileSet, work: PlannedWork) -> set[InputFile]:
    """Return the files that lost events in the reused campaign, at a stage that they are to run."""
    if not (old := campaign.reuse):
        return set()
    to_run = {stage: set(files) for stage, files in work.files.items()}
    return {
        file
        for file in set().union(*to_run.values())
        for stage, step in old.steps_made_again(file).items()
        if file in to_run[stage] and step.summary and step.summary["quarantined"]
    }


class Sample:
    """A campaign's pilot files. They are on record, since running them changes what chose them.

    The record lasts until a run for the whole campaign has ended.
    """

    def __init__(self, campaign: FileSet) -> None:
        self._campaign = campaign
        self._cache = stored.Cache(campaign.folder / OWN / "sample.json", _Choice)
        self._choice = self._cache.load() or _Choice()

    @property
    def lossy(self) -> set[str]:
        """The names of all the files that were preferred for their losses, chosen or not."""
        return self._choice.lossy

    def choose(
        self,
        size: int,
        to_do: Collection[InputFile],
        lossy: Collection[InputFile],
        only: Sequence[str] = (),
    ) -> list[InputFile]:
        """Return the files chosen before, and then more of those `to_do`, up to this many.

        Every second one is `lossy` while there are any, so a larger sample includes a smaller.
        """
        files = self._campaign.files()
        self.lossy.update(file.name for file in lossy)
        key, by_name = " ".join(only), {file.name: file for file in files}
        names = [name for name in self._choice.names.get(key, ()) if name in by_name]
        taken = set(names)
        left = [file.name for file in _spread(files) if file in to_do and file.name not in taken]
        preferred = deque(name for name in left if name in self.lossy)
        others = deque(name for name in left if name not in self.lossy)
        with_losses = len(taken & self.lossy)
        while len(names) < size and (preferred or others):
            if preferred and (with_losses < (len(names) + 1) // 2 or not others):
                names.append(preferred.popleft())
                with_losses += 1
            else:
                names.append(others.popleft())
        self._choice.names[key] = names
        return [by_name[name] for name in names[:size]]

    def save(self) -> None:
        """Keep the choice for later runs."""
        self._cache.save(self._choice)

    def forget(self) -> None:
        """Let the next pilot choose anew."""
        self._cache.path.unlink(missing_ok=True)
