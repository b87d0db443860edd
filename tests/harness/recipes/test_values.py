from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ptxemu import LaunchError
from ptxemu.harness.recipes.values import ValueReader

pytestmark = pytest.mark.usefixtures("scratch")


def read(text, label="x", notes=None):
    return ValueReader(Path(), ([] if notes is None else notes).append).read(text, label)


@pytest.mark.parametrize(
    ("text", "dtype", "values"),
    [
        ("f32:3", np.float32, [0, 0, 0]),
        ("F16:2X2:Identity", np.float16, [[1, 0], [0, 1]]),
        ("int64:2:ones", np.int64, [1, 1]),
        ("s8:2x2:-128,127,0x10,1e2", np.int8, [[-128, 127], [16, 100]]),
        ("u64:1:18446744073709551615", np.uint64, [2**64 - 1]),
        ("bfloat16:3:arange", ml_dtypes.bfloat16, [0, 1, 2]),
        ("e4m3:2:448", ml_dtypes.float8_e4m3fn, [448, 448]),
        ("float64:2:-inf", np.float64, [-np.inf, -np.inf]),
        ("np.intc:1:7", np.int32, [7]),
        ("b32:0", np.uint32, []),
        ("7:u16", np.uint16, 7),
    ],
)
def test_arrays(text, dtype, values):
    assert (read(text).dtype, read(text).tolist()) == (dtype, values)


def test_numbers_and_null():
    assert [repr(read(text)) for text in ["010", "-0x10", "2.5", "-0", "NULL"]] == ["10", "-16", "2.5", "-0.0", "None"]


def test_random_depends_only_on_the_label_and_keeps_to_its_range():
    a, b = read("f64:1000:random", "a"), read("f64:1000:random", "b")
    assert (a == read("f64:1000:random", "a")).all()
    assert (a != b).all()
    assert -1 <= a.min() < -0.9 < 0.9 < a.max() <= 1
    assert set(read("s16:500:random:-2..3").tolist()) == {-2, -1, 0, 1, 2, 3}
    assert read("s64:100:random").min() < -(2**62)


def test_structs_and_tables():
    reader = ValueReader(Path(), print)
    scale, data, table = reader.read("struct:1e+2:f32+data=s32:2:ones+table:@p.data+null+u8:1", "p")
    assert (scale.dtype, scale) == (np.float32, 100)
    assert table[0] is data is reader.buffers["p.data"]
    assert table[1] is None
    assert table[2] is reader.buffers["p.2.2"]


def test_npy_files_are_read_by_value():
    matrix, notes = np.arange(6, dtype=np.float32).reshape(2, 3), []
    np.save("big.npy", matrix.astype(">f4"))
    np.save("a b.npy", np.asfortranarray(matrix))
    assert read("big.npy", notes=notes).tobytes() == matrix.tobytes()
    assert not notes
    assert read("a b.npy", notes=notes).flags.c_contiguous
    assert read("a b.npy").tolist() == matrix.tolist()
    assert "Fortran order" in notes[0]


def test_a_number_is_rounded_once():
    """It is just above a tie, which going by way of f32 would round down to 1."""
    Path("x.csv").write_text(number := repr(1 + 2**-8 + 2**-40))
    assert read(f"bf16:1:{number}").tolist() == read("bf16:x.csv").tolist() == [1 + 2**-7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f33:4", "did you mean `f32`"),
        ("f32", "is not a value"),
        ("f32:-4", "is not a shape"),
        ("f32:4,4:ones", "is not a shape"),
        ("f32:4:randon", "did you mean `random`"),
        ("f32:4:1,2", "has 4 elements, but the list has 2"),
        ("f32:4:identity", "rows and columns"),
        ("f32:4:random:3..1", "is not a range"),
        ("f32:1000000000000", "at most 16 GiB"),
        ("u8:1:256", "does not fit in u8"),
        ("s32:1:0.5", "does not fit in s32"),
        ("s32:1:nan", "does not fit in s32"),
        ("f16:1:1e6", "does not fit in f16"),
        ("e4m3:1:inf", "does not fit in e4m3"),
        ("1e999", "too large"),
        ("struct:1+2", "needs a type"),
        ("@y", "no earlier buffer"),
        ("missing.npy", "no such file"),
        ("f32:odd.bin", "not a whole number of f32"),
        ("objects.npy", "pickled Python objects"),
        ("words.npy", "holds text"),
        ("cut.npy", "damaged"),
        ("f16:wide.npy", "holds f64"),
    ],
)
def test_refusals(text, cause):
    Path("odd.bin").write_bytes(b"\1\2\3\4\5")
    np.save("objects.npy", np.array([{}]))
    np.save("wide.npy", np.zeros(4))
    np.save("words.npy", np.array(["1.5"]))
    Path("cut.npy").write_bytes(Path("wide.npy").read_bytes()[:-1])
    with pytest.raises(LaunchError, match=cause):
        read(text)
