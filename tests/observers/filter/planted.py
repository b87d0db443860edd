"""Random kernels that are right by construction, each of whose safeguards can be taken out to plant a bug."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import ptxemu
from tests.kernels import kernel

BLOCKS = 3
_CELL = 16  # Each array has so many bytes for each thread.
_TYPES = {1: "u8", 2: "u16", 4: "u32", 8: "v2.u32", 16: "v4.u32"}
_BARRIER, _WARP_BARRIER = "bar.sync 0;", "bar.warp.sync -1;"
_GUARDS = ["", "", "@%p1 ", "@!%p1 ", "@%p2 "]
_GIVE = """.func (.param .b32 r) give(.param .b32 x, .param .b32 forgets) {
.reg .b32 %x, %f; .reg .pred %p; ld.param.b32 %x, [x]; ld.param.b32 %f, [forgets]; setp.ne.u32 %p, %f, 0;
@%p ret; st.param.b32 [r], %x; ret; }
.func (.reg .b32 r) peek(.reg .b64 at) { ld.u32 r, [at]; ret; }
.const .b32 table[4] = {1, 2, 3, 4}; .const .b32 beyond[4];
"""


class Piece(NamedTuple):
    """Some text, and the ways to get it wrong."""

    right: str
    wrong: tuple[str, ...] = ()


class Index(NamedTuple):
    """Leaves in %r1 the element that a thread touches."""

    text: str
    is_unique: bool = True
    stays_in_warp: bool = False


@dataclass
class Array:
    name: str
    space: str
    is_defined: bool = False
    was_written: bool = False
    recent: list[tuple[str, Index, int]] = field(default_factory=list)
    """The accesses since the last barrier, and of them those since the last of the warp."""
    newest: list[tuple[str, Index, int]] = field(default_factory=list)


class Planted(NamedTuple):
    pieces: list[Piece]
    threads: int

    def with_bug(self, random):
        at = random.choice([index for index, piece in enumerate(self.pieces) if piece.wrong])
        return self._replace(
            pieces=[*self.pieces[:at], Piece(random.choice(self.pieces[at].wrong)), *self.pieces[at + 1 :]]
        )

    def kernel(self):
        return kernel(
            "\n".join(piece.right for piece in self.pieces), "out data fresh counts source sink", before=_GIVE
        )

    def arguments(self):
        words = BLOCKS * self.threads * _CELL // 4
        data = np.arange(words + 1, dtype=np.uint32) * np.uint32(2654435761)
        fresh, sink = (ptxemu.empty(words + 4, np.uint32) for _ in range(2))
        return [np.zeros(words, np.uint32), data, fresh, np.zeros(64, np.uint32), data.copy(), sink]


def generate(random):
    return _Generator(random).program()


class _Generator:
    def __init__(self, random):
        self.random, self.threads, self.pieces = random, random.choice([32, 64, 96, 128, 256]), []
        self.registers = 20  # The next that nothing has written.
        self.sizes = random.choice([[4], [4, 8, 16], [16], [1, 2, 4], [2, 16]])
        self.shared = [Array("a", "shared"), Array("b", "shared")]
        self.arrays = [*self.shared, Array("%data", "global", is_defined=True), Array("%fresh", "global")]

    def program(self):
        size = self.threads * _CELL
        self.add(
            f".shared .align 256 .b8 a[{size}], b[{size}], c[64]; .local .align 8 .b32 own[4], next[4];"
            ".reg .b32 %sum, %b; mov.u32 %b, %ctaid.x; mad.lo.u32 %sum, %b, 97, %t;"
            "and.b32 %r0, %t, 5; setp.eq.u32 %p1, %r0, 1; setp.lt.u32 %p2, %t, 40;"
            ".reg .pred %first; setp.eq.u32 %first, %t, 0;"
        )
        rarer = [self.copy, self.matrix, self.count, self.local, self.shuffle, self.divide, self.call, self.constant]
        rarer += [self.garbage] * 2 + [self.bulk_load] * 4 + [self.products] * 4 * (self.threads % 128 == 0)
        for _ in range(self.random.randint(2, 8)):
            self.random.choice([self.access] * 12 + rarer)()
        if self.random.randrange(4) == 0:
            self.bulk_store()
        own = f"mad.lo.u32 %r1, %b, {self.threads}, %t;"
        self.add(own, "mov.u32 %r1, %t;")
        self.add("mad.wide.u32 %d0, %r1, 16, %out; st.global.v4.u32 [%d0], {%sum, %sum, %sum, %sum};")
        return Planted(self.pieces, self.threads)

    def add(self, right, *wrong):
        self.pieces.append(Piece(right, wrong))

    def index(self, *, unique):
        turn, flip = self.random.randint(1, 40), self.random.choice([1, 2, 16])
        return self.random.choice(
            [Index("mov.u32 %r1, %t;", stays_in_warp=True)] * 3
            + [
                Index(f"xor.b32 %r1, %t, {flip};", stays_in_warp=True),
                Index(f"add.u32 %r1, %t, {turn}; rem.u32 %r1, %r1, {self.threads};"),
                Index(f"sub.u32 %r1, {self.threads - 1}, %t;"),
            ]
            + [Index(f"mov.u32 %r1, {turn % 32};", False), Index("shr.u32 %r1, %t, 1;", False)] * (not unique)
        )

    def barrier(self):
        forks = f"{{ @%p2 bra ELSE; {_BARRIER} bra END; ELSE: {_BARRIER} END: }}"
        self.add(_BARRIER, "", "", "", _WARP_BARRIER, _WARP_BARRIER, f"@%p2 {_BARRIER}", forks, "bar.sync 0, 32;")
        for array in self.arrays:
            array.recent, array.newest = [], []

    def order(self, array, kind, index, size):
        """Add the weakest barrier that lets this access come next."""

        def clashing(accesses):
            is_own = lambda other: other[1:] == (index, size) and index.is_unique and "atom" not in (other[0], kind)  # noqa: E731
            return [each for each in accesses if not is_own(each) and not each[0] == kind != "st"]

        in_warp = lambda other: other[1].stays_in_warp and index.stays_in_warp and other[2] == size  # noqa: E731
        if not all(in_warp(each) and "atom" not in (each[0], kind) for each in clashing(array.recent)):
            self.barrier()
        elif clashing(array.newest):
            self.add(_WARP_BARRIER, "", "shfl.sync.idx.b32 %r2, %t, 0, 31, -1;", "bar.warp.sync 0xffff;")
            for each in self.arrays:
                each.newest = []
        array.recent.append((kind, index, size))
        array.newest.append((kind, index, size))

    def address(self, array, index, size, *, generic=False):
        """It is left in %d0."""
        self.add(index.text, "shr.u32 %r1, %t, 1;", "add.u32 %r1, %t, 1;", f"add.u32 %r1, %t, {self.threads};")
        if array.space == "shared":
            self.add(f"{'cvta.shared' if generic else 'mov'}.u64 %d0, {array.name};")
        else:
            part = f"mad.wide.u32 %d0, %b, {self.threads * _CELL}, {array.name};"
            self.add(part, f"mov.u64 %d0, {array.name};")
        self.add(f"mad.wide.u32 %d0, %r1, {size}, %d0;")

    def define(self, array):
        if not array.is_defined:
            self.order(array, "st", index := Index("mov.u32 %r1, %t;", stays_in_warp=True), _CELL)
            self.address(array, index, _CELL)
            fill = f"st.{array.space}.v4.u32 [%d0], {{%sum, %t, %b, %sum}};"
            self.add(fill, "", f"@%p2 {fill}", f"st.{array.space}.u16 [%d0], %sum;")
            array.is_defined = array.was_written = True

    def access(self):
        array, size = self.random.choice(self.arrays), self.random.choice(self.sizes)
        kind = self.random.choice(["ld", "ld", "st", "st"] + ["atom"] * (array.space == "shared" and size == 4))
        if kind != "st":
            self.define(array)
        index, generic = self.index(unique=kind == "st"), self.random.randrange(4) == 0
        self.order(array, kind, index, size)
        self.address(array, index, size, generic=generic)
        guard, space = self.random.choice(_GUARDS), "" if generic else f".{array.space}"
        names = ", ".join(["%sum" if kind == "st" else f"%r{2 + each}" for each in range(max(size // 4, 1))])
        data = f"{{{names}}}" if size > 4 else names
        if kind == "st":
            self.add(f"mad.lo.u32 %sum, %sum, 5, %t; {guard}st{space}.{_TYPES[size]} [%d0], {data};")
            array.was_written = True
        elif kind == "atom":
            self.add(f"{guard}red{space}.add.u32 [%d0], %t;", f"{guard}st{space}.u32 [%d0], %t;")
        else:
            self.add("mov.u32 %r2, 0;", *[""] * bool(guard))
            load = f"{guard}ld{{}}.{_TYPES[size]} {{}}, [%d0]; add.u32 %sum, %sum, %r2;"
            cached = [load.format(".global.nc", data)] * (array.space == "global" and array.was_written)
            self.add(load.format(space, data), *cached)

    def copy(self):
        """Two stages, of which the first is used while the second is in flight."""
        index, size = Index("mov.u32 %r1, %t;", stays_in_warp=True), self.random.choice([4, 16])
        for array in self.shared:
            self.order(array, "st", index, size)
        for array in self.shared:
            self.address(array, index, size)
            self.add("add.u64 %d1, %counts, 128;", "mad.wide.u32 %d1, %t, 16, %out;")
            self.add(f"cp.async.ca.shared.global [%d0], [%d1], {size};")
            self.add("cp.async.commit_group;", "")
        for pending, array in zip((1, 0), self.shared, strict=True):
            self.add(f"cp.async.wait_group {pending};", "", f"cp.async.wait_group {pending + 1};")
            self.address(array, index, size)
            self.add("ld.shared.u32 %r2, [%d0]; add.u32 %sum, %sum, %r2;")
            array.recent, array.newest = [*array.recent, ("st", index, size)], [("st", index, size)]

    def matrix(self):
        array, index = self.random.choice(self.shared), self.index(unique=True)
        self.define(array)
        self.order(array, kind := self.random.choice(["ld", "st"]), index, _CELL)
        self.address(array, index, _CELL)
        if kind == "st":
            self.add("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%d0], {%sum, %t, %sum, %b};")
        else:
            self.add("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r2, %r3, %r4, %r5}, [%d0];")
            self.add("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%sum, %r2}, {%r2}, {%r3}, {%r4, %r5};")

    def products(self):
        """Each array is filled and multiplied by, and then the first is filled again while the second is in use."""
        own = Index("mov.u32 %r1, %t;", stays_in_warp=True)
        self.add("".join(f"mov.b32 %f{index}, 0;" for index in range(8)) + "mov.u32 %r6, %t;")
        for number, array in enumerate(self.shared):
            self.order(array, "st", own, _CELL)
            self.address(array, own, _CELL)
            if self.random.randrange(2):
                self.add("st.shared.v4.u32 [%d0], {%t, %t, %b, %t};", "")
            else:
                self.add("add.u64 %d1, %counts, 128; cp.async.ca.shared.global [%d0], [%d1], 16;")
                self.add("cp.async.wait_all;", "")
            array.is_defined = True
            self.fenced_barrier()

            self.add(f"mov.u64 %d2, {array.name};", f"mov.u64 %d2, {array.name} + {self.threads * _CELL - 128};")
            self.add("shr.u64 %d2, %d2, 4; or.b64 %d2, %d2, 0x800080000;")
            self.add("", "@%p1 add.u64 %d2, %d2, 1;", "add.u32 %r6, %r6, 1;")
            sums, start = ", ".join(f"%f{4 * number + each}" for each in range(4)), "wgmma.fence.sync.aligned;"
            self.add(start, "", f"{start} neg.f32 %f{4 * number}, %f{4 * number};")
            shape = "m64n8k16.f32.f16.f16"
            self.add(f"wgmma.mma_async.sync.aligned.{shape} {{{sums}}}, {{%r6, %r6, %r6, %r6}}, %d2, 1, 1, 1, 0;")
            self.add("wgmma.commit_group.sync.aligned;", "")
        for pending, array in zip((1, 0), self.shared, strict=True):
            self.add(f"wgmma.wait_group.sync.aligned {pending};", "", f"wgmma.wait_group.sync.aligned {pending + 1};")
            if self.random.randrange(2):
                self.add(f"mov.b32 %r2, %f{4 - 4 * pending}; add.u32 %sum, %sum, %r2;")
            self.barrier()
            self.order(array, "st", own, _CELL)
            self.address(array, own, _CELL)
            self.add("st.shared.v4.u32 [%d0], {%t, %b, %b, %t};")

    def fenced_barrier(self):
        fence, fences_first = "fence.proxy.async;", self.random.randrange(2)
        fences = fence, "", f"@%p1 {fence}", "fence.proxy.async.global;"
        self.add(*fences if fences_first else [""])
        self.barrier()
        self.add(*[""] if fences_first else fences)

    def bulk_load(self):
        """Each array is loaded, with an mbarrier of its own. Either all threads wait for it, or one does."""
        size, fetch = self.threads * _CELL, "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        gates = list(zip(("[c]", "[c + 8]"), self.shared, strict=True))
        for gate, _ in gates:
            begin = f"mbarrier.init.shared.b64 {gate}, 1;"
            self.add(f"@%first {begin}", begin, f"@%first {begin}" * 2)
        for parity in range(self.random.randint(1, 2)):
            self.fenced_barrier()
            for gate, array in gates:
                expect = f"@%first mbarrier.arrive.expect_tx.shared.b64 _, {gate}, {{}};"
                self.add(expect.format(size), expect.format(0))
                copy = f"@%first {fetch} [{{}}], [{{}}], {size}, {gate};"
                ends = (array.name, "%source"), ("a", "%source"), (f"{array.name} + 16", "%source")
                self.add(*(copy.format(*each) for each in (*ends, (array.name, "%out"), (array.name, "%sink"))))
            for gate, array in gates:
                wait = "{{ {} WAIT: mbarrier.try_wait.parity{}.shared.b64 %p3, {}, {}; @!%p3 bra WAIT; SKIP: }}".format
                skip = self.random.choice(["", "", "@!%first bra SKIP;"])
                wrong = wait("@%p2 bra SKIP;", "", gate, parity), wait(skip, ".relaxed.cta", gate, parity)
                self.add(wait(skip, "", gate, parity), "", *wrong, wait(skip, "", "[c]", parity))
                if skip:
                    self.barrier()
                array.is_defined, index = True, self.index(unique=True)
                self.order(array, "st", index, _CELL)
                self.address(array, index, _CELL)
                self.add("ld.shared.u32 %r2, [%d0]; add.u32 %sum, %sum, %r2;", "ld.shared.u32 %sum, [c];")
                self.add(self.random.choice(["", "st.shared.v4.u32 [%d0], {%sum, %b, %b, %t};"]))
        self.barrier()
        for gate, _ in gates:
            self.add(f"@%first mbarrier.inval.shared.b64 {gate};", "")

    def bulk_store(self):
        size, array = self.threads * _CELL, self.random.choice(self.shared)
        self.define(array)
        self.fenced_barrier()
        ends = [f"mad.wide.u32 %d1, %b, {size}, {each};" for each in ("%sink", "%out", "%data")]
        self.add(*ends, "mov.u64 %d1, %sink;")
        self.add(f"@%first cp.async.bulk.global.shared::cta.bulk_group [%d1], [{array.name}], {size};")
        self.add("cp.async.bulk.commit_group;", "")
        wait = f"cp.async.bulk.wait_group{self.random.choice(['', '.read'])}"
        self.add(f"{wait} 0;", "", f"{wait} 1;", f"@%p1 {wait} 0;")
        self.barrier()
        self.address(array, Index("mov.u32 %r1, %t;"), _CELL)
        self.add("st.shared.v4.u32 [%d0], {%t, %b, %b, %t};", "ld.global.u32 %sum, [%d1];")

    def garbage(self):
        """A register is written in some lanes only, and the others are dropped before it is used."""
        junk, self.registers = f"%r{self.registers}", self.registers + 1
        self.add("and.b32 %r1, %t, 4; setp.eq.u32 %p3, %r1, 0;")
        self.add(f"@%p3 ld.const.u32 {junk}, [table];", "", f"@%p1 ld.const.u32 {junk}, [table];")
        self.add(f"mad.lo.u32 %r2, {junk}, 3, %t;")
        self.add("shfl.sync.bfly.b32 %r2, %r2, 3, 31, -1;", "shfl.sync.bfly.b32 %r2, %r2, 4, 31, -1;")
        self.add(
            "", "setp.eq.u32 %p4, %r2, 9; @%p4 st.local.u32 [next], %t;", "cvt.u64.u32 %d3, %r2; prefetchu.L1 [%d3];"
        )
        drops = ["selp.u32 %r3, %r2, 1, %p3;", "mov.u32 %r3, 1; @%p3 mov.u32 %r3, %r2;"]
        self.add(self.random.choice(drops), "selp.u32 %r3, 1, %r2, %p3;", "mov.u32 %r3, %r2; @%p1 mov.u32 %r3, 1;")
        self.add("add.u32 %sum, %sum, %r3;")

    def count(self):
        self.add("and.b32 %r1, %sum, 7; mad.wide.u32 %d0, %r1, 4, %counts;")
        plain = "ld.global.u32 %r2, [%d0]; add.u32 %sum, %sum, %r2;"
        self.add(add := "red.global.add.u32 [%d0], %t;", "red.cta.global.add.u32 [%d0], %t;", add + plain)

    def local(self):
        self.add("st.local.v2.u32 [own], {%sum, %t};", "st.local.u32 [own], %sum;")
        self.add("st.local.v2.u32 [own + 8], {%sum, %t};", "@%p2 st.local.v2.u32 [own + 8], {%sum, %t};")
        self.add("st.local.u32 [next], %t; and.b32 %r1, %t, 3;", "st.local.u32 [next], %t; rem.u32 %r1, %t, 5;")
        direct = "mov.u64 %d0, own; mad.wide.u32 %d0, %r1, 4, %d0; ld.local.u32 %r2, [%d0];"
        passed = "cvta.local.u64 %d0, own; mad.wide.u32 %d0, %r1, 4, %d0; call (%r2), peek, (%d0);"
        self.add(f"{self.random.choice([direct, passed])} add.u32 %sum, %sum, %r2;")

    def shuffle(self):
        self.add("and.b32 %r1, %t, 16; shl.b32 %r1, 0xffff, %r1;", "mov.u32 %r1, 0xffff;", "or.b32 %r1, %t, -2;")
        self.add("shfl.sync.bfly.b32 %sum, %sum, 3, 31, %r1;", "shfl.sync.bfly.b32 %sum, %sum, 16, 31, %r1;")

    def divide(self):
        self.add("add.u32 %r1, %t, 1;", "sub.u32 %r1, %t, 7;")
        self.add("div.u32 %r2, %sum, %r1; add.u32 %sum, %sum, %r2;")

    def call(self):
        self.add("mov.u32 %r1, 0;", "selp.u32 %r1, 1, 0, %p1;")
        self.add("call (%r2), give, (%sum, %r1); add.u32 %sum, %sum, %r2;")

    def constant(self):
        self.add("and.b32 %r1, %t, 3;", "rem.u32 %r1, %t, 5;")
        self.add("mov.u64 %d0, table; mad.wide.u32 %d0, %r1, 4, %d0; ld.const.u32 %r2, [%d0]; add.u32 %sum, %sum, %r2;")
