"""One start of one of a stage's commands: what it is given, and what it must have left alone."""

import os
import re
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.config import shell
from spineboard.core.errors import FileError
from spineboard.formats import closed
from spineboard.process import storage
from spineboard.stages.command import hidden, script, writers
from spineboard.stages.command.copies import Copies
from spineboard.stages.command.folder import Folder
from spineboard.stages.command.hidden import Hidden
from spineboard.stages.command.script import Values

if TYPE_CHECKING:
    from spineboard.stages.command.stage import CommandStage

# With this folder on its path, a Python that dies of an exception leaves a mark.
BOOT = Path(__file__).parent / "boot"
_PLAIN = re.compile(r"[\w@%+=:,./-]*")


def _listed(value: str | Collection[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _absolute(word: str) -> Path:
    """Return a path with no `..`, which has another meaning below the folder of the copies."""
    path = Path(word)
    return path.parent.resolve() / path.name if ".." in path.parts else path


class CommandLaunch:
    """It writes the script and makes the copies. Run `words`, and then call `settle`."""

    def __init__(
        self,
        stage: "CommandStage",
        key: str,
        values: Values,
        folder: Folder,
        stdout: Path | None = None,
    ) -> None:
        """`key` names the command in the stage's block. `stdout` gets what it prints."""
        self._stage, self._folder = stage, folder
        self._title, self._command = f"`{stage.block}.{key}`", getattr(stage.settings, key)
        self._outputs = dict(folder.outputs) if key in ("command", "join") else {}
        self._refuse_text_as_code(values)
        own = folder.path / f"{key}-{secrets.token_hex(3)}"
        self.mark, base = own.with_suffix(".died"), stage.base.resolve()
        in_use = [stage.root, *folder.destinations]
        self._copies = Copies(own, base, in_use, stage.trials(key))
        folder.copies.append(own)
        given = {**values, **self._lend_fields(values)}
        self._refuse_harm(self._copies.harmed_before())
        self._copied = self._lend_local_words(base)
        if self._copied:
            self._copies.place(base).mkdir(parents=True, exist_ok=True)
            given[script.COPIES] = str(self._copies.place(base))
        self._copies.surround()

        text = script.text(
            self._command, given, stage.base, folder.work, stdout, folder.limits, self._copied
        )
        (path := own.with_suffix(".sh")).write_bytes(os.fsencode(text))
        self.words = writers.marked(path, self.mark)
        words = [word for value in values.values() for word in _listed(value)]
        files = [Path(word) for word in words if os.path.isabs(word) and os.path.isfile(word)]
        self.mounts = [folder.path, *{p.parent for file in files for p in (file, file.resolve())}]
        written = [*self._outputs.values(), *filter(None, [stdout])]
        self.writers = writers.Writers(self.mark, written, stage.settings.stall_seconds)

    def _refuse_text_as_code(self, values: Values) -> None:
        for piece in shell.pieces(self._command):
            if piece.kind == "field" and piece.is_code:
                for word in _listed(values[piece.text]):
                    if not _PLAIN.fullmatch(word):
                        raise FileError(
                            f"{self._title} has {{{piece.text}}} inside the script of another "
                            f"program, which would take {word!r} for code. Pass the field after "
                            "the script, as in `sh -c 'cat \"$1\"' sh {field}`."
                        )

    def _lend_fields(self, values: Values) -> dict[str, str | list[str]]:
        settings, given = self._stage.settings, {}
        of_files = {*settings.inputs, *settings.outputs, "output", "config", "parts"}
        for field in of_files.intersection(shell.fields(self._command)):
            words = _listed(values[field])
            paths = list(map(_absolute, words))
            is_own = any(Path(word).is_relative_to(self._folder.path) for word in words)
            if not is_own and all(path.is_absolute() and path.is_file() for path in paths):
                lent = list(map(str, self._copies.lend(f"{{{field}}}", paths)))
                given[field] = lent[0] if isinstance(values[field], str) else lent
        return given

    def _lend_local_words(self, base: Path) -> set[str]:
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
                if self._copies.lend(word, [path]) != [path]:
                    copied.add(word)
            elif (base / name).is_file():
                self._copies.watch(word, base / name)
        return copied

    def settle(self, log: Path, passed: bool) -> Hidden | None:
        """Return a failure that an exit with 0 hides. Raise if nothing may be published.

        No event is to blame for what is raised, and another try would do the same.
        """
        harmed, written = self._copies.settle(passed, self._stage.settings.no_effect)
        self._refuse_harm(harmed)
        for word in self._copied & written.keys():
            raise FileError(
                f"{self._title} writes to the campaign's {word}, whose old content could get into "
                f"the result. It had a copy, so {written[word]} is unharmed. Give scratch files "
                "bare names, and `cp` a file before you edit it. Then run the same command."
            )
        if not passed:
            return None
        failure, continuations = hidden.read(log, hidden.Python.noted_at(self.mark))
        self._refuse_continuations(continuations)
        for key, output in self._outputs.items():
            self._copies.restore_paths(output)
            if closed.refers_to(output, self._folder.path, self._outputs.values()):
                raise FileError(
                    f"{self._title} made {{{key}}} link to data in a temporary file. Have it copy "
                    "the data into the output, then run the same command."
                )
        return failure or self._cut_off()

    def _refuse_harm(self, original: Path | None) -> None:
        if original:
            raise FileError(
                f"{original} changed while {self._title} ran, so nothing is published. Restore it, "
                "or `touch` it if it is right as it is. Then run the same command."
            )

    def _cut_off(self) -> Hidden | None:
        """Many tools do not even say that a write failed."""
        cause = storage.cut_off(self._outputs.values(), self._folder.size_limit())
        return Hidden(cause, 1, of_storage=True) if cause else None

    def _refuse_continuations(self, announced: Collection[str]) -> None:
        """Past a size, ROOT goes on in NAME_1.root."""
        for path in _others(self._folder.work, self._outputs):
            first = re.sub(r"_+\d+(?=\.root$)", "", path.name)
            keys = [key for key, output in self._outputs.items() if output.name == first]
            if keys or path.name in announced:
                raise FileError(
                    f"{self._title} went on in {path.name}, so {first} lacks the events that are "
                    "there, and nothing is published. Raise the limit with TTree::SetMaxTreeSize, "
                    f"or have the command merge {path.name} into the output and delete it. Then "
                    "run the same command."
                )


def _others(work: Path, outputs: Mapping[str, Path]) -> list[Path]:
    if not outputs:
        return []
    return sorted(path for path in work.rglob("*_[0-9]*.root") if path not in outputs.values())
