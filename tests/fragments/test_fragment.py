import ml_dtypes
import numpy as np
import pytest

import ptxemu
from ptxemu import Fragment
from ptxemu.isa.tensor.products import every_product

RANGES = {"b1": (0, 1), "s4": (-8, 7), "u4": (0, 15), "u8": (0, 9)}


def integers(shape, type="s4", seed=0):
    return np.random.default_rng(seed).integers(*RANGES.get(type, RANGES["s4"]), shape, endpoint=True)


def run(template, count, dtype, **registers):
    """Each keyword is [lane][register], and fills the braces of its name. `{d}` is the result."""
    names = {key: [f"{key}{index}" for index in range(each.shape[1])] for key, each in registers.items()}
    inputs = {name: registers[key][:, index] for key in names for index, name in enumerate(names[key])}
    names["d"] = [f"d{index}" for index in range(count)]
    results = ptxemu.evaluate(
        template.format(**{key: f"{{{', '.join(each)}}}" for key, each in names.items()}), **inputs
    )
    return np.stack([results[name] for name in names["d"]] if count > 1 else [results], axis=1).view(dtype)


def test_every_operand_comes_back():
    for product in (each for each in every_product() if each.n in (8, 16, 32, 256)):
        types = {"A": product.atype.name, "B": product.btype.name, "metadata": "u4"}
        for name, layout in product.fragments.items():
            fragment = Fragment(product.name, name)
            matrix = integers(fragment.shape, types.get(name))
            if name.startswith("SF"):
                matrix = 2.0 ** (matrix % 4)
            elif types.get(name) in ("e2m1", "e2m3"):
                matrix = matrix // 2
            registers = fragment.pack(matrix)
            assert registers.shape == (layout.threads, layout.registers)
            assert (fragment.unpack(registers, layout.copies - 1).astype(float) == matrix).all(), fragment


@pytest.mark.parametrize(
    "name",
    [
        "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16",
        "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32",
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64",
        "mma.sync.aligned.m16n8k64.row.col.s32.s4.u4.s32",
        "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.and.popc",
        "wmma.mma.sync.aligned.row.col.m8n32k16.f32.bf16.bf16.f32",
    ],
)
def test_the_instruction_multiplies_what_was_packed(name):
    fragments = {key: Fragment(name, key) for key in "abcd"}
    atype, btype = [word for word in name.split(".") if word in RANGES] or [None, None]
    a, b, c = (
        integers(fragments[key].shape, type, ord(key)) for key, type in zip("abc", (atype, btype, None), strict=True)
    )
    registers = {key: fragments[key].pack(matrix) for key, matrix in zip("abc", (a, b, c), strict=True)}
    d = run(name + " {d}, {a}, {b}, {c};", registers["c"].shape[1], registers["c"].dtype, **registers)
    assert (fragments["d"].unpack(d) == a @ b + c).all()


def test_sparse_metadata_chooses_the_columns():
    name = "mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32"
    positions = np.sort(np.random.default_rng(1).random((16, 8, 4)).argsort()[..., :2])
    stored, b, dense = integers((16, 16)), integers((32, 8), seed=1), np.zeros((16, 8, 4))
    np.put_along_axis(dense, positions, stored.reshape(16, 8, 2), axis=2)
    matrices = {"a": stored, "b": b, "c": np.zeros((16, 8)), "e": positions @ [1, 4]}
    registers = {key: Fragment(name, key).pack(matrix) for key, matrix in matrices.items()}
    d = run(name + " {d}, {a}, {b}, {c}, e0, 1;", 4, "f4", **registers)
    assert (Fragment(name, "D").unpack(d) == dense.reshape(16, 32) @ b).all()


@pytest.mark.parametrize("trans", ["", ".trans"])
def test_ldmatrix_loads_what_pack_gives(trans):
    name = f"ldmatrix.sync.aligned.m8n8.x4{trans}.shared.b16"
    text = f""".version 8.0 .target sm_80 .address_size 64 .entry k(.param .u64 rows) {{
        .shared .align 16 .b8 tile[512];  .reg .b32 %r<4>, %lane, %row;  .reg .b64 %own;
        mov.u32 %lane, %laneid;  mov.u32 %row, tile;  mad.lo.u32 %row, %lane, 16, %row;
        ld.param.u64 %own, [rows];  mad.wide.u32 %own, %lane, 16, %own;
        ld.v4.b32 {{%r0, %r1, %r2, %r3}}, [%own];  st.shared.v4.b32 [%row], {{%r0, %r1, %r2, %r3}};  bar.sync 0;
        {name} {{%r0, %r1, %r2, %r3}}, [%row];  st.v4.b32 [%own], {{%r0, %r1, %r2, %r3}};  ret; }}"""
    matrix = np.arange(256, dtype="f2").reshape(32, 8)
    ptxemu.assemble(text).kernel()(1, 32, [registers := matrix.view("u4").copy()])
    assert (registers == Fragment(name).pack(matrix)).all()


def test_movmatrix_moves_an_element_from_a_to_d():
    matrix = np.arange(64).reshape(8, 8)
    moved = run("movmatrix.sync.aligned.m8n8.trans.b16 d0, a0;", 1, "u4", a=Fragment("movmatrix", "A").pack(matrix))
    assert (Fragment("movmatrix", "D").unpack(moved) == matrix).all()


def test_arrays_may_be_of_any_kind():
    fragment, matrix = Fragment("mma.m16n8k16.e4m3", "B"), integers((16, 8))
    expected = fragment.pack(matrix)
    for other in matrix.tolist(), matrix.astype(">f4"), matrix.astype(ml_dtypes.bfloat16), np.asfortranarray(matrix):
        assert (fragment.pack(other) == expected).all()
    for other in expected.tolist(), expected.astype(">u4"), expected.view("f4"):
        assert (fragment.unpack(other) == matrix).all()


def test_infinities_and_the_bits_of_a_nan_survive():
    bits = np.resize(np.array([0x7C00, 0xFC00, 0x7D01, 0x8000], "u2"), (16, 16))
    fragment = Fragment("mma.m16n8k16.f16", "A")
    assert (fragment.unpack(fragment.pack(bits.view("f2"))).view("u2") == bits).all()


@pytest.mark.parametrize(
    ("type", "value"), [("s4", 8), ("u4", -1), ("s8", 0.5), ("s8", np.nan), ("e4m3", 500), ("e4m3", np.inf)]
)
def test_a_value_that_does_not_fit_is_refused(type, value):
    with pytest.raises(ptxemu.LaunchError, match=rf"at \[0, 0\], does not fit in {type}"):
        Fragment(f"mma.m16n8k32.{type}", "A").pack(np.full((16, 32), value))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Fragment("mma.m16n8k16.f16"), "which operand"),
        (lambda: Fragment("mma.m16n8k16.f16", "metadata"), "no operand `metadata`"),
        (lambda: Fragment("wgmma.m64n8k16.f16", "B"), "shared memory"),
        (lambda: Fragment(None), "by a string"),
        (lambda: Fragment("ldmatrix").pack(np.zeros((8, 4))), r"shape \(8, 8\), not \(8, 4\)"),
        (lambda: Fragment("ldmatrix").pack([[1], []]), "must be an array"),
        (lambda: Fragment("ldmatrix").pack("text"), "real numbers"),
        (lambda: Fragment("ldmatrix").unpack(np.zeros((32, 1), "u4"), 1), "`copy` must be 0"),
    ],
)
def test_misuse(use, message):
    with pytest.raises(ptxemu.LaunchError, match=message):
        use()
