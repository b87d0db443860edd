"""A product leads to the very row and column of an element, as the independent model lays them out."""

import numpy as np
import pytest

from ptxemu.observers.why import tree
from ptxemu.observers.why.terms import How, Part
from ptxemu.observers.why.trails import follow
from tests.isa.tensor import forms, model, test_mma, test_wgmma
from tests.isa.tensor import test_matrix_moves as moves
from tests.isa.tensor import test_narrow_mma as narrow
from tests.kernels import kernel
from tests.observers.why.asking import inputs_in, why


@pytest.fixture
def check(monkeypatch):
    """Asks about one element of `d`, which is among the arguments."""

    def check(form, kernel, arguments, d, numbers, kept):
        found = []

        def look(explainer, name, datum):
            causes = explainer._causes
            cause = follow(causes, datum).cause
            for each, part in zip(cause.inputs, cause.parts, strict=True):
                trail = follow(causes, each)
                assert trail.cause.how is How.GIVEN
                assert causes.history.first_bits(trail.end.home.key, each.size) == each.bits
                found.append((part, each.bits))

        monkeypatch.setattr(tree.Explainer, "answer", look)
        thread, size = 37 % form.threads, model.BITS[form.dtype] // 8
        arguments = [each.view(f"u{size}") if each is d else each for each in arguments]
        why(kernel, f"z[{thread},1]", arguments, form.threads)

        row, column = (each[thread, 1] for each in model.positions(form, "d"))
        a, b, c = numbers
        depths = row // form.m * form.k + (kept[row] if form.sparse else np.arange(form.k))
        assert [bits for part, bits in found if part is Part.ADDEND] == [c[row, column]]
        if model.BITS[form.atype] >= 8:
            assert [bits for part, bits in found if part is Part.ROW] == a[row].tolist()
            assert [bits for part, bits in found if part is Part.COLUMN] == b[depths, column].tolist()

    return check


def random_bits(form):
    rng, types = np.random.default_rng(1), (form.atype, form.btype, form.ctype)
    return [
        rng.integers(0, 1 << max(min(model.BITS[type], 62) - 2, 1), shape).astype(np.uint64)
        for type, shape in zip(types, form.shapes, strict=True)
    ]


def sparsity(form, selector):
    if form.sparse:
        return model.sparsity(form, selector, np.random.default_rng(2))
    return None, np.zeros((form.threads, 4), np.uint8)


@pytest.mark.parametrize("form", test_mma.DENSE[::4] + test_mma.SPARSE[::2] + test_mma.WMMA[::4], ids=str)
def test_in_registers(form, check):
    numbers, (kept, metadata) = random_bits(form), sparsity(form, 0)
    d = forms.fragments(form, "d", np.zeros_like(numbers[2]))
    arguments = [*(forms.fragments(form, *each) for each in zip("abc", numbers, strict=True)), d, metadata]
    kernel = forms._kernel(form, tuple(each.shape[1] for each in arguments), 0, "sm_90")
    check(form, kernel, arguments, d, numbers, kept)


@pytest.mark.parametrize(
    ("opcode", "line", "way"), test_wgmma.CASES[1::2] + test_wgmma.CASES[2:3] + test_wgmma.CASES[8:9]
)
def test_in_shared_memory(opcode, line, way, check):
    [form] = forms.forms(opcode, line)
    bits = model.BITS[form.atype]
    (a, b, c), (kept, metadata) = (numbers := random_bits(form)), sparsity(form, int(bits >= 16))
    shared, d = np.zeros(test_wgmma.SHARED_BYTES, np.uint8), forms.fragments(form, "c", c)
    desc_a = test_wgmma.lay_out(shared, 1024 + 384, a, bits, way.a == "t", 64, 3)
    desc_b = test_wgmma.lay_out(shared, 12 * 1024, b.T, bits, way.b == "t", 128, 0)
    arguments = [shared, forms.fragments(form, "a", a), d, metadata, desc_a, desc_b, 1]
    check(form, test_wgmma.product_kernel(form, way, int(bits >= 16)), arguments, d, numbers, kept)


@pytest.mark.parametrize("form", [narrow.MXF8, narrow.NVF4], ids=str)
def test_a_nan_leads_to_the_scale_that_was_chosen(form):
    codes = narrow.uniform(form, 2, 2, 0x38)
    codes[3][9, -1] = 0x7F if form.stype == "ue4m3" else 0xFF
    byte = 4 - form.blocks
    arguments = narrow.arguments_of(form, *codes, (byte, 1, 0, 2))
    arguments[-1] = arguments[-1].view(np.float32)
    answer = why(narrow.kernel_of(form), "z[5,2]", arguments, 32, chip="rtx5090")
    assert "s[7,3]" in answer, answer


def test_a_widened_element_leads_to_the_bytes_that_held_it():
    load = "ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b6x16_p32 {%r0}, [%r2];"
    body = f"{moves.TILE} {load} mad.wide.u32 %d0, %t, 4, %z; st.b32 [%d0], %r0;"
    arguments = [moves.BYTES, np.zeros((32, 4), np.uint8)]
    answer = why(kernel(body, "m z", target="sm_100f"), "z[9,1]", arguments, 32, chip="b200")
    assert sorted(inputs_in(answer)) == ["m[2,3]", "m[2,4]"], answer
