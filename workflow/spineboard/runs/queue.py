"""The work queue, from which every job takes its files: on a laptop, and on many nodes.

An open pack is a folder with one empty file for each of its files, whose name is that file's state:

    queue/infer-0003/0+done+infer-0003+812.5+
    queue/infer-0003/1+taken+infer-0007++nid001024
    queue/infer-0003/2+free+++

The only way to change a state is to rename its file. Of two nodes that try at once, one succeeds,
on any shared file system, with no lock and no append. One listing shows a whole pack.
Whoever frees or adds files leaves a notice beside the pack, so that nodes need not list them all.

The queue only saves jobs from colliding. It is the leases that keep a file from running twice, and
the campaign's state that says whether it is finished.
"""

import contextlib
import functools
import os
import secrets
import shutil
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

from spineboard.core.errors import SetupError
from spineboard.runs.folder import Pack, PackedFile, Run, Ticket, receipt_line, stage_of_pack


class QueueState(StrEnum):
    """What has become of a file at one stage of this run."""

    FREE = "free"
    # Free, but it has met trouble in one job. It goes last, and is held if it meets more.
    AGAIN = "again"
    TAKEN = "taken"
    DONE = "done"
    # This run has given up on it, here or at a stage before.
    HELD = "held"


SETTLED = (QueueState.DONE, QueueState.HELD)


class QueueEntry(NamedTuple):
    """A file's state. `job` is the pack whose job took or settled it, which may be another one."""

    state: QueueState
    job: str = ""
    # What a file cost, if all of its work was done in one go.
    cpu_seconds: float | None = None
    node: str = ""

    def file_name(self, number: int) -> str:
        """Return the name that stands for this entry."""
        return f"{number}+{self.state}+{self.job}+{self.cpu_seconds or ''}+{self.node}"

    @classmethod
    @functools.lru_cache(maxsize=1 << 16)
    def parse(cls, name: str) -> tuple[int, Self]:
        """Undo `file_name`."""
        number, state, job, cost, node = name.split("+", 4)
        return int(number), cls(QueueState(state), job, float(cost) if cost else None, node)


FREE = QueueEntry(QueueState.FREE)


class Notice(NamedTuple):
    """A sign that a pack has gained free files: its folder, or an empty file `PACK+TOKEN`."""

    pack: str
    token: str


def _create_free(folder: Path, numbers: Iterable[int]) -> None:
    for number in numbers:
        os.close(os.open(folder / FREE.file_name(number), os.O_CREAT | os.O_WRONLY, 0o666))


class PackQueue:
    """One pack's files, as they were when this process last listed them."""

    def __init__(self, run: Run, name: str) -> None:
        self._run, self._folder = run, run.folder / "queue" / name
        self.pack = run.pack(name)
        self.entries: dict[int, QueueEntry] = {}
        # A pack may have 50,000 files, so each look goes only through those that can still change.
        self._unsettled = set(range(len(self.pack.files)))
        self._settled_names: set[str] = set()
        self._was_listed = False
        # The free files that can start, in the order to take them, and those that cannot yet.
        self.ready: list[int] = []
        self.waiting: list[int] = []

    def open(self) -> None:
        """Offer the files to the jobs, unless that is done. The folder appears whole."""
        if self._was_listed or self._folder.is_dir():
            return
        draft = self._folder.with_name(f".{self.pack.name}.{secrets.token_hex(4)}")
        draft.mkdir(parents=True)
        try:
            _create_free(draft, range(len(self.pack.files)))
            draft.rename(self._folder)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            # Another process may have been quicker.
            if not self._folder.is_dir():
                raise

    def extend(self, files: list[PackedFile]) -> None:
        """Add files to an open pack. Only the controller does."""
        before = len(self.pack.files)
        longer = replace(self.pack, files=self.pack.files + files)
        self._run.write_pack(longer)
        self._grow(longer)
        _create_free(self._folder, range(before, len(longer.files)))
        self.announce()

    def announce(self) -> None:
        """Leave a notice that the pack has gained free files."""
        self._folder.with_name(f"{self.pack.name}+{secrets.token_hex(4)}").touch()

    def _grow(self, longer: Pack) -> None:
        self._unsettled.update(range(len(self.pack.files), len(longer.files)))
        self.pack = longer

    def note(self, number: int, entry: QueueEntry) -> None:
        """Take in a file's state, without changing it for other processes."""
        if number >= len(self.pack.files):
            self._grow(self._run.pack(self.pack.name))
        if number in self._unsettled:
            self.entries[number] = entry
        if entry.state in SETTLED:
            self._unsettled.discard(number)

    def read(self) -> None:
        """List the folder. An entry that is renamed meanwhile may be missed, or seen twice."""
        try:
            names = set(os.listdir(self._folder))
        except FileNotFoundError:
            # A pack that has never been seen may not be open yet.
            if self._was_listed:
                raise SetupError(
                    f"{self._folder} has been deleted, so this run cannot go on. "
                    "Finished work is kept. Start snakemake again."
                ) from None
            return
        self._was_listed = True
        for name in names - self._settled_names:
            # A file system may leave hidden files of its own.
            if not name.startswith("."):
                number, entry = QueueEntry.parse(name)
                self.note(number, entry)
                if entry.state in SETTLED:
                    self._settled_names.add(name)

    def state(self, number: int) -> QueueState:
        """Return a file's state."""
        return self.entries.get(number, FREE).state

    def numbers(self, state: QueueState) -> list[int]:
        """Return the files that are in this state."""
        numbers = self.entries if state in SETTLED else self._unsettled
        return sorted(number for number in numbers if self.state(number) is state)

    @property
    def is_settled(self) -> bool:
        """Whether no job of this run need look at any of its files again."""
        return not self._unsettled

    def move(self, number: int, new: QueueEntry) -> bool:
        """Change a file's state, and return False if another process has changed it first."""
        old = self.entries.get(number, FREE)
        try:
            os.rename(self._folder / old.file_name(number), self._folder / new.file_name(number))
        except FileNotFoundError:
            return False
        self.note(number, new)
        return True

    def hold(self, numbers: Iterable[int]) -> None:
        """Give up on files that no job has taken."""
        held = QueueEntry(QueueState.HELD)
        for number in numbers:
            # An entry that somebody has deleted must not keep the run waiting for ever.
            if not self.move(number, held) and number not in self.entries:
                self.note(number, held)

    def release(self, job: str, node: str | None = None) -> int:
        """Free the files that a job, or one node of it, has taken. Return how many."""
        count = 0
        for number in self.numbers(QueueState.TAKEN):
            entry = self.entries[number]
            if entry.job == job and node in (None, entry.node):
                count += self.move(number, FREE)
        if count:
            self.announce()
        return count

    def write_receipt(self) -> None:
        """List the files that are done, whichever job did them."""
        names = (self.pack.files[number].file.name for number in self.numbers(QueueState.DONE))
        lines = (receipt_line(self.pack.stage, name) for name in names)
        self._run.write_receipt(self.pack.name, lines)


