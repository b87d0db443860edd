"""sm_120's products of 4-, 6- and 8-bit floats, with and without block scales."""

import functools
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from tests.isa.tensor import model
from tests.isa.tensor.forms import Form, declare_and_move, fragments, registers
from tests.kernels import fault_of, kernel, refusal_of


class Narrow(NamedTuple):
    kind: str
    atype: str
    btype: str
    dtype: str = "f32"
    stype: str = ""
    blocks: int = 0
    sparse: bool = False

    @property
    def is_packed(self):
        return self.kind.startswith("mxf4")

    @property
    def like(self):
        """An integer product with the same layouts."""
        k, factor = (64, "u4") if self.is_packed else (32, "u8")
        return Form("mma", 16, 8, k * (1 + self.sparse), self.dtype, factor, factor, self.dtype, sparse=self.sparse)

    def __str__(self):
        opcode, types = "mma" + ".sp::ordered_metadata" * self.sparse, f"{self.atype}.{self.btype}"
        kind = f".kind::{self.kind}" * bool(self.kind) + f".block_scale.scale_vec::{self.blocks}X" * bool(self.stype)
        stype = f".{self.stype}" * bool(self.stype)
        return f"{opcode}.sync.aligned.m16n8k{self.like.k}.row.col{kind}.{self.dtype}.{types}.{self.dtype}{stype}"


MXF4 = Narrow("mxf4", "e2m1", "e2m1", stype="ue8m0", blocks=2)
NVF4 = Narrow("mxf4nvf4", "e2m1", "e2m1", stype="ue4m3", blocks=4)
MXF8 = Narrow("mxf8f6f4", "e4m3", "e2m1", stype="ue8m0", blocks=1)
FORMS = [
    Narrow("", "e4m3", "e5m2"),
    Narrow("", "e5m2", "e4m3", "f16", sparse=True),
    Narrow("f8f6f4", "e2m1", "e3m2"),
    Narrow("f8f6f4", "e2m3", "e4m3", "f16"),
    Narrow("f8f6f4", "e3m2", "e2m1", sparse=True),
    MXF8,
    MXF8._replace(atype="e2m3", btype="e5m2", sparse=True),
    MXF4,
    NVF4,
    NVF4._replace(sparse=True),
    NVF4._replace(stype="ue8m0"),
]


@functools.cache
def kernel_of(form):
    """Each operand is a parameter. The selectors come as two words, whose halves are a byte and a thread."""
    sums = model.BITS[form.dtype] // 8
    counts = {"a": 4, "b": 2 + 2 * form.sparse, "c": sums, "e": 1, "s": 4, "z": sums}
    parts = [declare_and_move(name, count, store=name == "z") for name, count in counts.items()]
    operands = ", ".join(registers(name, counts[name]) for name in "zabc") + ", %e_0, 0" * form.sparse
    operands += ", %s_0, {%h0, %h1}, %s_1, {%h2, %h3}" * bool(form.stype)
    declarations, moves = zip(*parts, strict=True)
    loads = "".join(moves[:-1]) + "mov.b32 {%h0, %h1}, %s_2; mov.b32 {%h2, %h3}, %s_3;"
    body = f"{''.join(declarations)} {loads} {form} {operands}; {moves[-1]}"
    return kernel(body, " ".join(counts), target="sm_120a", version=9.1)


