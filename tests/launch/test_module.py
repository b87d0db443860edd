import pickle

import numpy as np
import pytest

import ptxemu
from tests.kernels import fault_of, kernel

TEXT = """.version 8.0 .target sm_80 .address_size 64
    .global .u32 total = 5; .const .u32 steps[2] = {1, 2}; .global .u64 where = total;
    .entry add() { .reg .u32 r; .reg .u64 at;
        ld.const.u32 r, [steps+4]; ld.global.u64 at, [where]; red.add.u32 [at], r; }
    .entry reset() { st.global.u32 [total], 0; }"""


def test_variables_keep_their_values_between_launches_and_kernels():
    module = ptxemu.assemble(TEXT)
    total = module.variable("total", np.uint32)
    module.kernel("add")(1, 3)
    assert total.tolist() == [11]
    module.variable("steps", np.uint32)[1] = 10
    module.kernel("reset")(1, 1)
    module.kernel("add")(2, 2)
    assert total.tolist() == [40]
    assert ptxemu.assemble(TEXT).variable("total", np.uint32).tolist() == [5]


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda module: module.kernel(), "several kernels"),
        (lambda module: module.kernel("rest"), "did you mean `reset`"),
        (lambda module: module.variable("totl", np.uint32), "did you mean `total`"),
        (lambda module: module.variable("total", np.float64), "not a whole number of float64"),
        (lambda module: module.variable("where", object), "object"),
        (lambda module: module.variable("total", "u32"), "not a NumPy type"),
    ],
)
def test_bad_names_and_types(ask, words):
    with pytest.raises(ptxemu.LaunchError, match=words):
        ask(ptxemu.assemble(TEXT))


def test_a_pickled_kernel_carries_a_copy_of_its_module():
    module = ptxemu.assemble(TEXT)
    module.kernel("add")(1, 1)
    copied_module, copied_kernel = pickle.loads(pickle.dumps((module, module.kernel("add"))))
    copied_kernel(1, 1)
    assert [each.variable("total", np.uint32)[0] for each in (module, copied_module)] == [7, 9]


@pytest.mark.parametrize(
    "fail",
    [
        lambda: kernel("trap;", "")(1, 2),
        lambda: kernel("")(1, 1, [1.5]),
        lambda: kernel("ad.u32 %r0, %t, 1;\nmov.u32 %r0, %x;"),
        lambda: kernel("mov.u32 %r0, %pm0;", "")(1, 1),
    ],
)
def test_errors_survive_pickling(fail):
    with pytest.raises(ptxemu.Error) as caught:
        fail()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), repr(vars(copy))) == (caught.type, str(caught.value), repr(vars(caught.value)))


def test_a_fault_names_the_file(tmp_path):
    path = tmp_path / "stop.ptx"
    path.write_text(".version 8.0\n.target sm_80\n.address_size 64\n.entry stop() {\n  trap;\n}\n")
    assert str(fault_of(ptxemu.load(path).kernel(), 1, 1)).startswith(f"{path}:5:3: fault[trap]")