class WorkQueue:
    """One process's view of all the packs, which knows how a file waits for the stages before."""

    def __init__(self, run: Run) -> None:
        self.run, self._folder = run, run.folder / "queue"
        self._packs: dict[str, PackQueue] = {}

    def __getitem__(self, name: str) -> PackQueue:
        if name not in self._packs:
            self._packs[name] = PackQueue(self.run, name)
        return self._packs[name]

    def notices(self, stage: str | None = None) -> set[Notice]:
        """Return the notices of all packs, or of one stage's."""
        names: list[str] = []
        with contextlib.suppress(FileNotFoundError):
            names = [name for name in os.listdir(self._folder) if not name.startswith(".")]
        notices = (Notice(pack, token) for pack, _, token in (n.partition("+") for n in names))
        return {notice for notice in notices if stage in (None, stage_of_pack(notice.pack))}

    def open_packs(self, stage: str | None = None) -> list[str]:
        """Return the packs that are open, or those of one stage."""
        return sorted(notice.pack for notice in self.notices(stage) if not notice.token)

    def refresh(self, names: Iterable[str]) -> list[PackQueue]:
        """Bring these packs up to date, with those that they wait for, and return them."""
        listed: set[str] = set()
        return [self._refresh(name, listed) for name in names]

    def _refresh(self, name: str, listed: set[str]) -> PackQueue:
        queue = self[name]
        if name in listed:
            return queue
        listed.add(name)
        # A shared pack may be given inputs that arrive during the run.
        if not queue.is_settled or queue.pack.shared:
            queue.read()
        self._sort_out(queue, listed)
        return queue

    def sort_out(self, queues: Iterable[PackQueue]) -> None:
        """Work out again which files are ready, after this process has changed some states."""
        for queue in queues:
            self._sort_out(queue, listed=set(self._packs))

    def _sort_out(self, queue: PackQueue, listed: set[str]) -> None:
        queue.ready, queue.waiting = [], []
        for number in queue.numbers(QueueState.FREE) + queue.numbers(QueueState.AGAIN):
            tickets = [*queue.pack.files[number].after, queue.pack.follows]
            before = {self._state(ticket, listed) for ticket in tickets if ticket}
            if QueueState.HELD in before:
                # Every process comes to this by itself, so it needs no rename.
                queue.note(number, QueueEntry(QueueState.HELD))
            elif before <= {QueueState.DONE} and number in queue.entries:
                queue.ready.append(number)
            else:
                queue.waiting.append(number)

    def _state(self, ticket: Ticket, listed: set[str]) -> QueueState:
        if self[ticket.pack].state(ticket.number) not in SETTLED:
            self._refresh(ticket.pack, listed)
        return self[ticket.pack].state(ticket.number)

    def why_untried(self, name: str) -> str | None:
        """Say why no file of a pack is to be tried, if that is so. Refresh the pack first."""
        queue = self[name]
        first, files = queue.pack.follows, queue.pack.files
        if first and self[first.pack].state(first.number) is not QueueState.DONE:
            return "the file that was tried first did not pass"
        lost = [
            packed
            for packed in files
            if any(self[t.pack].state(t.number) is QueueState.HELD for t in packed.after)
        ]
        return "the stage before finished none of its files" if files and lost == files else None

    def remove(self) -> None:
        """Give back the queue's inodes, once no job is left."""
        shutil.rmtree(self._folder, ignore_errors=True)
