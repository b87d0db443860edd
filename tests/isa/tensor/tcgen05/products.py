"""Any legal `tcgen05.mma`, set up on a bench with NumPy's answer."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from tests.isa.tensor import model
from tests.isa.tensor.tcgen05.bench import Bench, instruction_descriptor

_NARROW = {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}
FACTORS = {"f16": {"f16": 0, "bf16": 1}, "tf32": {"tf32": 2}, "i8": {"u8": 0, "s8": 1}, "f8f6f4": _NARROW}
FACTORS |= {"mxf8f6f4": _NARROW, "mxf4": {"e2m1": 1}, "mxf4nvf4": {"e2m1": 1}}
_BITS = model.BITS | {"e2m1": 4, "e2m3": 6, "e3m2": 6}
D, A, METADATA, A_SCALES, B_SCALES = 8, 300, 320, 330, 340


class Case(NamedTuple):
    kind: str = "f16"
    atype: str = "f16"
    btype: str = "f16"
    dtype: str = "f32"
    m: int = 128
    n: int = 16
    blocks: int = 1
    sparse: bool = False
    ws: bool = False
    a_in_cells: bool = False
    transposes: tuple = (False, False)
    swizzles: tuple = (128, 128)
    negates: tuple = (False, False)
    accumulates: bool = True
    first_lane: int = 0
    selector: int = 0
    scales: tuple = (None, 0, 0, 0)  # the type, how many, and the first byte of A's and of B's
    masks: bool = False
    seed: int = 0


SAMPLES = [
    Case(m=64, first_lane=16, sparse=True, selector=1, masks=True),
    Case(m=128, n=48, blocks=2, masks=True, transposes=(True, True), swizzles=(32, 16)),
    Case(m=32, n=64, ws=True, a_in_cells=True, dtype="f16"),
    Case("mxf8f6f4", "e3m2", "e2m1", m=128, n=160, blocks=2, transposes=(True, True), scales=("ue8m0", 1, 3, 1)),
    Case("mxf8f6f4", "e2m1", "e4m3", a_in_cells=True, scales=("ue8m0", 1, 0, 2)),
]
"""Between them they have every layout."""


@st.composite
def cases(draw, kind):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    is_scaled, is_packed = kind.startswith("mx"), kind.startswith("mxf4")
    atype = one_of(*FACTORS[kind])
    btype = atype if kind == "f16" else one_of(*FACTORS[kind])
    dtype = "s32" if kind == "i8" else one_of("f32", "f16") if kind == "f8f6f4" or atype == "f16" else "f32"
    sparse, blocks, ws = draw(st.booleans()), *one_of((1, False), (2, False), (1, not is_scaled))
    rows = one_of(32, 64, 128) if ws else 128 if is_scaled and (blocks == 1 or sparse) else one_of(64, 128)
    a_in_cells = draw(st.booleans())
    transposes = not (is_packed or a_in_cells) and draw(st.booleans()), not is_packed and draw(st.booleans())
    step = blocks * (16 if kind == "i8" or (transposes[1] and _BITS[btype] <= 8) else 8)
    n = one_of(64, 128, 128 if sparse else 256) if ws else step * draw(st.integers(1, 256 // step))
    scale_type, count = {"mxf8f6f4": ("ue8m0", 1), "mxf4": ("ue8m0", 2)}.get(kind, (None, 0))
    if kind == "mxf4nvf4":
        scale_type, count = one_of(("ue8m0", 2), ("ue8m0", 4), ("ue4m3", 4))
    return Case(
        kind, atype, btype, dtype, rows * blocks, n, blocks, sparse, ws, a_in_cells, transposes,
        swizzles=(one_of(16, 32, 64, 128), one_of(16, 32, 64, 128)),
        negates=(False, False) if kind == "i8" else (draw(st.booleans()), draw(st.booleans())),
        accumulates=draw(st.booleans()),
        first_lane=one_of(0, 16) if rows == 64 and not ws and (blocks == 1 or sparse) else 0,
        selector=one_of(0, 1) if sparse and kind in ("f16", "tf32") else 0,
        scales=(scale_type, count, *(one_of(*range(0, 4, count or 4)) for _ in "ab")),
        masks=not (ws or is_scaled) and draw(st.booleans()),
        seed=draw(st.integers(0, 1000)),
    )  # fmt: skip


def _random(rng, type, shape):
    """Codes, and the finite numbers that they mean."""
    if type in ("u8", "s8", "s32"):
        codes = rng.integers(0, 1 << _BITS[type], shape, np.uint64)
        return codes, model.decode(codes, type)
    if type in ("f16", "bf16", "tf32", "f32"):
        codes = model.encode(rng.standard_normal(shape) * 2.0 ** rng.integers(-6, 3, shape), type)
        return codes, model.decode(codes, type)
    values = model.narrow_values(type)
    codes = rng.choice(np.flatnonzero((abs(values) < 32) & ((values == 0) | (abs(values) > 2.0**-20))), shape)
    return codes.astype(np.uint64), values[codes]


class Prepared:
    """`a`, `b` and `c` are the numbers, and `expected` is all of tensor memory afterwards."""

    def __init__(self, case):
        self.case, self.bench = case, Bench(case.blocks, case.seed)
        rng, rows = self.bench.rng, case.m // case.blocks
        self.room = 4 if case.kind.startswith("mxf4") else max(_BITS[case.atype], 8)
        stored = 256 // self.room
        row, column = np.indices((case.m, case.n))
        self.block, row = np.divmod(row, rows)
        if rows == 64 and not case.ws and (case.blocks == 1 or case.sparse):
            self.lane, self.column = row % 16 + row // 16 * 32 + case.first_lane, column
        else:
            width = case.n * rows // 128
            self.lane, self.column = row + column // width * rows, column % width
        # Each distinct lane of a row, by a column of D that it holds
        self.copies = np.flatnonzero(self.column[0] == 0)

        (a_codes, self.a), (b_codes, b), (c_codes, self.c) = (
            _random(rng, *each)
            for each in (
                (case.atype, (case.m, stored)),
                (case.btype, (case.n, stored * (1 + case.sparse))),
                (case.dtype, (case.m, case.n)),
            )
        )
        self.b, self.a_operand, self.b_operand = b.T, self._lay_a(a_codes), self._lay(1, b_codes)
        self.bench.cells[self.block, self.lane, D + self.column] = c_codes
        self.met = b[:, self._lay_metadata(stored)].transpose(1, 0, 2) if case.sparse else b[None]
        d = self._sums(self.a[:, None] * (-1 if case.negates[0] != case.negates[1] else 1), self.met)

        self.disabled = rng.integers(0, 1 << 32, 8, np.uint32) * case.masks
        is_written = (self.disabled[4 * self.block + self.lane // 32] >> self.lane % 32) & 1 == 0
        self.expected, self.kept = self.bench.cells.copy(), 0xFFFF if case.dtype == "f16" else 0xFFFFFFFF
        self.expected[self.block, self.lane, D + self.column] = np.where(
            is_written, model.encode(d, case.dtype), c_codes
        )
        self.expected &= self.kept

    def _lay(self, operand, codes):
        case, bits = self.case, _BITS[self.case[1 + operand]]
        options = {"room": self.room, "swizzle": case.swizzles[operand], "transposed": case.transposes[operand]}
        parts = enumerate(np.split(codes, case.blocks))
        return [self.bench.lay(block, operand << 15, part, bits, **options) for block, part in parts].pop()

    def _in_lanes(self, column, first_bit, bits, values, lane_of=lambda lane: lane):
        """`values` is [row][index], and goes to each lane of its row."""
        for copy in self.copies:
            block, lane = self.block[:, copy, None], self.lane[:, copy, None]
            self.bench.put_bits(block, lane_of(lane), column, first_bit(lane), bits, values)

    def _lay_a(self, codes):
        if not self.case.a_in_cells:
            return self._lay(0, codes)
        word, bit = np.divmod(np.arange(codes.shape[1]) * self.room, 32)
        below = 2 * (self.case.atype == "e2m1" and self.room == 8)
        self._in_lanes(A + word, lambda _: bit + below, _BITS[self.case.atype], codes)
        return 0

    def _lay_metadata(self, stored):
        """Returns the k that each stored element meets."""
        unit = 16 if self.room >= 16 else 8
        choices = [4, 14] if self.room == 32 else [4, 8, 12, 9, 13, 14]
        nibbles = self.bench.rng.choice(choices, (self.case.m, 128 // unit))
        group = np.arange(nibbles.shape[1])
        if unit == 16:
            column, swap = METADATA + self.case.selector, lambda lane: lane & ~8 | group // 4 * 8
            self._in_lanes(column, lambda lane: 4 * (group % 4) + 16 * (lane >> 3 & 1), 4, nibbles, swap)
        else:
            self._in_lanes(METADATA + group // 8, lambda _: 4 * (group % 8), 4, nibbles)
        places = np.stack([4 * group + nibbles % 4, 4 * group + nibbles // 4], -1).reshape(self.case.m, -1)
        if self.room == 32:
            return places[:, ::2] // 2
        return (places[..., None] * (unit // self.room) + np.arange(unit // self.room)).reshape(-1, stored)

    def _sums(self, a, b):
        case, (scale_type, count, first_a, first_b) = self.case, self.case.scales
        c, (a, b) = self.c * case.accumulates, np.broadcast_arrays(a, b)
        if case.kind == "i8":
            return c + (a * b).sum(-1)
        if not count:
            return model.step(a, b, c, (case.atype, case.btype, case.dtype), model.CORES["b200"])
        (a_codes, a_scales), (b_codes, b_scales) = (_random(self.bench.rng, scale_type, (x, count)) for x in c.shape)
        row, byte = np.arange(case.m)[:, None] % (case.m // case.blocks), 8 * np.arange(count)
        self._in_lanes(A_SCALES + row // 32, lambda _: 8 * first_a + byte, 8, a_codes)
        for first in range(0, case.m, 32):
            lane, column = (
                self.lane[first, :, None] + self.column[first, :, None] % 32,
                self.column[first, :, None] // 32,
            )
            self.bench.put_bits(self.block[first, 0], lane, B_SCALES + column, 8 * first_b + byte, 8, b_codes)
        a_scales, b_scales = np.broadcast_arrays(a_scales[:, None], b_scales[None])
        return model.scaled_step(a, b, c, (case.atype, case.btype, scale_type), a_scales, b_scales)

    @property
    def descriptor(self):
        case, (scale_type, count, first_a, first_b) = self.case, self.case.scales
        flags = dict(zip(("at13", "at14", "at15", "at16"), (*case.negates, *case.transposes), strict=True))
        flags |= {"at0": case.selector, "at2": case.sparse, "at23": scale_type == "ue8m0", "at29": first_a}
        types = {"a": FACTORS[case.kind][case.atype], "b": FACTORS[case.kind][case.btype]}
        d = first_b if count else ["f16", "f32", "s32"].index(case.dtype)
        return instruction_descriptor(case.m, case.n, d=d, **types, **flags)

    @property
    def operands(self):
        """For `Bench.run`."""
        case, count, lane = self.case, self.case.scales[1], self.case.first_lane << 16
        opcode = f"tcgen05.mma{'.ws' * case.ws}{'.sp' * case.sparse}.cta_group::{case.blocks}.kind::{case.kind}"
        listed = ["[%o0]", "[%o1]" if case.a_in_cells else "%a", "%b", *["[%o2]"] * case.sparse, "%o3"]
        listed += ["[%o4]", "[%o5]"] * bool(count)
        listed += [f"{{{', '.join(f'%r{8 + at}' for at in range(4 * case.blocks))}}}"] * case.masks
        body = (
            f"PRODUCT: @%leader {opcode}{f'.block_scale.scale_vec::{count}X' * bool(count)} {', '.join(listed)}, %p1;"
        )
        words = [D + lane, A + lane, METADATA + lane, self.descriptor, A_SCALES, B_SCALES, case.accumulates]
        given = {"a": self.a_operand, "b": self.b_operand, "words": words, "disabled": self.disabled, "kept": self.kept}
        return {"body": f"setp.ne.u32 %p1, %o6, 0;\n{body}", **given}
