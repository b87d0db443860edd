"""Random programs of accesses and synchronization, against happens-before worked out by brute force."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from tests.observers.sanitizer.verdicts import launch

BLOCKS, THREADS = 2, 96
# Few threads act, so that programs without a race are common. They are numbered through the grid.
ACTORS = [0, 1, 17, 32, 64, 96, 128]
EVERYONE = range(BLOCKS * THREADS)
LOW_HALF = 0xFFFF


class Access(NamedTuple):
    offsets: dict  # by thread
    operation: str
    space: str
    size: int

    def code(self, step):
        base = "cvta.shared.u64 %d0, tile;" if self.space == "shared" else "mov.u64 %d0, %out;"
        code = {
            "load": f"ld.u{8 * self.size} %d1, [%d0];",
            "store": f"st.u{8 * self.size} [%d0], %d2;",
            "cta": "red.relaxed.cta.add.u32 [%d0], 1;",
            "gpu": "red.relaxed.gpu.add.u32 [%d0], 1;",
        }[self.operation]
        return f"{base} cvt.u64.u32 %d2, %r0; add.u64 %d0, %d0, %d2; @%p0 {code}", self.offsets


class Barrier(NamedTuple):
    """In each block. The warps in `arriving` do not wait."""

    waiting: frozenset
    arriving: frozenset

    def code(self, step):
        warps = self.waiting | self.arriving
        rest = f"{step + 1}, {32 * len(warps)};"
        code = f"setp.eq.u32 %p0, %r0, 0; @%p0 bar.sync {rest} setp.eq.u32 %p0, %r0, 1; @%p0 bar.arrive {rest}"
        roles = {t: int(t % THREADS // 32 not in self.waiting) for t in EVERYONE if t % THREADS // 32 in warps}
        return "bar.sync 0;" if len(self.waiting) == 3 else code, roles

    def edges(self):
        for block in range(BLOCKS):
            warps = (self.waiting | self.arriving, self.waiting)
            yield [[block * THREADS + 32 * warp + lane for warp in each for lane in range(32)] for each in warps]


class WarpSync(NamedTuple):
    members: int

    def code(self, step):
        return f"@%p0 bar.warp.sync {self.members};", {t: 0 for t in EVERYONE if self.members >> t % 32 & 1}

    def edges(self):
        for first in EVERYONE[::32]:
            yield [[first + lane for lane in range(32) if self.members >> lane & 1]] * 2


class Handover(NamedTuple):
    """Through a flag of its own."""

    sender: int
    receiver: int
    scope: str

    def code(self, step):
        flag = f"[%out+{1024 + 4 * step}]"
        send = f"setp.eq.u32 %p0, %r0, 0; @%p0 fence.acq_rel.{self.scope}; @%p0 st.relaxed.gpu.u32 {flag}, 1;"
        receive = f"setp.ne.u32 %p0, %r0, 1; @%p0 bra E{step}; L{step}: ld.acquire.gpu.u32 %r1, {flag};"
        receive += f"setp.eq.u32 %p0, %r1, 0; @%p0 bra L{step}; E{step}:"
        return send + receive, {self.receiver: 1, self.sender: 0}

    def edges(self):
        if self.scope == "gpu" or self.sender // THREADS == self.receiver // THREADS:
            yield [self.sender], [self.receiver]


class Mbarrier(NamedTuple):
    """One of its own, in each block. Threads are numbered within the block."""

    arriving: frozenset
    waiting: frozenset

    def code(self, step):
        code = f"setp.eq.u32 %p0, %r0, 0; @%p0 mbarrier.arrive.shared.b64 _, [%s+{1024 + 8 * step}];"
        code += f"setp.ne.u32 %p0, %r0, 1; @%p0 bra E{step}; L{step}:"
        code += f"mbarrier.try_wait.parity.shared.b64 %p0, [%s+{1024 + 8 * step}], 0; @!%p0 bra L{step}; E{step}:"
        parties = self.arriving | self.waiting
        return code, {t: int(t % THREADS not in self.arriving) for t in EVERYONE if t % THREADS in parties}

    def edges(self):
        for first in EVERYONE[::THREADS]:
            yield [first + t for t in self.arriving], [first + t for t in self.waiting - self.arriving]


@st.composite
def programs(draw):
    """Accesses by a few threads, with synchronization between them that often involves the same ones."""
    cast = draw(st.lists(st.sampled_from(ACTORS), min_size=2, max_size=3, unique=True))
    actors, space = st.sampled_from(cast), draw(st.sampled_from(["shared", "global"]))
    warps, in_block = st.integers(0, 2), st.frozensets(actors.map(lambda thread: thread % THREADS), min_size=1)
    synchronization = st.one_of(
        st.builds(Barrier, st.frozensets(warps, min_size=1), st.frozensets(warps)),
        st.builds(WarpSync, st.sampled_from([0xFFFFFFFF, LOW_HALF, 1 << 17 | 2])),
        st.builds(Handover, actors, actors, st.sampled_from(["gpu", "gpu", "cta"])),
        st.builds(Mbarrier, in_block, in_block),
    )
    program = []
    for _ in range(draw(st.integers(2, 4))):
        operation = draw(st.sampled_from(["store", "load", "store", "load", "cta", "gpu"]))
        size = draw(st.sampled_from([8, 4, 1])) if operation in ("load", "store") else 4
        most = 1 if operation == "store" and size == 8 else 2
        offsets = draw(st.dictionaries(actors, st.sampled_from(range(0, 8, size)), min_size=1, max_size=most))
        program += [Access(offsets, operation, space, size), *draw(st.lists(synchronization, min_size=1, max_size=2))]
    return program


def races(program):
    """The pairs of steps that race. Each thread's past is a plain set of (step, thread)."""
    past, done, found = defaultdict(set), [], set()
    for step, operation in enumerate(program):
        if not isinstance(operation, Access):
            for senders, receivers in operation.edges():
                released = set().union(*(past[thread] for thread in senders))
                for thread in receivers:
                    past[thread] |= released
            continue
        for thread in operation.offsets:
            found |= {
                (s, step) for s, t in done if (s, t) not in past[thread] and conflict(program[s], t, operation, thread)
            }
            done.append((step, thread))
            past[thread].add((step, thread))
    return found


