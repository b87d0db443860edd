"""Linking. Each verdict of `LINKS` and `LONE` is that of nvlink and ptxas 13.0, which are asked again if present."""

import pickle
import shutil
import subprocess

import numpy as np
import pytest

import ptxemu
from ptxemu.launch.module import compilation_of
from tests.commands import write

HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"


def kernel(body="mov.b32 a, 0;", name="k", linkage=".visible"):
    registers = ".reg .b64 p, q; .reg .b32 a; .param .b32 r;"
    return f"{linkage} .entry {name}(.param .u64 out) {{ {registers} {body} ld.param.u64 p, [out]; st.u32 [p], a; }}\n"


def function(linkage, value=1, name="f", body=""):
    code = f".reg .b32 a; mov.b32 a, {value}; {body} st.param.b32 [r], a;"
    return f"{linkage} .func (.param .b32 r) {name}() {{ {code} }}\n"


def variable(linkage, rest="", space=".global"):
    return f"{linkage} {space} .u32 x{rest};\n"


def taking(parameter):
    """An `.extern` function whose address is used, and its definition."""
    declaration = f".extern .func g(.param {parameter});" + kernel("mov.u64 q, g; cvt.u32.u64 a, q; and.b32 a, a, 0;")
    return declaration, f".visible .func g(.param {parameter}) {{ ret; }}"


F, X = ".extern .func (.param .b32 r) f();\n", variable(".extern")
CALL, LOAD = kernel("call (r), f; ld.param.b32 a, [r];"), kernel("ld.global.u32 a, [x];")
LOAD_CONST = kernel("ld.const.u32 a, [x];")
DEAD_CALLER = F + function(".visible", name="g", body="{ .param .b32 s; call (s), f; }")
THROUGH_TABLE = ".global .u64 t[1] = {f};" + kernel("ld.global.u64 q, [t]; call (r), q, t; ld.param.b32 a, [r];")
ALIAS = ".func (.param .b32 r) f(); .alias f, g;"
SET_SHARED = variable(".visible", "[4]", ".shared") + function(".visible", 8, body="st.shared.u32 [x + 4], a;")

