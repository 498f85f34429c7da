"""Logs that are huge, binary or one endless line."""

import random
import tracemalloc

import pytest

from spineboard.core.vocabulary import KINDS
from spineboard.diagnosis import diagnose
from spineboard.diagnosis.logfile import BLOCK
from spineboard.diagnosis.rules import RULES

FULL = b"OSError: [Errno 28] No space left on device"


@pytest.mark.parametrize("filler", [b"\0", b"x ", b"a line\n", bytes(range(256))], ids=len)
def test_a_cause_is_found_across_the_edge_of_a_block(read, filler):
    padding = (filler * (BLOCK // len(filler) + 1))[: BLOCK - 25]
    found = read(padding + b" " + FULL + b" " + padding, 1)
    assert found.kind == "storage_fault"
    assert len(found.headline) <= 300


def test_memory_does_not_grow_with_the_log(tmp_path):
    log = tmp_path / "endless.log"
    with log.open("wb") as stream:
        stream.seek(64 * BLOCK)
        stream.write(FULL)
    tracemalloc.start()
    try:
        assert diagnose(log, 1).kind == "storage_fault"
        assert tracemalloc.get_traced_memory()[1] < 16 * BLOCK
    finally:
        tracemalloc.stop()


def test_stacks_are_capped(read):
    frame = f'  File "/{"deep/" * 200}a.py", line 1, in again\n'
    found = read(f"Traceback (most recent call last):\n{frame * 100}RecursionError: deep\n", 1)
    assert len(found.python_stack) == 40
    assert max(map(len, found.python_stack)) <= 300


def test_any_jumble_of_evidence_and_junk_gets_a_printable_diagnosis(read):
    rng = random.Random(0)
    pieces = [phrase.encode() for rule in RULES for phrase in rule.phrases]
    pieces += 20 * [
        b"Traceback (most recent call last):",
        b" *** Break *** abort",
        b'  File "a", line 1, in b',
        b"#1 0x1 in _ZN99999",
        b"Iter. 1 (epoch 0.5)",
        b"    batch_size: 0\nTotal number of entries selected: 0",
        b"\x1b[0m",
    ]
    for _ in range(300):
        parts = rng.choices([*pieces, *20 * [rng.randbytes(30)]], k=rng.randrange(12))
        text = b"".join(part + rng.choice([b"\n", b"\n", b"\r", b""]) for part in parts)
        found = read(text, rng.choice([None, 0, 1, 129, -9]), stalled=rng.random() < 0.2)
        assert found.kind in KINDS
        assert found.headline
        assert not set(found.headline) & set(map(chr, range(32)))
