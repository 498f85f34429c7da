"""Find the line of a log that names the first cause, at much the same speed whatever it holds."""

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from spineboard.core.vocabulary import SitePattern
from spineboard.diagnosis.exit_status import status_signal
from spineboard.diagnosis.logfile import LINE_LIMIT, WINDOW, LogFile, clean, without_colour
from spineboard.diagnosis.progress import LastProgress
from spineboard.diagnosis.python_stack import read_traceback
from spineboard.diagnosis.rules import DEAD_WORKER, ENDED, NATIVE, RULES, TRACEBACK, Rank, Rule

_NEAR = 16_000  # bytes: a few pages
_SOON = 2000  # bytes: a few lines
_CERTAIN = ("native_crash", "scheduler_stop", "storage_fault", "node_fault")
_LETTERS_ONLY = bytes(c if chr(c) in string.ascii_lowercase else 32 for c in range(256))
_NO_NUMBERS = bytes.maketrans(b"123456789", b"000000000")
_TRACEBACK = b"traceback (most recent call last)"
# Source code, a shell's trace, a debugger's frame, and a config's value only quote a failure.
_QUOTATION = re.compile(
    r"\s*(?:raise |except\b|assert |if |print\(|f?[\"']|\++ |# |#\d+ )"
    r"|\s+(?!\w*(?:error|alloc))[a-z_]+: "
)
_WARNING = re.compile(r"Warning\b|WARN|^warning|^\[?W\d* |\bW tensorflow/|(?i:\bretrying\b)")
# Threads, destructors and finalizers print tracebacks while the program goes on or is dying.
_SIDE_TITLE = re.compile(rb"exception (?:in thread|ignored)|error in atexit|--- logging error")
_SIDE_FRAME = re.compile(rb", in (?:_run_finalizers|_bootstrap_inner|__del__)\b")


@dataclass(frozen=True)
class Hit:
    """A line that matches a rule."""

    rule: Rule
    phrase: str
    offset: int
    text: str


@cache
def _words(phrase: str) -> frozenset[bytes]:
    # Another writer's text may be glued to the front of the first word.
    words = phrase.lower().encode().translate(_LETTERS_ONLY).split()
    return frozenset(words[1:] or words)


@cache
def _pattern(phrase: str) -> re.Pattern[bytes]:
    pattern = ".{0,300}?".join(map(re.escape, phrase.lower().split(" ... ")))
    if len(re.findall("[A-Za-z]+", phrase)) == 1 and phrase[0].isalpha():
        # Looking behind afterwards keeps the quick search for a literal start.
        pattern += f"(?<![a-z]{pattern})"
    return re.compile((pattern + ("(?![a-z])" if phrase[-1].isalpha() else "")).encode())


def _block_words(lower: bytes) -> set[bytes]:
    """The words of a block, less those of warnings, which can fill a log."""
    lines = set(lower.translate(_NO_NUMBERS).split(b"\n"))
    kept = b" ".join(line for line in lines if len(line) > LINE_LIMIT or b"warning: " not in line)
    return set(kept.translate(_LETTERS_ONLY).split())


def _is_in_side_traceback(lower: bytes, start: int, end: int) -> bool:
    """Whether this line is part of a traceback that did not end the program."""
    top = lower.rfind(_TRACEBACK, max(start - _NEAR, 0), end)
    if top < 0:
        return False
    if any(not clean(row).startswith(" ") for row in lower[top:start].split(b"\n")[1:-1]):
        return False
    above = lower[max(top - 400, 0) : top].split(b"\n")[-3:-1]
    if any(b"during handling" in row or b"direct cause" in row for row in above):
        # A chained traceback belongs with the one before it. Only the first has a title.
        first = lower.rfind(_TRACEBACK, max(top - _NEAR, 0), top)
        above = lower[max(first - 400, 0) : max(first, 0)].split(b"\n")[-3:-1]
    frames = b"\n".join(lower[top : top + 1200].split(b"\n")[:8]).split(_TRACEBACK)[1]
    return bool((above and _SIDE_TITLE.search(above[-1])) or _SIDE_FRAME.search(frames))


def _is_evidence(rule: Rule, text: str, lower: bytes, start: int, end: int) -> bool:
    """Whether a line that holds one of a rule's phrases is evidence for the rule."""
    if _QUOTATION.match(text) or "warning: " in text.lower():
        return False
    if not rule.lasting and _WARNING.search(text):
        return False
    above = lower[max(start - LINE_LIMIT, 0) : start - 1].rpartition(b"\n")[2] if start else b""
    if text.startswith("    ") and b'", line ' in above:  # the source line of a frame
        return False
    if rule.line and not re.search(rule.line, text.strip()):
        return False
    if rule.near and lower.find(rule.near.encode(), max(start - _NEAR, 0), end + _NEAR) < 0:
        return False
    return rule.rank < Rank.HINT or not _is_in_side_traceback(lower, start, end)


