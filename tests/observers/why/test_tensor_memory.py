import numpy as np
import pytest

import ptxemu
from ptxemu.observers.why import tree
from ptxemu.observers.why.terms import How, Part
from ptxemu.observers.why.trails import follow
from tests.isa.tensor import model
from tests.isa.tensor.tcgen05 import snippets
from tests.isa.tensor.tcgen05.products import SAMPLES, D, Prepared
from tests.isa.tensor.tcgen05.snippets import COMPLETE, WAIT, load, product
from tests.kernels import fault_of
from tests.observers.why.asking import why

STORE = "mad.wide.u32 %d0, %t, 4, %out; st.global.b32 [%d0], %r0;"


@pytest.mark.parametrize("case", [each._replace(masks=False, dtype="f32") for each in SAMPLES])
def test_a_sum_leads_to_its_own_row_column_and_addend(case, monkeypatch):
    found = {part: [] for part in Part}

    def look(explainer, name, datum):
        cause = follow(explainer._causes, datum).cause
        for each, part in zip(cause.inputs, cause.parts, strict=True):
            assert follow(explainer._causes, each).cause.how is How.GIVEN
            found[part].append(each.bits)

    monkeypatch.setattr(tree.Explainer, "answer", look)
    prepared, at = Prepared(case), (case.m - 7, case.n - 3)
    kernel, (grid, block, arguments), options = prepared.bench.launch(**prepared.operands)
    where = f"cells[{prepared.block[at]},{prepared.lane[at]},{D + prepared.column[at]}]"
    why(kernel, where, arguments, block, grid, **options)

    def numbers(part, type):
        return model.decode(np.array(found[part], np.uint64), type).tolist()

    assert numbers(Part.ADDEND, "f32") == [prepared.c[at]]
    assert len(found[Part.SCALE]) == 2 * case.scales[1]
    if case.kind == "f16":
        assert numbers(Part.ROW, "f16") == prepared.a[at[0]].tolist()
        assert numbers(Part.COLUMN, "f16") == prepared.met[at[0] * case.sparse, at[1]].tolist()


@pytest.mark.parametrize("shape", ["32x32b.x2", "16x64b.x2", "16x128b.x1", "16x32bx2.x2"])
@pytest.mark.parametrize("packs", [False, True])
def test_a_load_leads_to_the_register_that_was_stored(shape, packs):
    address = "[%mine]" + ", 8" * ("bx2" in shape)
    body = f"""mul.lo.u32 %r1, %t, 3;
        mul.lo.u32 %r2, %t, 5;
        tcgen05.st.sync.aligned.{shape}{".unpack::16b" * packs}.b32 {address}, {{%r1, %r2}}; {WAIT["st"]}
        tcgen05.ld.sync.aligned.{shape}{".pack::16b" * packs}.b32 {{%r3, %r0}}, {address};"""
    answer = why(snippets.kernel(body), "out[166]", [np.zeros(256, np.uint16)], 128, chip="b200")
    assert "415 = mul(83, 5)" in answer


def test_a_nan_that_a_product_makes_is_found():
    """Row 9 of A has both infinities."""
    fill = "setp.eq.u32 %p1, %t, 9; @%p1 st.shared.b32 [%row], 0xFC007C00; fence.proxy.async; bar.sync 0;"
    body, out = f"{fill}\n{product()} {COMPLETE}\n{load()} {STORE}", np.zeros(128, np.float32)
    fault = fault_of(snippets.kernel(body), 1, 128, [out], chip="b200", sanitize=ptxemu.Checks(kinds=["nan"]))
    assert (fault.kind, fault.line) == ("nan", 2)
    assert "out[9]" in str(fault)
