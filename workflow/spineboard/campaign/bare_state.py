"""A state folder with no config: each file is what its own records say."""

import copy
from pathlib import Path

from spineboard import config
from spineboard.campaign.inputs import File
from spineboard.campaign.subject import Changes, Subject
from spineboard.core.errors import FileError, SetupError
from spineboard.core.records import Summary
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.store import summary
from spineboard.store.journal import Journal
from spineboard.supervisor.facts import Place


def recorded(folder: str) -> Summary | None:
    """Return a state folder's name, paths and settings as they are today, if it still tells."""
    if (made := summary.read(folder, for_paths=True)) is None:
        runs = [record for record in Journal(Path(folder)).records if "place" in record]
        if not runs:
            return None
        run = runs[-1]
        made = Place(**run["place"]).blank()
        made |= {"tool": run["tool"], "base": run["base"], "state": run["state"]}
    return summary.located(made, folder)


class BareState(Subject):
    """A stage is chained to the one that made its input."""

    def __init__(self, root: Path) -> None:
        self.folder = self.state_root = root.absolute()
        self.changes: Changes = {}
        self._recorded: dict[str, Summary] = {}
        for folder in summary.folders(self.state_root):
            if (made := recorded(folder)) is None:
                raise FileError(
                    f"the state in {folder} is damaged, and no longer says which file it is of. "
                    "Run the command that made that file again, which mends it from the output."
                )
            self._recorded[folder] = made
        # Otherwise a mistyped folder would read as one in which nothing was lost.
        if not self._recorded:
            raise SetupError(
                f"{root} holds no state. `--state` takes the folder that a stage's own command "
                "used: by default tmp/spineboard, beside the output."
            )
        # After a move, a second run on the same output starts a second folder.
        by_age = sorted(self._recorded.items(), key=lambda item: len(item[1]["attempts"]))
        makers = {
            made["output"]: Place(
                made["name"],
                made["stage"],
                STAGES[made["stage"]].unit,
                made["source"],
                made["output"],
                folder,
            )
            for folder, made in by_age
        }
        self.stages = tuple(
            name for name in STAGES if any(p.stage == name for p in makers.values())
        )
        self.kinds = {name: STAGES[name] for name in self.stages}
        self._chains: dict[str, list[Place]] = {}
        for output in makers.keys() - {place.source for place in makers.values()}:
            chain = [makers[output]]
            while (before := makers.get(chain[0].source)) and before not in chain:
                chain.insert(0, before)
            self._chains[chain[-1].state] = chain

    def files(self) -> list[File]:
        """One input may have gone to several outputs, so a file's path is its state folder."""
        return sorted(File(chain[-1].name, state) for state, chain in self._chains.items())

    def places(self, file: File) -> list[Place]:
        return self._chains[file.path]

    def changed(self, changes: Changes) -> "BareState":
        other = copy.copy(self)
        other.changes = changes
        return other

    def stage_for(self, place: Place) -> Stage:
        made, kind = self._recorded[place.state], STAGES[place.stage]
        settings = config.validate(
            kind.schema,
            {**made["tool"], **self.changes.get(place.stage, {})},
            f"the settings in {place.state}",
        )
        # A campaign's state folder has the file's own sub-folders. A standalone one has none.
        name = Path(made["name"])
        root = Path(place.state).parents[1 if name.is_absolute() else len(name.parts)]
        return kind(settings, Path(made["base"]), root)
