"""One start of one of a stage's commands: what it is given, and what it must have left alone."""

import os
import re
import secrets
from collections.abc import Collection
from pathlib import Path

from spineboard.config import CommandBlock, shell
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import stamp
from spineboard.formats import closed
from spineboard.process import runtime, storage
from spineboard.process.runtime import ToolCommand
from spineboard.stage.base import Stage
from spineboard.stages.command import hidden, script, watch
from spineboard.stages.command.copies import Copies, TrialResults
from spineboard.stages.command.folder import CommandFolder
from spineboard.stages.command.hidden import HiddenFailure
from spineboard.stages.command.script import Values

_PLAIN = re.compile(r"[\w@%+=:,./-]*")


def _listed(value: str | Collection[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _absolute(word: str) -> Path:
    """Return a path with no `..`, which has another meaning below the folder of the copies."""
    path = Path(word)
    return path.parent.resolve() / path.name if ".." in path.parts else path


def trial_results(stage: Stage, *keys: str) -> TrialResults:
    """Return what these commands of a stage have shown of themselves since they last changed."""
    commands = [getattr(stage.settings, key) or "" for key in keys]
    words = [word for command in commands for word in script.local_files(command, stage.base)]
    stamps = [(stamp(stage.base / word) or ())[:2] for word in words]
    depends_on = repr([commands, stamps, stage.request()])
    return TrialResults(stage.root / f"trials-{stage.name}", depends_on)


class CommandLaunch:
    """One start of a command. Making it writes the script and copies what the command reads.

    Run its `command`, and then call `review`.
    """

    def __init__(
        self, stage: Stage, key: str, values: Values, folder: CommandFolder, stdout: Path | None
    ) -> None:
        """`key` names the command in the stage's block. `stdout` gets what it prints."""
        assert isinstance(stage.settings, CommandBlock)
        self._settings, self._folder = stage.settings, folder
        self._title, self._command = f"`{stage.block}.{key}`", getattr(stage.settings, key)
        self._outputs = dict(folder.outputs) if key in ("command", "join") else {}
        self._refuse_text_as_code(values)

        own, base = folder.path / f"{key}-{secrets.token_hex(3)}", stage.base.resolve()
        in_use = [stage.root, *folder.destinations]
        self._copies = Copies(own, base, in_use, trial_results(stage, key))
        folder.copies.append(own)
        given = {**values, **self._copy_fields(values)}
        self._refuse_harm(self._copies.harmed_before())
        self._copied = self._copy_local_words(base)
        if self._copied:
            self._copies.copy_of(base).mkdir(parents=True, exist_ok=True)
            given[script.COPIES] = str(self._copies.copy_of(base))
        self._copies.surround()

        text = script.text(
            self._command, given, stage.base, folder.work, stdout, folder.limits, self._copied
        )
        path, self._mark = own.with_suffix(".sh"), own.with_suffix(".died")
        path.write_bytes(os.fsencode(text))
        words = [word for value in values.values() for word in _listed(value)]
        files = [Path(word) for word in words if os.path.isabs(word) and os.path.isfile(word)]
        written = [*self._outputs.values(), *filter(None, [stdout])]
        self.command = ToolCommand(
            watch.marked(path, self._mark),
            mounts=[folder.path, *set(runtime.folders_of(*files))],
            awaits=watch.Writers(self._mark, written, self._settings.stall_seconds),
        )

    def _refuse_text_as_code(self, values: Values) -> None:
        for piece in shell.pieces(self._command):
            if piece.kind == "field" and piece.is_code:
                for word in _listed(values[piece.text]):
                    if not _PLAIN.fullmatch(word):
                        raise FileError(
                            f"{self._title} has {{{piece.text}}} inside the script of another "
                            f"program, which would take {word!r} for code.",
                            remedy="Pass the field after the script, as in `sh -c 'cat \"$1\"' "
                            "sh {field}`.",
                        )

    def _copy_fields(self, values: Values) -> dict[str, str | list[str]]:
        settings, given = self._settings, {}
        of_files = {*settings.inputs, *settings.outputs, "output", "config", "parts"}
        for field in of_files.intersection(shell.fields(self._command)):
            words = _listed(values[field])
            paths = list(map(_absolute, words))
            is_own = any(Path(word).is_relative_to(self._folder.path) for word in words)
            if not is_own and all(path.is_absolute() and path.is_file() for path in paths):
                copies = list(map(str, self._copies.provide(f"{{{field}}}", paths)))
                given[field] = copies[0] if isinstance(values[field], str) else copies
        return given

    def _copy_local_words(self, base: Path) -> set[str]:
        """Return the `./` words that stand for copies. Running a program does it no harm."""
        words = [piece for piece in shell.pieces(self._command) if piece.kind == "local"]
        read = {piece.text for piece in words if not piece.is_code}
        copied = set()
        for word in dict.fromkeys(piece.text for piece in words):
            if (name := script.named(base, word)) is None:
                continue
            path = Path(os.path.normpath(base / name))
            # With a link before a `..`, the two differ.
            if word in read and path.exists() and path.resolve() == (base / name).resolve():
                if self._copies.provide(word, [path]) != [path]:
                    copied.add(word)
            elif (base / name).is_file():
                self._copies.watch(word, base / name)
        return copied

    def review(self, log: Path, passed: bool) -> HiddenFailure | None:
        """Return a failure that an exit with 0 hides. Raise if nothing may be published.

        No event is to blame for what is raised, and another try would do the same.
        """
        harmed, written = self._copies.review(passed, self._settings.no_effect)
        self._refuse_harm(harmed)
        for word in self._copied & written.keys():
            raise FileError(
                f"{self._title} writes to the campaign's {word}, whose old content could get into "
                "the result.",
                detail=f"It had a copy, so {written[word]} is unharmed. Give scratch files bare "
                "names, and `cp` a file before you edit it. Then run the same command.",
            )
        if not passed:
            return None
        failure, continuations = hidden.read(log, hidden.PythonExit.noted_at(self._mark))
        self._refuse_continuations(continuations)
        for key, output in self._outputs.items():
            self._copies.restore_paths(output)
            if closed.refers_to(output, self._folder.path, self._outputs.values()):
                raise FileError(
                    f"{self._title} made {{{key}}} link to data in a temporary file.",
                    detail="Have it copy the data into the output, then run the same command.",
                )
        return failure or self._cut_off()

    def _refuse_harm(self, original: Path | None) -> None:
        if original:
            raise FileError(
                f"{original} changed while {self._title} ran, so nothing is published.",
                detail="Restore it, or `touch` it if it is right as it is. Then run the same "
                "command.",
            )

    def _cut_off(self) -> HiddenFailure | None:
        """Many tools do not even say that a write failed."""
        cause = storage.cut_off(self._outputs.values(), self._folder.size_limit())
        return HiddenFailure(cause, 1, of_storage=True) if cause else None

    def _refuse_continuations(self, announced: Collection[str]) -> None:
        """Past a size, ROOT goes on in NAME_1.root."""
        if not self._outputs:
            return
        numbered = set(self._folder.work.rglob("*_[0-9]*.root"))
        for path in sorted(numbered.difference(self._outputs.values())):
            first = re.sub(r"_+\d+(?=\.root$)", "", path.name)
            continues_output = any(output.name == first for output in self._outputs.values())
            if continues_output or path.name in announced:
                raise FileError(
                    f"{self._title} went on in {path.name}, so {first} lacks the events that are "
                    "there, and nothing is published.",
                    detail="Raise the limit with TTree::SetMaxTreeSize, or have the command "
                    f"merge {path.name} into the output and delete it. Then run the same "
                    "command.",
                )
