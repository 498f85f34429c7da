"""Find the first line that matches each rule, at much the same speed whatever the log holds."""

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from spineboard.core.vocabulary import SitePattern
from spineboard.diagnosis.logfile import LINE_LIMIT, LogFile, clean, without_colour
from spineboard.diagnosis.rule import Rank, Rule

_NEAR = 16_000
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
_ASIDE_TITLE = re.compile(rb"exception (?:in thread|ignored)|error in atexit|--- logging error")
_ASIDE_FRAME = re.compile(rb", in (?:_run_finalizers|_bootstrap_inner|__del__)\b")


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


def _in_aside(lower: bytes, start: int, end: int) -> bool:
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
    return bool((above and _ASIDE_TITLE.search(above[-1])) or _ASIDE_FRAME.search(frames))


def _counts(rule: Rule, text: str, lower: bytes, start: int, end: int) -> bool:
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
    return rule.rank < Rank.HINT or not _in_aside(lower, start, end)


def _spans(phrase: str, lower: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each line that holds a phrase. Of an endless line, the part near it."""
    end = 0
    while match := _pattern(phrase).search(lower, end):
        reach = max(match.start() - LINE_LIMIT // 2, 0)
        start = lower.rfind(b"\n", reach, match.start()) + 1 or (match.start() if reach else 0)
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
        for rule, phrase in [pair for pair in wanted if _words(pair[1]) <= words]:
            for begin, end in _spans(phrase, lower):
                text = clean(plain[begin:end])
                if not _counts(rule, text, lower, begin, end):
                    continue
                if any(re.search(pattern, text) for pattern in harmless):
                    continue
                if len(plain) != len(block):
                    begin = _line_offset(block, plain.count(b"\n", 0, begin))
                hits.append(Hit(rule, phrase, offset + begin, text.strip()))
                wanted.remove((rule, phrase))
                break
    return sorted(hits, key=lambda hit: (hit.offset, rules.index(hit.rule)))


def first_site_hit(log: LogFile, patterns: Sequence[SitePattern]) -> Hit | None:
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