def arguments_of(form, a, b, c, a_scales, b_scales, ids=(0, 0, 0, 0), metadata=None):
    """From codes. What the instruction should not read is noise."""
    rng, like = np.random.default_rng(0), form.like

    def held(codes, type):
        if form.is_packed or type in ("e4m3", "e5m2"):
            return codes.astype(np.uint64)
        used, noise = 0x3C if type == "e2m1" else 0x3F, rng.integers(0, 256, codes.shape)
        return (codes << 2 * (type == "e2m1") | noise & ~used).astype(np.uint64)

    scales = rng.integers(0, 256, (32, 16)).astype(np.uint8)
    a_byte, a_thread, b_byte, b_thread = ids
    if form.stype:
        rows, columns = np.arange(16), np.arange(8)
        scales[4 * (rows % 8) + 2 * a_thread + rows // 8, a_byte : a_byte + form.blocks] = a_scales
        scales[4 * columns + b_thread, 4 + b_byte : 4 + b_byte + form.blocks] = b_scales.T
    scales.view(np.uint16)[:, 4:] = ids
    factors = fragments(like, "a", held(a, form.atype)), fragments(like, "b", held(b, form.btype))
    sums = fragments(like, "c", c)
    return [*factors, sums, np.zeros(32, np.uint32) if metadata is None else metadata, scales, np.zeros_like(sums)]


def expected(form, a, b, c, a_scales, b_scales, kept):
    a, b = model.narrow_values(form.atype)[a], model.narrow_values(form.btype)[b]
    a, b = np.broadcast_arrays(a[:, None, :], b[kept].swapaxes(1, 2))
    with np.errstate(all="ignore"):
        c = model.decode(c, form.dtype)
        if form.stype:
            values = model.narrow_values(form.stype)
            scales = values[a_scales][:, None], values[b_scales].T[None]
            d = model.scaled_step(a, b, c, (form.atype, form.btype, form.stype), *scales)
        else:
            d = model.step(a, b, c, (form.atype, form.btype, form.dtype), model.CORES["b200"])
    return fragments(form.like, "d", model.encode(d, form.dtype))


def ordered_sparsity(like, rng):
    """The k of each stored element, and the metadata."""
    places = np.sort(rng.permuted(np.broadcast_to(np.arange(4), (16, 16, 4)), axis=2)[..., :2])
    thread, nibble = np.indices((32, 8))
    nibbles = (places[..., 0] + 4 * places[..., 1])[thread // 4 + 8 * (thread % 2), 8 * (thread % 4 // 2) + nibble]
    units, run = (4 * np.arange(16)[:, None] + places).reshape(16, -1, 1), like.k // 64
    return (run * units + np.arange(run)).reshape(16, -1), model.pack(nibbles.astype(np.uint64), 4)


@st.composite
def operands(draw, form):
    """Codes of A, B, C and the scales. Some draws are tame, and some reach the ends of every range."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    density, oddness = draw(st.sampled_from([1, 0.3, 0.03])), draw(st.sampled_from([0, 0, 0.01]))
    reach = draw(st.sampled_from([2, 12, 75, 127]))

    def codes(type, shape):
        is_finite = np.isfinite(model.narrow_values(type))
        return rng.choice(len(is_finite), shape, p=(weights := np.where(is_finite, 1, oddness)) / weights.sum())

    def scales(shape):
        if form.stype == "ue4m3":
            return codes("ue4m3", shape)
        return np.where(rng.random(shape) < oddness, 255, rng.integers(127 - reach, 128 + reach, shape))

    a_shape, b_shape, c_shape = form.like.shapes
    a, b = codes(form.atype, a_shape) * (rng.random(a_shape) < density), codes(form.btype, b_shape)
    c = rng.normal(size=c_shape) * 2.0 ** rng.integers(-reach, reach, c_shape) * (rng.random(c_shape) < 0.7)
    return a, b, model.encode(c, form.dtype), scales((16, form.blocks)), scales((form.blocks, 8))


@pytest.mark.parametrize("form", FORMS, ids=str)
@settings(max_examples=15)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_bits_equal_the_model(form, data, seed):
    rng, codes = np.random.default_rng(seed), data.draw(operands(form))
    kept, metadata = np.indices(codes[0].shape)[1], None
    if form.sparse:
        kept, metadata = ordered_sparsity(form.like, rng)
    bytes_ = range(0, 4, form.blocks or 1)
    ids = rng.choice(bytes_), rng.integers(2), rng.choice(bytes_), rng.integers(4)
    arguments = arguments_of(form, *codes, ids, metadata)
    kernel_of(form)(1, 32, arguments, chip="rtx5090")
    np.testing.assert_array_equal(arguments[-1], expected(form, *codes, kept))


def uniform(form, a_code, b_code, scale_code=127):
    a_shape, b_shape, c_shape = form.like.shapes
    scales = np.full((16, form.blocks), scale_code), np.full((form.blocks, 8), scale_code)
    return np.full(a_shape, a_code), np.full(b_shape, b_code), np.zeros(c_shape, np.uint64), *scales


def test_a_full_block_of_the_largest_significands_needs_33_bits():
    form = Narrow("", "e4m3", "e4m3")
    arguments = arguments_of(form, *uniform(form, 0x3F, 0x3F))
    kernel_of(form)(1, 32, arguments, chip="rtx5090")
    assert (arguments[-1].view(np.float32) == 32 * 1.875**2).all()


@pytest.mark.parametrize(
    ("form", "at", "value", "complaint"),
    [
        (MXF4, np.s_[:, 4], 1, "byte-id-a must be 0 or 2, not 1"),
        (MXF8, np.s_[:, 5], 2, "thread-id-a must be 0 or 1, not 2"),
        (NVF4, np.s_[:, 6], 2, "byte-id-b must be 0, not 2"),
        (NVF4, np.s_[9, 7], 1, "thread-id-b must be the same in all lanes"),
    ],
)
def test_a_selector_in_a_register_is_checked(form, at, value, complaint):
    arguments = arguments_of(form, *uniform(form, 2, 2))
    arguments[4].view(np.uint16)[at] = value
    assert complaint in fault_of(kernel_of(form), 1, 32, arguments, chip="rtx5090").message


FOUR = "{%r0, %r1, %r2, %r3}"


@pytest.mark.parametrize(
    ("form", "ids", "target", "complaint"),
    [
        (MXF4, "{1, 0}", "sm_120a", "byte-id-a must be 0 or 2, not 1"),
        (NVF4._replace(blocks=2), "{0, 0}", "sm_120a", "takes `.scale_vec::4X` with `.ue4m3` or"),
        (NVF4._replace(stype="ue8m0"), "{0, 0}", "sm_120a", "`.version 9.1`"),
        (MXF8, "{0, 0}", "sm_120", "`.target sm_120f`"),
        (MXF8, "{0, 0}", "sm_100a", "`.target sm_120f`"),
    ],
)
def test_refusals(form, ids, target, complaint):
    line = f"{form} {FOUR}, {FOUR}, {{%r0, %r1}}, {FOUR}, %r4, {ids}, %r5, {{0, 0}};"
    assert complaint in refusal_of(line, target=target)


def test_an_unwritten_scale_is_reported_only_if_it_is_chosen():
    def launch(byte):
        body = f"""mov.b16 %h0, 0x7F7F; mov.b32 %r4, {{%h0, %h1}}; mov.b32 %r5, 0x7F7F7F7F; mov.b32 %r6, 0x22222222;
            {MXF4} {FOUR}, {{%r6, %r6, %r6, %r6}}, {{%r6, %r6}}, {FOUR}, %r4, {{{byte}, 0}}, %r5, {{0, 0}};
            mad.wide.u32 %d0, %t, 4, %out; st.global.b32 [%d0], %r0;"""
        out = np.zeros(32, np.float32)
        kernel(body, target="sm_120a", zeroed="%r0 %r1 %r2 %r3")(1, 32, [out], chip="rtx5090", sanitize=True)
        return out

    assert (launch(0) == 64).all()
    assert fault_of(launch, 2).kind == "uninitialized"


@pytest.mark.parametrize("form", [MXF8, NVF4], ids=str)
def test_fragments_pack_what_the_instruction_reads(form):
    rng = np.random.default_rng(1)
    (a_shape, b_shape, _), numbers = form.like.shapes, [0, 0.5, -1.5, 4, -6]
    a, b = rng.choice(numbers, a_shape), rng.choice(numbers, b_shape)
    a_scales, b_scales = (2.0 ** rng.integers(-2, 3, shape) for shape in ((16, form.blocks), (form.blocks, 8)))
    matrices = {"A": a, "B": b, "SFA": a_scales, "SFB": b_scales}
    packed = {name: ptxemu.Fragment(str(form), name).pack(matrix) for name, matrix in matrices.items()}
    for name, matrix in matrices.items():
        assert (ptxemu.Fragment(str(form), name).unpack(packed[name]).astype(float) == matrix).all()
    scales = np.hstack([packed["SFA"], packed["SFB"], np.zeros((32, 2), np.uint32)])
    c, d = np.zeros((2, 32, 4), np.float32)
    kernel_of(form)(1, 32, [packed["A"], packed["B"], c, np.zeros(32, np.uint32), scales, d], chip="rtx5090")
    run = form.like.k // form.blocks
    product = (a * a_scales.repeat(run, 1)) @ (b * b_scales.repeat(run, 0))
    assert (ptxemu.Fragment(str(form), "D").unpack(d) == product).all()


def test_a_fragment_refuses_what_would_saturate():
    with pytest.raises(ptxemu.LaunchError, match="does not fit in e2m1"):
        ptxemu.Fragment("mma.m16n8k64.e2m1", "B").pack(np.full((64, 8), 7.5))
