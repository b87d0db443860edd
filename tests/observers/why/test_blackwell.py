import numpy as np

import ptxemu
from tests.isa.test_mbarrier import wait
from tests.isa.test_tensor_copy import TO_SHARED
from tests.kernels import kernel
from tests.observers.why.asking import inputs_in, why


def test_a_value_is_followed_through_a_wide_load_and_a_narrow_format():
    body = """ld.global.v8.f32 {_, _, %f2, _, _, _, %f6, _}, [%x]; cvt.rn.satfinite.e2m3x2.f32 %h1, %f2, %f6;
        st.u16 [%out], %h1;"""
    arguments = [np.arange(8, dtype=np.float32), np.zeros(1, np.uint16)]
    answer = why(kernel(body, "x out", target="sm_100a"), "out[0]", arguments, chip="b200")
    assert sorted(inputs_in(answer)) == ["x[2]", "x[6]"]


def test_a_gathered_row_is_followed_to_the_tensor():
    body = f""".shared .align 128 .b32 tile[16]; .shared .align 8 .b64 bar; mbarrier.init.shared.b64 [bar], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [bar], 64;
        cp.async.bulk.tensor.2d.tile::gather4.{TO_SHARED} [tile], [%map, {{0, 7, 0, 5, 2}}], [bar]; {wait()}
        ld.shared.u32 %r1, [tile + 36]; st.u32 [%out], %r1;"""
    x = np.arange(32, dtype=np.uint32).reshape(8, 4)
    arguments = [x, [ptxemu.TensorMap(x, box=[4, 1])], np.zeros(1, np.uint32)]
    assert inputs_in(why(kernel(body, "x map out", target="sm_100a"), "out[0]", arguments, chip="b200")) == ["x[5,1]"]
