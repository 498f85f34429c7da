"""Which files a run takes through which stage, and in which packs."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from spineboard.campaign.inputs import InputFile
from spineboard.runs.folder import ADOPT, Pack, PackedFile, Ticket, pack_name


@dataclass(frozen=True)
class PlannedWork:
    """What a run is to do."""

    # Each stage's files, with the stages in the order of the chain.
    files: Mapping[str, Sequence[InputFile]]
    # For each stage, the stages whose products it reads.
    reads: Mapping[str, Sequence[str]]
    # The bytes of their inputs.
    sizes: Mapping[InputFile, int] = field(default_factory=dict)
    # Files whose products the `adopt` job looks at.
    to_check: Sequence[InputFile] = ()
    # Files that get no job, and fail the run.
    held: Sequence[InputFile] = ()
    # Unfinished files that the run is not for. No rule may be handed their products.
    left_out: Collection[InputFile] = ()
    # For each stage, the names of the files that it gave up on in an earlier run.
    failed_before: Mapping[str, Collection[str]] = field(default_factory=dict)
    # For each stage, groups of files of which the rest are run only if the first one passes.
    one_first: Mapping[str, Sequence[Sequence[InputFile]]] = field(default_factory=dict)

    # Files that have lost events at a stage that is to be made again.
    lossy: Collection[InputFile] = ()

    @property
    def unfinished(self) -> set[InputFile]:
        """Every file that the work is about."""
        return {*self.held, *self.to_check}.union(*self.files.values())

    def narrowed(self, chosen: Collection[InputFile]) -> Self:
        """Return the part of the work that is for these files."""
        others = set(self.held).union(*self.files.values()).difference(chosen)
        return replace(
            self,
            files={stage: [f for f in own if f in chosen] for stage, own in self.files.items()},
            to_check=[file for file in self.to_check if file in chosen],
            held=[file for file in self.held if file in chosen],
            left_out=others.union(self.left_out),
        )


class RunPlan:
    """The packs of one run, and which of them wait for which.

    `cuts` has each stage's packs, as ranges of its files. The jobs of a `shared` stage take each
    other's files.
    """

    def __init__(
        self, work: PlannedWork, cuts: Mapping[str, Iterable[range]], shared: Collection[str] = ()
    ) -> None:
        self.work, self.shared = work, shared
        self._to_check = set(work.to_check)
        self._files: dict[str, list[InputFile]] = {}
        self._pack_of: dict[str, dict[InputFile, str]] = {stage: {} for stage in work.files}
        self._names: dict[str, list[str]] = {stage: [] for stage in work.files}
        # The file that each pack's files follow, if they follow one.
        self._follows: dict[str, InputFile] = {}
        for stage, files in work.files.items():
            self._make_packs(stage, [files[cut.start : cut.stop] for cut in cuts[stage]])
        # Each stage's latest pack of files that were added later, which nothing else waits for.
        self._extra: dict[str, str] = {}
        # The jobs that finish the whole of the work.
        self.jobs = list(self._files)
        if work.to_check:
            self.jobs.append(ADOPT)

    def _make_packs(self, stage: str, rows: list[Sequence[InputFile]]) -> None:
        """Make a pack of each row. A file that goes first gets its own, as do those that follow."""
        planned = set(self.work.files[stage])
        first_of: dict[InputFile, InputFile] = {}
        for group in self.work.one_first.get(stage, ()):
            if members := [file for file in group if file in planned]:
                first_of |= dict.fromkeys(members, members[0])
        for row in rows:
            if not row:
                self._new_pack(stage, [])
            parts: dict[tuple[InputFile | None, bool], list[InputFile]] = {}
            for file in row:
                first = first_of.get(file)
                parts.setdefault((first, file == first), []).append(file)
            for (first, is_first), files in parts.items():
                name = self._new_pack(stage, files)
                if first and not is_first:
                    self._follows[name] = first

    def _new_pack(self, stage: str, files: list[InputFile]) -> str:
        name = pack_name(stage, f"{len(self._names[stage]) + 1:04}")
        self._names[stage].append(name)
        self._files[name] = files
        self._pack_of[stage].update(dict.fromkeys(files, name))
        return name

    def add(self, stage: str, file: InputFile, most_files: int | None) -> str:
        """Put a file that was not planned into a pack, and return the pack's name."""
        name = self._extra.get(stage)
        if name is None or len(self._files[name]) == most_files:
            name = self._extra[stage] = self._new_pack(stage, [])
        self._files[name].append(file)
        self._pack_of[stage][file] = name
        return name

    def pack_of(self, stage: str, file: InputFile) -> str | None:
        """Return the pack that takes the file through the stage, if one does."""
        return self._pack_of[stage].get(file)

    def packs_of(self, stage: str) -> list[str]:
        """Return a stage's packs."""
        return self._names[stage]

    def _makers(self, stage: str, pack: str) -> list[tuple[str, str]]:
        """Return the packs that make a pack's inputs, each with its stage."""
        makers: list[tuple[str, str]] = []
        for before in self.work.reads[stage]:
            names = set(map(self._pack_of[before].get, self._files[pack]))
            makers += ((before, name) for name in sorted(filter(None, names)))
        return makers

    def waits_for(self, stage: str, pack: str, file_by_file: bool = False) -> list[str]:
        """Return the jobs that must end before Snakemake starts a pack's.

        With `file_by_file`, a shared pack does not wait for the shared ones before it, since the
        queue hands on each file as it is finished.
        """
        jobs = set()
        for before, maker in self._makers(stage, pack):
            if file_by_file and stage in self.shared and before in self.shared:
                jobs.update(self.waits_for(before, maker, file_by_file))
            else:
                jobs.add(maker)
        if first := self._follows.get(pack):
            jobs.add(self._pack_of[stage][first])
        if not self._to_check.isdisjoint(self._files[pack]):
            jobs.add(ADOPT)
        return sorted(jobs)

    @functools.cached_property
    def priorities(self) -> dict[str, int]:
        """Rank the packs: each just behind those that make its inputs.

        Only so many jobs are active at once. In this order they are of every stage, and none holds
        a place while it waits for one that has none.
        """
        order: dict[str, None] = {}

        def visit(stage: str, pack: str) -> None:
            if pack not in order:
                for before, maker in self._makers(stage, pack):
                    visit(before, maker)
                order[pack] = None

        for stage in reversed(self._names):
            for pack in self._names[stage]:
                visit(stage, pack)
        return {pack: len(order) - at for at, pack in enumerate(order)}

    @functools.cached_property
    def _tickets(self) -> dict[str, dict[InputFile, Ticket]]:
        """Each planned file's place at each stage. Only a real run needs them."""
        tickets: dict[str, dict[InputFile, Ticket]] = {stage: {} for stage in self._names}
        for stage, names in self._names.items():
            for name in set(names).intersection(self.jobs):
                for number, file in enumerate(self._in_order(stage, name)):
                    tickets[stage][file] = Ticket(name, number)
        return tickets

    def _in_order(self, stage: str, name: str) -> list[InputFile]:
        """In a shared pack large files go first, so that no node is left with one at the end."""
        if stage not in self.shared:
            return self._files[name]
        failed, sizes = self.work.failed_before.get(stage, ()), self.work.sizes
        return sorted(self._files[name], key=lambda f: (f.name in failed, -sizes.get(f, 0)))

    def pack(self, stage: str, name: str) -> Pack:
        """Return a pack as its job will read it."""
        failed, files = self.work.failed_before.get(stage, ()), []
        for file in self._in_order(stage, name):
            before = (self._tickets[other].get(file) for other in self.work.reads[stage])
            size = self.work.sizes.get(file, 0)
            files.append(PackedFile(file, size, file.name in failed, list(filter(None, before))))
        first = self._follows.get(name)
        follows = self._tickets[stage][first] if first else None
        return Pack(name, stage, files, stage in self.shared, follows)
