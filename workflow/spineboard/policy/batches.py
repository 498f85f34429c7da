"""For a tool that runs any events together, many batches a process, and fails on sparse ones."""

from collections.abc import Mapping
from itertools import chain, zip_longest

from spineboard.core.positions import Positions, chunks
from spineboard.core.records import Record
from spineboard.policy.court import Case, Crash, Dossier, weight
from spineboard.policy.escorts import best_escorts, escorted, next_proof
from spineboard.policy.facts import Facts
from spineboard.policy.plans import REPEATS, Around, Batch, Limits, Plan, Role
from spineboard.policy.strategy import Step, Strategy

# Many suspects are tried in groups of this size first.
GROUP = 16
# Controls between two trials. More run only if they can complete the evidence: up to these many
# where nothing has crashed by chance and where something has, and for this long.
BETWEEN = 16
MOST_CONTROLS, MOST_CONTROLS_IF_FLAKY, CONTROL_SECONDS = 1024, 128, 300


class Batches(Strategy):
    """A batch that passes costs little, and one that crashes costs a launch."""

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._failed_alone: set[int] = set()
        # Batches that crashed, and whose events then all passed.
        self._mysteries = 0
        # Suspects that failed late in a process and then passed first in one.
        self._cured_by_restart = 0
        # The batch that is being run again because it failed late in a process.
        self._repeated: Positions | None = None

    @property
    def _wears_out(self) -> bool:
        """Whether the tool crashes with age, so that only a process's first batch is evidence."""
        return self._cured_by_restart > 1

    def start_afresh(self) -> None:
        self._failed_alone = set()

    def passed(self, batch: Record, kept: list[int], part: str) -> None:
        facts, court = self.facts, self.facts.court
        events = (*kept, *batch["escort"])
        if not facts.known_good or len(events) < len(facts.known_good):
            facts.known_good = events
        court.count(passes=1, crashes=int(self._repeated is not None))
        self._repeated = None
        if not kept:
            return
        if cleared := [court.dossiers[p] for p in kept if p in court.dossiers]:
            self._learn_from(cleared, alone=len(events) == 1)
        for case in court.acquit(kept):
            self._explain_away(case)

    def _learn_from(self, cleared: list[Dossier], alone: bool) -> None:
        """Draw the lesson of suspects that failed beside an escort and have now passed."""
        facts = self.facts
        if alone and (facts.pace.largest_pass == 1 or facts.pace.limit == 1):
            facts.pace.company_failed()
        elif not (alone or facts.age or self._wears_out or cleared[0].trials[-1].first):
            self._cured_by_restart += 1
            if self._wears_out:
                facts.suspects = [(position,) for position in facts.accused()]
                facts.court.cases = []

    def _explain_away(self, case: Case) -> None:
        """Draw the lesson of a crash that none of its events turned out to cause."""
        facts, pace, crash = self.facts, self.facts.pace, case.crash
        self._mysteries += 1
        # A worker may have died unseen, on an event that it had read ahead.
        hung_worker = crash.workers and crash.failure["kind"] == "hang"
        if hung_worker:
            pace.worker_failed(for_good=False)
        # Once is chance. After that, suspect whatever has never been seen to work.
        if self._mysteries > 1 and crash.workers and not pace.workers_passed:
            pace.worker_failed(for_good=True)
        if self._mysteries > 1 and pace.largest_pass < crash.size <= pace.size:
            pace.shrink(crash.size)
        if not (hung_worker or crash.crowded or self._sparse(crash.keep + crash.escort)):
            facts.court.count(crashes=1, place=case.place)

    def _sparse(self, events: Positions) -> bool:
        """Say whether these events look sparse: they yielded nothing, and others do."""
        yields = self.facts.yields
        return {yields.get(p) for p in events} == {0} and any(yields.values())

    def remedy(self, crash: Crash, role: str) -> bool:
        if crash.crowded and crash.escort in (proven := self.facts.proven):
            # It may be the escort that does not fit beside the neighbours, so another goes first.
            proven.append(proven.pop(proven.index(crash.escort)))
        if crash.of_memory and len(crash.keep) > 1:
            self.facts.pace.shrink(crash.size)
            return True
        if self._wears_out and not crash.first and not crash.of_memory:
            self._repeated = crash.keep
            return True
        self._repeated = None
        return False

    def split(self, crash: Crash) -> list[Positions]:
        if crash.size == 1:
            self._failed_alone.update(crash.keep)
        if self._wears_out:
            # Halving takes the fewest batches, and such a tool needs a launch every few.
            return chunks(crash.keep, (len(crash.keep) + 1) // 2)
        return chunks(crash.keep, GROUP if len(crash.keep) > 2 * GROUP else 1)

    def struck(self, position: int, crash: Crash) -> None:
        facts, dossier = self.facts, self.facts.court.dossiers[position]
        if not crash.escort:
            self._failed_alone.add(position)
        if dossier.case and len(dossier.trials) == 1:
            # Its neighbours are most likely innocent, but may all be sparse: one escorted batch.
            rest = dossier.case.left - facts.court.dossiers.keys() - self._failed_alone
            facts.suspect([(position,), tuple(sorted(rest))])

    def blame_start(self, exception: bool) -> str:
        return "setup" if exception else "node"

    def bulk(self, left: list[int]) -> Plan:
        pace, escorts = self.facts.pace, best_escorts(self.facts)
        escort: Positions = ()
        # Batches keep crashing with no event to blame, or the file had to borrow: they are sparse.
        if escorts and (self._mysteries > 1 or escorts[0][0] < 0) and not pace.one_at_a_time:
            escort = escorts[0]
        keeps = chunks(left, max(1, pace.size - len(escort)))[: pace.batches_until_change()]
        why = f"going on with batches of {pace.size} and {pace.workers or 'no'} workers"
        return Plan([escorted(Role.BULK, keep, escort) for keep in keeps], why, pace.workers)

    def guesses(self, passed: Mapping[int, int | None]) -> list[Positions]:
        guesses, ranked = [], sorted(passed, key=lambda p: -(passed[p] or 0))
        for group in chunks(ranked, self.facts.pace.size):
            # One event that yielded particles is quicker, and most likely enough.
            guesses += [group[:1], group] if passed[group[0]] else [group]
        if ranked and ranked[0] < 0:
            # A loan has passed as a whole, whatever size this file has come down to.
            guesses.insert(1 if passed[ranked[0]] else 0, tuple(passed))
        return guesses

    def short_of_escorts(self) -> bool:
        facts = self.facts
        lonely = bool(facts.accused()) and len(best_escorts(facts)) == 1
        return lonely and not next_proof(facts, accusing=True)

    def search(self, left: list[int], suspects: list[Positions]) -> Plan:
        """Other batches escape a bad event, single events a fault of size, and halves either."""
        size, singles = self.facts.pace.size, self.singles(left)
        taken = {position for group in suspects for position in group}
        top = [single[0] for single in singles[::2][:size]]
        halves = [
            tuple(sorted(p for rank, p in enumerate(top) if rank >> bit & 1 == side))
            for bit in range((len(top) - 1).bit_length())
            for side in (1, 0)
        ]
        others = chunks([position for position in left if position not in taken], size)
        return self.pick(list(filter(None, chain(*zip_longest(others, singles, halves)))))

    def try_suspects(self, suspects: list[Positions], limits: Limits, around: Around) -> Step:
        facts, accused = self.facts, self.facts.accused()
        if facts.pace.one_at_a_time and suspects[0][0] not in self._failed_alone:
            alone = [p for group in suspects for p in group if p not in self._failed_alone]
            return Plan([Batch(Role.BULK, (p,)) for p in alone], "running events one at a time")
        if facts.pace.one_at_a_time and facts.court.tally.crashes and not accused:
            # Company has never passed, and crashes come by chance, so this most often clears it.
            return _alone(suspects[0][0])
        if proof := next_proof(facts, accusing=bool(accused)):
            return _prove(proof, "proving an escort, to try the suspects beside it")
        if not (escorts := best_escorts(facts)):
            return self.controls(1)
        untried = [rest for g in suspects if (rest := [p for p in g if p not in accused])]
        # The others go first where trials can be believed: they narrow the case, or make an escort.
        hurry = facts.court.tally.crashes and len(escorts) > 1
        if accused and (hurry or not untried or len(accused) >= REPEATS):
            if len(escorts) == 1:
                # They take turns, since one that passes alone is a second escort for the rest.
                accused.sort(key=lambda position: len(facts.court.dossiers[position].trials))
            return self._pursue(accused[0], escorts, limits, around)
        room = max(1, facts.pace.size - len(escorts[0]))
        batches = [escorted(Role.TRIAL, k, escorts[0]) for g in untried for k in chunks(g, room)]
        return Plan(batches, "trying the suspects beside an escort, with no workers")

    def _pursue(
        self, position: int, escorts: list[Positions], limits: Limits, around: Around
    ) -> Step:
        """Gather the least evidence that a conviction needs, then more until chance is ruled out.

        A sparse event always fails alone, so only failures in company count. But if company may
        be what fails, for want of memory or because it has never passed, failures alone must too.
        """
        facts, dossier = self.facts, self.facts.court.dossiers[position]
        flaky, needed = facts.court.tally.crashes > 0, limits.failures_to_quarantine
        beside = [trial for trial in dossier.trials if trial.escort]
        if proof := self._missing_proof(position, dossier, escorts):
            return _prove(proof, "running the suspect's company without it")
        company, alone = self._failures(position, dossier)
        both = any(trial.of_memory or trial.size > facts.pace.largest_pass for trial in beside)
        counted = min(weight(company), weight(alone)) if both else weight(company)
        most = MOST_CONTROLS_IF_FLAKY if flaky else MOST_CONTROLS
        if facts.control_seconds:
            most = min(most, int(CONTROL_SECONDS / facts.control_seconds))

        # Controls between the first two trials of a kind tell a bad event from a bad spell.
        just_alone = [not trial.escort for trial in dossier.trials]
        second_alone = both and just_alone[-1] and sum(just_alone) == 1
        if not flaky and not (dossier.latest if second_alone else dossier.controls).passes:
            return self.controls(max(1, min(BETWEEN, most)))
        # A tool that wears out fails late in any process, whatever the event.
        fresh = self._wears_out or (flaky and not any(trial.first for trial in beside))
        if len(beside) < needed or not dossier.current:
            return _beside(position, escorts, dossier, fresh)
        if not alone or (both and len(alone) <= needed) or REPEATS * len(alone) < len(company):
            return _alone(position)
        # A crash among sparse events is no evidence. Controls make up for it, and cost no launch.
        least = needed + 2 - self._sparse(self._neighbours(position, dossier.case))
        if (len(company) <= needed and (both or len(company + alone) < least)) or (
            flaky and not any(trial.first for trial in beside)
        ):
            return _beside(position, escorts, dossier, fresh)

        yardsticks, latest = self.yardsticks(dossier, around), dossier.latest
        wanted = self.controls_wanted(counted, yardsticks, max(0, most - latest.passes))
        if wanted == 0 and latest.passes and not facts.failures_in_a_row:
            return self.verdict(position, counted, yardsticks, around)
        if not latest.crashes and (wanted is not None or not latest.passes):
            return self.controls(max(1, min(BETWEEN, most) if wanted is None else wanted))
        if both and weight(alone) < weight(company):
            return _alone(position)
        return _beside(position, escorts, dossier, fresh)

    def _failures(self, position: int, dossier: Dossier) -> tuple[list[Crash], list[Crash]]:
        """Return a suspect's failures in company that passes without it, and those alone."""
        crashes, case = dossier.trials, dossier.case
        # With workers it may be they that failed, so such a crash is no trial alone.
        alone = case and case.crash.size == 1 and not case.crash.workers
        if case and (alone or self._company_passes(position, case)):
            crashes = [case.crash, *crashes]
        return [c for c in crashes if c.size > 1], [c for c in crashes if c.size == 1]

    def _neighbours(self, position: int, case: Case | None) -> Positions:
        """Return the rest of the batch that raised suspicion, once all of it has been cleared."""
        if not case or case.left != {position}:
            return ()
        return tuple(p for p in case.crash.keep + case.crash.escort if p != position)

    def _company_passes(self, position: int, case: Case | None) -> bool:
        return any(map(set(self._neighbours(position, case)).issuperset, self.facts.proven))

    def _missing_proof(
        self, position: int, dossier: Dossier, escorts: list[Positions]
    ) -> Positions | None:
        """Return a batch that should pass, and whose passing makes more failures count."""
        facts, rest = self.facts, self._neighbours(position, dossier.case)
        wanted = []
        if len(escorts[0]) >= facts.pace.largest_pass:
            wanted.append(escorts[0] + escorts[-1][-1:])
        known = self._sparse(rest) or self._company_passes(position, dossier.case)
        if rest and min(rest) >= 0 and not known:
            wanted.append(rest)
        return next((proof for proof in wanted if proof not in facts.rejected), None)


def _prove(events: Positions, why: str) -> Plan:
    return Plan([Batch(Role.PROOF, (), events)], why)


def _alone(position: int) -> Plan:
    why = "running the suspect alone, first in a fresh process"
    return Plan([Batch(Role.TRIAL, (position,))], why, fresh=True)


def _beside(position: int, escorts: list[Positions], dossier: Dossier, fresh: bool) -> Plan:
    used = [trial.escort for trial in dossier.trials]
    escort = min(escorts, key=lambda escort: (position in escort, used.count(escort)))
    why = "running the suspect beside another escort"
    return Plan([escorted(Role.TRIAL, (position,), escort)], why, fresh=fresh)