# The units; and then what the kernel stores, or a part of the error's message.
LINKS = {
    "variable": ([X + LOAD, variable(".visible", " = 5")], 5),
    "function": ([F + CALL, function(".visible", 6)], 6),
    "declared visible": ([F + CALL, F.replace(".extern", ".visible") + function("", 6)], 6),
    "private stays apart": ([variable("", " = 1") + LOAD, variable(".visible", " = 2")], 1),
    "private function stays apart": ([function("", 1) + CALL, function(".visible", 2)], 1),
    "private is not found": ([X + LOAD, variable("", " = 1")], "nothing defines it"),
    "undefined function": ([F + CALL], "`f` is `.extern`, and nothing"),
    "unused variable": ([X + kernel()], "`x` is `.extern`, and nothing"),
    "unused function": ([F + kernel()], 0),
    "unused function of another kind": ([F + kernel(), ".visible .global .u32 f;"], 0),
    "called by dead code": ([DEAD_CALLER + kernel()], 0),
    "called by what a table holds": ([DEAD_CALLER + ".global .u64 t = g;" + kernel()], "nothing defines it"),
    "variable twice": ([variable(".visible") + kernel(), variable(".visible")], "defined twice"),
    "function twice": ([function(".visible") + kernel(), function(".visible")], "defined twice"),
    "kernel twice": ([kernel(), kernel()], "defined twice"),
    "private kernels": ([kernel("mov.b32 a, 1;", linkage=""), kernel("mov.b32 a, 2;", linkage="")], 1),
    "weak, strong": ([variable(".weak", " = 1") + LOAD, variable(".visible", " = 2")], 2),
    "weak, weak": ([variable(".weak", " = 1") + LOAD, variable(".weak", " = 2")], 1),
    "weak function, strong": ([function(".weak", 1) + CALL, function(".visible", 2)], 2),
    "weak kernel, strong": ([kernel("mov.b32 a, 1;", linkage=".weak"), kernel("mov.b32 a, 2;")], 2),
    "weak sizes": ([variable(".weak", "[2]") + LOAD, variable(".weak", "[4]")], "is 16 bytes here, but 8"),
    "commons": ([variable(".common") + kernel("ld.global.u32 a, [x + 12];"), variable(".common", "[4]")], 0),
    "common, larger strong": ([variable(".common") + LOAD, variable(".visible", "[4] = {3}")], 3),
    "common, smaller strong": ([variable(".common", "[4]") + LOAD, variable(".visible", " = 3")], "is 16 bytes"),
    "blank strong, common": ([variable(".visible") + LOAD, variable(".common")], "defined twice"),
    "weak, common": ([variable(".weak", " = 4") + LOAD, variable(".common")], 4),
    "commons with values": ([variable(".common", " = 1") + LOAD, variable(".common", " = 2")], "defined twice"),
    "size": ([X + LOAD, variable(".visible", "[4]")], "is 4 bytes here, but 16"),
    "no size": ([variable(".extern", "[]") + LOAD, variable(".visible", "[4] = {7}")], 7),
    "type": ([X + LOAD, ".visible .global .align 4 .b8 x[4] = {1, 1};"], 257),
    "space": ([X + LOAD, variable(".visible", space=".const")], "but a `.const` variable"),
    "managed": ([X + LOAD, variable(".visible", space=".global .attribute(.managed)")], "but a managed"),
    "kind": ([F + CALL, kernel(name="f")], "is a function here, but a kernel"),
    "const": (
        [
            ".const .u32 y = 1;" + variable(".extern", space=".const") + LOAD_CONST,
            variable(".visible", "= 9", ".const"),
        ],
        9,
    ),
    "const window": (
        [variable("", "[10000]", ".const") + text for text in (LOAD_CONST, LOAD_CONST.replace(" k(", " other("))],
        "take 80000 bytes",
    ),
    "shared": (
        [F + variable(".extern", "[4]", ".shared") + kernel("call (r), f; ld.shared.u32 a, [x + 4];"), SET_SHARED],
        8,
    ),
    "undefined shared": ([variable(".extern", "[4]", ".shared") + kernel()], "nothing defines it"),
    "dynamic shared": ([variable(".extern", "[]", ".shared") + kernel(), variable(".extern", "[]", ".shared")], 0),
    "signs": ([taking(".s32 z")[0], taking(".b32 z")[1]], 0),
    "floats": ([taking(".f32 z")[0], taking(".b32 z")[1]], "has the prototype `(f32)` here, but `(b32)`"),
    "elements": ([taking(".align 4 .b8 z[8]")[0], taking(".b32 z[2]")[1]], "prototype"),
    "results": ([F + CALL, ".visible .func f() { ret; }"], "`() -> b32` here, but `()`"),
    "alias": ([F + CALL, function(".visible", 3, "g") + ALIAS], 3),
    "alias of a private function": ([F + CALL, function("", 3, "g") + ".visible" + ALIAS], "nothing defines it"),
    "table": ([F + THROUGH_TABLE, function(".visible", 4)], 4),
    "pointer": (
        [
            X + ".global .u64 t = x;" + kernel("ld.global.u64 q, [t]; ld.global.u32 a, [q];"),
            variable(".visible", "= 2"),
        ],
        2,
    ),
    "own malloc": (
        [
            ".extern .func (.param .b64 r) malloc(.param .b64 n);"
            + kernel("{ .param .b64 s, n; st.param.b64 [n], 1; call (s), malloc, (n); ld.param.b32 a, [s]; }"),
            ".visible .func (.param .b64 r) malloc(.param .b64 n) { st.param.b64 [r], 77; }",
        ],
        77,
    ),
    "older": ([F + CALL, ".version 6.0\n.target sm_50\n.address_size 64\n" + function(".visible", 2)], 2),
}

LONE = {
    "unused function": (F + kernel(), 0),
    "called": (F + CALL, "nothing defines it"),
    "called by another kernel": (F + kernel() + CALL.replace(" k(", " other("), "nothing defines it"),
    "called by dead code": (DEAD_CALLER + kernel(), "nothing defines it"),
    "in a table": (F + ".global .u64 t = f;" + kernel(), "nothing defines it"),
    "not extern": (F.removeprefix(".extern") + kernel(), "declared but never defined"),
    "variable": (X + LOAD, 0),
    "variable of no size": (variable(".extern", "[]") + kernel(), "nothing defines it"),
    "static shared": (variable(".extern", "[4]", ".shared") + kernel("st.shared.u32 [x], 3; ld.shared.u32 a, [x];"), 3),
    "alias of a weak function": (function(".weak", name="g") + ALIAS + kernel(), "cannot have an alias"),
}


def saved(units):
    texts = [text if text.startswith(".version") else HEAD + text for text in units]
    return [write(f"unit{number}.ptx", text) for number, text in enumerate(texts, 1)]


