"""Loads and stores. `test_mma.py` has the arithmetic of `wmma.mma`."""

import numpy as np
import pytest

import ptxemu
from tests.isa.tensor import model
from tests.isa.tensor.forms import declare_and_move, forms, fragments, registers
from tests.kernels import fault_of, kernel, kernel_text

MOVES = [
    ("a", "row", "m16n16k16", "f16"),
    ("b", "row", "m32n8k16", "f16"),
    ("a", "col", "m8n32k16", "s8"),
    ("b", "col", "m8n32k16", "bf16"),
    ("b", "row", "m16n16k8", "tf32"),
    ("a", "col", "m8n8k4", "f64"),
    ("b", "col", "m8n8k32", "u4"),
    ("a", "row", "m8n8k128", "b1"),
    ("c", "col", "m16n16k16", "f32"),
    ("d", "row", "m8n32k16", "f32"),
    ("d", "col", "m32n8k16", "f16"),
    ("d", "row", "m8n8k4", "f64"),
]


@pytest.mark.parametrize(("operand", "order", "shape", "type"), MOVES)
def test_a_matrix_moves_between_padded_lines_and_fragments(operand, order, shape, type):
    [form], bits = forms("wmma", f"{shape} {type}.{type}.{type}.{type}"), model.BITS[type]
    matrix = np.random.default_rng(1).integers(0, 1 << min(bits, 63), form.shapes[min("abcd".index(operand), 2)], "u8")
    lines = np.pad(model.pack(matrix if order == "row" else matrix.T, bits), ((0, 0), (0, 32)))
    held, width = fragments(form, operand, matrix), max(bits, 32)
    count, is_store = held.shape[1] * 8 // width, operand == "d"
    declaration, move = declare_and_move("z", count, width, store=not is_store)
    name, stride = f"{operand}.sync.aligned.{order}.{shape}.{type}", lines.shape[1] * 8 // bits
    if is_store:
        body, result, expected = f"{move} wmma.store.{name} [%m], {registers('z', count)}, {stride};", 0, lines
    else:
        body, result, expected = f"wmma.load.{name} {registers('z', count)}, [%m], {stride}; {move}", 1, held
    arguments = [lines.copy(), held.copy()]
    arguments[result][:] = 0
    kernel(declaration + body, "m z")(1, 32, arguments)
    np.testing.assert_array_equal(arguments[result], expected)


LOAD = "wmma.load.a.sync.aligned.row.m16n16k16.f16 {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}"


@pytest.mark.parametrize(
    ("operands", "elements", "kind"), [("[%out], 16", 255, "out-of-bounds"), ("[%out], 17", 512, "misaligned")]
)
def test_bad_addresses(operands, elements, kind):
    with pytest.raises(ptxemu.KernelFault) as caught:
        kernel(f"{LOAD}, {operands};")(1, 32, [np.zeros(elements, np.float16)])
    assert caught.value.kind == kind


def test_the_stride_defaults_to_a_whole_line():
    matrix, out = np.arange(256, dtype=np.float16), np.zeros((32, 2), np.float16)
    kernel(f"{LOAD}, [%m]; mad.wide.u32 %d0, %t, 4, %out; st.b32 [%d0], %r1;", "m out")(1, 32, [matrix, out])
    np.testing.assert_array_equal(out.reshape(8, 8), matrix.reshape(16, 16)[8:, :8])


def test_aligned_may_be_left_out_only_in_old_ptx():
    text = kernel_text(LOAD.replace(".aligned", "") + ", [%out];", target="sm_70")
    assert ptxemu.assemble(text.replace("9.0", "6.0")).kernel().name == "k"
    with pytest.raises(ptxemu.AssemblyError, match=r"6\.3"):
        ptxemu.assemble(text)


@pytest.mark.parametrize(
    ("instruction", "offset", "stride", "culprit"),
    [
        ("load.a.shared.f16", 16, 24, None),
        ("load.a.shared.f16", 8, 16, "address"),
        ("load.a.shared.f16", 0, 20, "stride of 40 bytes"),
        ("load.a.global.f16", 4, 18, None),
        ("load.a.global.f16", 2, 16, "address"),
        ("store.d.global.f32", 8, 18, None),
        ("store.d.global.f32", 4, 16, "address"),
    ],
)
def test_alignment_is_an_h200s(instruction, offset, stride, culprit):
    *name, space, type = instruction.split(".")
    operands = [registers("r", 8), f"[{'tile' if space == 'shared' else '%out'}+{offset}]"][:: 1 if "a" in name else -1]
    line = f"wmma.{'.'.join(name)}.sync.aligned.row.m16n16k16.{space}.{type} {', '.join(operands)}, {stride};"
    launch, arguments = (
        kernel(f".reg .b32 %r_<8>; .shared .align 128 .b8 tile[2048]; {line}"),
        [np.zeros(512, np.float32)],
    )
    if culprit is None:
        launch(1, 32, arguments)
    else:
        fault = fault_of(launch, 1, 32, arguments)
        assert fault.kind == "misaligned"
        assert culprit in fault.message
