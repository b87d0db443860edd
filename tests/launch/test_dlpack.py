"""Other libraries' tensors as arguments."""

import numpy as np
import pytest

import ptxemu
from ptxemu.launch.arrays import as_array


class Unversioned:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Versioned(Unversioned):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy exports no read-only array")
def test_only_a_capsule_that_says_so_is_read_only():
    array = np.zeros(4)
    as_array(Unversioned(array))[1] = 5
    assert array.tolist() == [0, 5, 0, 0]
    array.flags.writeable = False
    assert not as_array(Versioned(array)).flags.writeable


def test_types_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    values = torch.tensor([1.5, -2.0])
    for name in "bfloat16", "float8_e4m3fn", "float8_e5m2":
        array = as_array(values.to(getattr(torch, name)))
        assert (array.dtype.name, array.astype(float).tolist()) == (name, [1.5, -2])
    assert as_array(torch.tensor([0x21], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)).tolist() == [0x21]
    assert ptxemu.evaluate("add.bf16 d, a, a;", a=values.bfloat16()).astype(float).tolist() == [3, -4]