def conflict(a, first, b, second):
    same_block = first // THREADS == second // THREADS
    if a.operation == b.operation == "load" or (a.space == "shared" and not same_block):
        return False
    if {a.operation, b.operation} <= ({"cta", "gpu"} if same_block else {"gpu"}):
        return False
    return a.offsets[first] < b.offsets[second] + b.size and b.offsets[second] < a.offsets[first] + a.size


def reported(program, seed):
    """Step i is on line i + 2, and each thread finds its part in it in a table."""
    table = np.full((len(program), len(EVERYONE)), -1, np.int32)
    lines = [f"mad.lo.u32 %r9, %b, {THREADS}, %t; mad.wide.u32 %d9, %r9, 4, %data; setp.eq.u32 %p0, %t, 0;"]
    for step, operation in enumerate(program):
        if isinstance(operation, Mbarrier):
            lines[0] += f"@%p0 mbarrier.init.shared.b64 [%s+{1024 + 8 * step}], {len(operation.arriving)};"
    lines[0] += "bar.sync 0;"
    for step, operation in enumerate(program):
        code, parts = operation.code(step)
        table[step, list(parts)] = list(parts.values())
        # Lanes that spin may fall behind, so the barriers are the ones that are not aligned.
        code = code.replace("bar.sync", "barrier.sync").replace("bar.arrive", "barrier.arrive")
        lines.append(f"ld.global.u32 %r0, [%d9+{table[:step].nbytes}]; setp.ne.u32 %p0, %r0, -1; {code}")
    try:
        result = launch(
            "\n".join(lines), THREADS, BLOCKS, data=table, sanitize=ptxemu.Checks(kinds=["race"]), seed=seed
        )
    except ptxemu.KernelFault as fault:
        assert fault.kind == "race"
        return tuple(sorted((fault.line - 2, fault.other_line - 2)))
    return "the same value" if result.warnings else None


@settings(max_examples=30)
@given(programs(), st.sampled_from([None, 1, 2]))
def test_the_verdict_is_that_of_brute_force(program, seed):
    # Cutting a program at its first race tests both verdicts, each as close to the other as can be.
    prefixes = [program[:length] for length in range(1, len(program) + 1)]
    clean = list(itertools.takewhile(lambda prefix: not races(prefix), prefixes))
    if clean:
        assert reported(clean[-1], seed) is None
    for racy in prefixes[len(clean) :][:1]:
        assert reported(racy, seed) in {*races(racy), "the same value"}