def _spans(phrase: str, lower: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each line that holds a phrase. Of an endless line, the part near it."""
    end = 0
    while match := _pattern(phrase).search(lower, end):
        reach = max(match.start() - LINE_LIMIT // 2, 0)
        start = lower.rfind(b"\n", reach, match.start()) + 1
        if reach and not start:
            start = match.start()
        end = lower.find(b"\n", match.end(), start + LINE_LIMIT)
        end = start + LINE_LIMIT if end < 0 else end
        yield start, end


def _line_offset(block: bytes, number: int) -> int:
    return len(block) - len(block.split(b"\n", number)[-1])


def first_hits(
    log: LogFile, start: int, stop: int, rules: Sequence[Rule], harmless: Sequence[str]
) -> list[Hit]:
    """The first line for each phrase between two offsets, in the order of the log."""
    wanted = [(rule, phrase) for rule in rules for phrase in rule.phrases]
    hits = []
    for offset, block in log.blocks(start, stop):
        plain = without_colour(block)
        lower = plain.lower()
        # Hundreds of searches would be slow; the block's words rule out nearly all of them.
        words = _block_words(lower)
        possible = [(rule, phrase) for rule, phrase in wanted if _words(phrase) <= words]
        for rule, phrase in possible:
            for begin, end in _spans(phrase, lower):
                text = clean(plain[begin:end])
                if not _is_evidence(rule, text, lower, begin, end):
                    continue
                if any(re.search(pattern, text) for pattern in harmless):
                    continue
                if len(plain) != len(block):
                    begin = _line_offset(block, plain.count(b"\n", 0, begin))
                hits.append(Hit(rule, phrase, offset + begin, text.strip()))
                wanted.remove((rule, phrase))
                break
    return sorted(hits, key=lambda hit: (hit.offset, rules.index(hit.rule)))


def lasting_errors(log: LogFile, start: int) -> list[Hit]:
    """The lines from an offset on whose harm stays although the tool goes on."""
    return first_hits(log, start, log.size, [rule for rule in RULES if rule.lasting], ())


def _first_site_hit(log: LogFile, patterns: Sequence[SitePattern]) -> Hit | None:
    """The first line that one of a site's patterns matches."""
    if not patterns:
        return None
    compiled = [(re.compile(site.pattern), site) for site in patterns]
    for offset, block in log.blocks(0, log.size):
        for raw in block.split(b"\n"):
            # Cutting lines short bounds the time that a careless pattern can take.
            text = clean(raw)
            for pattern, site in compiled:
                if pattern.search(text):
                    return Hit(Rule(site.kind, site.blame, ()), site.pattern, offset, text.strip())
            offset += len(raw) + 1
    return None


def _explains(hit: Hit, crash: Hit) -> bool:
    """Whether a later line says what a native crash was, or that it was a worker's."""
    if hit.rule is DEAD_WORKER or hit.rule.kind == "worker_crash":
        return True
    own_words = hit.offset == crash.offset or hit.text.startswith("what():")
    return hit.rule is not NATIVE and hit.rule.rank <= Rank.HINT and own_words


def _is_mild_setup_error(hit: Hit) -> bool:
    hint = hit.rule.rank == Rank.HINT and hit.rule.blame == "setup"
    return hint and not hit.text.startswith("what():")


def _choose(log: LogFile, hits: list[Hit]) -> Hit | None:
    """Weigh the hits against the first traceback and the first native crash, and then by rank."""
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
    last_progress = progress.offset
    if hit := _first_site_hit(log, [site for site in patterns if site.kind != "none"]):
        return hit
    harmless = [site.pattern for site in patterns if site.kind == "none"]
    rules = list(RULES)
    if status == 0 and not stalled:
        # A script can hide its tool's status, so certain deaths still count.
        rules = [r for r in rules if r.lasting or (r.rank == Rank.CAUSE and r.kind in _CERTAIN)]
        if progress.finished:  # a container's clean-up complains of its mounts
            rules = [rule for rule in rules if rule.blame != "node"]
    hits = first_hits(log, 0, last_progress, [rule for rule in rules if rule.lasting], harmless)
    hits += first_hits(log, last_progress, log.size, rules, harmless)
    if not hits and not stalled and (status or (status is None and not progress.finished)):
        # Buffered progress lines can reach the log after the error that ended the program.
        hits = first_hits(log, max(last_progress - WINDOW // 8, 0), last_progress, rules, harmless)
        if status_signal(status):
            hits = [hit for hit in hits if hit.rule is NATIVE or hit.rule.blame == "scheduler"]
    if (stalled or status_signal(status)) and not any(hit.rule is TRACEBACK for hit in hits):
        # A complaint about an optional module explains neither a signal nor a silence.
        hits = [hit for hit in hits if not _is_mild_setup_error(hit)]
    hit = _choose(log, hits)
    return None if stalled and hit and hit.rule in ENDED else hit