def stored(module, name="k"):
    module.kernel(name)(1, 1, [out := np.full(1, 99, np.uint32)])
    return out[0]


def check(make, expected):
    if isinstance(expected, int):
        assert stored(make()) == expected
        return
    with pytest.raises(ptxemu.AssemblyError) as raised:
        stored(make())
    assert expected in raised.value.message


def accepted_by(*command):
    return subprocess.run([command[0], "-arch=sm_90", *command[1:]], capture_output=True).returncode == 0


@pytest.mark.parametrize(("units", "expected"), LINKS.values(), ids=LINKS)
def test_linking(scratch, units, expected):
    paths = saved(units)
    check(lambda: ptxemu.link(paths), expected)
    if shutil.which("nvlink") and shutil.which("ptxas"):
        assert all(accepted_by("ptxas", "-c", path, "-o", f"{path}.cubin") for path in paths)
        assert accepted_by("nvlink", *(f"{path}.cubin" for path in paths), "-o", "all") == isinstance(expected, int)


@pytest.mark.parametrize(("text", "expected"), LONE.values(), ids=LONE)
def test_standing_alone(scratch, text, expected):
    (path,) = saved([text])
    check(lambda: ptxemu.load(path), expected)
    if shutil.which("ptxas"):
        assert accepted_by("ptxas", path) == isinstance(expected, int)


def test_errors_name_both_places(scratch):
    with pytest.raises(ptxemu.AssemblyError) as raised:
        ptxemu.link(saved([F + CALL + variable(".visible"), variable(".visible") + function("")]))
    twice, (undefined,) = raised.value, raised.value.others
    assert (twice.file, twice.line) == ("unit2.ptx", 4) and twice.message.endswith("at unit1.ptx:6")
    assert (undefined.file, undefined.line) == ("unit1.ptx", 4) and "unit2.ptx is private" in undefined.hint


def test_the_most_demanding_target_counts(scratch):
    def for_target(name, text):
        return f".version 8.7\n.target sm_{name}\n.address_size 64\n{text}"

    module = ptxemu.link(saved([for_target("80", F + CALL), for_target("90a", function(".visible"))]))
    assert stored(module) == 1
    with pytest.raises(ptxemu.LaunchError, match="sm_90a"):
        module.kernel()(1, 1, [np.zeros(1, np.uint32)], chip="a100")
    with pytest.raises(ptxemu.AssemblyError, match="no chip runs both sm_90a and the sm_100"):
        ptxemu.link(saved([for_target("90a", F + CALL), for_target("100", function(".visible"))]))


def test_private_names_are_told_apart():
    modules = [ptxemu.assemble(HEAD + variable("", f" = {n}") + LOAD.removeprefix(".visible")) for n in (10, 20, 30)]
    modules[0].variable("x", "u4")[0] = 11
    linked = ptxemu.link([ptxemu.link(modules[:2]), modules[2]])
    assert linked.kernels == ["k", "k.2", "k.3"]
    linked.variable("x.2", "u4")[0] += 1
    copy, second = pickle.loads(pickle.dumps((linked, linked.kernel("k.2"))))
    assert [stored(copy, name) for name in copy.kernels] == [10, 21, 30] and second.name == "k.2"
    units = compilation_of(linked).assembly.units
    assert [unit.names["x"].name for unit in units] == ["x", "x.2", "x.3"]
    assert len({unit.source.name for unit in units}) == 3
    assert stored(modules[0]) == 11


def test_the_device_runtime_is_left_to_be_supplied(scratch):
    text = ".extern .func cudaCGGetRank();" + kernel("call cudaCGGetRank;", "syncing")
    module = ptxemu.link(saved([kernel(), text]))
    assert stored(module) == 0
    with pytest.raises(ptxemu.UnsupportedError, match="cudaCGGetRank") as raised:
        stored(module, "syncing")
    assert raised.value.file == "unit2.ptx"


def test_a_variable_that_nothing_defines_is_warned_of(scratch):
    paths = saved([X + LOAD, variable(".visible")])
    assert "`x` is `.extern` and nothing defines it" in ptxemu.load(paths[0]).warnings[0]
    assert ptxemu.link([ptxemu.load(paths[0]), paths[1]]).warnings == []


@pytest.mark.parametrize("given", ["a.ptx", [], None, [3]])
def test_misuse(given):
    with pytest.raises(ptxemu.LaunchError):
        ptxemu.link(given)
