"""One block of 128 threads with 32 columns of tensor memory and a tile of f16 ones, and lines to run in it."""

from types import SimpleNamespace

import numpy as np

import ptxemu
from tests.isa.tensor.tcgen05.bench import COMMIT, instruction_descriptor
from tests.kernels import kernel_text

ALLOC = "@%first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slots], 32;"
FREE = "@%first tcgen05.dealloc.cta_group::1.sync.aligned.b32 %base, 32;"
WAIT = {
    "ld": "tcgen05.wait::ld.sync.aligned;",
    "st": "tcgen05.wait::st.sync.aligned;",
    "commit": f"@%leader {COMMIT} [done];",
    "phase": "{ W: mbarrier.try_wait.parity.shared.b64 %p15, [done], 0; @!%p15 bra W; }",
}
COMPLETE = f"{WAIT['commit']} {WAIT['phase']}"

# Row i of the tile starts at byte 16 i, and its second half 2,048 bytes on.
_START = f""".shared .align 128 .b8 tile[4096], spare[4096]; .shared .b64 done, other; .shared .b32 slots[4];
.reg .b32 %base, %mine, %row; .reg .b64 %tile, %spare; .reg .pred %leader, %first, %second;
setp.lt.u32 %first, %t, 32; setp.eq.u32 %leader, %t, 0; setp.eq.u32 %second, %t, 32; mov.b32 %r0, 0x3c003c00;
@%leader mbarrier.init.shared.b64 [done], 1; @%leader mbarrier.init.shared.b64 [other], 1; {ALLOC}
mov.u32 %row, tile; mad.lo.u32 %row, %t, 16, %row;
st.shared.v4.b32 [%row], {{%r0, %r0, %r0, %r0}}; st.shared.v4.b32 [%row + 2048], {{%r0, %r0, %r0, %r0}};
mov.u64 %tile, tile; shr.u64 %tile, %tile, 4; or.b64 %tile, %tile, 0x400800800000;
mov.u64 %spare, spare; shr.u64 %spare, %spare, 4; or.b64 %spare, %spare, 0x400800800000;
fence.proxy.async; bar.sync 0; ld.shared.b32 %base, [slots]; and.b32 %r0, %t, 96; mad.lo.u32 %mine, %r0, 65536, %base;
""".replace("\n", " ")
_END = f"\nmad.wide.u32 %d15, %t, 4, %out; st.global.u32 [%d15], %r0; {WAIT['ld']} barrier.sync 0; {FREE}"


def load(offset=0):
    return f"tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r0}}, [%mine + {offset}];"


def store(value, offset=0):
    return f"mov.b32 %r9, {value}; tcgen05.st.sync.aligned.32x32b.x1.b32 [%mine + {offset}], {{%r9}};"


def product(*, by="%leader", d=0, a="%tile", b="%tile", accumulates=0, sums="f32"):
    """128 x 8"""
    descriptor = instruction_descriptor(128, 8, d=int(sums == "f32"))
    return f"@{by} tcgen05.mma.cta_group::1.kind::f16 [%base + {d}], {a}, {b}, {descriptor}, {accumulates};"


def kernel(body):
    """The body's first line is line 1. Each thread's %r0 goes to `out`."""
    return ptxemu.assemble(kernel_text(_START + body + _END, target="sm_100a")).kernel()


def launch(body, grid=1, **options):
    out = np.zeros(128, np.uint32)
    warnings = kernel(body)(grid, 128, [out], chip="b200", **options).warnings
    return SimpleNamespace(out=out.tolist(), warnings=warnings)
