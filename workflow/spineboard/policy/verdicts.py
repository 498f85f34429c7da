"""How much an accused event's failures weigh, and the verdict that they lead to."""

from collections.abc import Mapping, Sequence
from typing import Any

from spineboard.core.records import FailedTrial, Opinion
from spineboard.policy.evidence import FailedBatch, bug_of, has_stack, signature_in, weight
from spineboard.policy.facts import Facts
from spineboard.policy.plans import HardwareContext, Need, Quarantine, Refer
from spineboard.policy.statistics import Tally, chance, chance_if_it_went_bad


def odds(
    facts: Facts,
    failures: Sequence[FailedBatch],
    around: HardwareContext,
    passes: int = 0,
    more: int = 0,
) -> float:
    """Bound the chance that random crashes would give an innocent event these failures.

    With `more` and `passes`, it is what the bound would be after so many more of each.
    """
    court = facts.court
    if not (counted := weight(failures)):
        return 1
    since = court.since(failures[0]).plus(passes)
    if since.crashes:
        bound = chance(counted + more, since)
    else:
        marks = [crash.mark for crash in failures[-counted:]] + [court.seen] * more
        bound = chance_if_it_went_bad(marks, court.seen.plus(passes))
    # Where something has crashed by chance, they must stand out from the longer records too.
    for record in (court.tally, court.tally.plus(*around.record)):
        if record.crashes:
            bound = max(bound, chance(counted + more, record.plus(passes)))
    return bound


def is_known(failure: Mapping[str, Any], around: HardwareContext) -> bool:
    """Say whether a failure is surely of a bug that the campaign has convicted."""
    return has_stack(failure) and bug_of(failure) in around.known_bugs


def is_familiar(facts: Facts, position: int, around: HardwareContext) -> bool:
    """Say whether an event's bug needs no research: it is known, or another event is getting it."""
    dossiers = facts.court.dossiers
    bug, first_trial = dossiers[position].bug, dossiers[position].trials[0]
    if not (bug and has_stack(first_trial.failure)) or facts.company_may_fail(position):
        return False
    if bug in facts.struck_innocents:
        return False
    return bug in around.known_bugs or facts.court.first_with(bug) != position


def confirmed_meanwhile(facts: Facts, around: HardwareContext) -> Quarantine | None:
    """Convict an event whose own evidence was complete before its bug was confirmed."""
    for position, opinion in facts.court.provisional.items():
        if signature_in(opinion) in around.known_bugs:
            return Quarantine(position, [opinion])
    return None


def fails_as_before(facts: Facts, position: int, around: HardwareContext) -> bool:
    """Say whether a retried event shows the bug that it was convicted of, in the same settings."""
    before, bug = facts.convictions.get(position), facts.court.dossiers[position].bug
    same = bool(before and bug in around.known_bugs and bug == signature_in(before[-1]))
    return same and not facts.court.tally.crashes


def verdict(
    facts: Facts,
    position: int,
    failures: Sequence[FailedBatch],
    around: HardwareContext,
    record: Tally | None = None,
) -> Quarantine | Refer | None:
    """Convict on this place's complete evidence, unless a second opinion is wanted.

    The failures are weighed against a `record`, or else as in `odds`.
    None says that the event must wait, since its bug is still being researched on another.
    """
    court, dossier = facts.court, facts.court.dossiers[position]
    if fails_as_before(facts, position, around):
        # Nothing new is decided, so the conviction stands on the evidence that it had.
        return Quarantine(position, facts.convictions[position])
    opinion = _opinion(facts, position, failures, around, record)
    if dossier.bug and is_familiar(facts, position, around):
        opinion["known_bug"] = True
        if dossier.bug in around.known_bugs:
            return Quarantine(position, [opinion])
        first = facts.court.first_with(dossier.bug)
        return Refer(position, opinion, facts.referred[first]) if first in facts.referred else None

    opinions = [*court.opinions[position].values(), opinion]
    if len({each["node"] for each in opinions}) > 1:
        return Quarantine(position, opinions, dossier.bug)
    if any(trial.failure["blame"] == "node" for trial in dossier.trials):
        # Against the log's word, one node is never enough.
        return Refer(position, opinion, Need.NODE)
    # Whatever fails large events on this GPU may do so on all the GPUs of its node.
    sizes = facts.sizes
    maybe_too_large = (
        not sizes
        or any(trial.of_memory for trial in dossier.trials)
        or all(sizes[p] < sizes[position] for p in facts.passed_on_this_node)
    )
    if around.other_node and (maybe_too_large or not (around.other_gpu or opinions[1:])):
        return Refer(position, opinion, Need.NODE)
    if around.other_gpu and not opinions[1:]:
        return Refer(position, opinion, Need.GPU)
    return Quarantine(position, opinions, dossier.bug)


def _opinion(
    facts: Facts,
    position: int,
    failures: Sequence[FailedBatch],
    around: HardwareContext,
    record: Tally | None,
) -> Opinion:
    court, dossier = facts.court, facts.court.dossiers[position]
    crashes = [dossier.case.crash, *dossier.trials] if dossier.case else dossier.trials
    controls = record or court.since(failures[0])
    bound = chance(weight(failures), record) if record else odds(facts, failures, around)
    return Opinion(
        node=court.here.node,
        gpu=court.here.gpu,
        trials=[_describe(crash) for crash in crashes],
        counted=weight(failures),
        controls_passed=controls.passes,
        controls_failed=controls.crashes,
        chance=float(f"{bound:.2g}"),
    )


def _describe(crash: FailedBatch) -> FailedTrial:
    return FailedTrial(
        attempt=crash.attempt,
        company="batch" if len(crash.keep) > 1 else "escort" if crash.escort else "alone",
        signature=crash.failure.get("signature", ""),
    )
