import bz2
import gzip
import io
import lzma
import pickle
import re
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ptxemu import LaunchError
from ptxemu.harness.recipes import formats
from ptxemu.harness.recipes.array_files import write_array
from ptxemu.harness.recipes.values import ValueReader

pytestmark = pytest.mark.usefixtures("scratch")

X = np.arange(8, dtype=np.float32)
TABLE = [[1.5, -2], [30, 0.25]]


def read(text, notes=None):
    return ValueReader(Path(), pytest.fail if notes is None else notes.append).read(text, "x")


def table(contents, type="f32", notes=None):
    Path("x.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return read(f"{type}:x.csv", notes)


def zipped(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"\0\0\0\0")  # Undated, so that all workers collect the same tests.
    return data.getvalue()


@pytest.mark.parametrize(
    "contents",
    [
        "1.5,-2\n30,0.25",
        "\ufeff1.5,-2\r\n30,0.25\r\n",
        "1.5, -2,\r3e1, .25,\r,,\r",
        "1.5\t-2\t\n30\t0,25\n".replace(".", ","),
        "  1.5   -2\n\n 30 0.25  # the last\n",
        "sep=;\n1,5;\u22122\n30;0,25\n",
        '"1,5","-2"\n"30","0,25"\n',
        "# from np.savetxt\n1.5e+00 -2.0e+00\n3.0e+01 2.5e-01\n",
        "Run 7 of 2030\n\nGr\u00f6\u00dfe,x2\n1.5,-2\n30,0.25\n".encode("cp1252"),
        "Results,\n,\na,b\n1.5,-2\n30,0.25\n",
        "a\tb\r\n1.5\t-2\r\n30\t0.25\r\n".encode("utf-16"),
    ],
)
def test_a_table_as_people_save_it(contents):
    assert table(contents).tolist() == TABLE


@pytest.mark.parametrize("contents", ["1,2,3", "x\n1\n2\n3\n", "1 2 3\n", 'Title\n""\nx\n1\n2\n3'])
def test_a_row_or_a_column_is_flat(contents):
    assert table(contents, "u8").tolist() == [1, 2, 3]


def test_a_sign_in_an_older_encoding_is_not_lost():
    with pytest.raises(LaunchError, match=r"(?s)line 1.*not UTF-8"):
        table("\u20131\n2\n".encode("cp1252"))


def test_integers_are_exact():
    assert table("18446744073709551615\n9.007199254740993000e+15\n0xff", "u64").tolist() == [2**64 - 1, 2**53 + 1, 255]
    assert table("-9223372036854775807", "s64").tolist() == [1 - 2**63]


def test_special_floats():
    assert table("nan,-inf,-0", "f16").tobytes() == np.float16([np.nan, -np.inf, -0.0]).tobytes()


@pytest.mark.parametrize(
    ("contents", "type", "cause"),
    [
        ("1,2,x\n3,4,5", "f32", "line 1 of `x.csv`: `x` is not a number"),
        ("1.O\n2", "f32", "`1.O` is not a number"),
        ("$1.5\n2", "f32", "`$1.5` is not a number"),
        ("a,b,c\n1.5,2,\n3,4,", "f32", "it names 3 columns, but the numbers fill 2"),
        ("NA\n2", "f32", "`NA` is not a number"),
        ("1\n#N/A\n2", "f32", "line 2"),
        ("1,2,3\n\n4,,6", "f32", "line 3 of `x.csv`: a cell is empty"),
        ("1,2,3\n4,5", "f32", "it has 2 cells, but line 1 has 3"),
        ('1,"2\n3,4', "f32", "a quote is not closed"),
        ("1,234;5\n6;7,000", "f32", "could be decimal, or separate thousands"),
        ("1,234\t-1,000,000", "s32", "could be decimal, or separate thousands"),
        ("1.234;5", "s32", "could be decimal, or separate thousands"),
        ("1.234,5;6,5", "f32", "has a point"),
        ("1,05\n2,50", "f32", "decimal comma"),
        ("x\n1,5\n2,5", "f32", "decimal comma"),
        (",a,b\n0,1.5,2\n1,2.5,3", "f32", "the first column has no name"),
        ("-1", "u64", "-1 does not fit in u64"),
        ("1e999", "f64", "too large"),
        ("2", "pred", "does not fit"),
        ("1\n256", "u8", "line 2 of `x.csv`: 256 does not fit in u8"),
        ("9007199254740992.5", "s64", "does not fit in s64"),
        ("1e-99999999999999999999", "s64", "does not fit in s64"),
        ("1\n1e6", "f16", "line 2 of `x.csv`: 1e6 does not fit in f16"),
        ("inf", "e4m3", "does not fit in e4m3"),
        ("Some prose.\n", "u8", "holds no numbers"),
        ("", "f32", "holds no numbers"),
        (X.tobytes(), "f32", "NUL bytes"),
    ],
)
def test_a_table_is_refused_with_its_cause(contents, type, cause):
    with pytest.raises(LaunchError, match=re.escape(cause)):
        table(contents, type)


@pytest.mark.parametrize(("contents", "cause"), [("1,5\n2,5", "decimal comma"), ("0,1\n0.5,1.5", "pandas")])
def test_a_less_likely_meaning_is_named(contents, cause):
    assert table(contents, notes=(notes := [])).shape == (2, 2)
    assert cause in notes[0]


def test_a_title_that_could_be_a_number_is_named():
    assert table("about 1.5\n2", notes=(notes := [])).tolist() == [2]
    assert "`about 1.5`" in notes[0]


def test_npz():
    np.savez_compressed("one.npz", x=X)
    np.savez("two.npz", x=X, y=-X)
    assert read("one.npz").tolist() == read("f32:two.npz:x").tolist() == X.tolist()
    assert read("two.npz:y").tolist() == (-X).tolist()
    Path("cut.npz").write_bytes(Path("one.npz").read_bytes()[:-30])
    for text, cause in ("two.npz", "`two.npz:x`"), ("two.npz:z", "has no array `z`"), ("cut.npz", "damaged"):
        with pytest.raises(LaunchError, match=cause):
            read(text)


@pytest.mark.parametrize("name", ["x.dat", "x.csv", "x.npy"])
@pytest.mark.parametrize("save", [np.save, np.savez])
def test_numpy_files_are_known_under_any_name(name, save):
    with open(name, "wb") as file:
        save(file, X)
    assert read(f"f32:{name}").tolist() == X.tolist()


@pytest.mark.parametrize(("type", "name"), [("e5m2", "float8_e5m2"), ("e4m3", "float8_e4m3fn"), ("bf16", "bfloat16")])
def test_what_numpy_saves_of_ml_dtypes(type, name):
    np.save("x.npy", values := np.array(TABLE, getattr(ml_dtypes, name)).T)
    np.savez("x.npz", values)
    for file in "x.npy", "x.npz":
        assert read(f"{type}:{file}", []).tolist() == values.tolist()
        assert read(file, []).tobytes() == values.tobytes()


OTHERS = {
    "compressed": [gzip.compress(b"1", mtime=0), bz2.compress(b"1"), lzma.compress(b"1")],
    "archive": [zipped("x.bin")],
    "spreadsheet": [zipped("[Content_Types].xml")],
    "PyTorch": [zipped("model/data.pkl")],
    "pickle": [pickle.dumps(each, protocol) for each in (X, [1.5]) for protocol in (2, 3, 4, 5)],
    "safetensors": [struct.pack("<Q", 8) + b'{"x":{}}' + X.tobytes()],
    "image": [b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff\xe0\0\x10JFIF", b"P5\n2 2\n255\n\0\1\2\3"],
    "text": [b"1.0\n2.0\n", b"[1, 2]", "x\n1\n2\n".encode("utf-16"), "\u6570\u636e\n".encode(), pickle.dumps([1], 0)],
}


@pytest.mark.parametrize(("kind", "data"), [(kind, data) for kind, files in OTHERS.items() for data in files])
def test_other_files_are_raw_only_if_the_user_says_so(kind, data):
    Path("x.bin").write_bytes(data)
    with pytest.raises(LaunchError, match=rf"(?s){kind}.*u8:raw:FILE"):
        read("u8:x.bin")
    assert read("u8:raw:x.bin").tobytes() == data


def test_text_under_another_name():
    np.savetxt("x.dat", TABLE)
    assert read("f32:text:x.dat").tolist() == TABLE


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f2", "f4", "f8"])
def test_ordinary_raw_data_is_not_mistaken(dtype):
    rng = np.random.default_rng(0)
    arrays = [np.full(64, value) for value in range(128)] + [rng.normal(size=size) * 40 for size in range(8, 200)]
    for array in [np.arange(100), *arrays]:
        data = array.astype(int if dtype[0] != "f" else float).astype(dtype).tobytes()
        assert not formats.format_of(data, Path("x.bin")) and not formats.looks_like_text(data)


@pytest.mark.parametrize("type", ["f32", "f64", "f16", "bf16", "e4m3", "e5m2", "u64", "s8", "pred"])
@pytest.mark.parametrize("name", ["x.csv", "x.tsv", "x.txt", "x.npy", "x.npz", "x.bin"])
def test_what_is_saved_reads_back_the_same(type, name):
    write_array(Path(name), array := read(f"{type}:30x2:random"))
    again = read(f"{type}:{name}")
    assert again.tobytes() == array.tobytes() and again.shape == ((60,) if name == "x.bin" else (30, 2))
