"""Short histories of one word: the rules agree with the exact sanitizer, and host threads cannot hide a conflict."""

import ctypes
import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from ptxemu import jit
from ptxemu.jit import BOOL, U32, Field, Struct
from ptxemu.observers.filter import stamps
from ptxemu.observers.filter.state import UNDEFINED, UNTOUCHED, Deed
from tests.kernels import kernel
from tests.observers.filter.both_ways import SCALE, compare

_USE = " st.local.u32 [kept], %r9;"
_ACTIONS = {
    "barrier": "bar.sync 0;",
    "warp barrier": "bar.warp.sync -1;",
    "exit": "exit;",
    "wait": "cp.async.wait_all;",
    "read": "ld.u32 %r9, [%d1];" + _USE,
    "write": "st.u32 [%d1], %r8;",
    "update": "red.add.u32 [%d1], 1;",
    "block update": "red.cta.add.u32 [%d1], 1;",
    "volatile read": "ld.volatile.u32 %r9, [%d1];" + _USE,
    "volatile write": "st.volatile.u32 [%d1], %r8;",
    "cached read": "ld.global.nc.u32 %r9, [%word];" + _USE,
    "copy": "cp.async.ca.shared.global [cell], [%word], 4;",
}
_PLAIN = ["barrier", "warp barrier", "read", "write"]


@functools.cache
def _interpreter():
    """Each row of the script has an action, the blocks, warps and lanes that take it, and whether on shared memory."""
    choices = "".join(
        f"setp.eq.and.u32 %p1, %r1, {number}, %p0; @!%p1 bra N{number}; {text} N{number}:\n"
        for number, text in enumerate(_ACTIONS.values())
    )
    return kernel(
        """.shared .b32 cell; .local .b32 kept; cvta.shared.u64 %d2, cell;
        mov.u32 %r10, %ctaid.x; shr.u32 %r11, %t, 5; and.b32 %r12, %t, 31; mad.lo.u32 %r8, %r10, 64, %t;
        NEXT: ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [%script]; ld.global.u32 %r5, [%script + 16];
        add.u64 %script, %script, 32; add.u32 %r8, %r8, 1000;
        shr.u32 %r2, %r2, %r10; shr.u32 %r3, %r3, %r11; shr.u32 %r4, %r4, %r12;
        and.b32 %r2, %r2, %r3; and.b32 %r2, %r2, %r4; and.b32 %r2, %r2, 1; setp.ne.u32 %p0, %r2, 0;
        setp.ne.u32 %p2, %r5, 0; selp.b64 %d1, %d2, %word, %p2; xor.b64 %d1, %d1, 0; mul.lo.u64 %d1, %d1, 1;
        """
        + choices
        + "setp.ne.u32 %p2, %r1, 99; @%p2 bra NEXT;",
        "script word",
    )


def _rows(actions):
    few = st.sampled_from([1, 1, 1, 2, 3])
    return st.lists(st.tuples(st.sampled_from(actions), few, few, few), min_size=2, max_size=7)


def _run(rows, in_shared, is_empty):
    script = np.zeros((len(rows) + 1, 8), np.uint32)
    for row, (action, blocks, warps, lanes) in zip(script, rows, strict=False):
        warps, lanes = 3 if action == "barrier" else warps, 0xFFFFFFFF if "barrier" in action else lanes
        row[:5] = list(_ACTIONS).index(action), blocks, warps, lanes, in_shared
    script[-1, 0] = 99
    word = lambda: ptxemu.empty(1, np.uint32) if is_empty else np.zeros(1, np.uint32)  # noqa: E731
    return compare(_interpreter(), 2, 64, lambda: [script, word()], threads=1)


@settings(max_examples=150 * SCALE)
@given(_rows(_PLAIN), st.booleans())
def test_plain_accesses_are_proved_just_if_they_are_right(rows, in_shared):
    found = _run([("write", 3, 1, 1), ("barrier", 3, 3, 1)] * in_shared + rows, in_shared, is_empty=False)
    assert found.is_proved == (not found.reports)


@settings(max_examples=150 * SCALE)
@given(_rows([*_ACTIONS, "barrier", "barrier"]), st.booleans(), st.booleans(), st.booleans())
def test_no_history_that_is_reported_is_proved(rows, in_shared, is_empty, is_set):
    found = _run([("write", 3 if in_shared else 1, 1, 1), ("barrier", 3, 3, 1)] * is_set + rows, in_shared, is_empty)
    assert not (found.is_proved and found.reports)


_TICK = 1 << 10
_SPAN = 8 * _TICK


class _Case(Struct):
    stamp = Field(U32)
    start = Field(U32)
    floor = Field(U32)
    claims = Field(U32)


@functools.cache
def _judge(deed):
    def judge(case):
        old, tick = case.stamp, jit.constant(_TICK, U32)
        now = stamps.Now(case.start, case.floor, case.start + _SPAN, case.floor, tick, is_global=True)
        is_harmless, case.stamp = stamps.judge(deed, old, now, jit.constant(0, U32), jit.constant(False, BOOL))
        case.claims = stamps.claims_in(case.stamp) - stamps.claims_in(old)
        return is_harmless.to(U32)

    return jit.EntryPoint(judge, _Case)


@functools.cache
def _step(deed, stamp, block, barriers):
    """The new stamp and the claims that the thread counts, or None if it suspects."""
    case = _Case.ctype(stamp, start := _TICK + block * _SPAN, start + barriers * _TICK)
    return (case.stamp, case.claims) if _judge(deed)(None, ctypes.addressof(case)) else None


def _unsuspecting_endings(blocks, first):
    """Each block is on a host thread, and an access loads its stamp and later stores one, in any interleaving.

    Yields the claims that the threads have counted, and those of the steps that led to the last stamp.
    """
    pending = [((first, 0), 0, ((0, None),) * len(blocks))]
    seen = set()
    while pending:
        memory, counted, threads = pending.pop()
        if all(done == len(deeds) for (done, _), deeds in zip(threads, blocks, strict=True)):
            yield counted, memory[1]
        for block, (done, loaded) in enumerate(threads):
            if done < len(blocks[block]) and not loaded:
                state = memory, counted, (*threads[:block], (done, memory), *threads[block + 1 :])
            elif loaded and (step := _step(blocks[block][done], loaded[0], block, done)):
                after = (*threads[:block], (done + 1, None), *threads[block + 1 :])
                state = (step[0], loaded[1] + step[1]), counted + step[1], after
            else:
                continue
            if state not in seen:
                seen.add(state)
                pending.append(state)


@pytest.mark.parametrize("first", [UNTOUCHED, UNDEFINED])
def test_no_interleaving_of_host_threads_hides_a_conflict_between_blocks(first):
    deeds = Deed.READ, Deed.LATE_READ, Deed.WRITE, Deed.BLOCK_UPDATE, Deed.GRID_UPDATE
    histories = [each for length in (1, 2) for each in itertools.product(deeds, repeat=length)]
    pairs = itertools.combinations_with_replacement(histories, 2)
    hidden_but_for_the_count = 0
    for blocks in [*pairs, *((each, (a,), (b,)) for each in histories for a in deeds[:3] for b in deeds[:1])]:
        everything = {deed for each in blocks for deed in each}
        if not (all(deed.reads for deed in everything) or everything == {Deed.GRID_UPDATE}):
            for counted, shown in _unsuspecting_endings(blocks, first):
                assert counted != shown, blocks
                hidden_but_for_the_count += 1
    assert hidden_but_for_the_count
