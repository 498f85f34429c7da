"""Choose the line that names the first cause, among those that match a rule."""

from collections.abc import Sequence

from spineboard.core.vocabulary import SitePattern
from spineboard.diagnosis.logfile import WINDOW, LogFile
from spineboard.diagnosis.progress import LastProgress
from spineboard.diagnosis.python_stack import read_traceback
from spineboard.diagnosis.rule import Rank
from spineboard.diagnosis.rules import DEAD_WORKER, ENDED, NATIVE, RULES, TRACEBACK
from spineboard.diagnosis.search import Hit, first_hits, first_site_hit
from spineboard.diagnosis.signals import status_signal

_SOON = 2000  # bytes: a few lines
_CERTAIN = ("native_crash", "scheduler_stop", "storage_fault", "node_fault")


def _explains(hit: Hit, crash: Hit) -> bool:
    """Whether a later line says what a native crash was, or that it was a worker's."""
    if hit.rule is DEAD_WORKER or hit.rule.kind == "worker_crash":
        return True
    own_words = hit.offset == crash.offset or hit.text.startswith("what():")
    return hit.rule is not NATIVE and hit.rule.rank <= Rank.HINT and own_words


def _grumble(hit: Hit) -> bool:
    hint = hit.rule.rank == Rank.HINT and hit.rule.blame == "setup"
    return hint and not hit.text.startswith("what():")


def _choose(log: LogFile, hits: list[Hit]) -> Hit | None:
    raised = next((hit for hit in hits if hit.rule is TRACEBACK), None)
    end = read_traceback(log.lines(raised.offset, raised.offset + WINDOW)).end if raised else 0
    if crash := next((hit for hit in hits if hit.rule is NATIVE), None):
        reasons = [hit for hit in hits if hit.offset >= crash.offset and _explains(hit, crash)]
        earlier = [hit for hit in hits if hit.offset < crash.offset]
        if end and 0 < crash.offset - end < _SOON:
            # It crashed while going down with an exception.
            hits = earlier + reasons
        elif reasons:
            hits = [hit for hit in earlier if hit.rule.rank < Rank.HINT] + reasons
        else:
            hits = [hit for hit in earlier if hit.rule.rank < Rank.HINT] or [crash]
    elif raised and end:
        # A hint outside the traceback was survived, or comes from a script's next step. So does
        # a complaint about the output that the exception left open.
        hits = [
            hit
            for hit in hits
            if raised.offset <= hit.offset <= end
            or (hit.rule.rank < Rank.HINT and (hit.offset < end or hit.rule.blame != "input_file"))
        ]
    return min(hits, key=lambda hit: hit.rule.rank, default=None)


def find_cause(
    log: LogFile,
    progress: LastProgress,
    status: int | None,
    patterns: Sequence[SitePattern],
    stalled: bool,
) -> Hit | None:
    """The first cause among the lines that the tool did not survive."""
    alive = progress.offset
    if hit := first_site_hit(log, [site for site in patterns if site.kind != "none"]):
        return hit
    harmless = [site.pattern for site in patterns if site.kind == "none"]
    rules = list(RULES)
    if status == 0 and not stalled:
        # A script can hide its tool's status, so certain deaths still count.
        rules = [r for r in rules if r.lasting or (r.rank == Rank.CAUSE and r.kind in _CERTAIN)]
        if progress.finished:  # a container's clean-up complains of its mounts
            rules = [rule for rule in rules if rule.blame != "node"]
    hits = first_hits(log, 0, alive, [rule for rule in rules if rule.lasting], harmless)
    hits += first_hits(log, alive, log.size, rules, harmless)
    if not hits and not stalled and (status or (status is None and not progress.finished)):
        # Buffered progress lines can reach the log after the error that ended the program.
        hits = first_hits(log, max(alive - WINDOW // 8, 0), alive, rules, harmless)
        if status_signal(status):
            hits = [hit for hit in hits if hit.rule is NATIVE or hit.rule.blame == "scheduler"]
    if (stalled or status_signal(status)) and not any(hit.rule is TRACEBACK for hit in hits):
        # A grumble about an optional module explains neither a signal nor a silence.
        hits = [hit for hit in hits if not _grumble(hit)]
    hit = _choose(log, hits)
    return None if stalled and hit and hit.rule in ENDED else hit
