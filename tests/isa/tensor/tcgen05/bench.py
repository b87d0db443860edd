"""A kernel that fills shared and tensor memory from arrays, runs some instructions, and hands tensor memory back.

The layouts here are written from the manual and CUTLASS's headers, and share no code or table with ptxemu.
"""

import functools

import numpy as np

import ptxemu
from tests.kernels import kernel_text

IMAGE_BYTES, COLUMNS = 96 << 10, 512
TILE = 1024
"""The shared address of the image."""

COMMIT = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64"
_KERNEL = """.reg .b32 %base, %mine, %slot, %done, %rank, %o<8>; .reg .b64 %a, %b; .reg .pred %leader, %first;
mov.u32 %rank, %cluster_ctarank; mov.u32 %slot, tile + {size}; add.u32 %done, %slot, 8;
setp.lt.u32 %first, %t, 32; or.b32 %r0, %t, %rank; setp.eq.u32 %leader, %r0, 0; setp.eq.u32 %p0, %t, 0;
@%p0 mbarrier.init.shared.b64 [%done], 1;
@%first tcgen05.alloc.cta_group::{blocks}.sync.aligned.shared::cta.b32 [%slot], 512;
mad.wide.u32 %image, %rank, {size}, %image; shl.b32 %r4, %t, 4;
FILL: mad.wide.u32 %d0, %r4, 1, %image; ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0];
mov.u32 %r5, tile; add.u32 %r5, %r5, %r4; st.shared.v4.b32 [%r5], {{%r0, %r1, %r2, %r3}};
add.u32 %r4, %r4, 2048; setp.lt.u32 %p0, %r4, {size}; @%p0 bra FILL;
bar.sync 0; ld.shared.b32 %base, [%slot]; and.b32 %r0, %t, 96; mad.lo.u32 %mine, %r0, 65536, %base;
mad.lo.u32 %r0, %rank, 128, %t; mad.wide.u32 %cells, %r0, 2048, %cells; mov.u32 %r4, 0;
PUT: mad.wide.u32 %d0, %r4, 4, %cells; ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0]; add.u32 %r5, %mine, %r4;
tcgen05.st.sync.aligned.32x32b.x4.b32 [%r5], {{%r0, %r1, %r2, %r3}};
add.u32 %r4, %r4, 4; setp.lt.u32 %p0, %r4, 512; @%p0 bra PUT;
ld.global.v2.b64 {{%a, %b}}, [%operands];
ld.global.v4.b32 {{%o0, %o1, %o2, %o3}}, [%operands + 16]; ld.global.v4.b32 {{%o4, %o5, %o6, %o7}}, [%operands + 32];
ld.global.v4.b32 {{%r8, %r9, %r10, %r11}}, [%operands + 48];
ld.global.v4.b32 {{%r12, %r13, %r14, %r15}}, [%operands + 64];
tcgen05.wait::st.sync.aligned; fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;
{body}
mov.b16 %h0, {mask};
@%leader tcgen05.commit.cta_group::{blocks}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%done], %h0;
WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [%done], 0; @!%p0 bra WAIT;
mov.u32 %r4, 0;
GET: add.u32 %r5, %mine, %r4; tcgen05.ld.sync.aligned.32x32b.x4.b32 {{%r0, %r1, %r2, %r3}}, [%r5];
mad.wide.u32 %d0, %r4, 4, %cells; and.b32 %r0, %r0, %o7; and.b32 %r1, %r1, %o7; and.b32 %r2, %r2, %o7;
and.b32 %r3, %r3, %o7; st.global.v4.b32 [%d0], {{%r0, %r1, %r2, %r3}};
add.u32 %r4, %r4, 4; setp.lt.u32 %p0, %r4, 512; @%p0 bra GET;
tcgen05.wait::ld.sync.aligned; barrier.cluster.arrive; barrier.cluster.wait;
@%first tcgen05.dealloc.cta_group::{blocks}.sync.aligned.b32 %base, 512;"""


@functools.cache
def _kernel(body, blocks):
    text = _KERNEL.format(body=body, blocks=blocks, size=IMAGE_BYTES, mask=(1 << blocks) - 1)
    before = ".extern .shared .align 1024 .b8 tile[];"
    return ptxemu.assemble(kernel_text(text, "image cells operands", before=before, target="sm_100a")).kernel()


class Bench:
    """`image` is [block][byte] and `cells` [block][lane][column]. Both start as noise."""

    def __init__(self, blocks=1, seed=0):
        self.rng = np.random.default_rng(seed)
        self.image = self.rng.integers(0, 256, (blocks, IMAGE_BYTES), np.uint8)
        self.cells = self.rng.integers(0, 1 << 32, (blocks, 128, COLUMNS), np.uint32)

    def launch(self, body, a=0, b=0, words=(), disabled=(), kept=0xFFFFFFFF):
        """The body finds these in %a, %b, %o0-%o6 and %r8-%r15. Only the bits `kept` of each cell come back."""
        operands = np.zeros(20, np.uint32)
        operands[:4], operands[11] = np.array([a, b], np.uint64).view(np.uint32), kept
        operands[4 : 4 + len(words)], operands[12 : 12 + len(disabled)] = words, disabled
        blocks = len(self.image)
        options = {"shared_mem": IMAGE_BYTES + 16, "cluster": blocks, "chip": "b200"}
        return _kernel(body, blocks), (blocks, 128, [self.image, self.cells.copy(), operands]), options

    def run(self, body, sanitize=False, **operands):
        kernel, arguments, options = self.launch(body, **operands)
        self.result = kernel(*arguments, sanitize=sanitize, **options)
        return arguments[2][1]

    def lay(self, block, start, codes, bits, *, room=None, swizzle=128, transposed=False):
        """Put a matrix of [line][k] in shared memory, and return its descriptor. Each element has `room` bits."""
        rows, room = codes.T if transposed else codes, room or bits
        spread = (rows[..., None].astype(np.uint64) >> np.arange(bits, dtype=np.uint64)) & 1
        packed = np.packbits(spread.astype(np.uint8).reshape(len(rows), -1, 128 // room * bits), -1, "little")
        row, chunk, byte = np.indices(packed.shape)
        byte += 16 * chunk
        is_wide_atom = transposed and bits == 32
        width, height = 128 if is_wide_atom else swizzle, 4 if is_wide_atom else 8
        across = height * width
        along = across * -(-len(rows) // height)
        address = TILE + start + row % height * width + row // height * across + byte % width + byte // width * along
        address ^= 32 * (address // 128 % 4) if is_wide_atom else 16 * (address // 128 % (width // 16))
        self.image[block, address - TILE] = packed
        leading, stride = (across, along) if transposed and width == 16 else (along, across)
        mode = 1 if is_wide_atom else {16: 0, 128: 2, 64: 4, 32: 6}[width]
        return (TILE + start) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | 1 << 46 | mode << 61

    def put_bits(self, block, lane, column, first_bit, bits, values):
        """Indices may repeat only with different bits."""
        for each in zip(*(x.ravel().tolist() for x in np.broadcast_arrays(block, lane, column, first_bit, values))):  # noqa: B905
            place, (first, value) = each[:3], each[3:]
            self.cells[place] = int(self.cells[place]) & ~((1 << bits) - 1 << first) | value << first


def instruction_descriptor(m, n, *, a=0, b=0, d=1, **bits):
    """Other fields go by their first bit, as in `at15=1`."""
    return d << 4 | a << 7 | b << 10 | n // 8 << 17 | m // 16 << 24 | sum(x << int(at[2:]) for at, x in bits.items())
